"""Choose the download handler for a URL's scheme, and call it in its own era's style."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from twisted.internet.defer import Deferred, maybeDeferred

from crawlkit import signals
from crawlkit.core.downloader.handlers.base import construct
from crawlkit.core.downloader.handlers.foreign import Guard, is_foreign
from crawlkit.exceptions import NotConfigured, NotSupported
from crawlkit.http import Request, Response
from crawlkit.utils.defer import as_deferred, gather, maybe_deferred_to_future
from crawlkit.utils.eras import bind_hook
from crawlkit.utils.misc import build_from_crawler, load_setting

if TYPE_CHECKING:
    from crawlkit.core.downloader.handlers.disk import Disk


class DownloadHandlerProtocol(Protocol):
    """What a handler has. Either method may be plain, return a Deferred or be a coroutine."""

    #: Whether to build the handler at its first request, rather than when the crawl starts.
    lazy: bool

    def download_request(self, request: Request) -> Any: ...

    def close(self) -> Any: ...


class DownloadHandlers:
    """The handlers that DOWNLOAD_HANDLERS names, by scheme."""

    def __init__(self, crawler: Any) -> None:
        self._crawler = crawler
        settings = crawler.settings
        paths = dict(settings.getwithbase("DOWNLOAD_HANDLERS"))
        if settings.get("DOWNLOAD_AGENT") is not None:
            for scheme in {"http", "https"} - set(settings.getdict("DOWNLOAD_HANDLERS")):
                paths[scheme] = f"{__name__}.agent.AgentDownloadHandler"
        self._schemes = {
            scheme: load_setting(path, "DOWNLOAD_HANDLERS")
            for scheme, path in paths.items()
            if path is not None
        }
        self._replied = crawler.signals.channel(signals.reply_received)
        self._handlers: dict[str, Any] = {}
        self._notconfigured: dict[str, str] = {}
        self._calls: dict[str, tuple[Any, Callable[..., Any]]] = {}
        #: The downloads to files, from the first one on.
        self.disk: Disk | None = None
        for scheme, cls in self._schemes.items():
            if not getattr(cls, "lazy", True):
                self._get_handler(scheme)

    def download_request(self, request: Request, spider: Any = None) -> Any:
        """Return a Response or a Deferred of one, or raise."""
        scheme = request.url_parts.scheme
        known = self._calls.get(scheme)
        # Plugins swap entries of `_handlers` while a crawl runs.
        if known is None or known[0] is not self._handlers.get(scheme):
            known = self._calls[scheme] = self._bind(scheme)
        crawler = self._crawler
        if request.meta.get("download_to"):
            call = partial(known[1], request, spider or crawler.spider)
            result = self._disk().download(request, lambda: as_deferred(call(), crawler.reactor))
        else:
            result = as_deferred(known[1](request, spider or crawler.spider), crawler.reactor)
        if not self._replied.receivers:
            return result
        return maybeDeferred(lambda: result).addCallback(self._announce, request)

    def _announce(self, result: Any, request: Request) -> Any:
        if not isinstance(result, Response):
            return result
        spider = self._crawler.spider
        heard = self._replied.send_and_wait(response=result, request=request, spider=spider)
        return heard.addCallback(lambda _: result) if isinstance(heard, Deferred) else result

    def deliver_file(self, result: Any, request: Request) -> Deferred[Any]:
        """`result`, which has left the chain, once its body is at `meta["download_to"]`."""
        return maybeDeferred(self._disk().deliver, result, request)

    def _disk(self) -> Disk:
        if self.disk is None:
            from crawlkit.core.downloader.handlers.disk import Disk

            self.disk = Disk(self._crawler)
        return self.disk

    async def download_request_async(self, request: Request) -> Response:
        response: Response = await maybe_deferred_to_future(
            maybeDeferred(self.download_request, request)
        )
        return response

    def close(self) -> Deferred[Any]:
        """Close every handler, even if one fails to."""
        handlers = {id(handler): handler for handler in self._handlers.values()}
        closed = gather(maybeDeferred(self._close, handler) for handler in handlers.values())
        disk = self.disk
        if disk is not None:
            closed.addBoth(lambda result: disk.close().addCallback(lambda _: result))
        return closed

    def _close(self, handler: Any) -> Any:
        if hasattr(handler, "close"):
            return as_deferred(handler.close(), self._crawler.reactor)
        return None

    def _bind(self, scheme: str) -> tuple[Any, Callable[..., Any]]:
        handler = self._get_handler(scheme)
        if handler is None:
            why = self._notconfigured.get(scheme, "no handler available for that scheme")
            raise NotSupported(f"Unsupported URL scheme {scheme!r}: {why}")
        label = f"{type(handler).__name__}.download_request"
        method: Any = getattr(handler, "download_request", None)
        call = bind_hook(method, ["request"], label)
        return handler, Guard(self._crawler, handler, call) if is_foreign(handler) else call

    def _get_handler(self, scheme: str) -> Any:
        """The handler for `scheme`, built if need be, or None."""
        unbuilt = scheme not in self._handlers and scheme not in self._notconfigured
        if unbuilt and scheme in self._schemes:
            try:
                self._handlers[scheme] = self._build(self._schemes[scheme])
            except NotConfigured as error:
                self._notconfigured[scheme] = str(error) or "its handler is not configured"
        return self._handlers.get(scheme)

    def _build(self, cls: Any) -> Any:
        # A built-in serves http and https with one set of sockets. Others expect one instance each.
        if cls.__module__.startswith(__name__):
            for handler in self._handlers.values():
                if type(handler) is cls:
                    return handler
        if hasattr(cls, "from_crawler") or hasattr(cls, "from_settings"):
            return build_from_crawler(cls, self._crawler)
        return construct(cls, self._crawler)
