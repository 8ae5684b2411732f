"""What requests and responses have in common."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from crawlkit.http.headers import Headers, HeadersLike
from crawlkit.http.urls import UrlParts, split_url
from crawlkit.tracked import Tracked

if TYPE_CHECKING:
    from typing_extensions import Self


class Message(Tracked):
    """A URL and body that never change, with headers and flags that are made on first use."""

    attributes: tuple[str, ...]
    """The constructor arguments that are also attributes. `replace` and `to_dict` carry them."""

    _url: str
    _body: bytes
    _headers: dict[bytes, list[bytes]] | None  # Headers, or a plain dict that is shared.
    _flags: list[str] | None
    _header_encoding = "utf-8"

    @property
    def url(self) -> str:
        return self._url

    @property
    def url_parts(self) -> UrlParts:
        """The scheme, host, port and so on of the URL."""
        return split_url(self._url)

    @property
    def body(self) -> bytes:
        return self._body

    @property
    def headers(self) -> Headers:
        stored = self._headers
        if isinstance(stored, Headers):
            return stored
        headers = self._headers = Headers(None, self._header_encoding)
        if stored:
            for name, values in stored.items():
                dict.__setitem__(headers, name, values[:])
        return headers

    @headers.setter
    def headers(self, value: HeadersLike | None) -> None:
        if value is not None and not isinstance(value, Headers):
            value = Headers(value, self._header_encoding)
        self._headers = value

    def share_headers(self, defaults: dict[bytes, list[bytes]]) -> None:
        """Add the headers that are missing, from a plain dict in the stored form of `Headers`.

        Until `headers` is used, the many requests of one page all hold the same dict.
        """
        if self._headers is None:
            self._headers = defaults
        else:
            for name, values in defaults.items():
                dict.setdefault(self.headers, name, values[:])

    @property
    def flags(self) -> list[str]:
        """Labels that show in the log."""
        if self._flags is None:
            self._flags = []
        return self._flags

    @flags.setter
    def flags(self, value: list[str] | None) -> None:
        self._flags = value

    def copy(self) -> Self:
        """An equal object with its own headers, flags and dicts."""
        twin: Self = self.replace()
        return twin

    def replace(self, *args: Any, cls: type[Message] | None = None, **kwargs: Any) -> Any:
        """A copy with the given constructor arguments changed, as a `cls` if that is given."""
        for name in self.attributes:
            if name not in kwargs:
                kwargs[name] = getattr(self, name)
        return (cls or type(self))(*args, **kwargs)

    def _as_dict(self, names: Iterable[str], plain_class: type[Message]) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in names}
        fields["headers"] = dict(self.headers)
        if type(self) is not plain_class:
            fields["_class"] = f"{type(self).__module__}.{type(self).__name__}"
        return fields
