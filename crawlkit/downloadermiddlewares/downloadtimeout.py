"""Give every request a time limit."""

from __future__ import annotations

from typing import TYPE_CHECKING

from crawlkit import signals

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.http import Request
    from crawlkit.spiders import Spider


class DownloadTimeoutMiddleware:
    """Fill in `meta["download_timeout"]` from the spider's attribute or `DOWNLOAD_TIMEOUT`."""

    def __init__(self, timeout: float = 180) -> None:
        self._timeout = timeout

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        middleware = cls(crawler.settings.getfloat("DOWNLOAD_TIMEOUT"))
        crawler.signals.connect(middleware.spider_opened, signals.spider_opened)
        return middleware

    def spider_opened(self, spider: Spider) -> None:
        # A spider argument from the command line is a string.
        self._timeout = float(getattr(spider, "download_timeout", self._timeout) or 0)

    def process_request(self, request: Request, spider: Spider | None = None) -> None:
        if self._timeout:
            request.meta.setdefault("download_timeout", self._timeout)
