"""A crawl's side of steering: it follows the job's orders, and reports how it is doing."""

from __future__ import annotations

import logging
import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred, DeferredLock

from crawlkit import signals
from crawlkit.core.downloader import Downloader
from crawlkit.exceptions import SetupError
from crawlkit.extensions.steering import reports
from crawlkit.extensions.steering.orders import NOTE, Orders
from crawlkit.frontier.stores.base import StoreError
from crawlkit.net.pool import concurrency_allowance
from crawlkit.settings import BaseSettings
from crawlkit.utils.log import get_scrapy_root_handler, log_level

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.frontier.job.frontier import JobFrontier

logger = logging.getLogger(__name__)


class Steering:
    """Looks at the store every `JOB_POLL_INTERVAL` seconds."""

    _job: JobFrontier
    _reporter: reports.Reporter

    def __init__(self, crawler: Crawler) -> None:
        self._interval = crawler.settings.getfloat("JOB_POLL_INTERVAL")
        if not 0 < self._interval < math.inf:
            raise SetupError(
                f"JOB_POLL_INTERVAL must be a positive number of seconds, not {self._interval}"
            )
        self._crawler = crawler
        self._note = b""
        self._orders = Orders()
        self._is_paused = self._is_closed = False
        self._concurrency = 0  # What a pause has taken from the downloader.
        self._timer: Any = None
        self._calling = DeferredLock()  # So that no earlier report overtakes the last.
        crawler.signals.connect(self._opened, signals.spider_opened)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def _opened(self) -> None:
        crawler = self._crawler
        job = getattr(crawler.engine.scheduler, "job_frontier", None)
        if job is None:
            return
        self._job, session = job, job.session
        self._reporter = reports.Reporter(crawler, session.name, session.is_first)
        session.notes.append(self._reporter.with_commit)
        crawler.signals.connect(self._closed, signals.spider_closed)
        with suppress(StoreError):
            await session.call(reports.fold, session.store)
        await self._poll()

    def _poll(self) -> Deferred[None]:
        self._timer = None
        return self._calling.run(self._exchange).addBoth(self._poll_later)

    def _poll_later(self, result: Any) -> Any:
        if not self._is_closed:
            self._timer = self._crawler.reactor.callLater(self._interval, self._poll)
        return result

    async def _exchange(self) -> None:
        session = self._job.session
        with suppress(StoreError):  # If it lasts, a commit meets it too, and ends the crawl.
            note = await session.call(session.store.note, NOTE)
            if note != self._note and not self._is_closed:
                self._note = note
                self._follow(note)
        # A crawl that is closing may need downloads, such as of files, to end its work in hand.
        self._pause(self._orders.paused and not self._crawler.engine.closing)
        await self._write(self._reporter.sample())

    async def _write(self, notes: dict[str, bytes]) -> None:
        session = self._job.session
        if notes:
            with suppress(StoreError):
                await session.call(session.store.write_notes, notes, {})

    def _closed(self) -> Deferred[None]:
        self._is_closed = True
        self._pause(False)
        if self._timer is not None:
            self._timer.cancel()
        return self._calling.run(self._write, self._reporter.last())

    def _follow(self, note: bytes) -> None:
        try:
            before, self._orders = self._orders, Orders.parse(note)
        except StoreError as error:
            self._log(logging.ERROR, "%s", error)
            return
        engine, wanted = self._crawler.engine, self._orders.settings
        if self._job.session.name in self._orders.stop and not engine.closing:
            self._log(logging.WARNING, "Stopping, as `crawlkit job stop` asked")
            engine.stop()
        for name in sorted(before.settings.keys() | wanted.keys()):
            if before.settings.get(name) != wanted.get(name):
                self._change(name, wanted.get(name, self._own_value(name)))
        self._job.refresh()

    def _pause(self, wanted: bool) -> None:
        if wanted == self._is_paused:
            return
        self._is_paused, engine = wanted, self._crawler.engine
        if wanted:
            self._log(logging.WARNING, "The job is paused. `crawlkit job resume` lets it go on")
            engine.pause()
        else:
            if not engine.closing:
                self._log(logging.WARNING, "The job goes on")
            engine.unpause()
        if isinstance(downloader := engine.downloader, Downloader):
            # This also holds what waits out a delay, and what does not pass the scheduler.
            limits = self._concurrency, downloader.total_concurrency
            downloader.total_concurrency, self._concurrency = limits
            downloader.limits_changed()

    def _own_value(self, name: str) -> Any:
        """What the crawl began with."""
        settings, spider = self._crawler.settings, self._crawler.spider
        if name == "DOWNLOAD_DELAY":
            return float(getattr(spider, "download_delay", settings.getfloat(name)) or 0)
        if name == "CONCURRENT_REQUESTS_PER_DOMAIN":
            return getattr(spider, "max_concurrent_requests", None) or settings.getint(name)
        return settings[name] if name == "LOG_LEVEL" else settings.getint(name)

    def _change(self, name: str, value: Any) -> None:
        self._log(logging.WARNING, "%s is %s, by `crawlkit job set`", name, value)
        downloader = self._crawler.engine.downloader
        if name == "LOG_LEVEL":
            if handler := get_scrapy_root_handler():
                handler.setLevel(log_level(BaseSettings({name: value})))
        elif isinstance(downloader, Downloader):
            self._change_limit(downloader, name, value)
        self._crawler.signals.send_catch_log(signals.setting_changed, name=name, value=value)

    def _change_limit(self, downloader: Downloader, name: str, value: Any) -> None:
        if name == "CONCURRENT_REQUESTS":
            allowed = concurrency_allowance()
            if self._is_paused:
                self._concurrency = min(value or allowed, allowed)
            else:
                downloader.total_concurrency = min(value or allowed, allowed)
        elif name == "DOWNLOAD_DELAY":
            downloader.delay = value
            _set_in_slots(downloader, "delay", value)
        else:
            by_address = name == "CONCURRENT_REQUESTS_PER_IP"
            setattr(downloader, "ip_concurrency" if by_address else "domain_concurrency", value)
            limit = downloader.ip_concurrency or downloader.domain_concurrency
            _set_in_slots(downloader, "concurrency", limit)
        downloader.limits_changed()

    def _log(self, level: int, message: str, *arguments: Any) -> None:
        logger.log(level, message, *arguments, extra={"spider": self._crawler.spider})


def _set_in_slots(downloader: Downloader, limit: str, value: float) -> None:
    for key, slot in downloader.slots.items():
        if limit not in downloader.per_slot_settings.get(key, ()):
            setattr(slot, limit, value)
