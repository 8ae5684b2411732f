"""Remember recent redirects, to tell which ones the duplicate filter must let by."""

from __future__ import annotations

import logging
from collections import OrderedDict, deque
from typing import TYPE_CHECKING

from crawlkit import signals
from crawlkit.core.outcomes import REQUEST, Loss
from crawlkit.http.meta import exempt_once, is_exempt
from crawlkit.http.urls import canonical_url, mask_url
from crawlkit.utils.request import jar_suffix

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.http import Request

logger = logging.getLogger(__name__)

REMEMBERED_HOPS = 10_000
LONGEST_LOOP = 20
REMEMBERED_TARGETS = 10_000
REMEMBERED_DUPLICATES = 1000
#: The same, for each target that is known to be still on its way.
WAITING_DUPLICATES = 100_000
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
    duplicate filter dropped there in the meantime are then queued again. Most duplicates are true
    ones, so only the latest are kept, unless a redirect to their target is still on its way. Those
    that were forgotten and turn out to be needed are lost.
    """

    def __init__(self, crawler: Crawler, loops: LoopFinder) -> None:
        self._crawler = crawler
        self._loops = loops
        self._known: OrderedDict[str, None] = OrderedDict()
        self._duplicates: deque[tuple[str, Request]] = deque()
        #: The targets of redirects that have no answer yet, each with its duplicates.
        self._awaited: OrderedDict[str, list[Request]] = OrderedDict()
        #: How many duplicates of each target are no longer kept.
        self._forgotten: OrderedDict[str, int] = OrderedDict()
        #: Where redirects have lately ended. A duplicate that had passed one has had its page.
        self._pages: OrderedDict[str, None] = OrderedDict()
        #: Hops that led to a duplicate. They may give a page yet, if that redirects back to them.
        self._candidates: list[str] = []
        self._latest: Request | None = None
        self._latest_is_first = False
        crawler.signals.connect(self._response_received, signals.response_received)
        crawler.signals.connect(self._check_candidates, signals.spider_idle)

    def admit(self, redirected: Request) -> None:
        """Exempt `redirected` from the filter if its target is shared, or see if it is dropped."""
        for url in redirected.meta.get("redirect_urls", ())[-1:] if self._pages else ():
            self._pages.pop(self._loops.key(redirected, url), None)
        if redirected.method not in ("GET", "HEAD"):
            return
        if (url := self._loops.key(redirected)) in self._known:
            self._known.move_to_end(url)
            exempt_once(redirected)
        else:
            self._latest, self._latest_is_first = redirected, url not in self._awaited
            self._awaited.setdefault(url, [])
            if len(self._awaited) > REMEMBERED_TARGETS:
                self._await_no_longer(next(iter(self._awaited)))
            self._crawler.signals.connect(self._request_dropped, signals.request_dropped)

    def _request_dropped(self, request: Request) -> None:
        # A redirect is scheduled at once, so there is no need to hear of every duplicate link.
        self._crawler.signals.disconnect(self._request_dropped, signals.request_dropped)
        if request is self._latest:
            waiting = self._awaited.get(url := self._loops.key(request), [])
            if len(waiting) < WAITING_DUPLICATES:
                waiting.append(request)
            else:
                self._keep(url, request)
            if self._latest_is_first:
                self._await_no_longer(url)
            self._candidates += self._temporary_hops(request)
            if len(self._candidates) > REMEMBERED_DUPLICATES // 2:
                self._check_candidates()

    def _await_no_longer(self, url: str) -> None:
        for request in self._awaited.pop(url, ()):
            self._keep(url, request)

    def _keep(self, url: str, request: Request) -> None:
        self._duplicates.append((url, request))
        if len(self._duplicates) > REMEMBERED_DUPLICATES:
            oldest, _ = self._duplicates.popleft()
            self._forgotten[oldest] = self._forgotten.pop(oldest, 0) + 1
            if len(self._forgotten) > REMEMBERED_TARGETS:
                self._forgotten.popitem(last=False)

    def _check_candidates(self) -> None:
        candidates, self._candidates = self._candidates, []
        self._add([url for url in candidates if self._loops.only_redirected(url)])

    def _response_received(self, request: Request) -> None:
        if "redirect_urls" not in request.meta:
            return
        page = self._loops.key(request)
        self._known.pop(page, None)
        self._loops.forget(page)
        self._pages[page] = None
        if len(self._pages) > REMEMBERED_TARGETS:
            self._pages.popitem(last=False)
        self._add([url for url in self._temporary_hops(request) if url != page])
        self._awaited.pop(page, None)
        self._forgotten.pop(page, None)
        for url in request.meta["redirect_urls"]:
            self._await_no_longer(self._loops.key(request, url))

    def _add(self, urls: list[str]) -> None:
        new = {url: None for url in urls if url not in self._known}
        self._known.update(new)
        while len(self._known) > REMEMBERED_TARGETS:
            self._known.popitem(last=False)
        dropped = [entry for entry in self._duplicates if entry[0] in new] if new else []
        for entry in dropped:
            self._duplicates.remove(entry)
        for url in new:
            dropped += ((url, request) for request in self._awaited.pop(url, ()))
            if count := self._forgotten.pop(url, 0):
                self._lose(url, count)
        for _, request in dropped:
            chain = [self._loops.key(request, url) for url in request.meta["redirect_urls"]]
            if not any(url in self._pages for url in chain):
                exempt_once(request)
                self._crawler.outcomes.unfilter(REQUEST, "duplicate")
                self._crawler.engine.crawl(request)

    def _lose(self, url: str, count: int) -> None:
        message = f"{count} redirects to it were dropped before it was known to lead elsewhere"
        loss = Loss(REQUEST, mask_url(url), "shared redirect target", message)
        logger.warning("Lost at %s: %s", loss.url, loss, extra={"spider": self._crawler.spider})
        self._crawler.outcomes.unfilter(REQUEST, "duplicate", count)
        for _ in range(count):
            self._crawler.outcomes.lose(loss)
        if (lease := self._crawler.engine.scraper.start_lease) is not None:
            lease.lose(loss)

    def _temporary_hops(self, request: Request) -> list[str]:
        """The URLs on the way to `request` from which another might be led elsewhere."""
        meta = request.meta
        if meta.get("allow_offsite") or (request.dont_filter and not is_exempt(request)):
            return []  # These may be offsite, and an exempt request is not checked for that.
        hops = list(zip(meta["redirect_urls"], meta.get("redirect_reasons", ()), strict=False))
        while hops and hops[-1][1] in PERMANENT:
            hops.pop()
        return [self._loops.key(request, url) for url, _ in hops]
