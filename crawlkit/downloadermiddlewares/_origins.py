"""Which credentials belong to an origin, and whether a redirect has taken a request off it."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from typing import TYPE_CHECKING

from crawlkit.http.hosts import in_domains, parse_domains
from crawlkit.http.meta import LED_AWAY_TO, START_ORIGIN
from crawlkit.http.urls import split_url

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.http import Request


def carries_credentials(name: bytes, words: Iterable[str]) -> bool:
    """Say whether a header's name holds one of `words`. A proxy's are not the site's business."""
    text = name.decode("latin-1").lower()
    return text != "proxy-authorization" and any(word.lower() in text for word in words)


def same_origin(url: str, other: str) -> bool:
    return split_url(url).origin == split_url(other).origin


def same_or_upgraded_origin(url: str, target: str) -> bool:
    """Say whether `target` has the origin of `url`, or is its usual upgrade to https."""
    old, new = split_url(url), split_url(target)
    upgrade = (old.scheme, old.port, new.scheme, new.port) == ("http", 80, "https", 443)
    return same_origin(url, target) or (upgrade and old.host == new.host)


def track_origin(request: Request, redirected: Request) -> None:
    """Record whether `redirected` is away from the origin where its chain began."""
    away = was_led_away(request) or not same_or_upgraded_origin(request.url, redirected.url)
    first = (request.meta.get("redirect_urls") or [request.url])[0]
    if away and not same_or_upgraded_origin(first, redirected.url):
        redirected.meta[LED_AWAY_TO] = redirected.url
    else:
        redirected.meta.pop(LED_AWAY_TO, None)


def was_led_away(request: Request) -> bool:
    """Say whether a redirect, and not the spider, chose the origin of `request`."""
    return bool(request.meta.get(LED_AWAY_TO) == request.url)


class OwnOrigins:
    """The sites that the spider itself names: where it starts, and its `allowed_domains`."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._origins: set[str] = set()
        self._has_start = self._has_read_start_urls = False
        self._entries: object = None
        self._domains: set[str] = set()

    def note(self, request: Request) -> None:
        """Mark a queued request, since a resumed job or another worker may not read the start."""
        if self._is_start_origin(request):
            request.meta[START_ORIGIN] = request.url_parts.origin

    def include(self, request: Request) -> bool:
        if self._is_start_origin(request):
            return True
        entries = getattr(self._crawler.spider, "allowed_domains", None)
        if entries != self._entries:
            self._entries, self._domains = copy(entries), parse_domains(entries).usable
        return in_domains(request.url_parts.host, self._domains)

    def _is_start_origin(self, request: Request) -> bool:
        meta = request.meta
        if not self._has_read_start_urls:
            self._read_start_urls()
        if START_ORIGIN in meta:
            self._add(meta[START_ORIGIN])
        # Spiders pass `meta` on, so only a request that no page led to can be a start request.
        if request.led_from is None and not (meta.get("depth") or "redirect_urls" in meta):
            is_start = bool(meta.get("is_start_request"))
            self._has_start |= is_start
            if is_start or not self._has_start:  # A program may make its requests itself.
                self._add(request.url)
        return request.url_parts.origin in self._origins

    def _read_start_urls(self) -> None:
        """The start is read as it is needed, and a link may come to one of these sooner."""
        self._has_read_start_urls = True
        urls = getattr(self._crawler.spider, "start_urls", None)
        for url in urls if isinstance(urls, (list, tuple, set)) else ():
            with suppress(TypeError, ValueError):  # The start reports it.
                self._add(url)

    def _add(self, url: str) -> None:
        parts = split_url(url)
        self._origins.add(parts.origin)
        if (parts.scheme, parts.port) == ("http", 80):
            self._origins.add("https" + parts.origin.removeprefix("http"))
