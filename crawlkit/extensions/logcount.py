"""Count a crawl's log records by level."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING

from crawlkit import signals
from crawlkit.settings import BaseSettings
from crawlkit.utils.log import get_scrapy_root_handler, log_level

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.basespider import Spider
    from crawlkit.crawler import Crawler


class LogCount:
    """Keep the `log_count/<LEVEL>` stats.

    Where crawlkit set up the process's logging, it hears every logger. Inside another program
    it hears only crawlkit's loggers and the spider's.
    """

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        self._counters: list[_Counter] = []

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        extension = cls(crawler)
        crawler.signals.connect(extension.spider_opened, signals.spider_opened)
        crawler.signals.connect(extension.engine_stopped, signals.engine_stopped)
        crawler.signals.connect(extension._setting_changed, signals.setting_changed)
        return extension

    def spider_opened(self, spider: Spider) -> None:
        if get_scrapy_root_handler() in logging.root.handlers:
            sources: list[logging.Logger] = [logging.root]
        else:
            sources = [logging.getLogger("crawlkit")]
            if (own := logging.getLogger(spider.name)) not in (logging.root, *sources):
                sources.append(own)
        self._counters = [_Counter(self.crawler, source) for source in sources]

    def _setting_changed(self, name: str, value: object) -> None:
        if name == "LOG_LEVEL":
            for counter in self._counters:
                counter.setLevel(log_level(BaseSettings({name: value})))

    def engine_stopped(self) -> None:
        while self._counters:
            self._counters.pop().detach()


class _Counter(logging.Handler):
    """Counts, for one crawl, the records that reach one logger."""

    def __init__(self, crawler: Crawler, source: logging.Logger) -> None:
        super().__init__(log_level(crawler.settings))
        self._crawler = crawler
        self._source = source
        source.addHandler(self)

    def detach(self) -> None:
        self._source.removeHandler(self)
        self.close()

    def emit(self, record: logging.LogRecord) -> None:
        counters = [other for other in self._source.handlers if isinstance(other, _Counter)]
        owner = getattr(getattr(record, "spider", None), "crawler", None)
        owner = owner or getattr(record, "crawler", None)
        # A record that names no crawl is ours only if no other crawl could have written it.
        if owner is self._crawler or (owner is None and counters == [self]):
            self._crawler.stats.inc_value(f"log_count/{record.levelname}")
        if counters[:1] == [self]:
            _print_if_unhandled(record)


def _print_if_unhandled(record: logging.LogRecord) -> None:
    """Python prints warnings that find no handler. A counter must not switch that off."""
    fallback = logging.lastResort
    if fallback is None or record.levelno < fallback.level:
        return
    if all(isinstance(handler, _Counter) for handler in _handlers_for(record)):
        fallback.handle(record)


def _handlers_for(record: logging.LogRecord) -> Iterator[logging.Handler]:
    logger: logging.Logger | None = logging.getLogger(record.name)
    while logger is not None:
        yield from logger.handlers
        logger = logger.parent if logger.propagate else None
