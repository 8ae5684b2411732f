"""Spread requests over the `PROXIES`, and rest those that fail."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from crawlkit.downloadermiddlewares.httpproxy import forget_proxy, split_proxy
from crawlkit.downloadermiddlewares.retry import load_exceptions
from crawlkit.exceptions import NotConfigured, SetupError
from crawlkit.http.meta import PROXY_SWITCHES, ROTATED_PROXY, exempt_once
from crawlkit.utils.conf import rotation_list, status_list

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.http import Request, Response
    from crawlkit.spiders import Spider

logger = logging.getLogger(__name__)


@dataclass
class _Proxy:
    url: str = field(repr=False)
    #: The URL without its credentials.
    address: str
    #: How long the last rest was; 0 once the proxy has worked again.
    rest: float = 0
    ready_at: float = float("-inf")


class ProxyRotationMiddleware:
    """Give each request that names no proxy the next one in turn that is not resting."""

    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        urls = rotation_list(settings, "PROXIES", separator=r"[\s,]")
        if not urls:
            raise NotConfigured("PROXIES lists no proxy URLs")
        self.crawler = crawler
        self._proxies = [_read_proxy(number, url) for number, url in enumerate(urls, 1)]
        self._turn = -1
        self._failure_codes = set(status_list(settings, "PROXY_FAILURE_HTTP_CODES"))
        self._failure_errors = load_exceptions(settings.getlist("RETRY_EXCEPTIONS"))
        self._first_rest = settings.getfloat("PROXY_BACKOFF")
        self._longest_rest = settings.getfloat("PROXY_BACKOFF_MAX")
        retries = settings.getbool("RETRY_ENABLED")
        self._max_switches = settings.getint("PROXY_MAX_SWITCHES") if retries else 0

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def process_request(self, request: Request, spider: Spider | None = None) -> None:
        meta = request.meta
        if "proxy" in meta and not self._is_rotated(request):
            meta.pop(ROTATED_PROXY, None)
        elif request.url_parts.scheme in ("http", "https", "ftp", "s3"):
            if "proxy" in meta:
                forget_proxy(request)
            self._turn = self._next_turn()
            proxy = self._proxies[self._turn]
            meta["proxy"] = proxy.url
            meta[ROTATED_PROXY] = [self._turn, proxy.address]

    def process_response(
        self, request: Request, response: Response, spider: Spider | None = None
    ) -> Request | Response:
        proxy = self._used_by(request)
        if proxy is None or "cached" in response.flags:
            return response
        if response.status in self._failure_codes:
            return self._fail(proxy, request, f"status {response.status}") or response
        proxy.rest, proxy.ready_at = 0, float("-inf")
        request.meta.pop(PROXY_SWITCHES, None)
        return response

    def process_exception(
        self, request: Request, exception: Exception, spider: Spider | None = None
    ) -> Request | None:
        proxy = self._used_by(request)
        if proxy is None or not isinstance(exception, self._failure_errors):
            return None
        return self._fail(proxy, request, type(exception).__name__)

    def _is_rotated(self, request: Request) -> bool:
        """Say whether the request's proxy is our choice, and not one that the user put there."""
        choice, url = request.meta.get(ROTATED_PROXY), request.meta.get("proxy")
        if not (choice and isinstance(url, str)):
            return False
        # The credentials are still in the URL if HttpProxyMiddleware has not run.
        return url in (choice[1], self._proxies[choice[0] % len(self._proxies)].url)

    def _used_by(self, request: Request) -> _Proxy | None:
        if not self._is_rotated(request):
            return None
        position, address = request.meta[ROTATED_PROXY]
        # A resumed job may have been started with another list.
        proxy = self._proxies[position % len(self._proxies)]
        return proxy if proxy.address == address else None

    def _next_turn(self) -> int:
        """The next proxy that is ready; if all rest, simply the next, so the crawl goes on."""
        now = self.crawler.reactor.seconds()
        count = len(self._proxies)
        turns = ((self._turn + step) % count for step in range(1, count + 1))
        ready = (turn for turn in turns if self._proxies[turn].ready_at <= now)
        return next(ready, (self._turn + 1) % count)

    def _fail(self, proxy: _Proxy, request: Request, reason: str) -> Request | None:
        """Rest `proxy`, and return the request that tries another, if one is ready."""
        now = self.crawler.reactor.seconds()
        stats = self.crawler.stats
        stats.inc_value("proxies/failures")
        if proxy.ready_at <= now:  # Requests that fail together count as one failure.
            proxy.rest = min(2 * proxy.rest or self._first_rest, self._longest_rest)
            proxy.ready_at = now + proxy.rest
            stats.inc_value("proxies/rests")
            logger.info(
                "Resting the proxy %s for %g s after %s",
                proxy.address,
                proxy.rest,
                reason,
                extra={"spider": self.crawler.spider},
            )
        switches = request.meta.get(PROXY_SWITCHES, 0)
        if (
            switches >= self._max_switches
            or request.meta.get("dont_retry")
            or not any(other.ready_at <= now and other is not proxy for other in self._proxies)
        ):
            return None
        stats.inc_value("proxies/switches")
        again = request.copy()
        again.meta[PROXY_SWITCHES] = switches + 1
        exempt_once(again)
        return again


def _read_proxy(number: int, url: str) -> _Proxy:
    try:
        userinfo, address = split_proxy(url)
    except ValueError as error:
        raise SetupError(f"Entry {number} of PROXIES is unusable. {error}") from None
    return _Proxy(address.replace("://", f"://{userinfo}@") if userinfo else address, address)
