"""The stats that every crawl has."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any

from crawlkit import signals

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.basespider import Spider
    from crawlkit.crawler import Crawler
    from crawlkit.statscollectors import StatsCollector


def crawl_time(spider: Spider) -> datetime:
    """The present moment by the crawl's clock."""
    return datetime.fromtimestamp(spider.crawler.reactor.seconds(), timezone.utc)


class CoreStats:
    """Record when a crawl ran and why it ended, and count its responses and items."""

    def __init__(self, stats: StatsCollector) -> None:
        self.stats = stats
        self.start_time: datetime | None = None

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        extension = cls(crawler.stats)
        crawler.signals.connect(extension.spider_opened, signals.spider_opened)
        crawler.signals.connect(extension.response_received, signals.response_received)
        crawler.signals.connect(extension.item_scraped, signals.item_scraped)
        crawler.signals.connect(extension.item_dropped, signals.item_dropped)
        crawler.signals.connect(extension.spider_closed, signals.spider_closed)
        return extension

    def spider_opened(self, spider: Spider) -> None:
        self.start_time = crawl_time(spider)
        self.stats.set_value("start_time", self.start_time)

    def response_received(self, spider: Spider) -> None:
        self.stats.inc_value("response_received_count")

    def item_scraped(self, item: Any, spider: Spider) -> None:
        self.stats.inc_value("item_scraped_count")

    def item_dropped(self, item: Any, spider: Spider, exception: BaseException) -> None:
        self.stats.inc_value("item_dropped_count")
        self.stats.inc_value(f"item_dropped_reasons_count/{type(exception).__name__}")

    def spider_closed(self, spider: Spider, reason: str) -> None:
        now = crawl_time(spider)
        self.stats.set_value("finish_reason", reason)
        self.stats.set_value("finish_time", now)
        self.stats.set_value(
            "elapsed_time_seconds", (now - (self.start_time or now)).total_seconds()
        )
