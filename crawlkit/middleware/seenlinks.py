"""Count a page's duplicate links without taking each to the scheduler, where nothing could tell.

The first duplicate for each origin goes the whole way. That shows that the spider chain lets such
links through, and leaves the traces that the chain and the filter leave only once.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from crawlkit import signals
from crawlkit.http.reach import hand_down
from crawlkit.http.urls import split_url
from crawlkit.utils.overrides import is_overridden

if TYPE_CHECKING:
    from crawlkit.core.spidermw import SpiderMiddlewareManager
    from crawlkit.http import Request

#: The most links dropped in a row. The reader can stop for others only when it gets something.
MAX_RUN = 500
#: How many of a page's origins `sift` remembers.
MAX_ORIGINS = 8


class SeenLinks:
    """Stands between one callback's output and the spider chain."""

    _was_refused = False
    _led_from: str | None = None
    #: The request that `drops` last let through, with its priority as it was yielded.
    _on_trial: tuple[Request, int] | None = None
    #: The page's depth when `_effects` were noted. A callback may rewrite it between yields.
    _depth: Any = None

    def __init__(self, manager: SpiderMiddlewareManager, page_meta: dict[str, Any]) -> None:
        self._manager = manager
        self._page_meta = page_meta
        crawler: Any = manager.crawler
        self._crawler = crawler
        self._scheduled = crawler.signals.channel(signals.request_scheduled)
        self._dropped = crawler.signals.channel(signals.request_dropped)
        #: What the chain does to a bare request for each origin: its meta, headers and priority.
        self._effects: dict[str, tuple[Any, Any, int]] = {}

    def refused(self, request: Request, led_from: str | None) -> None:
        """The scheduler did not take the request that was last yielded."""
        self._was_refused = True
        trial, self._on_trial = self._on_trial, None
        if trial is None or trial[0] is not request or self._scheduled.receivers:
            return  # A receiver may have refused it, or changed it.
        if self._dropped.receivers or self._key_of is None:
            return
        if (depth := self._page_meta.get("depth")) != self._depth:
            self._depth, self._effects = depth, {}
        effect = dict(request.meta), request._headers, request.priority - trial[1]
        self._effects[request.url_parts.origin], self._led_from = effect, led_from

    def drops(self, request: Request) -> bool:
        """Whether this is a bare GET that was seen before. It is left as the chain would have."""
        self._on_trial = None
        if (
            request._meta is not None
            or request._headers is not None
            or request._body
            or request.dont_filter
            or request.method != "GET"
        ):
            return False
        url = request._url
        effect = self._effects.get(split_url(url).origin)
        if effect is None or self._page_meta.get("depth") != self._depth:
            self._on_trial = request, request.priority
            return False
        if self._scheduled.receivers or self._dropped.receivers:
            return False
        key_of, seen = self._key_of, self._filter.fingerprints
        if key_of is None or len(url) > self._longest or key_of(url) not in seen:
            return False
        meta, request._headers, shift = effect
        request._meta = meta.copy()
        request.priority += shift
        hand_down(self._led_from, request)
        self._count(1)
        return True

    def sift(self, urls: Iterable[str]) -> Iterator[int]:
        """The places of the URLs that need a request. The caller yields a plain GET for each."""
        known: tuple[str, ...] = ()
        origins, longest, count = known, self._longest, 0
        key_of: Any = None
        seen: Container[str] = ()
        for place, url in enumerate(urls):
            may_drop = url.startswith(origins) and count < MAX_RUN and len(url) <= longest
            if may_drop and key_of(url) in seen:
                count += 1
                continue
            if count:
                self._count(count)
            count, self._was_refused = 0, False
            yield place
            if self._was_refused and not url.startswith(known):
                known = ("/".join(url.split("/", 3)[:3]) + "/", *known[: MAX_ORIGINS - 1])
            # The reactor may have run, and with it code that wants to hear of every request.
            is_heard = self._scheduled.receivers or self._dropped.receivers
            key_of = self._key_of if known and not is_heard else None
            origins, seen = (known, self._filter.fingerprints) if key_of else ((), ())
        if count:
            self._count(count)

    @property
    def _filter(self) -> Any:
        return self._crawler.engine.scheduler.df

    @cached_property
    def _longest(self) -> float:
        return self._manager.links_alike_up_to()

    @cached_property
    def _key_of(self) -> Callable[[str], str] | None:
        """What gives the filter's key for a URL, unless users' code would be skipped."""
        scheduler, stats = self._crawler.engine.scheduler, self._crawler.stats
        if is_overridden(scheduler, "enqueue_request") or is_overridden(stats, "inc_value"):
            return None
        offer = getattr(self._filter, "url_key", None)
        return offer() if offer and self._longest else None

    def _count(self, count: int) -> None:
        self._crawler.stats.inc_value("dupefilter/filtered", count)
        self._crawler.outcomes.filter("request", "duplicate", "", count)
