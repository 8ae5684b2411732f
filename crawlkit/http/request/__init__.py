"""A request for one URL, and what to do with the answer."""

from __future__ import annotations

import re
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypedDict

from crawlkit.http.coerce import to_bytes, to_unicode
from crawlkit.http.encoding import query_encoding
from crawlkit.http.headers import Headers, HeadersLike
from crawlkit.http.memo import memoize
from crawlkit.http.message import Message
from crawlkit.http.urls import is_safe_web_url, mask_url, safe_url

if TYPE_CHECKING:
    from typing_extensions import Self


class VerboseCookie(TypedDict, total=False):
    """A cookie with its scope, for the list form of `Request.cookies`."""

    name: str | bytes
    value: str | bytes | bool | float | int
    domain: str | bytes
    path: str | bytes
    secure: bool


CallbackT: TypeAlias = Callable[..., Any]
CookiesT: TypeAlias = dict[Any, Any] | list[VerboseCookie]

_HAS_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*://|about:|data:", re.IGNORECASE)


def NO_CALLBACK(*args: Any, **kwargs: Any) -> NoReturn:
    """The callback of a request whose response is not meant for the spider."""
    raise RuntimeError(
        "NO_CALLBACK was called. It marks a request whose response a component handles itself, "
        "so send that request with engine.download() instead of scheduling it"
    )


def _not_callable(role: str, value: object) -> TypeError:
    return TypeError(
        f"{role} must be a callable, got {type(value).__name__}. "
        f"Pass the method itself, as in {role}=self.parse_page, with no brackets or quotes"
    )


def _require_scheme(url: str) -> str:
    if _HAS_SCHEME.match(url):
        return url
    raise ValueError(
        f"Missing scheme in request url: {mask_url(url)}. A URL starts with https:// or the "
        "like; for a link that is relative to a page, use response.follow()"
    )


def _checked_url(url: str, encoding: str = "utf-8") -> str:
    if is_safe_web_url(url):
        return url
    try:
        escaped = safe_url(url, encoding)
    except ValueError as error:
        masked = mask_url(url)
        # The library's message may quote the password.
        reason = f" ({error})" if masked == url else ""
        raise ValueError(f"Malformed request url: {masked!r}{reason}") from None
    return _require_scheme(escaped)


_checked_utf8_url = memoize(_checked_url)


def _method_name(spider: object, function: CallbackT | None) -> str | None:
    if function is None:
        return None
    if spider is not None and hasattr(function, "__func__"):
        # A decorator or an assignment can leave a method under a name other than its own.
        name = getattr(function, "__name__", "")
        if getattr(getattr(spider, name, None), "__func__", None) is function.__func__:
            return name
        for name in dir(spider):
            if getattr(getattr(spider, name, None), "__func__", None) is function.__func__:
                return name
    raise ValueError(f"Function {function} is not an instance method in: {spider}")


