"""Which credentials belong to an origin, and whether a redirect has taken a request off it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from crawlkit.http.meta import LED_AWAY_TO
from crawlkit.http.urls import split_url

if TYPE_CHECKING:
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
