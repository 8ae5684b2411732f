"""Hold a handler from outside crawlkit to the private-address rule and the size limit."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import cached_property
from typing import Any

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from crawlkit.core.downloader.handlers.base import BaseDownloadHandler
from crawlkit.core.downloader.handlers.download import max_size, too_large
from crawlkit.http import Request, Response
from crawlkit.http.hosts import AddressFilter
from crawlkit.net.errors import CannotResolveHostError
from crawlkit.net.resolver import Resolver
from crawlkit.resolver import build_resolver
from crawlkit.utils.defer import as_deferred
from crawlkit.utils.overrides import users_classes

logger = logging.getLogger(__name__)

#: In a URL of another scheme, what stands for the host may be a bucket or a table.
_SCHEMES_WITH_HOSTS = frozenset(["http", "https", "ftp", "ftps", "sftp", "ws", "wss"])


def is_foreign(handler: Any) -> bool:
    """Whether `handler` may download by code that is not crawlkit's."""
    return any("download_request" in vars(cls) for cls in users_classes(handler))


class Guard:
    """Call a handler only for a request that may be made, and check what it brings."""

    def __init__(self, crawler: Any, handler: Any, call: Callable[..., Any]) -> None:
        self._crawler = crawler
        self._call = call
        self._checks_addresses = not getattr(handler, "guards_addresses", False)
        # Where crawlkit's own client reports an address, it is a checked one or a proxy's.
        bases = set(type(handler).__mro__) - {*users_classes(handler), BaseDownloadHandler}
        self._is_built_on_ours = any("download_request" in vars(cls) for cls in bases)

    def __call__(self, request: Request, spider: Any) -> Any:
        def download(_: object) -> Any:
            return as_deferred(self._call(request, spider), self._crawler.reactor)

        result = _then(self._check_url(request), download)
        return _then(result, lambda response: self._check_response(response, request, spider))

    def _check_response(self, response: Any, request: Request, spider: Any) -> Any:
        if not isinstance(response, Response):
            return response
        limit = max_size(request, spider, self._crawler.settings.getint("DOWNLOAD_MAXSIZE"))
        is_file = request.meta.get("download_to") and 200 <= response.status < 300
        if response.body_size > limit > 0 and not is_file:  # A file has a limit of its own.
            error = too_large(request, limit)
            logger.warning("%s", error, extra={"spider": spider})
            raise error
        if request.led_from is None or not self._checks_addresses:
            return response
        if response.url_parts.origin != request.url_parts.origin:  # It followed a redirect.
            request = request.replace(cls=Request, url=response.url)
        if response.ip_address is not None and not self._is_built_on_ours:
            if passes := self._filter(request):
                passes(request.url_parts.host, [str(response.ip_address)])
            return response
        return _then(self._check_url(request), lambda _: response)

    def _filter(self, request: Request) -> AddressFilter | None:
        """Raise if the URL itself is out of reach. Give the test for its addresses, if any."""
        crawler, scheme = self._crawler, request.url_parts.scheme
        passes: AddressFilter | None = crawler.reach.guard(
            request, crawler.settings, local_file=scheme == "file"
        )
        return passes if scheme in _SCHEMES_WITH_HOSTS and not request.meta.get("proxy") else None

    def _check_url(self, request: Request) -> Deferred[Any] | None:
        passes = self._filter(request) if self._checks_addresses else None
        if passes is None:
            return None
        host = request.url_parts.host

        def check(addresses: list[str]) -> None:
            for address in addresses:  # The handler may dial any of them.
                passes(host, [address])

        def unresolved(failure: Failure) -> None:
            failure.trap(CannotResolveHostError)  # The handler will say so, or has another way.

        return self._resolver.resolve_later(host).addCallbacks(check, unresolved)

    @cached_property
    def _resolver(self) -> Resolver:
        downloader = getattr(self._crawler.engine, "downloader", None)
        return getattr(downloader, "resolver", None) or build_resolver(self._crawler)


def _then(result: Any, step: Callable[[Any], Any]) -> Any:
    return result.addCallback(step) if isinstance(result, Deferred) else step(result)
