"""The base class of all spiders."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from crawlkit import signals
from crawlkit.http import Request, Response
from crawlkit.utils.log import SpiderLoggerAdapter
from crawlkit.utils.trackref import object_ref
from crawlkit.utils.url import url_is_from_spider

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.settings import BaseSettings

SpiderT = TypeVar("SpiderT", bound="Spider")


class Spider(object_ref):
    """Says where a crawl starts and what to make of each response."""

    #: The name that `crawlkit crawl` takes.
    name: str
    #: Settings that beat the project's, for this spider.
    custom_settings: dict[str, Any] | None = None
    #: Where the crawl begins, unless `start` or `start_requests` is overridden.
    start_urls: list[str]
    #: The running crawl, with its `stats`, `signals` and `engine`.
    crawler: Crawler
    #: The crawl's settings.
    settings: BaseSettings

    def __init__(self, name: str | None = None, **kwargs: Any) -> None:
        if name is not None:
            self.name = name
        if not getattr(self, "name", None):
            raise ValueError(f"{type(self).__name__} must have a name")
        vars(self).update(kwargs)
        if not hasattr(self, "start_urls"):
            self.start_urls = []

    @classmethod
    def from_crawler(cls: type[SpiderT], crawler: Crawler, *args: Any, **kwargs: Any) -> SpiderT:
        """Build the spider from its arguments, and give it `crawler` and `settings`."""
        spider = cls(*args, **kwargs)
        spider._set_crawler(crawler)
        return spider

    def _set_crawler(self, crawler: Crawler) -> None:
        self.crawler, self.settings = crawler, crawler.settings
        crawler.signals.connect(self.close, signals.spider_closed)

    @classmethod
    def update_settings(cls, settings: BaseSettings) -> None:
        """Apply `custom_settings`, before the spider is built."""
        settings.setdict(cls.custom_settings or {}, priority="spider")

    @classmethod
    def handles_request(cls, request: Request) -> bool:
        """Whether the request's host is this spider's, by its name or `allowed_domains`."""
        return url_is_from_spider(request.url, cls)

    @property
    def logger(self) -> SpiderLoggerAdapter:
        """A logger that has the spider's name."""
        return SpiderLoggerAdapter(logging.getLogger(self.name), {"spider": self})

    def log(self, message: Any, level: int = logging.DEBUG, **kw: Any) -> None:
        """Write `message` to `logger`."""
        self.logger.log(level, message, **kw)

    async def start(self) -> AsyncIterator[Any]:
        """Yield the first requests and items. Override this or `start_requests`."""
        for request in self.start_requests():
            yield request

    def start_requests(self) -> Iterable[Any]:
        """Yield the first requests: by default, one for each of `start_urls`."""
        urls = getattr(self, "start_urls", ())
        if not urls and hasattr(self, "start_url"):
            raise AttributeError(
                f"Crawling could not start: {type(self).__name__} has start_url, "
                "and the attribute that lists the first pages is start_urls"
            )
        # `-a start_urls=URL` gives a string.
        for url in urls.split() if isinstance(urls, str) else urls:
            try:
                request = self.make_requests_from_url(url)
            except ValueError as error:
                if not hasattr(self, "crawler"):
                    raise
                self.crawler.report_failure(f"Skipped an entry of start_urls: {error}")
            else:
                yield request

    def make_requests_from_url(self, url: str) -> Request:
        """A start request for `url`, which the duplicate filter lets through."""
        return Request(url, dont_filter=True)

    def _parse(self, response: Response, **kwargs: Any) -> Any:
        """What a request with no callback gets. Spiders with rules of their own override it."""
        return self.parse(response, **kwargs)

    if TYPE_CHECKING:
        parse: Any  # Each spider's takes its own keyword arguments.
    else:

        def parse(self, response: Response, **kwargs: Any) -> Any:
            """Override to yield the items and requests for a response with no other callback."""
            raise NotImplementedError(f"{type(self).__name__}.parse callback is not defined")

    @staticmethod
    def close(spider: Spider, reason: str) -> Any:
        """Call the spider's `closed(reason)`, if it has one."""
        closed = getattr(spider, "closed", None)
        return closed(reason) if callable(closed) else None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {getattr(self, 'name', None)!r} at {id(self):#x}>"
