"""`http:` and `https:` URLs, through crawlkit's own client."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from twisted.internet.defer import Deferred, fail, succeed

from crawlkit.core.downloader.handlers.base import BaseDownloadHandler
from crawlkit.core.downloader.handlers.download import Rules
from crawlkit.http import Request
from crawlkit.http.hosts import AddressFilter
from crawlkit.http.meta import AUTH_PROXY
from crawlkit.net.client import Client
from crawlkit.net.errors import TunnelError
from crawlkit.net.route import Route, Server, locate, parse_proxy
from crawlkit.net.writer import write_request
from crawlkit.resolver import build_resolver
from crawlkit.settings import BaseSettings

__all__ = ["HTTP11DownloadHandler", "TunnelError"]

_TLS_SETTINGS = (
    "DOWNLOADER_CLIENTCONTEXTFACTORY",
    "DOWNLOADER_CLIENT_TLS_CIPHERS",
    "DOWNLOADER_CLIENT_TLS_METHOD",
    "DOWNLOAD_TLS_MAX_VERSION",
    "DOWNLOAD_TLS_MIN_VERSION",
)


class HTTP11DownloadHandler(BaseDownloadHandler):
    """Download over HTTP. It is built from `(crawler)`, or from `(settings, crawler)`."""

    _client: Client | None = None
    _prefers_http2 = False

    def __init__(self, settings: Any = None, crawler: Any = None) -> None:
        if not isinstance(settings, BaseSettings):
            crawler = crawler or settings
            settings = crawler.settings
        super().__init__(crawler)
        self._crawler = crawler
        self._client_settings = settings
        if crawler is not None and any(settings.getpriority(name) for name in _TLS_SETTINGS):
            _ = self._contextFactory  # So that a mistake in them stops the crawl from starting.

    def download_request(self, request: Request, spider: Any = None) -> Any:
        """A Deferred of the response. An override may be a coroutine function."""
        try:
            client = self._client or self._make_client(spider)
            route, message, address_filter = self._prepare(request)
            download = self._download_rules.download(request, spider or self.crawler.spider)
            return client.send(route, request.method, message, download, address_filter)
        except Exception:
            return fail()

    def close(self) -> Deferred[None]:
        return self._client.close() if self._client else succeed(None)

    def _make_client(self, spider: Any) -> Client:
        """Done at the first request, since the engine and its resolver come after the handlers."""
        self.crawler = self.crawler or spider.crawler
        settings = self._client_settings
        self._download_rules = Rules(self.crawler, settings)
        self._bind_by_default = settings.get("DOWNLOAD_BIND_ADDRESS")
        # A handler may be used with no engine, or under a DOWNLOADER that has no resolver.
        downloader = getattr(self.crawler.engine, "downloader", None)
        self._client = Client(
            self.crawler.reactor,
            getattr(downloader, "resolver", None) or build_resolver(self.crawler),
            self._tls_options,
            settings.getint("DOWNLOAD_MAX_HEADER_SIZE"),
            prefers_http2=self._prefers_http2 or settings.getbool("DOWNLOAD_HTTP2"),
        )
        return self._client

    @cached_property
    def _contextFactory(self) -> Any:
        """Subclasses assign to this, to vary the TLS settings as they go."""
        from crawlkit.core.downloader.contextfactory import load_context_factory_from_settings

        return load_context_factory_from_settings(self._client_settings, self.crawler)

    def _tls_options(self, server: Server, verify: bool | None) -> Any:
        from crawlkit.core.downloader.contextfactory import options_for

        if verify is None:
            verify = self._client_settings.getbool("DOWNLOAD_VERIFY_CERTIFICATES")
        return options_for(self._contextFactory, server, verify)

    def _prepare(self, request: Request) -> tuple[Route, bytes, AddressFilter | None]:
        """Return the route, the bytes to send, and what limits the addresses to dial."""
        url, meta, headers = request.url_parts, request.meta, request.headers
        site, host = locate(url.scheme, url.host, url.port)
        verify = meta.get("download_verify_certificates")
        if bind := meta.get("bindaddress") or self._bind_by_default:
            bind = (bind, 0) if isinstance(bind, str) else tuple(bind)
        address_filter = self.crawler.reach.guard(request, self._client_settings)
        target, credentials = url.target, None

        if not meta.get("proxy"):
            route = Route(site, None, None, verify, bind)
        else:
            proxy, credentials = parse_proxy(meta["proxy"])
            if proxy.socks != "socks5":
                address_filter = None  # The proxy looks the host up, and may itself be anywhere.
            # A later middleware may have changed the proxy that the header was written for.
            if meta.get(AUTH_PROXY, meta["proxy"]) == meta["proxy"]:
                credentials = credentials or headers.get(b"Proxy-Authorization")
            route = Route(site, proxy, credentials, verify, bind, site.tls or bool(proxy.socks))
            if route.tunnel:
                credentials = None  # They go in the request for the tunnel alone.
            else:
                target = f"http://{host.decode()}{target}"

        if chosen := dict.get(headers, b"Host"):
            host = chosen[-1]
        fields = headers.as_written()
        message = write_request(request.method, target, host, fields, request.body, credentials)
        return route, message, address_filter
