"""Mail a crawl's stats when it ends."""

from __future__ import annotations

from typing import TYPE_CHECKING

from crawlkit import signals
from crawlkit.exceptions import NotConfigured
from crawlkit.mail import MailSender, format_stats

if TYPE_CHECKING:
    from twisted.internet.defer import Deferred
    from typing_extensions import Self

    from crawlkit.basespider import Spider
    from crawlkit.crawler import Crawler
    from crawlkit.statscollectors import StatsCollector


class StatsMailer:
    """Send the final stats to STATSMAILER_RCPTS."""

    def __init__(self, stats: StatsCollector, recipients: list[str], mail: MailSender) -> None:
        self.stats = stats
        self.recipients = recipients
        self.mail = mail

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        if not (recipients := crawler.settings.getlist("STATSMAILER_RCPTS")):
            raise NotConfigured
        extension = cls(crawler.stats, recipients, MailSender.from_crawler(crawler))
        crawler.signals.connect(extension.spider_closed, signals.spider_closed)
        return extension

    def spider_closed(self, spider: Spider) -> Deferred[None] | None:
        subject = f"Crawl stats for: {spider.name}"
        return self.mail.send(self.recipients, subject, format_stats(self.stats.get_stats()))
