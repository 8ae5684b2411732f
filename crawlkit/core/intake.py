"""Take start requests only as fast as the crawl can use them."""

from __future__ import annotations

import logging
from collections.abc import Sized
from typing import Any

from twisted.python.failure import Failure

from crawlkit.core.drain import Drain
from crawlkit.core.scraper import Scraper
from crawlkit.core.spider import Spider
from crawlkit.core.start import start_method, start_stream
from crawlkit.exceptions import CloseSpider
from crawlkit.frontier.base import Lease
from crawlkit.http import Request

logger = logging.getLogger(__name__)

# While every host named so far is busy, the start is read ahead in search of an idle one. A
# generator may be endless, or may stop when a callback tells it to, so that has a limit.
ONE_HOST_LOOKAHEAD = 256
MANY_HOSTS_LOOKAHEAD = 20_000
#: The most that is read before the engine next dispatches.
MAX_BATCH = 256


class Intake(Drain):
    """The spider's start. It reads as many values as the engine has asked for, then pauses."""

    def __init__(self, scraper: Scraper, lease: Lease | None) -> None:
        super().__init__(scraper, lease)
        self.finished = False
        #: Start requests that were queued and have not yet come out of the scheduler.
        self.backlog = 0
        self._credit = 0
        self._is_empty = True
        self._paused = True
        self._hosts_seen: set[str] = set()
        spider = scraper.spider
        self._is_list = getattr(start_method(spider), "__func__", None) is Spider.start_requests

    def open(self, first: Any = None) -> None:
        """Call the spider's start method, unless `first` takes its place, and the start hooks."""
        scraper = self.scraper
        scraper.crawler.reach.spider_opened(scraper.spider)
        self.streams.append(start_stream(scraper.spidermw.start_stages, scraper.spider, first))

    def ask_for(self, count: int, scheduler: Any) -> None:
        """The scheduler has nothing to send, and the downloader has room for `count`."""
        if not self._paused or self._credit > 0:
            return
        several = self._is_list or len(self._hosts_seen) > 1
        lookahead = MANY_HOSTS_LOOKAHEAD if several else ONE_HOST_LOOKAHEAD
        if self.backlog >= lookahead:
            # Duplicates never come out, nor does what other workers took.
            queued = len(scheduler) if isinstance(scheduler, Sized) else 0
            self.backlog = min(self.backlog, queued)
        if self.backlog < lookahead:
            self._credit = min(count, MAX_BATCH)
            self.resume()

    def must_pause(self) -> bool:
        return self._credit <= 0 or super().must_pause()

    def take(self, output: Any) -> None:
        self._credit -= 1
        self._is_empty = False
        if isinstance(output, Request):
            self.backlog += 1
            host = output.url_parts.host
            if host not in self._hosts_seen:
                self._hosts_seen.add(host)
                self.scraper.crawler.reach.starts_at(output)
        super().take(output)

    def report(self, failure: Failure) -> None:
        scraper = self.scraper
        if isinstance(failure.value, CloseSpider):
            scraper.handle_spider_error(failure, None, None)
            return
        self.failure = failure
        scraper.crawler.report_failure("Error while obtaining start requests", failure)

    def done(self) -> None:
        if self._is_empty and not (self.stopped or self.failure):
            logger.info(
                "No start request came from start_urls, start() or start_requests(), or none "
                "passed the spider middlewares",
                extra={"spider": self.scraper.spider},
            )
        self.finish_lease()
        self.finished = True
        self.scraper.wake()
