"""The life of one crawl: open, run, notice that the work is done, close."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from inspect import signature
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import CancelledError, Deferred, succeed
from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.core.errands import Errands
from crawlkit.core.pump import Pump
from crawlkit.core.scheduler import LeasingScheduler
from crawlkit.core.spider import Spider
from crawlkit.exceptions import CloseSpider, DontCloseSpider, SetupError
from crawlkit.settings import BaseSettings
from crawlkit.utils.defer import Event, as_deferred
from crawlkit.utils.eras import spider_optional
from crawlkit.utils.misc import build_from_crawler, load_setting
from crawlkit.utils.overrides import warn_of_dead_overrides

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

logger = logging.getLogger("crawlkit.core.engine")

#: Seconds between looks at a scheduler that cannot say when it has work, and between
#: `spider_idle` signals.
HEARTBEAT = 5.0
#: Seconds between cuts once SHUTDOWN_TIMEOUT has passed, since one wait may follow another.
CUT_INTERVAL = 0.1
SCHEDULER_METHODS = ("has_pending_requests", "enqueue_request", "next_request")
# Until the reactor runs, Ctrl-C is an exception in whatever code is running.
FATAL_ON_OPENING = (SetupError, KeyboardInterrupt)


class State(Enum):
    NEW = auto()
    OPENING = auto()
    OPEN = auto()
    #: No new request is sent, and the work in hand is finishing.
    DRAINING = auto()
    CLOSING = auto()
    CLOSED = auto()


class Lifecycle:
    """The half of the engine that goes through the states, once."""

    def __init__(
        self, crawler: Crawler, spider_closed_callback: Callable[[Spider], Any] | None = None
    ) -> None:
        self.crawler = crawler
        self.settings = crawler.settings
        self.signals = crawler.signals
        self.spider: Any = None
        self.state = State.NEW
        self.running = False
        self.paused = False
        self.start_time: float | None = None
        #: Why the crawl is closing or has closed.
        self.finish_reason: str | None = None
        self._scheduler_class = _scheduler_class(self.settings)
        downloader_class = load_setting(self.settings["DOWNLOADER"], "DOWNLOADER")
        self.downloader = downloader_class(crawler)
        warn_of_dead_overrides(self.downloader)
        self._pump = Pump(crawler, self.downloader, self._at_rest)
        self.scraper = self._pump.scraper
        self.wake = self._pump.wake
        self._errands = Errands(self._pump)
        #: Whether opening or closing is calling other code, which must not wait for the end.
        self.in_step = False
        self._on_closed = spider_closed_callback
        self._close_if_idle = True
        self._timer: Any = None
        self._grace: Any = None
        #: The users' code that opening last waited for.
        self._opening: Deferred[Any] = succeed(None)
        #: What to undo on closing, in the order in which it was done.
        self._opened: list[tuple[str, Callable[[], Any]]] = []
        self._closed = Event()

    @property
    def scheduler(self) -> Any:
        return self._pump.scheduler

    @property
    def closing(self) -> bool:
        return self.finish_reason is not None

    # Opening

    def open_spider(
        self, spider: Spider | None = None, start_requests: Any = None, close_if_idle: bool = True
    ) -> Deferred[None]:
        """Open the scheduler and the pipelines. If that fails, what was opened is closed."""
        if self.state is not State.NEW:
            raise RuntimeError("This engine has already had its spider")
        self.spider = spider or self.crawler.spider
        self.state, self._close_if_idle = State.OPENING, close_if_idle
        opened = Deferred.fromCoroutine(self._open(start_requests))
        return opened.addCallbacks(self._has_opened, self._did_not_open)

    def _has_opened(self, _: None) -> None:
        self.state = State.OPEN
        if self.closing:
            self._drain()

    def _did_not_open(self, failure: Failure) -> Deferred[Any]:
        if self.closing and failure.check(CancelledError, asyncio.CancelledError):
            return Deferred.fromCoroutine(self._close())
        self.crawler.report_failure("The crawl could not start", failure)
        self.finish_reason = "start_failed"
        return Deferred.fromCoroutine(self._close()).addCallback(lambda _: failure)

    async def _open(self, start_requests: Any) -> None:
        spider, stats = self.spider, self.crawler.stats
        logger.info("Spider opened", extra={"spider": spider})
        scheduler = build_from_crawler(self._scheduler_class, self.crawler)
        self._pump.use(scheduler)
        await self._tell_scheduler("open", spider)
        self._opened.append(
            ("scheduler", lambda: self._tell_scheduler("close", self.finish_reason))
        )
        self._opened.append(("item pipelines", self.scraper.items.close))
        self._pump.take_early_requests()
        self._opening = self._call(self.scraper.items.open)
        await self._opening
        await self._call(spider_optional(stats.open_spider, 0), spider)
        self._pump.lease_start()

        self.signals.adopt_dispatcher_receivers()
        self._opened.insert(0, ("stats", self._close_stats))
        self._opened.insert(1, ("spider", self._announce_closed))
        self._opening = self._announce(
            signals.spider_opened, spider=spider, dont_log=(CloseSpider, *FATAL_ON_OPENING)
        )
        results = await self._opening
        self.signals.adopt_dispatcher_receivers()
        for _, result in results:
            if isinstance(result, Failure) and isinstance(result.value, CloseSpider):
                self.close_spider(spider, result.value.reason)
            elif isinstance(result, Failure) and isinstance(result.value, FATAL_ON_OPENING):
                raise result.value
        if not self.closing:
            self._pump.intake.open(start_requests)

    def _tell_scheduler(self, method: str, argument: Any) -> Deferred[Any]:
        scheduler = self.scheduler
        told = self._call(getattr(scheduler, method, lambda _: None), argument)
        if isinstance(scheduler, LeasingScheduler):
            told.addCallback(lambda _: scheduler.settled())
        return told

    def start(self) -> Deferred[None]:
        """Begin to crawl. The Deferred fires when the engine has stopped."""
        if self.start_time is not None:
            raise RuntimeError("Engine already running")
        self.start_time = self.crawler.reactor.seconds()
        if not self.closing:
            self.running = True
            self._announce(signals.engine_started).addCallback(lambda _: self._set_pace())
        return self._closed.wait()

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Deferred[Any]:
        reactor = self.crawler.reactor
        outer, self.in_step = self.in_step, True
        called = succeed(None).addCallback(lambda _: as_deferred(function(*arguments), reactor))
        self.in_step = outer
        return called

    def _announce(self, signal: object, **arguments: Any) -> Deferred[Any]:
        return self._call(lambda: self.signals.send_catch_log_deferred(signal, **arguments))

    # Running

    def pause(self) -> None:
        self.paused = True
        self._set_pace()

    def unpause(self) -> None:
        self.paused = False
        self._set_pace()

    def _set_pace(self) -> None:
        self._pump.dispatching = self.running and self.state is State.OPEN and not self.paused
        self.wake()

    def _has_work_in_hand(self) -> bool:
        if self.state in (State.NEW, State.OPENING) or self._errands.active:
            return True
        return not (
            self._pump.intake.finished and self.downloader.is_idle() and self.scraper.is_idle()
        )

    def spider_is_idle(self, spider: Spider | None = None) -> bool:
        return not (self._has_work_in_hand() or self.scheduler.has_pending_requests())

    def _at_rest(self) -> None:
        """The pump has done all that it can for now."""
        if self.state is State.DRAINING and not self._has_work_in_hand():
            Deferred.fromCoroutine(self._close())
        elif self._pump.dispatching:
            if self._close_if_idle and self.spider_is_idle():
                self._idle()
            if self._timer is None and not self.closing:
                self._timer = self.crawler.reactor.callLater(HEARTBEAT, self._beat)

    def _beat(self) -> None:
        self._timer = None
        self.wake()

    def _idle(self) -> None:
        results = self.signals.send_catch_log(
            signals.spider_idle, spider=self.spider, dont_log=(DontCloseSpider, CloseSpider)
        )
        raised = [result.value for _, result in results if isinstance(result, Failure)]
        if any(isinstance(error, DontCloseSpider) for error in raised) or not self.spider_is_idle():
            return
        reasons = [error.reason for error in raised if isinstance(error, CloseSpider)]
        self.close_spider(self.spider, reasons[0] if reasons else "finished")

    # Closing

    def close_spider(self, spider: Any = None, reason: str = "cancelled") -> Deferred[None]:
        """Send nothing new, let the work in hand finish, and close."""
        if self.state is State.NEW:
            raise RuntimeError("Spider not opened")
        if not self.closing:
            self.finish_reason = reason
            logger.info(
                "Closing spider (%(reason)s)", {"reason": reason}, extra={"spider": self.spider}
            )
            if self.state is State.OPEN:
                self._drain()
        return succeed(None) if self.in_step else self._closed.wait()

    def stop(self, reason: str = "shutdown") -> Deferred[None]:
        """`close_spider`, giving up after SHUTDOWN_TIMEOUT on what could go on for ever."""
        if self.state is State.NEW:
            return self._call(self.downloader.close)
        closed = self.close_spider(self.spider, reason)
        if self._grace is None and self.state in (State.OPENING, State.DRAINING):
            timeout = self.settings.getfloat("SHUTDOWN_TIMEOUT")
            self._grace = self.crawler.reactor.callLater(timeout, self._give_up)
        return closed

    def _drain(self) -> None:
        self.state = State.DRAINING
        self._set_pace()
        self._pump.intake.cancel()
        self._pump.abandon(self.downloader.waiting().intersection(self._pump.flights))

    def _give_up(self) -> None:
        self._grace = self.crawler.reactor.callLater(CUT_INTERVAL, self._give_up)
        self.scraper.cut_short(self.settings.getfloat("SHUTDOWN_TIMEOUT"))
        self._errands.cancel()
        self._pump.abandon(self.downloader.active)
        if self.state is State.OPENING:
            self._opening.cancel()

    async def _close(self) -> None:
        self.state = State.CLOSING
        self._pump.stop()
        self._note_unsent()
        for timer in (self._timer, self._grace):
            if timer is not None and timer.active():
                timer.cancel()
        # The downloader goes last, as pipelines and receivers may still use it.
        for part, close in [*reversed(self._opened), ("downloader", self._close_downloader)]:
            report = partial(self.crawler.report_failure, f"Error while closing the {part}")
            await self._call(close).addErrback(report)
        spider, reason = self.spider, self.finish_reason
        logger.info("Spider closed (%(reason)s)", {"reason": reason}, extra={"spider": spider})
        self.running = False
        if self._on_closed is not None:
            self._on_closed(spider)
        await self._announce(signals.engine_stopped)
        self._closed.fire()

    def _note_unsent(self) -> None:
        with suppress(Exception):  # A scheduler need not have a length, or may be what failed.
            if self.finish_reason != "finished" and (count := len(self.scheduler)):
                self.crawler.stats.set_value("scheduler/left_queued", count)
                logger.info("%d requests are still queued", count, extra={"spider": self.spider})

    def _announce_closed(self) -> Deferred[Any]:
        return self._announce(signals.spider_closed, spider=self.spider, reason=self.finish_reason)

    def _close_downloader(self) -> Any:
        self.state = State.CLOSED
        self._errands.cancel()
        return self.downloader.close()

    def _close_stats(self) -> Any:
        close = self.crawler.stats.close_spider
        if "spider" in signature(close).parameters:
            return close(self.spider, reason=self.finish_reason)
        return close(reason=self.finish_reason)


def _scheduler_class(settings: BaseSettings) -> Any:
    setting = settings["SCHEDULER"]
    scheduler = load_setting(setting, "SCHEDULER")
    missing = [name for name in SCHEDULER_METHODS if not callable(getattr(scheduler, name, None))]
    if missing:
        raise TypeError(f"SCHEDULER: {setting} does not implement {', '.join(missing)}")
    if settings["FRONTIER_URL"] and not issubclass(scheduler, LeasingScheduler):
        raise SetupError(
            f"FRONTIER_URL is set, and the SCHEDULER {setting} would ignore it. Remove one of them."
        )
    return scheduler
