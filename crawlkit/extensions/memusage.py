"""Watch the memory of the process, and end a crawl that takes too much."""

from __future__ import annotations

import logging
import sys
from functools import cached_property
from typing import TYPE_CHECKING

from crawlkit import signals
from crawlkit.exceptions import NotConfigured, SetupError
from crawlkit.extensions.timers import Repeater

if sys.platform != "win32":
    import resource

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.mail import MailSender

logger = logging.getLogger(__name__)

MIB = 1024 * 1024


class MemoryUsage:
    """Record peak memory, warn at MEMUSAGE_WARNING_MB and close at MEMUSAGE_LIMIT_MB."""

    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        if sys.platform == "win32" or not settings.getbool("MEMUSAGE_ENABLED"):
            raise NotConfigured
        self.crawler = crawler
        self.limit = settings.getint("MEMUSAGE_LIMIT_MB") * MIB
        self.warning = settings.getint("MEMUSAGE_WARNING_MB") * MIB
        self.check_interval = settings.getfloat("MEMUSAGE_CHECK_INTERVAL_SECONDS")
        if self.check_interval <= 0:
            raise SetupError("MEMUSAGE_CHECK_INTERVAL_SECONDS must be above 0")
        self.notify_mails = settings.getlist("MEMUSAGE_NOTIFY_MAIL")
        self.warned = False
        self.tasks: list[Repeater] = []
        crawler.signals.connect(self.engine_started, signals.engine_started)
        crawler.signals.connect(self.update, signals.spider_closed)
        crawler.signals.connect(self.engine_stopped, signals.engine_stopped)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    @cached_property
    def mail(self) -> MailSender:
        from crawlkit.mail import MailSender

        return MailSender.from_crawler(self.crawler)

    def get_virtual_size(self) -> int:
        """The peak resident size of this process, in bytes."""
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

    def engine_started(self) -> None:
        self.crawler.stats.set_value("memusage/startup", self.get_virtual_size())
        self.tasks.append(Repeater(self.crawler.reactor, self.check_interval, self._check))

    def engine_stopped(self) -> None:
        for task in self.tasks:
            task.stop()

    def update(self) -> None:
        self.crawler.stats.max_value("memusage/max", self.get_virtual_size())

    def _check(self) -> None:
        self.update()
        if self.warning:
            self._check_warning()
        if self.limit:
            self._check_limit()

    def _check_warning(self) -> None:
        if self.warned or self.get_virtual_size() <= self.warning:
            return
        self.warned = True
        self.crawler.signals.send_catch_log(signals.memusage_warning_reached)
        news = f"Memory usage reached {self.warning // MIB}MiB (MEMUSAGE_WARNING_MB)"
        self._announce("warning", logging.WARNING, news)

    def _check_limit(self) -> None:
        if self.get_virtual_size() <= self.limit:
            return
        news = f"Memory usage exceeded {self.limit // MIB}MiB (MEMUSAGE_LIMIT_MB)"
        self._announce("limit", logging.ERROR, news)
        self.limit = 0  # A peak never falls, and closing may outlast the interval.
        self.crawler.engine.close_spider(self.crawler.spider, "memusage_exceeded")

    def _announce(self, threshold: str, level: int, news: str) -> None:
        self.crawler.stats.set_value(f"memusage/{threshold}_reached", 1)
        logger.log(level, news, extra={"crawler": self.crawler})
        if self.notify_mails:
            self._send_report(self.notify_mails, f"{self.crawler.settings['BOT_NAME']}: {news}")
            self.crawler.stats.set_value(f"memusage/{threshold}_notified", 1)

    def _send_report(self, rcpts: list[str], subject: str) -> None:
        from crawlkit.mail import format_stats

        sent = self.mail.send(rcpts, subject, format_stats(self.crawler.stats.get_stats()))
        # The process must not end with the mail half sent.
        self.crawler.signals.connect(lambda: sent, signals.engine_stopped)
