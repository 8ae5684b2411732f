"""Log a crawl's stats as JSON at intervals."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from crawlkit import signals
from crawlkit.exceptions import NotConfigured
from crawlkit.extensions.corestats import crawl_time
from crawlkit.extensions.timers import Repeater
from crawlkit.utils.misc import arg_to_iter
from crawlkit.utils.serialize import ScrapyJSONEncoder

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.basespider import Spider
    from crawlkit.crawler import Crawler
    from crawlkit.settings import BaseSettings
    from crawlkit.statscollectors import StatsCollector

logger = logging.getLogger(__name__)


def _selection(settings: BaseSettings, name: str) -> dict[str, Any] | None:
    """A setting that is either a switch or a dict of `include` and `exclude` lists."""
    try:
        return {"enabled": True} if settings.getbool(name) else None
    except (TypeError, ValueError):
        return settings.getdict(name)


class PeriodicLog:
    """Every LOGSTATS_INTERVAL seconds, log the stats, how they changed, and the time."""

    def __init__(
        self,
        stats: StatsCollector,
        interval: float = 60.0,
        ext_stats: dict[str, Any] | None = None,
        ext_delta: dict[str, Any] | None = None,
        ext_timing_enabled: bool = False,
    ) -> None:
        self.stats = stats
        self.interval = interval
        self.ext_timing_enabled = ext_timing_enabled
        self.task: Repeater | None = None
        self.encoder = ScrapyJSONEncoder(sort_keys=True, indent=4)
        self.delta_prev: dict[str, float] = {}
        self._stats_selection = ext_stats or {}
        self._delta_selection = ext_delta or {}

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        settings = crawler.settings
        interval = settings.getfloat("LOGSTATS_INTERVAL")
        sections = (
            _selection(settings, "PERIODIC_LOG_STATS"),
            _selection(settings, "PERIODIC_LOG_DELTA"),
            settings.getbool("PERIODIC_LOG_TIMING_ENABLED"),
        )
        if interval <= 0 or not any(sections):
            raise NotConfigured
        extension = cls(crawler.stats, interval, *sections)
        crawler.signals.connect(extension.spider_opened, signals.spider_opened)
        crawler.signals.connect(extension.spider_closed, signals.spider_closed)
        return extension

    def spider_opened(self, spider: Spider) -> None:
        self._spider = spider
        self._opened_at = self.time_prev = crawl_time(spider)
        self.task = Repeater(spider.crawler.reactor, self.interval, self.log)

    def spider_closed(self, spider: Spider, reason: str) -> None:
        if self.task is not None:
            self.task.stop()
            self.log()

    def log(self) -> None:
        report = {
            **(self.log_timing() if self.ext_timing_enabled else {}),
            **(self.log_delta() if self._delta_selection else {}),
            **(self.log_crawler_stats() if self._stats_selection else {}),
        }
        logger.info(self.encoder.encode(report), extra={"spider": self._spider})

    def log_timing(self) -> dict[str, Any]:
        before, self.time_prev = self.time_prev, crawl_time(self._spider)
        start = self.stats.get_value("start_time", self._opened_at)
        timing = {
            "start_time": start,
            "utcnow": self.time_prev,
            "elapsed": (self.time_prev - start).total_seconds(),
            "log_interval": self.interval,
            "log_interval_real": (self.time_prev - before).total_seconds(),
        }
        return {"time": timing}

    def log_delta(self) -> dict[str, Any]:
        selected = self._select(self._delta_selection).items()
        numbers = {name: value for name, value in selected if isinstance(value, int | float)}
        before, self.delta_prev = self.delta_prev, numbers
        return {"delta": {name: value - before.get(name, 0) for name, value in numbers.items()}}

    def log_crawler_stats(self) -> dict[str, Any]:
        return {"stats": self._select(self._stats_selection)}

    def param_allowed(self, stat_name: str, include: Iterable[str], exclude: Iterable[str]) -> bool:
        """Whether the name holds no part in `exclude`, and some part in `include` if given."""
        wanted = any(part in stat_name for part in include or [""])
        return wanted and not any(part in stat_name for part in exclude)

    def _select(self, selection: dict[str, Any]) -> dict[str, Any]:
        include, exclude = (arg_to_iter(selection.get(key)) for key in ("include", "exclude"))
        stats = self.stats.get_stats()
        return {name: stats[name] for name in stats if self.param_allowed(name, include, exclude)}
