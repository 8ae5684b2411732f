"""The life of one crawl: open, run, notice that the work is done, close."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from inspect import signature
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred, succeed
from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.core.leasing import LeasingScheduler
from crawlkit.core.pump import Pump
from crawlkit.core.spider import Spider
from crawlkit.exceptions import CloseSpider, DontCloseSpider, SetupError
from crawlkit.http import Request, Response
from crawlkit.middleware.hooks import HookWrapper
from crawlkit.settings import BaseSettings
from crawlkit.utils.binding import spider_optional
from crawlkit.utils.defer import Event, as_deferred, maybe_deferred_to_future
from crawlkit.utils.misc import build_from_crawler, load_setting
from crawlkit.utils.overrides import warn_of_dead_overrides

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

logger = logging.getLogger(__name__)

#: Seconds between looks at a scheduler that cannot say when it has work, and between
#: `spider_idle` signals.
HEARTBEAT = 5.0
SCHEDULER_METHODS = ("has_pending_requests", "enqueue_request", "next_request")


class State(Enum):
    NEW = auto()
    OPENING = auto()
    OPEN = auto()
    #: No new request is sent, and the work in hand is finishing.
    DRAINING = auto()
    CLOSING = auto()
    CLOSED = auto()


class ExecutionEngine:
    """Every `spider` argument is accepted for older code; an engine runs one spider."""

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
        self.nextcall = SimpleNamespace(schedule=lambda delay=0: self.wake())
        self._on_closed = spider_closed_callback
        self._close_if_idle = True
        self._timer: Any = None
        self._grace: Any = None
        #: What to undo on closing, in the order in which it was done.
        self._opened: list[tuple[str, Callable[[], Any]]] = []
        self._closed = Event()

    @property
    def scheduler(self) -> Any:
        return self._pump.scheduler

    @property
    def slot(self) -> ExecutionEngine:
        """Scrapy code finds `scheduler`, `inprogress`, `nextcall` and `closing` here."""
        return self

    _slot = slot

    @property
    def inprogress(self) -> set[Request]:
        return {*self._pump.flights, *(scrape.request for scrape in self.scraper.active)}

    @property
    def closing(self) -> bool:
        return self.finish_reason is not None

    @property
    def open_spiders(self) -> list[Spider]:
        return [self.spider] if self.spider is not None else []

    def wrap_hooks(self, wrap: HookWrapper) -> None:
        """Put an observer around every hook, the download, the callback and the errback."""
        self.downloader.wrap_hooks(wrap)
        self.scraper.wrap_hooks(wrap)

    # Opening

    def open_spider(
        self, spider: Spider | None = None, start_requests: Any = None, close_if_idle: bool = True
    ) -> Deferred[None]:
        """Open the scheduler and the pipelines. If that fails, what was opened is closed."""
        if self.state is not State.NEW:
            raise RuntimeError("This engine has already had its spider")
        self.spider = spider or self.crawler.spider
        self.state, self._close_if_idle = State.OPENING, close_if_idle
        return Deferred.fromCoroutine(self._open(start_requests))

    async def _open(self, start_requests: Any) -> None:
        try:
            await self._open_parts(start_requests)
        except (Exception, SystemExit):
            self.crawler.report_failure("The crawl could not start", Failure())
            self.finish_reason = "start_failed"
            await self._close()
            raise
        self.state = State.OPEN
        if self.closing:
            self._drain()

    async def _open_parts(self, start_requests: Any) -> None:
        spider, stats = self.spider, self.crawler.stats
        logger.info("Spider opened", extra={"spider": spider})
        scheduler = build_from_crawler(self._scheduler_class, self.crawler)
        self._pump.use(scheduler)
        await self._tell_scheduler("open", spider)
        self._opened.append(
            ("scheduler", lambda: self._tell_scheduler("close", self.finish_reason))
        )
        self._opened.append(("item pipelines", self.scraper.items.close))
        await self.scraper.items.open()
        await self._call(spider_optional(stats.open_spider, 0), spider)
        self._pump.lease_start()

        self.signals.adopt_dispatcher_receivers()
        self._opened.insert(0, ("stats", self._close_stats))
        self._opened.insert(1, ("spider", self._announce_closed))
        results = await self.signals.send_catch_log_deferred(
            signals.spider_opened, spider=spider, dont_log=(SetupError, CloseSpider)
        )
        self.signals.adopt_dispatcher_receivers()
        for _, result in results:
            if isinstance(result, Failure) and isinstance(result.value, CloseSpider):
                self.close_spider(spider, result.value.reason)
            elif isinstance(result, Failure) and isinstance(result.value, SetupError):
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
        if self.closing:
            return self._closed.wait()
        self.running = True
        started = self.signals.send_catch_log_deferred(signals.engine_started)
        return started.addCallback(lambda _: self._set_pace()).addCallback(
            lambda _: self._closed.wait()
        )

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Deferred[Any]:
        reactor = self.crawler.reactor
        return succeed(None).addCallback(lambda _: as_deferred(function(*arguments), reactor))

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

    def needs_backout(self) -> bool:
        return self._pump.needs_backout()

    def crawl(self, request: Request, spider: Spider | None = None) -> None:
        """Queue `request`, as if a callback had yielded it."""
        if self.spider is None or self.state is State.CLOSED:
            raise RuntimeError(f"No open spider to crawl: {request}")
        self._pump.schedule(request)

    schedule = crawl

    def download(self, request: Request, spider: Spider | None = None) -> Deferred[Response]:
        """Fetch `request` through the downloader chain alone, following redirects and retries."""
        if self.spider is None or self.state is State.CLOSED:
            raise RuntimeError(f"No open spider to crawl: {request}")
        return Deferred.fromCoroutine(self._download(request))

    async def _download(self, request: Request) -> Response:
        try:
            while isinstance(result := await self._pump.fetch(request), Request):
                request = result
        finally:
            self.wake()
        self._pump.received(result, request)
        response: Response = result
        return response

    def _has_work_in_hand(self) -> bool:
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
        return self._closed.wait()

    def stop(self, reason: str = "shutdown") -> Deferred[None]:
        """`close_spider`, giving up after SHUTDOWN_TIMEOUT on downloads that have not ended."""
        if self.state is State.NEW:
            return self._call(self.downloader.close)
        closed = self.close_spider(self.spider, reason)
        if self._grace is None and self.state in (State.OPENING, State.DRAINING):
            timeout = self.settings.getfloat("SHUTDOWN_TIMEOUT")
            self._grace = self.crawler.reactor.callLater(timeout, self._give_up)
        return closed

    close = stop

    def _drain(self) -> None:
        self.state = State.DRAINING
        self._set_pace()
        self._pump.intake.stop()
        self._pump.abandon(self.downloader.waiting().intersection(self._pump.flights))

    def _give_up(self) -> None:
        if self.state is State.DRAINING:
            for scrape in self.scraper.active:
                scrape.unfinished = True  # It may be waiting on a download that is cut off here.
            self._pump.abandon(self.downloader.active)
            self._grace = self.crawler.reactor.callLater(0.1, self._give_up)

    async def _close(self) -> None:
        self.state = State.CLOSING
        self._pump.stop()
        self._note_unsent()
        for timer in (self._timer, self._grace):
            if timer is not None and timer.active():
                timer.cancel()
        # The downloader goes last, as pipelines and receivers may still use it.
        steps = [*reversed(self._opened), ("downloader", self.downloader.close)]
        for part, close in steps:
            try:
                await self._call(close)
            except (Exception, SystemExit):
                self.crawler.report_failure(f"Error while closing the {part}", Failure())
        spider, reason = self.spider, self.finish_reason
        logger.info("Spider closed (%(reason)s)", {"reason": reason}, extra={"spider": spider})
        self.state, self.running = State.CLOSED, False
        if self._on_closed is not None:
            self._on_closed(spider)
        await self.signals.send_catch_log_deferred(signals.engine_stopped)
        self._closed.fire()

    def _note_unsent(self) -> None:
        with suppress(Exception):  # A scheduler need not have a length, or may be what failed.
            if self.finish_reason != "finished" and (count := len(self.scheduler)):
                self.crawler.stats.set_value("scheduler/left_queued", count)
                logger.info("%d requests are still queued", count, extra={"spider": self.spider})

    def _announce_closed(self) -> Deferred[Any]:
        return self.signals.send_catch_log_deferred(
            signals.spider_closed, spider=self.spider, reason=self.finish_reason
        )

    def _close_stats(self) -> Any:
        close = self.crawler.stats.close_spider
        if "spider" in signature(close).parameters:
            return close(self.spider, reason=self.finish_reason)
        return close(reason=self.finish_reason)

    # The same, for coroutines

    async def open_spider_async(self, *, close_if_idle: bool = True) -> None:
        await maybe_deferred_to_future(self.open_spider(close_if_idle=close_if_idle))

    async def start_async(self) -> None:
        await maybe_deferred_to_future(self.start())

    async def download_async(self, request: Request) -> Response:
        return await maybe_deferred_to_future(self.download(request))

    async def close_spider_async(self, *, reason: str = "cancelled") -> None:
        await maybe_deferred_to_future(self.close_spider(reason=reason))

    async def stop_async(self, *, reason: str = "shutdown") -> None:
        await maybe_deferred_to_future(self.stop(reason))

    close_async = stop_async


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
