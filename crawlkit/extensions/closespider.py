"""End a crawl when it reaches one of the CLOSESPIDER_* limits."""

from __future__ import annotations

import logging
from collections import Counter
from typing import TYPE_CHECKING, Any

from crawlkit import signals
from crawlkit.exceptions import NotConfigured

if TYPE_CHECKING:
    from twisted.internet.interfaces import IDelayedCall
    from twisted.python.failure import Failure
    from typing_extensions import Self

    from crawlkit.basespider import Spider
    from crawlkit.crawler import Crawler
    from crawlkit.frontier.job.workerpipe import SharedCounters
    from crawlkit.http import Request, Response

logger = logging.getLogger(__name__)

#: Seconds for which the work in hand may go on after a limit, before the crawl is stopped.
GRACE = 30.0
_LIMITS = (
    "errorcount",
    "itemcount",
    "pagecount",
    "pagecount_no_item",
    "timeout",
    "timeout_no_item",
)
# Among workers, each limit has the shared counter at its index.
_PAGES, _PAGES_AT_ITEM = _LIMITS.index("pagecount"), _LIMITS.index("pagecount_no_item")
_TIME_OF_ITEM = _LIMITS.index("timeout_no_item")


class CloseSpider:
    """Close the spider, with the reason `closespider_<limit>`, at the first limit reached."""

    _never_called = ("spider_opened_no_item", "item_scraped_no_item", "_count_items_produced")

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        self.close_on = {
            limit: crawler.settings.getfloat(f"CLOSESPIDER_{limit.upper()}") for limit in _LIMITS
        }
        if not any(self.close_on.values()):
            raise NotConfigured
        self.counter: Counter[str] = Counter()
        self._timers: dict[str, IDelayedCall] = {}
        self._closing = False
        self._shared: SharedCounters | None = None
        if worker := crawler.settings["FRONTIER_WORKER"]:
            from crawlkit.frontier.job import workerpipe

            self._shared = workerpipe.SharedCounters(workerpipe.Worker.parse(worker))
        crawler.signals.connect(self.spider_opened, signals.spider_opened)
        crawler.signals.connect(self.page_count, signals.response_received)
        crawler.signals.connect(self.item_scraped, signals.item_scraped)
        crawler.signals.connect(self.error_count, signals.spider_error)
        crawler.signals.connect(self.spider_closed, signals.spider_closed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def spider_opened(self, spider: Spider) -> None:
        for limit in ("timeout", "timeout_no_item"):
            if seconds := self.close_on[limit]:
                self._timers[limit] = self.crawler.reactor.callLater(seconds, self._expired, limit)

    def page_count(self, response: Response, request: Request, spider: Spider) -> None:
        self._count("pagecount")
        self._count("pagecount_no_item")

    def item_scraped(self, item: Any, spider: Spider) -> None:
        self.counter["pagecount_no_item"] = 0
        if shared := self._shared:
            shared.own[_PAGES_AT_ITEM] = sum(shared.of_all(_PAGES))
            shared.own[_TIME_OF_ITEM] = self.crawler.reactor.seconds()
        timer = self._timers.get("timeout_no_item")
        if timer is not None and timer.active():
            timer.reset(self.close_on["timeout_no_item"])
        self._count("itemcount")

    def error_count(self, failure: Failure, response: Response, spider: Spider) -> None:
        self._count("errorcount")

    def spider_closed(self, spider: Spider) -> None:
        for timer in self._timers.values():
            if timer.active():
                timer.cancel()

    def _count(self, limit: str) -> None:
        self.counter[limit] += 1
        if self._shared and limit != "pagecount_no_item":
            self._shared.own[_LIMITS.index(limit)] += 1
        if 0 < self.close_on[limit] <= self._total(limit):
            self._reached(limit)

    def _total(self, limit: str) -> float:
        """The count over all of `--workers`."""
        if (shared := self._shared) is None:
            return self.counter[limit]
        if limit == "pagecount_no_item":
            return float(sum(shared.of_all(_PAGES)) - max(shared.of_all(_PAGES_AT_ITEM)))
        return float(sum(shared.of_all(_LIMITS.index(limit))))

    def _expired(self, limit: str) -> None:
        reactor = self.crawler.reactor
        if self._shared and limit == "timeout_no_item":  # Another worker may have had an item.
            due = max(self._shared.of_all(_TIME_OF_ITEM)) + self.close_on[limit]
            if (left := due - reactor.seconds()) > 0:
                self._timers[limit] = reactor.callLater(left, self._expired, limit)
                return
        self._reached(limit)

    def _reached(self, limit: str) -> None:
        if self._closing:
            return
        self._closing = True
        logger.info(
            "Reached the limit CLOSESPIDER_%s = %g",
            limit.upper(),
            self.close_on[limit],
            extra={"spider": self.crawler.spider},
        )
        engine = self.crawler.engine
        if not engine.closing:  # Or else no one might be left to cancel the timer.
            self._timers["grace"] = self.crawler.reactor.callLater(GRACE, engine.stop)
        self._close_spider(f"closespider_{limit}")

    def _close_spider(self, reason: str) -> None:
        self.crawler.engine.close_spider(self.crawler.spider, reason)
