"""Remember recent redirects, to tell which ones the duplicate filter must let by."""

from __future__ import annotations

from collections import OrderedDict, deque
from typing import TYPE_CHECKING

from crawlkit import signals
from crawlkit.http.meta import exempt_once, is_exempt
from crawlkit.http.urls import canonical_url
from crawlkit.utils.request import jar_suffix

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.http import Request

REMEMBERED_HOPS = 10_000
LONGEST_LOOP = 20
REMEMBERED_TARGETS = 10_000
REMEMBERED_DUPLICATES = 1000
PERMANENT = (301, 308)


class LoopFinder:
    """Find redirects to a URL that was seen but gave no page, which the filter must let by.

    A site that sets a cookie often sends the client round such a loop once. When the crawl
    has entered the loop at two points, neither chain holds all of it, so recent hops are kept.
    """

    def __init__(self, separates_jars: bool) -> None:
        self._separates_jars = separates_jars
        self._targets: OrderedDict[str, str] = OrderedDict()

    def key(self, request: Request, url: str | None = None) -> str:
        """How the request's URL, or one on its way, is remembered: for each jar, as it is seen."""
        jar = jar_suffix(request) if self._separates_jars else ""
        return canonical_url(url or request.url) + jar

    def closes_loop(self, chain: list[str], redirected: Request, crawler: Crawler | None) -> bool:
        """Record the hop from the end of `chain` to `redirected`; say whether it closes a loop."""
        visited = {self.key(redirected, url) for url in chain}
        url: str | None
        url = self._targets[self.key(redirected, chain[-1])] = self.key(redirected)
        if len(self._targets) > REMEMBERED_HOPS:
            self._targets.popitem(last=False)
        for _ in range(LONGEST_LOOP):
            if url in visited:
                return True
            url = self._targets.get(url) if url else None
        return crawler is not None and _looks_visited(chain, redirected, crawler)

    def only_redirected(self, url: str) -> bool:
        """Say whether the URL with this `key` has redirected lately, and has not been forgotten."""
        return url in self._targets

    def forget(self, url: str) -> None:
        self._targets.pop(url, None)


def _looks_visited(chain: list[str], redirected: Request, crawler: Crawler) -> bool:
    """Ask the fingerprinter too: a project's own may ignore, say, a session parameter."""
    fingerprint = crawler.request_fingerprinter.fingerprint
    # Copies, because fingerprints are cached and the caller may still change its request.
    target = fingerprint(redirected.replace())
    return any(fingerprint(redirected.replace(url=url)) == target for url in chain)


class SharedTargets:
    """Redirect targets, such as a login or consent hop, that send each request somewhere else.

    A URL is known to be one when a request that passed it has ended elsewhere. Redirects that the
    duplicate filter dropped there in the meantime are then queued again.
    """

    def __init__(self, crawler: Crawler, loops: LoopFinder) -> None:
        self._crawler = crawler
        self._loops = loops
        self._known: OrderedDict[str, None] = OrderedDict()
        self._duplicates: deque[tuple[str, Request]] = deque(maxlen=REMEMBERED_DUPLICATES)
        #: Hops that led to a duplicate. They may give a page yet, if that redirects back to them.
        self._candidates: list[str] = []
        self._latest: Request | None = None
        crawler.signals.connect(self._response_received, signals.response_received)
        crawler.signals.connect(self._check_candidates, signals.spider_idle)

    def admit(self, redirected: Request) -> None:
        """Exempt `redirected` from the filter if its target is shared, or see if it is dropped."""
        if redirected.method not in ("GET", "HEAD"):
            return
        if (url := self._loops.key(redirected)) in self._known:
            self._known.move_to_end(url)
            exempt_once(redirected)
        else:
            self._latest = redirected
            self._crawler.signals.connect(self._request_dropped, signals.request_dropped)

    def _request_dropped(self, request: Request) -> None:
        # A redirect is scheduled at once, so there is no need to hear of every duplicate link.
        self._crawler.signals.disconnect(self._request_dropped, signals.request_dropped)
        if request is self._latest:
            self._duplicates.append((self._loops.key(request), request))
            self._candidates += self._temporary_hops(request)
            if len(self._candidates) > REMEMBERED_DUPLICATES // 2:
                self._check_candidates()

    def _check_candidates(self) -> None:
        candidates, self._candidates = self._candidates, []
        self._add([url for url in candidates if self._loops.only_redirected(url)])

    def _response_received(self, request: Request) -> None:
        if "redirect_urls" not in request.meta:
            return
        page = self._loops.key(request)
        self._known.pop(page, None)
        self._loops.forget(page)
        self._add([url for url in self._temporary_hops(request) if url != page])

    def _add(self, urls: list[str]) -> None:
        new = {url: None for url in urls if url not in self._known}
        self._known.update(new)
        while len(self._known) > REMEMBERED_TARGETS:
            self._known.popitem(last=False)
        for entry in [entry for entry in self._duplicates if entry[0] in new] if new else ():
            self._duplicates.remove(entry)
            request = entry[1]
            chain = [self._loops.key(request, url) for url in request.meta["redirect_urls"]]
            if all(map(self._loops.only_redirected, chain)):  # Or else it has had its page.
                exempt_once(request)
                self._crawler.engine.crawl(request)

    def _temporary_hops(self, request: Request) -> list[str]:
        """The URLs on the way to `request` from which another might be led elsewhere."""
        meta = request.meta
        if meta.get("allow_offsite") or (request.dont_filter and not is_exempt(request)):
            return []  # These may be offsite, and an exempt request is not checked for that.
        hops = list(zip(meta["redirect_urls"], meta.get("redirect_reasons", ()), strict=False))
        while hops and hops[-1][1] in PERMANENT:
            hops.pop()
        return [self._loops.key(request, url) for url, _ in hops]
