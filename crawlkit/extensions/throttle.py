"""Set the delay between requests to each site from how fast it answers."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from crawlkit import signals
from crawlkit.exceptions import NotConfigured
from crawlkit.utils.eras import spider_optional

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.basespider import Spider
    from crawlkit.crawler import Crawler
    from crawlkit.http import Request, Response

logger = logging.getLogger(__name__)


class AutoThrottle:
    """Steer each slot's delay so that AUTOTHROTTLE_TARGET_CONCURRENCY requests are in flight."""

    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        if not settings.getbool("AUTOTHROTTLE_ENABLED"):
            raise NotConfigured
        self.target_concurrency = settings.getfloat("AUTOTHROTTLE_TARGET_CONCURRENCY")
        if self.target_concurrency <= 0:
            raise NotConfigured(
                f"AUTOTHROTTLE_TARGET_CONCURRENCY is {self.target_concurrency}; it must be above 0"
            )
        self.crawler = crawler
        self.debug = settings.getbool("AUTOTHROTTLE_DEBUG")
        crawler.signals.connect(self._spider_opened, signals.spider_opened)
        crawler.signals.connect(self._response_downloaded, signals.response_downloaded)
        crawler.signals.connect(self._setting_changed, signals.setting_changed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def _spider_opened(self, spider: Spider) -> None:
        self.mindelay: float = spider_optional(self._min_delay, 0)(spider)
        self.maxdelay: float = spider_optional(self._max_delay, 0)(spider)
        self.crawler.engine.downloader.delay = spider_optional(self._start_delay, 0)(spider)

    def _setting_changed(self, name: str, value: Any) -> None:
        if name == "DOWNLOAD_DELAY":
            self.mindelay = value
            self.crawler.engine.downloader.delay = spider_optional(self._start_delay, 0)(
                self.crawler.spider
            )

    def _min_delay(self, spider: Spider | None = None) -> float:
        default = self.crawler.settings.getfloat("DOWNLOAD_DELAY")
        return float(getattr(spider or self.crawler.spider, "download_delay", default) or 0)

    def _max_delay(self, spider: Spider | None = None) -> float:
        return self.crawler.settings.getfloat("AUTOTHROTTLE_MAX_DELAY")

    def _start_delay(self, spider: Spider | None = None) -> float:
        return max(self.crawler.settings.getfloat("AUTOTHROTTLE_START_DELAY"), self.mindelay)

    def _get_slot(self, request: Request, spider: Spider) -> tuple[str, Any]:
        downloader = self.crawler.engine.downloader
        key = downloader.get_slot_key(request)
        return key, downloader.slots.get(key)

    def _response_downloaded(self, response: Response, request: Request, spider: Spider) -> None:
        latency = request.meta.get("download_latency")
        key, slot = self._get_slot(request, spider)
        if slot is None or latency is None or request.meta.get("autothrottle_dont_adjust_delay"):
            return
        before = slot.delay
        self._adjust_delay(slot, latency, response)
        if self.debug:
            logger.info(
                "slot: %s | conc:%2d | delay:%5d ms (%+d) | latency:%5d ms | size:%6d bytes",
                key,
                len(slot.transferring),
                slot.delay * 1000,
                (slot.delay - before) * 1000,
                latency * 1000,
                response.body_size,
                extra={"spider": spider},
            )

    def _adjust_delay(self, slot: Any, latency: float, response: Response) -> None:
        """Slow down at once, and speed up by halves."""
        delay = latency / self.target_concurrency
        if delay < slot.delay:
            if response.status != 200:
                return  # Errors and redirects come back fast even from a struggling server.
            delay = (delay + slot.delay) / 2
        slot.delay = max(self.mindelay, min(delay, self.maxdelay))
