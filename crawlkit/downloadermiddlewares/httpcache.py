"""Answer requests from a cache of earlier responses."""

from __future__ import annotations

import logging
from functools import cached_property
from inspect import signature
from typing import TYPE_CHECKING, Any

from twisted.internet import defer, error

from crawlkit import exceptions, signals
from crawlkit.http.urls import mask_url
from crawlkit.utils.defer import in_thread
from crawlkit.utils.misc import load_setting

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.core.spider import Spider
    from crawlkit.crawler import Crawler
    from crawlkit.http import Request, Response
    from crawlkit.settings import BaseSettings
    from crawlkit.statscollectors import StatsCollector

logger = logging.getLogger(__name__)

# In a 304 reply these do not describe the stored body.
_FRAMING_HEADERS = (b"Content-Length", b"Content-Encoding", b"Transfer-Encoding")
_SLOW_TO_WRITE = 256 * 1024


class HttpCacheMiddleware:
    """Keep responses in HTTPCACHE_STORAGE, and reuse them as HTTPCACHE_POLICY allows."""

    #: After one of these a stale response is better than none.
    DOWNLOAD_EXCEPTIONS: tuple[type[BaseException], ...] = (
        OSError,
        defer.TimeoutError,
        error.ConnectError,
        error.ConnectionClosed,
        exceptions.CannotResolveHostError,
        exceptions.DownloadConnectionRefusedError,
        exceptions.DownloadFailedError,
        exceptions.DownloadTimeoutError,
        exceptions.ResponseDataLossError,
    )

    crawler: Crawler

    def __init__(self, settings: BaseSettings, stats: StatsCollector) -> None:
        if not settings.getbool("HTTPCACHE_ENABLED"):
            raise exceptions.NotConfigured("HTTPCACHE_ENABLED is off")
        self.stats = stats
        self.ignore_missing = settings.getbool("HTTPCACHE_IGNORE_MISSING")
        self.policy, self.storage = (
            load_setting(settings[name], name)(settings)
            for name in ("HTTPCACHE_POLICY", "HTTPCACHE_STORAGE")
        )

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        middleware = cls(crawler.settings, crawler.stats)
        middleware.crawler = crawler
        crawler.signals.connect(middleware.spider_opened, signals.spider_opened)
        crawler.signals.connect(middleware.spider_closed, signals.spider_closed)
        return middleware

    def spider_opened(self, spider: Spider) -> None:
        self.storage.open_spider(spider)

    def spider_closed(self, spider: Spider) -> None:
        self.storage.close_spider(spider)

    def process_request(self, request: Request, spider: Spider | None = None) -> Response | None:
        if request.meta.get("dont_cache"):
            return None
        if not self.policy.should_cache_request(request):
            request.meta["_dont_cache"] = True
            return None
        cached: Response | None
        cached = self.storage.retrieve_response(spider or self.crawler.spider, request)
        if cached is None:
            self.stats.inc_value("httpcache/miss")
            if self.ignore_missing:
                self.stats.inc_value("httpcache/ignore")
                raise exceptions.IgnoreRequest(
                    f"{mask_url(request.url)} is not in the cache (HTTPCACHE_IGNORE_MISSING)"
                )
            return None
        cached.flags.append("cached")
        if self.policy.is_cached_response_fresh(cached, request):
            self.stats.inc_value("httpcache/hit")
            return cached
        request.meta["cached_response"] = cached
        return None

    def process_response(
        self, request: Request, response: Response, spider: Spider | None = None
    ) -> Any:
        meta = request.meta
        if meta.pop("_dont_cache", False) or meta.get("dont_cache") or "cached" in response.flags:
            return response
        if b"Date" not in response.headers:  # A later run needs it to tell the response's age.
            from email.utils import formatdate

            response.headers[b"Date"] = formatdate(usegmt=True)

        stale = self._take_stale(request)
        if stale is None:
            self.stats.inc_value("httpcache/firsthand")
        elif not self.policy.is_cached_response_valid(stale, response, request):
            self.stats.inc_value("httpcache/invalidate")
        else:
            self.stats.inc_value("httpcache/revalidate")
            if response.status != 304:
                return stale
            self._freshen_cached_response(stale, response)
            response = stale
        if self._hook_takes_spider:
            storing = self._cache_response(spider or self.crawler.spider, response, request, stale)
        else:
            storing = self._cache_response(response, request)
        if isinstance(storing, defer.Deferred):
            return storing.addCallback(lambda _: response)
        return response

    def process_exception(
        self, request: Request, exception: BaseException, spider: Spider | None = None
    ) -> Response | None:
        request.meta.pop("_dont_cache", None)
        stale = self._take_stale(request)
        if stale is None or not isinstance(exception, self.DOWNLOAD_EXCEPTIONS):
            return None
        self.stats.inc_value("httpcache/errorrecovery")
        return stale

    def _take_stale(self, request: Request) -> Response | None:
        """Undo a revalidation's marks, so that a redirect does not take them to another URL."""
        stale: Response | None = request.meta.pop("cached_response", None)
        if stale is not None:
            from crawlkit.extensions.httpcache.policies import VALIDATORS

            for condition, validator in VALIDATORS.items():
                if request.headers.get(condition) == stale.headers.get(validator):
                    request.headers.pop(condition, None)
        return stale

    def _freshen_cached_response(self, cachedresponse: Response, response: Response) -> None:
        """Take over the headers of a 304 reply (RFC 9111, section 3.2)."""
        cachedresponse.headers.pop(b"Age", None)
        for name in response.headers:
            if name not in _FRAMING_HEADERS:
                cachedresponse.headers.setlist(name, response.headers.getlist(name))

    @cached_property
    def _hook_takes_spider(self) -> bool:
        return len(signature(self._cache_response).parameters) != 2

    def _cache_response(self, *arguments: Any) -> defer.Deferred[None] | None:
        """Takes `(response, request)` or `(spider, response, request, cachedresponse)`."""
        if len(arguments) == 2:
            arguments = (self.crawler.spider, *arguments)
        spider, response, request = arguments[:3]
        if not self.policy.should_cache_response(response, request):
            self.stats.inc_value("httpcache/uncacheable")
            return None

        def store() -> OSError | None:
            try:
                self.storage.store_response(spider, request, response)
            except OSError as problem:
                return problem
            return None

        def count(problem: OSError | None) -> None:
            self.stats.inc_value("httpcache/store_failed" if problem else "httpcache/store")
            if problem:
                logger.error("Cannot cache %s: %s", request, problem, extra={"spider": spider})

        if len(response.body) > _SLOW_TO_WRITE and self._may_store_in_thread():
            return in_thread(spider.crawler.reactor, store).addCallback(count)
        count(store())
        return None

    def _may_store_in_thread(self) -> bool:
        """A user's storage may not be thread-safe, and a subclass expects no Deferred."""
        from crawlkit.extensions.httpcache import FilesystemCacheStorage

        return type(self) is HttpCacheMiddleware and type(self.storage) is FilesystemCacheStorage
