"""Answer requests from a cache of earlier responses."""

from __future__ import annotations

import logging
import time
from email.utils import formatdate
from functools import cached_property
from typing import TYPE_CHECKING, Any

from twisted.internet import defer, error

from crawlkit import exceptions, signals
from crawlkit.http.meta import DONT_CACHE, is_exempt
from crawlkit.http.urls import mask_url
from crawlkit.utils.defer import in_thread
from crawlkit.utils.eras import parameters
from crawlkit.utils.misc import load_setting

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.basespider import Spider
    from crawlkit.crawler import Crawler
    from crawlkit.http import Request, Response
    from crawlkit.settings import BaseSettings
    from crawlkit.statscollectors import StatsCollector

logger = logging.getLogger(__name__)

# In a 304 reply these do not describe the stored body.
_FRAMING_HEADERS = (b"Content-Length", b"Content-Encoding", b"Transfer-Encoding")
_SLOW_TO_WRITE = 256 * 1024
#: Holds the policy's `variant` while a response is stored, since every storage keeps headers.
_VARIANT = b"X-Crawlkit-Variant"


def _is_refetch(request: Request) -> bool:
    """Say whether `request` is a retry, or a redirect to a URL that has been seen."""
    meta = request.meta
    return (
        is_exempt(request) or "retry_times" in meta or request.url in meta.get("redirect_urls", ())
    )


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
        self._opened_at = time.time()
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
        request.meta.pop("cache_timestamp", None)  # A redirect or a copy of meta may bring one.
        if request.meta.get("dont_cache"):
            return None
        if not self.policy.should_cache_request(request):
            request.meta[DONT_CACHE] = True
            return None
        cached = self._retrieve(spider or self.crawler.spider, request)
        if cached is None:
            request.meta.pop("cache_timestamp", None)
            self.stats.inc_value("httpcache/miss")
            if self.ignore_missing:
                self.stats.inc_value("httpcache/ignore")
                raise exceptions.IgnoreRequest(
                    f"{mask_url(request.url)} is not in the cache (HTTPCACHE_IGNORE_MISSING)",
                    reason="not in the cache",
                )
            return None
        cached.flags.append("cached")
        if self.policy.is_cached_response_fresh(cached, request):
            self.stats.inc_value("httpcache/hit")
            return cached
        request.meta["cached_response"] = cached
        return None

    def _retrieve(self, spider: Spider, request: Request) -> Response | None:
        """The stored response, if it is one that can answer `request`."""
        try:
            cached: Response | None = self.storage.retrieve_response(spider, request)
        except Exception:  # A project's own storage may not expect a damaged entry.
            self.stats.inc_value("httpcache/retrieve_error")
            extra = {"spider": spider}
            logger.warning("Ignoring the cache entry for %s", request, exc_info=True, extra=extra)
            return None
        if cached is None:
            return None
        stored_for = cached.headers.get(_VARIANT)
        if stored_for is not None:
            del cached.headers[_VARIANT]
            if self._variant(cached, request) not in (None, stored_for):
                return None
        # What this crawl has just been told is no answer to asking again.
        is_new = request.meta.get("cache_timestamp", 0) >= self._opened_at
        return None if is_new and _is_refetch(request) and not self.ignore_missing else cached

    def _variant(self, response: Response, request: Request) -> bytes | None:
        return getattr(self.policy, "variant", lambda *_: None)(response, request)

    def process_response(
        self, request: Request, response: Response, spider: Spider | None = None
    ) -> Any:
        meta = request.meta
        if meta.pop(DONT_CACHE, False) or meta.get("dont_cache") or "cached" in response.flags:
            return response
        if b"Date" not in response.headers:  # A later run needs it to tell the response's age.
            response.headers[b"Date"] = formatdate(usegmt=True)

        stale = self._take_stale(request)
        if stale is None:
            self.stats.inc_value("httpcache/firsthand")
        elif not self.policy.is_cached_response_valid(stale, response, request):
            self.stats.inc_value("httpcache/invalidate")
            meta.pop("cache_timestamp", None)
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
        request.meta.pop(DONT_CACHE, None)
        stale = self._take_stale(request)
        if stale is None or not isinstance(exception, self.DOWNLOAD_EXCEPTIONS):
            request.meta.pop("cache_timestamp", None)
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
        return len(parameters(self._cache_response)) != 2

    def _cache_response(self, *arguments: Any) -> defer.Deferred[None] | None:
        """Takes `(response, request)` or `(spider, response, request, cachedresponse)`."""
        if len(arguments) == 2:
            arguments = (self.crawler.spider, *arguments)
        spider, response, request = arguments[:3]
        if not self.policy.should_cache_response(response, request):
            self.stats.inc_value("httpcache/uncacheable")
            return None
        if variant := self._variant(response, request):
            response = response.replace()
            response.headers[_VARIANT] = variant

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
