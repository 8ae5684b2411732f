"""Let redirects pass through a URL that may send each of them somewhere else."""

from __future__ import annotations

from collections import OrderedDict, deque
from typing import TYPE_CHECKING

from crawlkit import signals
from crawlkit.downloadermiddlewares._refetch import exempt_once, is_exempt
from crawlkit.http.urls import canonical_url

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.downloadermiddlewares._loops import LoopFinder
    from crawlkit.http import Request

REMEMBERED_JUNCTIONS = 10_000
REMEMBERED_DUPLICATES = 1000
PERMANENT = (301, 308)


class Junctions:
    """A junction, such as a login or consent hop, is a URL that only redirects, and not for good.

    A URL is known for one when a request that passed it has ended elsewhere. Redirects that the
    duplicate filter dropped there in the meantime are then queued again.
    """

    def __init__(self, crawler: Crawler, loops: LoopFinder) -> None:
        self._crawler = crawler
        self._loops = loops
        self._known: OrderedDict[str, None] = OrderedDict()
        self._duplicates: deque[tuple[str, Request]] = deque(maxlen=REMEMBERED_DUPLICATES)
        #: Hops that led to a duplicate. They may give a page yet, if that redirects back to them.
        self._doubtful: list[str] = []
        self._latest: Request | None = None
        crawler.signals.connect(self._arrived, signals.response_received)
        crawler.signals.connect(self._settle, signals.spider_idle)

    def admit(self, redirected: Request) -> None:
        """Exempt `redirected` from the filter if it leads to a junction, or else watch its fate."""
        if redirected.method not in ("GET", "HEAD"):
            return
        if (url := canonical_url(redirected.url)) in self._known:
            self._known.move_to_end(url)
            exempt_once(redirected)
        else:
            self._latest = redirected
            self._crawler.signals.connect(self._dropped, signals.request_dropped)

    def _dropped(self, request: Request) -> None:
        # A redirect is scheduled at once, so there is no need to hear of every duplicate link.
        self._crawler.signals.disconnect(self._dropped, signals.request_dropped)
        if request is self._latest:
            self._duplicates.append((canonical_url(request.url), request))
            self._doubtful += _temporary_hops(request)
            if len(self._doubtful) > REMEMBERED_DUPLICATES // 2:
                self._settle()

    def _settle(self) -> None:
        doubtful, self._doubtful = self._doubtful, []
        self._open([url for url in doubtful if self._loops.only_redirected(url)])

    def _arrived(self, request: Request) -> None:
        if "redirect_urls" not in request.meta:
            return
        page = canonical_url(request.url)
        self._known.pop(page, None)
        self._loops.forget(page)
        self._open([url for url in _temporary_hops(request) if url != page])

    def _open(self, urls: list[str]) -> None:
        new = {url: None for url in urls if url not in self._known}
        self._known.update(new)
        while len(self._known) > REMEMBERED_JUNCTIONS:
            self._known.popitem(last=False)
        for entry in [entry for entry in self._duplicates if entry[0] in new] if new else ():
            self._duplicates.remove(entry)
            request = entry[1]
            way = map(canonical_url, request.meta["redirect_urls"])
            if all(map(self._loops.only_redirected, way)):  # Or else it has had its page.
                exempt_once(request)
                self._crawler.engine.crawl(request)


def _temporary_hops(request: Request) -> list[str]:
    """The URLs on the way to `request` from which another might be led elsewhere."""
    meta = request.meta
    if meta.get("allow_offsite") or (request.dont_filter and not is_exempt(request)):
        return []  # These may be offsite, and an exempt request is not checked for that.
    hops = list(zip(meta["redirect_urls"], meta.get("redirect_reasons", ()), strict=False))
    while hops and hops[-1][1] in PERMANENT:
        hops.pop()
    return [canonical_url(url) for url, _ in hops]
