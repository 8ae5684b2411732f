"""Tell a redirect that comes round again from one that merely joins another's path."""

from __future__ import annotations

from collections import OrderedDict
from typing import TYPE_CHECKING

from crawlkit.http.urls import canonical_url

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.http import Request

REMEMBERED_HOPS = 10_000
LONGEST_LOOP = 20


class LoopFinder:
    """Find redirects to a URL that was seen but gave no page, which the filter must let by.

    A site that sets a cookie often sends the client round such a loop once. When the crawl
    has entered the loop at two points, neither chain holds all of it, so recent hops are kept.
    """

    def __init__(self) -> None:
        self._targets: OrderedDict[str, str] = OrderedDict()

    def returns(self, chain: list[str], redirected: Request, crawler: Crawler | None) -> bool:
        """Record the hop from the end of `chain` to `redirected`; say whether it closes a loop."""
        visited = set(map(canonical_url, chain))
        url: str | None = canonical_url(redirected.url)
        self._targets[canonical_url(chain[-1])] = canonical_url(redirected.url)
        if len(self._targets) > REMEMBERED_HOPS:
            self._targets.popitem(last=False)
        for _ in range(LONGEST_LOOP):
            if url in visited:
                return True
            url = self._targets.get(url) if url else None
        return crawler is not None and _looks_visited(chain, redirected, crawler)

    def only_redirected(self, url: str) -> bool:
        """Say whether the canonical `url` has redirected lately, and has not been forgotten."""
        return url in self._targets

    def forget(self, url: str) -> None:
        self._targets.pop(url, None)


def _looks_visited(chain: list[str], redirected: Request, crawler: Crawler) -> bool:
    """Ask the fingerprinter too: a project's own may ignore, say, a session parameter."""
    fingerprint = crawler.request_fingerprinter.fingerprint
    # Copies, because fingerprints are cached and the caller may still change its request.
    target = fingerprint(redirected.replace())
    return any(fingerprint(redirected.replace(url=url)) == target for url in chain)
