"""Present requests and responses to `http.cookiejar`, which expects those of `urllib`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crawlkit.http import Request, Response


def _text(value: bytes) -> str:
    return value.decode("utf-8", "replace")


class WrappedRequest:
    """A request with the interface of `urllib.request.Request`."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.full_url = request.url
        self.type = request.url_parts.scheme
        self.host = request.url_parts.netloc
        self.origin_req_host = request.url_parts.host
        self.unverifiable = bool(request.meta.get("is_unverifiable"))

    def get_full_url(self) -> str:
        return self.full_url

    def get_type(self) -> str:
        return self.type

    def get_host(self) -> str:
        return self.host

    def is_unverifiable(self) -> bool:
        return self.unverifiable

    def has_header(self, name: str) -> bool:
        return name in self.request.headers

    def get_header(self, name: str, default: str | None = None) -> str | None:
        value = self.request.headers.get(name)
        return default if value is None else _text(value)

    def header_items(self) -> list[tuple[str, list[str]]]:
        headers = dict.items(self.request.headers)
        return [(_text(name), list(map(_text, values))) for name, values in headers]

    def add_unredirected_header(self, name: str, value: str) -> None:
        self.request.headers.appendlist(name, value)


class WrappedResponse:
    """A response with the interface of what `urllib.request.urlopen` returns."""

    def __init__(self, response: Response) -> None:
        self.response = response

    def info(self) -> WrappedResponse:
        return self

    def get_all(self, name: str, default: Any = None) -> list[str]:
        return list(map(_text, self.response.headers.getlist(name)))
