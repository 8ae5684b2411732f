"""What a download gives back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from ipaddress import IPv4Address, IPv6Address
from time import monotonic
from typing import TYPE_CHECKING, Any

from crawlkit.exceptions import NotSupported
from crawlkit.http.headers import Headers, HeadersLike
from crawlkit.http.message import Message
from crawlkit.http.reach import kind_of_page
from crawlkit.http.request import CallbackT, CookiesT, Request
from crawlkit.http.response.stored import StoredBody
from crawlkit.http.urls import join_url, mask_url
from crawlkit.link import Link

if TYPE_CHECKING:
    from typing_extensions import Self

_NOT_TEXT = "Response content isn't text"


class Response(Message):
    """A status, headers and a body of bytes."""

    attributes: tuple[str, ...] = (
        *("url", "status", "headers", "body", "flags"),
        *("request", "certificate", "ip_address", "protocol"),
    )

    _cached_leads_from: str | None = None
    _stored: StoredBody | None = None

    def __init__(
        self,
        url: str,
        status: int = 200,
        headers: HeadersLike | None = None,
        body: bytes = b"",
        flags: list[str] | None = None,
        request: Request | None = None,
        certificate: Any = None,
        ip_address: IPv4Address | IPv6Address | None = None,
        protocol: str | None = None,
    ) -> None:
        self.status = int(status)
        self.request: Request | Any = request  # It is never None in a callback.
        self.certificate = certificate
        self.ip_address = ip_address
        self.protocol = protocol
        self._headers = Headers(headers) if headers else None
        self._flags = list(flags) if flags else None
        self._born = monotonic()
        self._set_url(url)
        self._set_body(body)

    def _set_url(self, url: str) -> None:
        if not isinstance(url, str):
            raise TypeError(f"{type(self).__name__} url must be str, got {type(url).__name__}")
        self._url = url

    def _set_body(self, body: bytes | None) -> None:
        if body is not None and not isinstance(body, bytes):
            raise TypeError(
                f"Response body must be bytes, got {type(body).__name__}. "
                "For a str, use TextResponse or HtmlResponse with an encoding"
            )
        self._body = body or b""

    @property
    def body(self) -> bytes:
        """A body that is in a file is read when it is first asked for."""
        if not self._body and self._stored is not None:
            self._body = self._stored.read()
        return self._body

    @property
    def body_size(self) -> int:
        """`len(body)`, without reading a file."""
        return len(self._body) if self._stored is None else self._stored.size

    @property
    def body_start(self) -> bytes:
        """`body`, or the first 16 KiB of one that is in a file."""
        return self._body if self._stored is None else self._stored.start

    @property
    def stored(self) -> StoredBody | None:
        """The file that has the body. Setting it drops the body from memory."""
        return self._stored

    @stored.setter
    def stored(self, stored: StoredBody) -> None:
        self._stored, self._body = stored, b""

    @property
    def path(self) -> Any:
        """The file that `meta["download_to"]` asked for, or None if the body is in no file."""
        return vars(self).get("path") if self._stored is None else self._stored.path

    @path.setter
    def path(self, value: Any) -> None:
        vars(self)["path"] = value  # A project's own class may have an attribute of this name.

    def replace(self, *args: Any, **kwargs: Any) -> Any:
        """A copy with the given constructor arguments changed, as a `cls` if that is given."""
        if self._stored is None or "body" in kwargs:
            return super().replace(*args, **kwargs)
        twin = super().replace(*args, body=b"", **kwargs)
        twin.stored = self._stored
        return twin

    def _untied(self, name: str) -> AttributeError:
        return AttributeError(
            f"Response.{name} not available, this response is not tied to any request"
        )

    @property
    def meta(self) -> dict[str, Any]:
        """The `meta` of the request."""
        if self.request is None:
            raise self._untied("meta")
        return self.request.meta

    @property
    def cb_kwargs(self) -> dict[str, Any]:
        """The `cb_kwargs` of the request."""
        if self.request is None:
            raise self._untied("cb_kwargs")
        return self.request.cb_kwargs

    @property
    def leads_from(self) -> str | None:
        """The `led_from` for requests that this response leads to."""
        return kind_of_page(self)

    def __repr__(self) -> str:
        return f"<{self.status} {mask_url(self.url)}>"

    def to_dict(self) -> dict[str, Any]:
        """Plain data for `response_from_dict`, without the request and the certificate."""
        kept = (name for name in self.attributes if name not in ("request", "certificate"))
        return self._as_dict(kept, Response)

    @classmethod
    def from_dict(cls, d: dict[str, Any]) -> Self:
        """A response of this class from what `to_dict` gave."""
        return cls(**{name: value for name, value in d.items() if name != "_class"})

    @property
    def text(self) -> str:
        """Only a `TextResponse` has text."""
        raise AttributeError(_NOT_TEXT)

    def css(self, *args: Any, **kwargs: Any) -> Any:
        """Only a `TextResponse` can be queried."""
        raise NotSupported(_NOT_TEXT)

    xpath = jmespath = css

    def urljoin(self, url: str) -> str:
        """The absolute form of a link found in this response."""
        return join_url(self.url, url)

    def _link_target(self, link: Any) -> str:
        if isinstance(link, Link):
            return link.url
        if link is None:
            raise ValueError("url can't be None")
        if not isinstance(link, str):
            raise TypeError(f"Cannot follow a {type(link).__name__}: give a str or a Link")
        return link

    def _link_encoding(self) -> str:
        return "utf-8"

    def follow(
        self,
        url: Any,
        callback: CallbackT | None = None,
        method: str = "GET",
        headers: HeadersLike | None = None,
        body: bytes | str | None = None,
        cookies: CookiesT | None = None,
        meta: dict[str, Any] | None = None,
        encoding: str | None = None,
        priority: int = 0,
        dont_filter: bool = False,
        errback: CallbackT | None = None,
        cb_kwargs: dict[str, Any] | None = None,
        flags: list[str] | None = None,
    ) -> Request:
        """A request for a link, which may be relative.

        `url` is a string or a `Link`. A `TextResponse` also takes a selector of an `<a>` or
        `<link>` element or of an attribute, and `encoding` defaults to its own.
        """
        request = Request(
            self.urljoin(self._link_target(url)),
            callback,
            method,
            headers,
            body,
            cookies,
            meta,
            encoding or self._link_encoding(),
            priority,
            dont_filter,
            errback,
            flags,
            cb_kwargs,
        )
        request.led_from = self._cached_leads_from or self.leads_from
        if self.request is not None:  # Until then the answer may change.
            self._cached_leads_from = request.led_from
        return request

    def follow_all(self, urls: Iterable[Any], *args: Any, **kwargs: Any) -> Iterator[Request]:
        """A request for each link. The other arguments are those of `follow`."""
        if isinstance(urls, str) or not isinstance(urls, Iterable):
            raise TypeError("'urls' argument must be an iterable of links; for one, use follow()")
        return (self.follow(url, *args, **kwargs) for url in urls)
