"""Render the pages of requests that have `meta["browser"]`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from crawlkit.browser import BrowserResponse
from crawlkit.utils.eras import spider_optional

if TYPE_CHECKING:
    from twisted.internet.defer import Deferred
    from typing_extensions import Self

    from crawlkit.browser.renderer import Renderer
    from crawlkit.core.downloader import Downloader, Lane
    from crawlkit.crawler import Crawler
    from crawlkit.http import Request, Response
    from crawlkit.spiders import Spider

# The HTTP cache can only give back a class of response that has been imported.
__all__ = ["BrowserMiddleware", "BrowserResponse"]


class BrowserMiddleware:
    """Comes last, so that a request is complete when it gets here and the whole chain follows."""

    lane = "browser"

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def open_lane(self, downloader: Downloader, wake: Callable[[str], None]) -> Lane:
        from crawlkit.browser.admission import Admission

        return Admission(downloader, wake)

    def process_request(
        self, request: Request, spider: Spider | None = None
    ) -> Deferred[Request | Response] | None:
        wanted = request.meta.get("browser")
        # Any other value, such as "firefox", belongs to the project's own code.
        if wanted is not None and (wanted is True or isinstance(wanted, dict)):
            return self._renderer.render(request)
        return None

    @cached_property
    def _renderer(self) -> Renderer:
        from crawlkit.browser.relay import Services
        from crawlkit.browser.renderer import Renderer
        from crawlkit.downloadermiddlewares.cookies import CookiesMiddleware
        from crawlkit.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
        from crawlkit.downloadermiddlewares.httpproxy import HttpProxyMiddleware

        crawler, spider = self.crawler, self.crawler.spider
        cookies = crawler.get_downloader_middleware(CookiesMiddleware)
        proxies = crawler.get_downloader_middleware(HttpProxyMiddleware)
        compression = HttpCompressionMiddleware(crawler=crawler)
        compression.open_spider(spider)

        def choose_proxy(request: Request) -> None:
            if proxies is not None:
                spider_optional(proxies.process_request, 1)(request, spider)

        def jar_for(request: Request) -> Any:
            if cookies is None or request.meta.get("dont_merge_cookies"):
                return None
            return cookies.jars[request.meta.get("cookiejar")]

        return Renderer(crawler, Services(compression.process_response, choose_proxy, jar_for))
