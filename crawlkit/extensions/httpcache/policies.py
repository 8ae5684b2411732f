"""Decide what the HTTP cache keeps, and for how long it may answer with it."""

from __future__ import annotations

import hashlib
import math
import time
from typing import TYPE_CHECKING

from crawlkit.http import Request, Response
from crawlkit.http.dates import rfc1123_to_epoch
from crawlkit.utils.conf import status_list
from crawlkit.utils.python import to_bytes

if TYPE_CHECKING:
    from crawlkit.settings import BaseSettings

Directives = dict[bytes, "bytes | None"]

#: Each header of a conditional request, and the response header that it repeats.
VALIDATORS = {b"If-None-Match": b"Etag", b"If-Modified-Since": b"Last-Modified"}

_PERMANENT_STATUSES = (300, 301, 308)
_REVALIDATED_STATUSES = (200, 203, 401)
# Neither is a whole page, so neither can answer a plain request later.
_INCOMPLETE_STATUSES = (206, 304)


def parse_cachecontrol(header: bytes) -> Directives:
    """The directives of a Cache-Control header by lower-case name; None for a bare one."""
    parts = (directive.partition(b"=") for directive in header.split(b","))
    return {
        name.strip().lower(): value.strip().strip(b'"') if equals else None
        for name, equals, value in parts
        if name.strip()
    }


def _seconds(value: bytes | None) -> int | None:
    try:
        return min(max(0, int(value or b"")), 2**31)  # RFC 9111, section 1.2.2
    except ValueError:
        return None


class DummyPolicy:
    """Keep every response and never ask the server again: a crawl replays exactly."""

    def __init__(self, settings: BaseSettings) -> None:
        self.ignore_schemes = settings.getlist("HTTPCACHE_IGNORE_SCHEMES")
        self.ignore_http_codes = status_list(settings, "HTTPCACHE_IGNORE_HTTP_CODES")

    def should_cache_request(self, request: Request) -> bool:
        return request.url_parts.scheme not in self.ignore_schemes

    def should_cache_response(self, response: Response, request: Request) -> bool:
        return response.status not in self.ignore_http_codes

    def is_cached_response_fresh(self, cachedresponse: Response, request: Request) -> bool:
        return True

    def is_cached_response_valid(
        self, cachedresponse: Response, response: Response, request: Request
    ) -> bool:
        return True


class RFC2616Policy(DummyPolicy):
    """Behave as a browser's private cache does, by the rules now in RFC 9111."""

    #: The lifetime of a permanent redirect that states none.
    MAXAGE = 365 * 24 * 3600

    def __init__(self, settings: BaseSettings) -> None:
        super().__init__(settings)
        self.always_store = settings.getbool("HTTPCACHE_ALWAYS_STORE")
        self._obeys_vary = settings.getbool("HTTPCACHE_OBEY_VARY")
        self.ignore_response_cache_controls = [
            to_bytes(name).lower()
            for name in settings.getlist("HTTPCACHE_IGNORE_RESPONSE_CACHE_CONTROLS")
        ]

    def should_cache_request(self, request: Request) -> bool:
        wishes = self._parse_cachecontrol(request)
        return super().should_cache_request(request) and b"no-store" not in wishes

    def should_cache_response(self, response: Response, request: Request) -> bool:
        rules = self._parse_cachecontrol(response)
        status, headers = response.status, response.headers
        if (
            b"no-store" in rules
            or status in _INCOMPLETE_STATUSES
            or status in self.ignore_http_codes
        ):
            return False
        has_lifetime = b"max-age" in rules or b"Expires" in headers or status in _PERMANENT_STATUSES
        has_validator = any(name in headers for name in VALIDATORS.values())
        return (
            self.always_store or has_lifetime or (has_validator and status in _REVALIDATED_STATUSES)
        )

    def is_cached_response_fresh(self, cachedresponse: Response, request: Request) -> bool:
        """If it is not, `request` is made conditional, so that the server may answer 304."""
        wishes, rules = self._parse_cachecontrol(request), self._parse_cachecontrol(cachedresponse)
        if b"no-cache" in wishes:
            return False
        if self._obeys_vary and b"*" in cachedresponse.headers.getlist(b"Vary"):
            rules[b"no-cache"] = None
        now = time.time()
        lifetime = self._compute_freshness_lifetime(cachedresponse, request, now)
        if (wanted := self._get_max_age(wishes)) is not None:
            lifetime = min(lifetime, wanted)
        if b"max-stale" in wishes and b"must-revalidate" not in rules:
            grace = wishes[b"max-stale"]
            lifetime += math.inf if grace is None else _seconds(grace) or 0
        age = self._compute_current_age(cachedresponse, request, now)
        if age < lifetime and b"no-cache" not in rules:
            return True
        self._set_conditional_validators(request, cachedresponse)
        return False

    def is_cached_response_valid(
        self, cachedresponse: Response, response: Response, request: Request
    ) -> bool:
        may_be_stale = b"must-revalidate" not in self._parse_cachecontrol(cachedresponse)
        return response.status == 304 or (response.status >= 500 and may_be_stale)

    def variant(self, response: Response, request: Request) -> bytes | None:
        """A digest of the request's headers that `response` says it depends on (RFC 9111, 4.1)."""
        listed = b",".join(response.headers.getlist(b"Vary")).lower().replace(b",", b" ")
        names = sorted(set(listed.split()) - {b"accept-encoding"})  # Any coding can be unpacked.
        if not (names and self._obeys_vary):
            return None
        values = [(name, request.headers.getlist(name)) for name in names]
        return hashlib.sha256(repr(values).encode()).hexdigest().encode()

    def _parse_cachecontrol(self, r: Request | Response) -> Directives:
        directives = parse_cachecontrol(b",".join(r.headers.getlist(b"Cache-Control")))
        ignored = self.ignore_response_cache_controls if isinstance(r, Response) else ()
        return {name: value for name, value in directives.items() if name not in ignored}

    def _get_max_age(self, cc: Directives) -> int | None:
        return _seconds(cc.get(b"max-age"))

    def _set_conditional_validators(self, request: Request, cachedresponse: Response) -> None:
        for condition, validator in VALIDATORS.items():
            if value := cachedresponse.headers.get(validator):
                request.headers[condition] = value

    def _compute_freshness_lifetime(
        self, response: Response, request: Request, now: float
    ) -> float:
        """RFC 9111, sections 4.2.1 and 4.2.2."""
        if (stated := self._get_max_age(self._parse_cachecontrol(response))) is not None:
            return stated
        date, expires, modified = (
            rfc1123_to_epoch(response.headers.get(name))
            for name in (b"Date", b"Expires", b"Last-Modified")
        )
        made = date or now
        if b"Expires" in response.headers:
            return max(0, (expires or 0) - made)  # An unreadable date has passed.
        if modified and modified <= made:
            return (made - modified) / 10
        return self.MAXAGE if response.status in _PERMANENT_STATUSES else 0

    def _compute_current_age(self, response: Response, request: Request, now: float) -> float:
        """RFC 9111, section 4.2.3, without the times of the request and the reply."""
        made = rfc1123_to_epoch(response.headers.get(b"Date")) or now
        return max(now - made, _seconds(response.headers.get(b"Age")) or 0)
