"""Where a request goes, and by way of what."""

from __future__ import annotations

from base64 import b64encode
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

from crawlkit.exceptions import UnsupportedURLSchemeError
from crawlkit.http.urls import DEFAULT_PORTS
from crawlkit.net.errors import InvalidRequestError

#: With "socks5" the client looks the site up, and with "socks5h" the proxy does.
SOCKS_SCHEMES = ("socks5", "socks5h")
_SOCKS_PORT = 1080


class Server(NamedTuple):
    """A site or a proxy. `host` is in ASCII, without brackets."""

    host: str
    port: int
    tls: bool
    #: One of `SOCKS_SCHEMES` for a SOCKS proxy.
    socks: str | None = None

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Route(NamedTuple):
    """Requests may share a connection only if their routes are equal."""

    site: Server
    proxy: Server | None = None
    proxy_authorization: bytes | None = None
    #: Whether to check the site's certificate; None leaves that to the TLS policy.
    verify: bool | None = None
    bind: tuple[str, int] | None = None
    #: Whether the proxy is asked for a tunnel, rather than for whole URLs.
    tunnel: bool = False

    @property
    def socks(self) -> str | None:
        return self.proxy.socks if self.proxy else None

    @property
    def first_hop(self) -> Server:
        """The server that the socket connects to."""
        return self.proxy or self.site

    @property
    def is_looked_up_here(self) -> bool:
        """Whether the site's address is found by the client, and not by a proxy."""
        return self.proxy is None or self.socks == "socks5"

    @property
    def allows_reuse(self) -> bool:
        """Whether a connection may carry a second request.

        After one request, a simple proxy such as tinyproxy relays whatever follows to the same
        site unread. That would hand the site the proxy's credentials.
        """
        return self.tunnel or not self.proxy_authorization


@lru_cache(maxsize=4096)
def locate(scheme: str, host: str | None, port: int | None) -> tuple[Server, bytes]:
    """Return the server at those parts of a URL, and its name as the Host header gives it."""
    if scheme not in ("http", "https"):
        raise UnsupportedURLSchemeError(f"A site must be http or https, not {scheme}")
    if not host or not host.isprintable() or " " in host:
        raise InvalidRequestError(f"The URL has no valid host name: {host or ''!r}")
    if not host.isascii():
        import idna

        try:
            host = idna.encode(host, uts46=True).decode()
        except UnicodeError as error:
            raise InvalidRequestError(f"{host!r} is not a valid host name: {error}") from None
    default = DEFAULT_PORTS[scheme]
    server = Server(host, default if port is None else port, scheme == "https")
    if not 0 < server.port < 65536:
        raise InvalidRequestError(f"The URL has no valid port: {port}")
    return server, str(server).removesuffix(f":{default}").encode()


def parse_proxy(url: str) -> tuple[Server, bytes | None]:
    """Return the proxy at `url`, and a Proxy-Authorization value if `url` has credentials."""
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        scheme, port, socks = parts.scheme, parts.port, None
    except ValueError:  # Its message could quote a password.
        raise InvalidRequestError("The proxy's URL has an invalid host or port") from None
    if scheme in SOCKS_SCHEMES:
        scheme, port, socks = "http", _SOCKS_PORT if port is None else port, scheme
    elif scheme not in ("http", "https"):
        raise UnsupportedURLSchemeError(
            f"A proxy must be http, https, socks5 or socks5h, not {scheme}"
        )
    server = locate(scheme, parts.hostname, port)[0]
    if socks:
        server = server._replace(socks=socks)
    if parts.username is None:
        return server, None
    credentials = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    return server, b"Basic " + b64encode(credentials)
