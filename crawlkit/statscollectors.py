"""Counters and values that describe a crawl."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from crawlkit.utils.eras import spider_optional
from crawlkit.utils.log import Pretty

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

logger = logging.getLogger(__name__)

StatsT = dict[str, Any]


class StatsCollector:
    """Stats in a dict. Every `spider` argument is accepted for older code, and unused."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._dump = crawler.settings.getbool("STATS_DUMP")
        self._stats: StatsT = {}

    def get_value(self, key: str, default: Any = None, spider: Any = None) -> Any:
        """The value of `key`, or `default`."""
        return self._stats.get(key, default)

    def get_stats(self, spider: Any = None) -> StatsT:
        """The dict of all stats itself, not a copy."""
        return self._stats

    def set_value(self, key: str, value: Any, spider: Any = None) -> None:
        """Set `key` to `value`."""
        self._stats[key] = value

    def set_stats(self, stats: StatsT, spider: Any = None) -> None:
        """Replace all the stats."""
        self._stats = stats

    def inc_value(self, key: str, count: float = 1, start: float = 0, spider: Any = None) -> None:
        """Add `count` to `key`, which begins at `start`."""
        try:
            self._stats[key] += count
        except KeyError:
            self._stats[key] = start + count

    def max_value(self, key: str, value: Any, spider: Any = None) -> None:
        """Set `key` to `value` if that is greater, or the first."""
        if key not in self._stats or value > self._stats[key]:
            self._stats[key] = value

    def min_value(self, key: str, value: Any, spider: Any = None) -> None:
        """Set `key` to `value` if that is less, or the first."""
        if key not in self._stats or value < self._stats[key]:
            self._stats[key] = value

    def clear_stats(self, spider: Any = None) -> None:
        """Remove all the stats."""
        self._stats.clear()

    def open_spider(self, spider: Any = None) -> None:
        """Called as the crawl opens, for subclasses."""

    def close_spider(self, spider: Any = None, reason: str | None = None) -> None:
        """Log the final stats, unless `STATS_DUMP` is false, and pass them to `_persist_stats`."""
        spider = spider or self._crawler.spider
        if self._dump:
            about = {"spider": spider, "stats": self._stats}
            logger.info("Dumping Scrapy stats:\n%s", Pretty(self._stats), extra=about)
        spider_optional(self._persist_stats, 1)(self._stats, spider)

    def _persist_stats(self, stats: StatsT, spider: Any = None) -> None:
        """Called with the final stats, for subclasses that store them."""


class MemoryStatsCollector(StatsCollector):
    """Keeps each closed spider's stats in `spider_stats`, by its name."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self.spider_stats: dict[str, StatsT] = {}

    def _persist_stats(self, stats: StatsT, spider: Any = None) -> None:
        spider = spider or self._crawler.spider
        if spider is not None:
            self.spider_stats[spider.name] = stats


class DummyStatsCollector(StatsCollector):
    """Records nothing."""

    def _discard(self, *args: Any, **kwargs: Any) -> None:
        return None

    set_value = set_stats = inc_value = max_value = min_value = _discard
