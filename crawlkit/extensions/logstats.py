"""Log a crawl's progress at intervals."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from crawlkit import signals
from crawlkit.exceptions import NotConfigured
from crawlkit.extensions.timers import Repeater

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.basespider import Spider
    from crawlkit.crawler import Crawler
    from crawlkit.statscollectors import StatsCollector

logger = logging.getLogger(__name__)


class LogStats:
    """Log the pages and items so far, and their rates, every LOGSTATS_INTERVAL seconds."""

    def __init__(self, stats: StatsCollector, interval: float = 60.0) -> None:
        self.stats = stats
        self.interval = interval
        self.multiplier = 60 / interval
        self.task: Repeater | None = None
        self.pagesprev = self.itemsprev = 0

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        if (interval := crawler.settings.getfloat("LOGSTATS_INTERVAL")) <= 0:
            raise NotConfigured
        extension = cls(crawler.stats, interval)
        crawler.signals.connect(extension.spider_opened, signals.spider_opened)
        crawler.signals.connect(extension.spider_closed, signals.spider_closed)
        return extension

    def spider_opened(self, spider: Spider) -> None:
        self.task = Repeater(spider.crawler.reactor, self.interval, lambda: self.log(spider))

    def spider_closed(self, spider: Spider, reason: str) -> None:
        if self.task is not None:
            self.task.stop()
        responses, items = self.calculate_final_stats(spider)
        self.stats.set_value("responses_per_minute", responses)
        self.stats.set_value("items_per_minute", items)

    def log(self, spider: Spider) -> None:
        self.calculate_stats()
        logger.info(
            "Crawled %d pages (at %d pages/min), scraped %d items (at %d items/min)",
            *(self.pages, self.prate, self.items, self.irate),
            extra={"spider": spider},
        )

    def calculate_stats(self) -> None:
        """Bring `pages`, `items` and their rates a minute, `prate` and `irate`, up to date."""
        self.pages, self.items = self._totals()
        self.prate = self.multiplier * (self.pages - self.pagesprev)
        self.irate = self.multiplier * (self.items - self.itemsprev)
        self.pagesprev, self.itemsprev = self.pages, self.items

    def calculate_final_stats(self, spider: Spider) -> tuple[float, float] | tuple[None, None]:
        """Responses and items a minute over the whole crawl, if it took any time."""
        start, finish = map(self.stats.get_value, ("start_time", "finish_time"))
        if not start or not finish or finish <= start:
            return None, None
        minutes = (finish - start).total_seconds() / 60
        pages, items = self._totals()
        return pages / minutes, items / minutes

    def _totals(self) -> tuple[int, int]:
        get = self.stats.get_value
        return get("response_received_count", 0), get("item_scraped_count", 0)
