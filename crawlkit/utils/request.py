"""Fingerprint, restore and print requests."""

from __future__ import annotations

import json
from base64 import b64encode
from collections.abc import Iterable
from hashlib import sha1
from typing import TYPE_CHECKING, Any, Protocol

from crawlkit.http import Request
from crawlkit.http.coerce import to_bytes
from crawlkit.http.memo import memoize
from crawlkit.http.urls import canonical_url, mask_url
from crawlkit.utils.misc import load_object

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler

HeaderNames = Iterable[bytes | str] | None

JAR_MARK = "#jar="


def _chosen_headers(request: Request, names: HeaderNames) -> list[tuple[bytes, list[bytes]]]:
    ordered = [to_bytes(name).lower() for name in sorted(names or (), key=to_bytes)]
    return [(name, request.headers.getlist(name)) for name in ordered if name in request.headers]


def _headers_when_first_asked(request: Request, names: tuple[bytes | str, ...]) -> dict[str, Any]:
    """Middlewares add headers on the way out, and a fingerprint must not change with them."""
    current = {
        name.hex(): [value.hex() for value in values]
        for name, values in _chosen_headers(request, names)
    }
    snapshots: dict[object, dict[str, Any]] = vars(request).setdefault("_fingerprinted_headers", {})
    return snapshots.setdefault(names, current)


def _digest(document: str) -> bytes:
    return sha1(document.encode(), usedforsecurity=False).digest()


@memoize
def _plain_get_fingerprint(url: str) -> bytes:
    quoted = json.dumps(canonical_url(url))
    return _digest(f'{{"body": "", "headers": {{}}, "method": "GET", "url": {quoted}}}')


def _rendering(request: Request) -> dict[str, Any] | None:
    """What the request asks of the browser, or None if it is a plain one."""
    wanted = request._meta.get("browser") if request._meta else None
    if isinstance(wanted, dict):
        return {str(name): repr(value) for name, value in wanted.items() if value}
    return {} if wanted is True else None


def fingerprint(
    request: Request, *, include_headers: HeaderNames = None, keep_fragments: bool = False
) -> bytes:
    """20 bytes that are equal for requests with the same method, canonical URL and body.

    They are the bytes that Scrapy computes, but see `scrapy_twin`. A request for the browser
    differs from the plain one, and by its options.
    """
    meta = request._meta
    if request.method == "GET" and not (
        request._body
        or include_headers
        or keep_fragments
        or (meta and (meta.get("verbatim_url") or "browser" in meta))
    ):
        return _plain_get_fingerprint(request._url)
    rendering = _rendering(request)
    if rendering is not None and request.url.partition("#")[2].startswith(("/", "!")):
        keep_fragments = True  # To a browser, such a fragment names another page.
    verbatim = meta and meta.get("verbatim_url")
    url = request.url if verbatim else canonical_url(request.url, keep_fragments)
    identity = {"body": request.body.hex(), "headers": {}, "method": request.method, "url": url}
    if rendering is not None:
        identity["browser"] = rendering
    if include_headers:
        identity["headers"] = _headers_when_first_asked(request, tuple(include_headers))
    return _digest(json.dumps(identity, sort_keys=True))


def scrapy_twin(request: Request) -> Request | None:
    """The request under whose fingerprint Scrapy and crawlkit 0.1 stored this one, if another.

    They took `/a%2Bb` for `/a+b`, so what is found that way may be the page of either.
    """
    if "%" not in request.url.partition("?")[0]:
        return None
    from w3lib.url import canonicalize_url

    url = canonicalize_url(request.url)
    return None if url == canonical_url(request.url) else request.replace(url=url)


def jar_suffix(request: Request) -> str:
    """What to add to a key of the request to keep cookie jars apart; "" for the default jar."""
    jar = request.meta.get("cookiejar")
    return "" if jar is None else JAR_MARK + _digest(ascii(jar)).hex()[:16]


def request_fingerprint(
    request: Request, include_headers: HeaderNames = None, keep_fragments: bool = False
) -> str:
    """The hexadecimal fingerprint that Scrapy used until 2.6."""
    pieces = [f"{request.method}{canonical_url(request.url, keep_fragments)}".encode()]
    pieces.append(request.body)
    for name, values in _chosen_headers(request, include_headers):
        pieces += [name, *values]
    return sha1(b"".join(pieces), usedforsecurity=False).hexdigest()


class RequestFingerprinterProtocol(Protocol):
    """What `REQUEST_FINGERPRINTER_CLASS` must provide."""

    def fingerprint(self, request: Request) -> bytes: ...


class RequestFingerprinter:
    """The default fingerprinter. `REQUEST_FINGERPRINTER_IMPLEMENTATION = "2.6"` gets old bytes."""

    _old_digest = False

    def __init__(self, crawler: Crawler | None = None) -> None:
        version = crawler.settings.get("REQUEST_FINGERPRINTER_IMPLEMENTATION") if crawler else None
        if version not in (None, "2.6", "2.7"):
            raise ValueError(
                f"REQUEST_FINGERPRINTER_IMPLEMENTATION must be '2.6' or '2.7', got {version!r}"
            )
        self._old_digest = version == "2.6"

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def fingerprint(self, request: Request) -> bytes:
        """The bytes by which duplicate filters and caches know the request."""
        if self._old_digest and _rendering(request) is None:
            return bytes.fromhex(request_fingerprint(request))
        return fingerprint(request)


def _spider_method(spider: object, name: object) -> Any:
    method = getattr(spider, str(name), None)
    if method is None:
        raise ValueError(f"Method {name!r} not found in: {spider}")
    return method


def request_from_dict(d: dict[str, Any], *, spider: object = None) -> Request:
    """The request that `Request.to_dict` described. Callbacks are looked up on `spider`."""
    cls = load_object(d["_class"]) if "_class" in d else Request
    if not (isinstance(cls, type) and issubclass(cls, Request)):
        raise TypeError(f"{d['_class']} is not a Request class")
    arguments = {name: d[name] for name in cls.attributes if name in d}
    for name in ("callback", "errback"):
        if d.get(name) and spider is not None:
            arguments[name] = _spider_method(spider, d[name])
    request = cls(**arguments)
    request.led_from = d.get("_led_from")
    return request


def request_to_curl(request: Request) -> str:
    """A curl command that sends the request."""
    return request.to_curl()


def request_httprepr(request: Request) -> bytes:
    """Roughly the bytes that are sent for the request."""
    parts = request.url_parts
    lines = [f"{request.method} {parts.target or '/'} HTTP/1.1\r\nHost: {parts.host}".encode()]
    if headers := request.headers.to_string():
        lines.append(headers)
    return b"\r\n".join([*lines, b"", request.body])


def request_authenticate(request: Request, username: str, password: str) -> None:
    """Give the request an Authorization header for HTTP Basic authentication."""
    credentials = f"{username}:{password}".encode("latin-1")
    request.headers["Authorization"] = b"Basic " + b64encode(credentials)


def referer_str(request: Request) -> str | None:
    """The Referer header, as text for the log."""
    referer = request.headers.get(b"Referer")
    return None if referer is None else mask_url(referer.decode(errors="replace"))
