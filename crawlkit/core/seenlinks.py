"""Drop a link that is a duplicate before a request is built for it, where nothing could tell."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from crawlkit import signals
from crawlkit.core.outcomes import REQUEST
from crawlkit.utils.overrides import is_overridden

if TYPE_CHECKING:
    from crawlkit.core.spidermw import SpiderMiddlewareManager
    from crawlkit.link import Link

#: The most links dropped in a row. The reader can stop for others only when it gets something.
MAX_RUN = 500
#: How many of a page's origins are remembered.
MAX_ORIGINS = 8


class SeenLinks:
    """Sifts the links of one page, whose requests are plain GETs that the engine reads directly.

    The first duplicate for each origin goes the whole way. That shows that the spider chain lets
    such links through, and leaves what traces the chain and the filter leave only once.
    """

    #: Set by the reader when the scheduler does not take a request.
    refused = False

    def __init__(self, chain: SpiderMiddlewareManager) -> None:
        self._chain = chain
        self._crawler: Any = chain.crawler
        self._scheduled = self._crawler.signals.channel(signals.request_scheduled)
        self._dropped = self._crawler.signals.channel(signals.request_dropped)

    def sift(self, links: Iterable[Link]) -> Iterator[Link]:
        """The links that need a request. Yield each one's before asking for the next."""
        origins: tuple[str, ...] = ()
        has_seen: Callable[[str], bool] | None = None
        longest = self._chain.links_alike_up_to()
        count = 0
        for link in links:
            url = link.url
            if has_seen and url.startswith(origins) and len(url) <= longest and has_seen(url):
                count += 1
                if count < MAX_RUN:
                    continue
                count -= 1
            self._count(count)
            count, self.refused = 0, False
            yield link
            if self.refused and longest and not url.startswith(origins):
                origins = (_origin(url), *origins[: MAX_ORIGINS - 1])
            # The reactor may have run, and with it code that wants to hear of every request.
            has_seen = self._test() if origins else None
        self._count(count)

    def _test(self) -> Callable[[str], bool] | None:
        """What says that the scheduler would refuse a URL, unless users' code would be skipped."""
        crawler = self._crawler
        scheduler = crawler.engine.scheduler
        if (
            self._scheduled.receivers
            or self._dropped.receivers
            or is_overridden(scheduler, "enqueue_request")
            or is_overridden(crawler.stats, "inc_value")
        ):
            return None
        offer = getattr(scheduler.df, "url_test", None)
        return offer() if offer else None

    def _count(self, count: int) -> None:
        if count:
            self._crawler.stats.inc_value("dupefilter/filtered", count)
            self._crawler.outcomes.filter(REQUEST, "duplicate", count=count)


def _origin(url: str) -> str:
    """How the URLs of the same origin begin, if they are spelled alike."""
    return "/".join(url.split("/", 3)[:3]) + "/"
