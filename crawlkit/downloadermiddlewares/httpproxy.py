"""Route requests through a proxy, and give its credentials to that proxy alone."""

from __future__ import annotations

import base64
import os
import re
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address, ip_network
from typing import TYPE_CHECKING
from urllib.parse import unquote, unquote_to_bytes
from urllib.request import getproxies, proxy_bypass

from crawlkit.exceptions import NotConfigured, SetupError
from crawlkit.http.meta import AUTH_PROXY, SCHEME_PROXY
from crawlkit.http.urls import split_url
from crawlkit.utils.python import to_unicode

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.http import Request
    from crawlkit.spiders import Spider

AUTH_HEADER = b"Proxy-Authorization"
_WEB = frozenset(["http", "https"])
#: A port and then a query, in which an "@" ends no password.
_PORT_AND_QUERY = re.compile(r":\d+/?\?[\w.-]+=")


class InvalidProxyError(ValueError):
    """A proxy's URL cannot be read. The message does not quote it, for its password."""


def split_proxy(url: str, default_scheme: str = "http") -> tuple[str, str]:
    """Split a proxy URL into its `user:password`, if any, and its `scheme://host:port?query`."""
    url = url.strip()
    scheme, separator, rest = url.partition("://")
    if not (separator and scheme.isalnum()):
        scheme, rest = default_scheme or "http", url.removeprefix("//")
    # Passwords are often pasted unescaped, so only the last "@" ends them.
    query = _PORT_AND_QUERY.search(rest)
    at = rest.rfind("@", 0, query.start() if query else None)
    userinfo, address = rest[: max(at, 0)], rest[at + 1 :].partition("/")[0]
    host, colon, port = re.split("[?#]", address)[0].rpartition("]")[2].partition(":")
    if not (host or "]" in address) or (colon and not port.isdigit()):
        raise InvalidProxyError("A proxy needs a host, and its port must be a number.")
    return userinfo, f"{scheme.lower()}://{address}"


def forget_proxy(request: Request) -> None:
    """Remove the request's proxy and the credentials for it."""
    for key in ("proxy", AUTH_PROXY, SCHEME_PROXY):
        request.meta.pop(key, None)
    request.headers.pop(AUTH_HEADER, None)


def forget_environment_proxy(request: Request) -> None:
    """Remove the request's proxy if a `*_proxy` variable chose it."""
    if request.meta.get(SCHEME_PROXY):
        forget_proxy(request)


@lru_cache(maxsize=4096)
def _is_exempt(host: str, port: int, no_proxy: str) -> bool:
    """Say whether `no_proxy` covers the host, by name or, if it is an address, by range."""
    names = (host, f"[{host}]") if ":" in host else (host,)
    if any(proxy_bypass(f"{name}:{port}") for name in names):
        return True
    for entry in re.split(r"[\s,]+", no_proxy):
        with suppress(ValueError):
            if ip_address(host) in ip_network(re.sub(r"[][]", "", entry), strict=False):
                return True
    return False


class HttpProxyMiddleware:
    """Use `meta["proxy"]`, or else the proxy that the environment names for the URL."""

    _never_called = ("_set_proxy_and_creds",)
    #: Where `s3:` requests go in the end, which is what the environment speaks of.
    _s3_service = "https://s3.amazonaws.com"

    def __init__(self, auth_encoding: str | None = "latin-1") -> None:
        self.auth_encoding = auth_encoding
        self.proxies: dict[str, tuple[bytes | None, str]] = {}
        named = getproxies()
        for scheme, url in named.items():
            try:
                self.proxies[scheme] = self._get_proxy(url, "http")
            except ValueError as error:
                # Other programs' variables, such as no_proxy, may hold anything.
                is_used = scheme in _WEB or (scheme == "all" and not named.keys() >= _WEB)
                if is_used and not url.startswith("/"):
                    raise SetupError(f"The {scheme}_proxy variable is unusable. {error}") from None

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        if not crawler.settings.getbool("HTTPPROXY_ENABLED"):
            raise NotConfigured("HTTPPROXY_ENABLED is off")
        middleware = cls(crawler.settings["HTTPPROXY_AUTH_ENCODING"])
        middleware._s3_service = crawler.settings["AWS_ENDPOINT_URL"] or cls._s3_service
        return middleware

    def process_request(self, request: Request, spider: Spider | None = None) -> None:
        meta = request.meta
        if SCHEME_PROXY in meta:
            # A redirect may have led to a host for which the environment says otherwise.
            del meta[SCHEME_PROXY]
            if any(meta.get("proxy") == address for _, address in self.proxies.values()):
                forget_proxy(request)

        if "proxy" in meta:
            url = to_unicode(meta["proxy"] or "")
            credentials, address = self._get_proxy(url, "http") if url.strip("/ ") else (None, None)
            self._route(request, address, credentials)
        elif self.proxies and (found := self._from_environment(request)):
            self._route(request, found[1], found[0])
            meta[SCHEME_PROXY] = True
        elif dict.__contains__(request.headers, AUTH_HEADER):
            forget_proxy(request)

    def _from_environment(self, request: Request) -> tuple[bytes | None, str] | None:
        url = request.url_parts
        if url.scheme == "s3":
            url = split_url(self._s3_service)
        found = self.proxies.get(url.scheme)
        if url.scheme not in _WEB and url.scheme != "ftp":
            return found
        found = found or self.proxies.get("all")
        no_proxy = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
        return None if found is None or _is_exempt(url.host, url.port, no_proxy) else found

    def _route(self, request: Request, address: str | None, credentials: bytes | None) -> None:
        meta = request.meta
        meant_for = meta.pop(AUTH_PROXY, address)
        meta["proxy"] = address
        if credentials:
            request.headers[AUTH_HEADER] = b"Basic " + credentials
        elif address is None or meant_for != address:
            request.headers.pop(AUTH_HEADER, None)
        if AUTH_HEADER in request.headers:
            meta[AUTH_PROXY] = address

    def _get_proxy(self, url: str, orig_type: str) -> tuple[bytes | None, str]:
        """Return a proxy URL's encoded credentials, and the URL without them."""
        userinfo, address = split_proxy(url, orig_type)
        user, _, password = userinfo.partition(":")
        if userinfo and address.startswith("socks"):  # No header is sent, so no header's encoding.
            return base64.b64encode(unquote_to_bytes(f"{user}:{password}")), address
        return (self._basic_auth_header(user, password) if userinfo else None), address

    def _basic_auth_header(self, username: str, password: str) -> bytes:
        try:
            pair = unquote(f"{username}:{password}").encode(self.auth_encoding or "utf-8")
        except UnicodeEncodeError:
            raise InvalidProxyError(
                f"The proxy's credentials cannot be written in {self.auth_encoding}; "
                "set HTTPPROXY_AUTH_ENCODING."
            ) from None
        return base64.b64encode(pair)
