"""Answer requests from a cache of earlier responses."""

from __future__ import annotations

import logging
import time
from email.utils import formatdate
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from twisted.internet import defer, error

from crawlkit import exceptions, signals
from crawlkit.downloadermiddlewares._accounts import Accounts
from crawlkit.downloadermiddlewares._origins import carries_credentials
from crawlkit.http.meta import CACHE_LATER, DONT_CACHE, account_of, is_exempt
from crawlkit.http.urls import mask_url
from crawlkit.utils.defer import in_thread
from crawlkit.utils.eras import parameters
from crawlkit.utils.misc import load_setting

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.basespider import Spider
    from crawlkit.core.outcomes import Loss
    from crawlkit.crawler import Crawler
    from crawlkit.http import Request, Response
    from crawlkit.settings import BaseSettings
    from crawlkit.statscollectors import StatsCollector

logger = logging.getLogger(__name__)

# In a 304 reply these do not describe the stored body.
_FRAMING_HEADERS = (b"Content-Length", b"Content-Encoding", b"Content-Range", b"Transfer-Encoding")
_SLOW_TO_WRITE = 256 * 1024
#: A larger body that is in a file is not cached, since storages take a body in memory.
LARGEST_FILE = 32 * 1024 * 1024
#: Holds the policy's `variant` while a response is stored, since every storage keeps headers.
_VARIANT = b"X-Crawlkit-Variant"
#: Holds the account likewise, since a project's own storage has one entry for all of them.
_ACCOUNT = b"X-Crawlkit-Account"
#: Marks an entry as removed, which storages have no method for.
_REMOVED = b"X-Crawlkit-Removed"
_MARKS = (_VARIANT, _ACCOUNT, _REMOVED)
#: The attribute of a request that holds the last one that its redirects and retries led to.
_LAST_TRY = "_cache_last_try"


def _is_temporary(response: Response) -> bool:
    return response.status == 429 or 500 <= response.status < 600