class Request(Message):
    """A URL to download, how to ask for it, and the callback that gets the response."""

    attributes: tuple[str, ...] = (
        *("url", "method", "headers", "body", "cookies", "encoding"),
        *("callback", "errback", "cb_kwargs", "meta", "flags", "priority", "dont_filter"),
    )

    #: Set when a middleware or a callback wanted another try, and none was left. No copy has it.
    given_up: Exception | None = None

    def __init__(
        self,
        url: str,
        callback: CallbackT | None = None,
        method: str = "GET",
        headers: HeadersLike | None = None,
        body: bytes | str | None = None,
        cookies: CookiesT | None = None,
        meta: dict[str, Any] | None = None,
        encoding: str = "utf-8",
        priority: int = 0,
        dont_filter: bool = False,
        errback: CallbackT | None = None,
        flags: list[str] | None = None,
        cb_kwargs: dict[str, Any] | None = None,
    ) -> None:
        if callback is not None and not callable(callback):
            raise _not_callable("callback", callback)
        if errback is not None and not callable(errback):
            raise _not_callable("errback", errback)
        if not isinstance(priority, int):
            raise TypeError(f"Request priority not an integer: {priority!r}")
        self.callback = callback
        self.errback = errback
        self.priority = priority
        self.dont_filter = dont_filter
        self.method = "GET" if method == "GET" else to_unicode(method or "GET").upper()
        #: None if the program made this request, else the kind of page that led to it:
        #: "private" or "public". It decides whether files and private addresses are in reach.
        self.led_from: str | None = None
        self._encoding = encoding
        if encoding != "utf-8":
            # This also refuses an unknown encoding here, not at some later use.
            self._header_encoding = query_encoding(encoding)
        self._headers = Headers(headers, self._header_encoding) if headers else None
        self._cookies = cookies or None
        self._meta = dict(meta) if meta else None
        self._cb_kwargs = dict(cb_kwargs) if cb_kwargs else None
        self._flags = list(flags) if flags else None
        self._born = monotonic()
        self._set_url(url)
        self._body = b""
        if body is not None:
            self._set_body(body)

    def _set_url(self, url: str) -> None:
        if not isinstance(url, str):
            raise TypeError(f"Request url must be str, got {type(url).__name__}")
        if self._meta and self._meta.get("verbatim_url"):
            self._url = _require_scheme(url)
        elif self._encoding == "utf-8" or url.isascii():
            self._url = _checked_utf8_url(url)
        else:
            self._url = _checked_url(url, self._encoding)

    def _set_body(self, body: bytes | str | None) -> None:
        if not isinstance(body, str | bytes | None):
            raise TypeError(
                f"Request body must be str or bytes, got {type(body).__name__}. "
                "To send fields, use JsonRequest(data=...) or FormRequest(formdata=...)"
            )
        self._body = to_bytes(body or b"", self._encoding)

    @property
    def encoding(self) -> str:
        """How text in the query, headers and body was turned into bytes."""
        return self._encoding

    @property
    def meta(self) -> dict[str, Any]:
        """Notes for components, which stay with the request through retries and redirects."""
        meta = self._meta
        if meta is None:
            meta = self._meta = {}
        return meta

    @property
    def cb_kwargs(self) -> dict[str, Any]:
        """Keyword arguments for the callback."""
        if self._cb_kwargs is None:
            self._cb_kwargs = {}
        return self._cb_kwargs

    @property
    def cookies(self) -> CookiesT:
        """Cookies to send and to keep: a dict of values, or a list of `VerboseCookie`."""
        if self._cookies is None:
            self._cookies = {}
        return self._cookies

    @cookies.setter
    def cookies(self, value: CookiesT | None) -> None:
        self._cookies = value

    def __repr__(self) -> str:
        return f"<{self.method} {mask_url(self.url)}>"

    def replace(self, *args: Any, **kwargs: Any) -> Request:
        """A copy with the given constructor arguments changed, as a `cls` if that is given."""
        request: Request = super().replace(*args, **kwargs)
        request.led_from = self.led_from
        return request

    def to_dict(self, *, spider: object = None) -> dict[str, Any]:
        """Plain data for `request_from_dict`. Callbacks must be methods of `spider`."""
        fields = self._as_dict(self.attributes, Request)
        fields["headers"] = dict(self.headers.as_written())
        fields["callback"] = _method_name(spider, self.callback)
        fields["errback"] = _method_name(spider, self.errback)
        if self.led_from is not None:
            fields["_led_from"] = self.led_from
        return fields

    @classmethod
    def from_curl(
        cls, curl_command: str, ignore_unknown_options: bool = True, **kwargs: Any
    ) -> Self:
        """The request that a curl command would send. Keyword arguments take precedence."""
        from crawlkit.http.curl import curl_to_request_kwargs

        return cls(**curl_to_request_kwargs(curl_command, ignore_unknown_options) | kwargs)

    def to_curl(self) -> str:
        """A curl command that sends this request."""
        from crawlkit.http.curl import request_to_curl

        return request_to_curl(self)
