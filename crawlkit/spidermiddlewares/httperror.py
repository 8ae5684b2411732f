"""Keep unsuccessful responses from callbacks that did not ask for them."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from crawlkit.exceptions import IgnoreRequest
from crawlkit.utils.conf import status_list

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.basespider import Spider
    from crawlkit.crawler import Crawler
    from crawlkit.http import Response
    from crawlkit.settings import BaseSettings

logger = logging.getLogger(__name__)


class HttpError(IgnoreRequest):
    """What an errback gets for a response whose status was not allowed; see `response`."""

    def __init__(self, response: Response, *args: object) -> None:
        super().__init__(*args)
        self.response = response


class HttpErrorMiddleware:
    """Send a response outside 200-299 to the errback, unless its status is allowed."""

    crawler: Crawler

    def __init__(self, settings: BaseSettings) -> None:
        self.handle_httpstatus_all = settings.getbool("HTTPERROR_ALLOW_ALL")
        self.handle_httpstatus_list = status_list(settings, "HTTPERROR_ALLOWED_CODES")

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        middleware = cls(crawler.settings)
        middleware.crawler = crawler
        return middleware

    def process_spider_input(self, response: Response, spider: Spider | None = None) -> None:
        if not 200 <= response.status < 300 and not self._allows(response, spider):
            raise HttpError(response, "Ignoring non-200 response")

    def process_spider_exception(
        self, response: Response, exception: BaseException, spider: Spider | None = None
    ) -> Iterable[Any] | None:
        if not isinstance(exception, HttpError):
            return None
        crawler = self.crawler if spider is None else spider.crawler
        crawler.stats.inc_value("httperror/response_ignored_count")
        crawler.stats.inc_value(f"httperror/response_ignored_status_count/{response.status}")
        logger.info(
            "Ignoring response %(response)r: HTTP status code is not handled or not allowed",
            {"response": response},
            extra={"spider": spider or crawler.spider},
        )
        return []

    def _allows(self, response: Response, spider: Spider | None) -> bool:
        """The request has the first word, then HTTPERROR_ALLOW_ALL, the spider and the list."""
        meta = response.meta
        if meta.get("handle_httpstatus_all"):
            return True
        if "handle_httpstatus_list" in meta:
            return response.status in meta["handle_httpstatus_list"]
        return self.handle_httpstatus_all or response.status in getattr(
            spider or self.crawler.spider, "handle_httpstatus_list", self.handle_httpstatus_list
        )