def _is_of_another_version(reply: Response, stored: Response) -> bool:
    """Such a 304 must not renew the entry (RFC 9111, section 4.3.4)."""
    new, old = ((each.headers.get(b"ETag") or b"").removeprefix(b"W/") for each in (reply, stored))
    return bool(new and old) and new != old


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
        self._accounts = Accounts()
        self._separates = settings.getbool("HTTPCACHE_SEPARATE_ACCOUNTS")
        words = ["authorization", *settings.getlist("REDIRECT_CREDENTIAL_HEADERS")]
        self._is_credential = lru_cache(256)(partial(carries_credentials, words=words))
        self._opened_at = time.time()
        #: The requests that are still in use, by URL and body, in case their pages are bad.
        self._in_use: WeakValueDictionary[tuple[str, bytes], Request] = WeakValueDictionary()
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
        crawler.signals.connect(middleware._lost, signals.loss_recorded)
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
        if self._separates:
            self._accounts.identify(request, self._is_credential)
        self._note_use(request)
        cached = self._retrieve(spider or self.crawler.spider, request)
        # What this crawl has just been told is no answer to asking again.
        is_new = request.meta.get("cache_timestamp", 0) >= self._opened_at
        if cached is None or (is_new and _is_refetch(request) and not self.ignore_missing):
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
        if CACHE_LATER in vars(request):  # It has a live login, which old cookies would end.
            cached.headers.pop(b"Set-Cookie", None)
        if self.policy.is_cached_response_fresh(cached, request):
            self.stats.inc_value("httpcache/hit")
            return cached
        request.meta["cached_response"] = cached
        return None

    def _note_use(self, request: Request) -> None:
        for url in {request.url, *request.meta.get("redirect_urls", ())[:1]}:
            # Whoever waits for a download holds its first request, and not the later ones.
            if (first := self._in_use.setdefault((url, request.body), request)) is not request:
                vars(first)[_LAST_TRY] = request

    def _lost(self, loss: Loss) -> None:
        """Remove an entry that is itself at fault, so that a retry asks the server."""
        error = loss.exception
        is_bad = isinstance(error, exceptions.RequestLost) or getattr(error, "lost", False)
        if is_bad and not self.ignore_missing:
            for (url, _), request in list(self._in_use.items()):
                if mask_url(url) == loss.url:
                    self._discard(self.crawler.spider, vars(request).get(_LAST_TRY, request))

    def _read(self, spider: Spider, request: Request) -> Response | None:
        try:
            cached: Response | None = self.storage.retrieve_response(spider, request)
        except Exception:  # A project's own storage may not expect a damaged entry.
            self.stats.inc_value("httpcache/retrieve_error")
            extra = {"spider": spider}
            logger.warning("Ignoring the cache entry for %s", request, exc_info=True, extra=extra)
            return None
        return cached

    def _retrieve(self, spider: Spider, request: Request) -> Response | None:
        """The stored response, if it is one that can answer `request`."""
        if (cached := self._read(spider, request)) is None:
            return None
        variant, account, removed = map(cached.headers.get, _MARKS)
        for name in _MARKS:
            cached.headers.pop(name, None)
        if (
            removed
            or _is_temporary(cached)  # An older cache may hold one.
            or (account or b"").decode() != (account_of(request) or "")
            or (variant and self._variant(cached, request) not in (None, variant))
        ):
            return None
        return cached

    def _variant(self, response: Response, request: Request) -> bytes | None:
        variant: bytes | None = self._ask("variant", None, response, request)
        return variant

    def _ask(self, method: str, default: Any, response: Response, request: Request) -> Any:
        """Call one of the methods that a policy need not have."""
        return getattr(self.policy, method, lambda *_: default)(response, request)

    def process_response(
        self, request: Request, response: Response, spider: Spider | None = None
    ) -> Any:
        meta = request.meta
        if self._separates:
            if account_of(request) is None:  # An earlier middleware may have answered.
                self._accounts.identify(request, self._is_credential)
            self._accounts.learn(request, response)
        if "cached" in response.flags:
            return response
        if self._ask("invalidates", False, response, request):
            self._remove(spider or self.crawler.spider, request)
        if meta.pop(DONT_CACHE, False) or meta.get("dont_cache"):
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
            if response.status != 304 or _is_of_another_version(response, stale):
                return self._reuse(stale, request)
            self._freshen_cached_response(stale, response)
            response = self._reuse(stale, request)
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
        if (
            stale is None
            or not isinstance(exception, self.DOWNLOAD_EXCEPTIONS)
            or not self._ask("may_serve_stale", True, stale, request)
        ):
            request.meta.pop("cache_timestamp", None)
            return None
        self.stats.inc_value("httpcache/errorrecovery")
        return stale

    def _reuse(self, stale: Response, request: Request) -> Response:
        """The cookies that the entry sets are the site's, like those of the reply it replaces."""
        if self._separates:
            self._accounts.learn(request, stale)
        return stale

    def _remove(self, spider: Spider, request: Request) -> None:
        """Remove the entries for the URL that `request` has changed."""
        for method in ("GET", "HEAD"):
            plain = request.replace(method=method, body=b"")
            if self._separates:
                self._accounts.identify(plain, self._is_credential)
            self._discard(spider, plain)

    def _discard(self, spider: Spider, request: Request) -> None:
        if (entry := self._read(spider, request)) is not None:
            entry.headers[_REMOVED] = b"1"
            try:
                self.storage.store_response(spider, request, entry)
            except OSError as problem:
                self._count_store(problem, spider, request)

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
        if (
            _is_temporary(response)
            or (response.stored and response.body_size > LARGEST_FILE)
            or not self.policy.should_cache_response(response, request)
        ):
            self.stats.inc_value("httpcache/uncacheable")
            return None
        marks = {_VARIANT: self._variant(response, request), _ACCOUNT: account_of(request)}
        later = vars(request).get(CACHE_LATER)
        if later is not None or any(marks.values()):
            response = response.replace()
            response.headers.update({name: mark for name, mark in marks.items() if mark})
        if later is None:
            return self._store(spider, request, response)
        later.append(partial(self._store, spider, request, response))
        return None

    def _store(
        self, spider: Spider, request: Request, response: Response
    ) -> defer.Deferred[None] | None:
        def store() -> OSError | None:
            try:
                self.storage.store_response(spider, request, response)
            except OSError as problem:
                return problem
            return None

        if response.body_size > _SLOW_TO_WRITE and self._may_store_in_thread():
            storing = in_thread(spider.crawler.reactor, store)
            return storing.addCallback(self._count_store, spider, request)
        self._count_store(store(), spider, request)
        return None

    def _count_store(self, problem: OSError | None, spider: Spider, request: Request) -> None:
        self.stats.inc_value("httpcache/store_failed" if problem else "httpcache/store")
        if problem:
            logger.error("Cannot cache %s: %s", request, problem, extra={"spider": spider})

    def _may_store_in_thread(self) -> bool:
        """A user's storage may not be thread-safe, and a subclass expects no Deferred."""
        from crawlkit.extensions.httpcache import FilesystemCacheStorage

        return type(self) is HttpCacheMiddleware and type(self.storage) is FilesystemCacheStorage
