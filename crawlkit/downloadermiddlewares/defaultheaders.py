"""Add `DEFAULT_REQUEST_HEADERS` to requests."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from crawlkit.downloadermiddlewares._origins import carries_credentials, was_led_away
from crawlkit.http import Headers

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.http import Request
    from crawlkit.spiders import Spider


class DefaultHeadersMiddleware:
    """Add each header that a request lacks, but no credentials where a redirect led it away."""

    _private: frozenset[bytes] = frozenset()

    def __init__(self, headers: Iterable[tuple[str | bytes, Any]]) -> None:
        self._headers = list(dict.items(Headers(dict(headers))))

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        configured = crawler.settings.getdict("DEFAULT_REQUEST_HEADERS")
        headers = {name: value for name, value in configured.items() if value is not None}
        middleware = cls(headers.items())
        if words := crawler.settings.getlist("REDIRECT_CREDENTIAL_HEADERS"):
            middleware._private = frozenset(
                name for name in Headers(headers) if carries_credentials(name, [*words, "cookie"])
            )
        return middleware

    def process_request(self, request: Request, spider: Spider | None = None) -> None:
        defaults = self._headers
        if self._private and was_led_away(request):
            defaults = [header for header in defaults if header[0] not in self._private]
        headers = request.headers
        for name, values in defaults:
            dict.setdefault(headers, name, values[:])
