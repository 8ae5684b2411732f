"""The log lines for a crawl's events. Tools parse them, so they read as Scrapy's do."""

from __future__ import annotations

import logging
import os
from typing import TYPE_CHECKING, Any

from twisted.python.failure import Failure

from crawlkit.utils.misc import class_path
from crawlkit.utils.request import referer_str

if TYPE_CHECKING:
    from crawlkit.basespider import Spider
    from crawlkit.crawler import Crawler
    from crawlkit.http import Request, Response

LogFormatterResult = dict[str, Any]

CRAWLEDMSG = (
    "Crawled (%(status)s) %(request)s%(request_flags)s (referer: %(referer)s)%(response_flags)s"
)
SCRAPEDMSG = f"Scraped from %(src)s{os.linesep}%(item)s"
DROPPEDMSG = f"Dropped: %(exception)s{os.linesep}%(item)s"
ITEMERRORMSG = "Error processing %(item)s"
SPIDERERRORMSG = "Spider error processing %(request)s (referer: %(referer)s)"
DOWNLOADERRORMSG_SHORT = "Error downloading %(request)s"
DOWNLOADERRORMSG_LONG = "Error downloading %(request)s: %(errmsg)s"


def _entry(level: int, msg: str, **args: Any) -> LogFormatterResult:
    return {"level": level, "msg": msg, "args": args}


def _flags(subject: Request | Response) -> str:
    return f" {subject.flags}" if subject.flags else ""


class LogFormatter:
    """Each method gives a dict of `level`, `msg` and `args`. An override may give None."""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> LogFormatter:
        return cls()

    def crawled(
        self, request: Request, response: Response, spider: Spider
    ) -> LogFormatterResult | None:
        return _entry(
            logging.DEBUG,
            CRAWLEDMSG,
            status=response.status,
            request=request,
            request_flags=_flags(request),
            referer=referer_str(request),
            response_flags=_flags(response),
            flags=_flags(response),
        )

    def scraped(self, item: Any, response: Any, spider: Spider) -> LogFormatterResult | None:
        if response is None:
            response = f"{class_path(type(spider))}.start"
        elif isinstance(response, Failure):
            response = response.getErrorMessage()
        return _entry(logging.DEBUG, SCRAPEDMSG, src=response, item=item)

    def dropped(
        self, item: Any, exception: BaseException, response: Any, spider: Spider
    ) -> LogFormatterResult | None:
        level = getattr(exception, "log_level", None)
        if level is None:
            crawler = getattr(spider, "crawler", None)
            level = crawler.settings["DEFAULT_DROPITEM_LOG_LEVEL"] if crawler else logging.WARNING
        if isinstance(level, str):
            level = getattr(logging, level.upper())
        return _entry(level, DROPPEDMSG, exception=exception, item=item)

    def item_error(
        self, item: Any, exception: BaseException, response: Any, spider: Spider
    ) -> LogFormatterResult | None:
        return _entry(logging.ERROR, ITEMERRORMSG, item=item)

    def spider_error(
        self, failure: Failure, request: Request, response: Any, spider: Spider
    ) -> LogFormatterResult | None:
        return _entry(logging.ERROR, SPIDERERRORMSG, request=request, referer=referer_str(request))

    def download_error(
        self, failure: Failure, request: Request, spider: Spider, errmsg: str | None = None
    ) -> LogFormatterResult | None:
        if errmsg:
            return _entry(logging.ERROR, DOWNLOADERRORMSG_LONG, request=request, errmsg=errmsg)
        return _entry(logging.ERROR, DOWNLOADERRORMSG_SHORT, request=request)
