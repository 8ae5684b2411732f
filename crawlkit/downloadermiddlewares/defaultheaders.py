"""Add `DEFAULT_REQUEST_HEADERS` to requests."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from crawlkit import signals
from crawlkit.downloadermiddlewares._origins import OwnOrigins, carries_credentials, was_led_away
from crawlkit.http import Headers

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.http import Request
    from crawlkit.spiders import Spider

logger = logging.getLogger(__name__)


class DefaultHeadersMiddleware:
    """Add each header that a request lacks, but credentials only for the spider's own sites."""

    _private: frozenset[bytes] = frozenset()
    _spellings: dict[bytes, bytes] | None = None
    _own: OwnOrigins
    _warned = False

    def __init__(self, headers: Iterable[tuple[str | bytes, Any]]) -> None:
        defaults = Headers(dict(headers))
        self._headers = list(dict.items(defaults))
        self._spellings = defaults.spellings

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        configured = crawler.settings.getdict("DEFAULT_REQUEST_HEADERS")
        headers = {name: value for name, value in configured.items() if value is not None}
        middleware = cls(headers.items())
        words = crawler.settings.getlist("REDIRECT_CREDENTIAL_HEADERS")
        words = ["authorization", "cookie", *words]
        if private := [name for name in Headers(headers) if carries_credentials(name, words)]:
            middleware._private = frozenset(private)
            middleware._own = OwnOrigins(crawler)
            crawler.signals.connect(middleware._own.note, signals.request_scheduled)
        return middleware

    def process_request(self, request: Request, spider: Spider | None = None) -> None:
        defaults = self._headers
        if self._private and not self._may_have_credentials(request):
            defaults = [header for header in defaults if header[0] not in self._private]
        headers = request.headers
        if self._spellings:
            for name, _ in defaults:
                if name in self._spellings and name not in headers:
                    headers.spell(self._spellings[name])
        for name, values in defaults:
            dict.setdefault(headers, name, values[:])

    def _may_have_credentials(self, request: Request) -> bool:
        if was_led_away(request):
            return False
        if self._own.include(request):
            return True
        if not self._warned:
            self._warned = True
            logger.warning(
                "%s in DEFAULT_REQUEST_HEADERS is not sent to %s, nor to any other site that is "
                "neither a start request's nor in allowed_domains",
                b", ".join(sorted(self._private)).decode("latin-1"),
                request.url_parts.origin,
            )
        return False
