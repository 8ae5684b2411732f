"""Decide what the HTTP cache keeps, and for how long it may answer with it."""

from __future__ import annotations

import hashlib
import math
import re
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
_INCOMPLETE_FLAGS = {"dataloss", "download_stopped"}  # RFC 9111, section 3.3.
#: Only for these may a lifetime be guessed (RFC 9110, section 15.1).
_HEURISTIC_STATUSES = (200, 203, 204, 300, 301, 308, 404, 405, 410, 414, 501)
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS", "TRACE")
_DIRECTIVE = re.compile(rb'(?:"(?:[^"\\]|\\.){0,999}"|[^,])+')
_OTHER_ZONE = re.compile(rb" (?!GMT)[A-Z]+$", re.IGNORECASE)


def parse_cachecontrol(header: bytes) -> Directives:
    """The directives of a Cache-Control header by lower-case name; None for a bare one."""
    directives: Directives = {}
    for directive in _DIRECTIVE.findall(header):
        name, equals, value = directive.partition(b"=")
        if name := name.strip().lower():
            directives.setdefault(name, value.strip().strip(b'"') if equals else None)
    return directives


def _seconds(value: bytes | None) -> int | None:
    """RFC 9111, section 1.2.2."""
    if not (value and value.isdigit()):
        return None
    return min(int(value.lstrip(b"0")[:11] or b"0"), 2**31)


def _first(response: Response, name: bytes) -> bytes:
    return next(iter(response.headers.getlist(name)), b"").strip()


def _varies_by(response: Response) -> set[bytes]:
    return set(b",".join(response.headers.getlist(b"Vary")).lower().replace(b",", b" ").split())


def _is_conditional(request: Request) -> bool:
    return any(request.headers.get(condition) for condition in VALIDATORS)


class DummyPolicy:
    """Keep every answer and never ask the server again: a crawl replays exactly."""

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
        self._began_at = time.time()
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
            or _INCOMPLETE_FLAGS.intersection(response.flags)
            or status in self.ignore_http_codes
            or not self._may_answer(request)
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
        if b"no-cache" in wishes or not self._may_answer(request):
            return False
        now = time.time()
        age = self._compute_current_age(cachedresponse, request, now)
        left = self._compute_freshness_lifetime(cachedresponse, request, now) - age
        left -= _seconds(wishes.get(b"min-fresh")) or 0
        if b"max-stale" in wishes and b"must-revalidate" not in rules:
            grace = wishes[b"max-stale"]
            left += math.inf if grace is None else _seconds(grace) or 0
        if (oldest := self._get_max_age(wishes)) is not None:
            left = min(left, oldest - age)
        if left > 0 and b"no-cache" not in rules and not self._never_matches(cachedresponse):
            return True
        self._set_conditional_validators(request, cachedresponse)
        return False

    def is_cached_response_valid(
        self, cachedresponse: Response, response: Response, request: Request
    ) -> bool:
        if response.status == 304:
            # The cache's conditions are gone by now. One that is left is the spider's question.
            return not _is_conditional(request)
        return response.status >= 500 and self.may_serve_stale(cachedresponse, request)

    def may_serve_stale(self, cachedresponse: Response, request: Request) -> bool:
        """Say whether it may stand in for a failure (RFC 9111, sections 4.2.4 and 5.2)."""
        rules = self._parse_cachecontrol(cachedresponse)
        return self._may_answer(request) and not (
            rules.keys() & {b"must-revalidate", b"no-cache"}
            or b"no-cache" in self._parse_cachecontrol(request)
            or self._never_matches(cachedresponse)
        )

    def invalidates(self, response: Response, request: Request) -> bool:
        """Say whether `request` may have changed the page at its URL (RFC 9111, section 4.4)."""
        return (
            request.method not in _SAFE_METHODS and response.status < 400 and not self.always_store
        )

    def _may_answer(self, request: Request) -> bool:
        """Any other method is meant to reach the server (RFC 9111, section 4)."""
        return request.method in ("GET", "HEAD") or self.always_store

    def _never_matches(self, response: Response) -> bool:
        return self._obeys_vary and b"*" in _varies_by(response)

    def variant(self, response: Response, request: Request) -> bytes | None:
        """A digest of the request's headers that `response` says it depends on (RFC 9111, 4.1)."""
        names = sorted(_varies_by(response) - {b"accept-encoding"})  # Any coding can be unpacked.
        if not (names and self._obeys_vary):
            return None
        values = [(name, request.headers.getlist(name)) for name in names]
        return hashlib.sha256(repr(values).encode()).hexdigest().encode()

    def _parse_cachecontrol(self, r: Request | Response) -> Directives:
        directives = parse_cachecontrol(b",".join(r.headers.getlist(b"Cache-Control")))
        ignored = self.ignore_response_cache_controls if isinstance(r, Response) else ()
        return {name: value for name, value in directives.items() if name not in ignored}

    def _get_max_age(self, cc: Directives) -> int | None:
        return (_seconds(cc[b"max-age"]) or 0) if b"max-age" in cc else None

    def _set_conditional_validators(self, request: Request, cachedresponse: Response) -> None:
        if _is_conditional(request):
            return
        for condition, validator in VALIDATORS.items():
            if value := cachedresponse.headers.get(validator):
                request.headers[condition] = value

    def _compute_freshness_lifetime(
        self, response: Response, request: Request, now: float
    ) -> float:
        """RFC 9111, sections 4.2.1 and 4.2.2."""
        rules = self._parse_cachecontrol(response)
        if (stated := self._get_max_age(rules)) is not None:
            return stated
        made, received = self._times(response, request, now)
        if b"Expires" in response.headers:
            expires = _first(response, b"Expires")
            moment = None if _OTHER_ZONE.search(expires) else rfc1123_to_epoch(expires)
            return max(0, (moment or 0) - made)  # An unreadable date has passed.
        modified = rfc1123_to_epoch(_first(response, b"Last-Modified"))
        if not modified or modified > made:
            return self.MAXAGE if response.status in _PERMANENT_STATUSES else 0
        may_guess = response.status in _HEURISTIC_STATUSES or rules.keys() & {b"public", b"private"}
        # A crawl is run again to find changes, so a guess holds only for the run that made it.
        return (made - modified) / 10 if may_guess and received >= self._began_at else 0

    def _compute_current_age(self, response: Response, request: Request, now: float) -> float:
        """RFC 9111, section 4.2.3, without the time that the download took."""
        made, received = self._times(response, request, now)
        stated = _seconds(_first(response, b"Age").partition(b",")[0].strip()) or 0
        return max(received - made, stated) + max(0, now - received)

    def _times(self, response: Response, request: Request, now: float) -> tuple[float, float]:
        """When `response` was made and when it was stored. Either stands in for the other."""
        made = rfc1123_to_epoch(_first(response, b"Date"))
        received = request.meta.get("cache_timestamp")
        return made or received or now, received or made or now
