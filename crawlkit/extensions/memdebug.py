"""Count what is still in memory when a crawl ends."""

from __future__ import annotations

import gc
from typing import TYPE_CHECKING

from crawlkit import signals
from crawlkit.exceptions import NotConfigured

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.basespider import Spider
    from crawlkit.crawler import Crawler
    from crawlkit.statscollectors import StatsCollector


class MemoryDebugger:
    """With MEMDEBUG_ENABLED, record live tracked objects and garbage under `memdebug/`."""

    def __init__(self, stats: StatsCollector) -> None:
        self.stats = stats

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        if not crawler.settings.getbool("MEMDEBUG_ENABLED"):
            raise NotConfigured
        extension = cls(crawler.stats)
        crawler.signals.connect(extension.spider_closed, signals.spider_closed)
        return extension

    def spider_closed(self, spider: Spider, reason: str) -> None:
        from crawlkit.utils import trackref

        gc.collect()
        self.stats.set_value("memdebug/gc_garbage_count", len(gc.garbage))
        for cls, instances in trackref.live_refs.oldest_first().items():
            self.stats.set_value(f"memdebug/live_refs/{cls.__name__}", len(instances))
