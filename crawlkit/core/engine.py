"""The engine: open a crawl, move requests from scheduler to downloader to scraper, and close."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from itertools import count
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import CancelledError, Deferred, fail, succeed
from twisted.internet.task import deferLater
from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.core.downloader.adapter import adapt_downloader
from crawlkit.core.outcomes import REQUEST, Loss
from crawlkit.core.output import TIME_SLICE
from crawlkit.core.scheduler import LeasingScheduler
from crawlkit.core.scraper import Scraper
from crawlkit.core.start import StartRequests
from crawlkit.exceptions import CloseSpider, DontCloseSpider, IgnoreRequest, RequestLost, SetupError
from crawlkit.http import Request, Response
from crawlkit.utils.defer import Event, as_deferred, maybe_deferred_to_future
from crawlkit.utils.eras import parameters, spider_optional
from crawlkit.utils.log import is_heard, log_event
from crawlkit.utils.misc import build_from_crawler, load_setting
from crawlkit.utils.overrides import warn_of_dead_overrides
from crawlkit.utils.reactor import call_soon

if TYPE_CHECKING:
    from crawlkit.basespider import Spider
    from crawlkit.crawler import Crawler
    from crawlkit.frontier.base import Lease
    from crawlkit.middleware.hooks import HookWrapper
    from crawlkit.settings import BaseSettings

logger = logging.getLogger(__name__)

#: Seconds between looks at a scheduler that cannot say when it has work, and between
#: `spider_idle` signals.
HEARTBEAT = 5.0
#: Seconds between cuts once SHUTDOWN_TIMEOUT has passed, since one wait may follow another.
CUT_INTERVAL = 0.1
#: Redirects and retries after which `download` gives the reactor a turn, as none may wait.
UNBROKEN_HOPS = 20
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


class ExecutionEngine:
    """Runs one spider, once. Every `spider` argument is accepted for older code."""

    scheduler: Any = None
    _start: StartRequests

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
        #: Requests from the scheduler that are in the downloader, each with how many times.
        self.in_flight: dict[Request, int] = {}
        #: Whether opening or closing is calling other code, which must not wait for the end.
        self.in_step = False

        self._scheduler_class = _scheduler_class(self.settings)
        #: The scheduler again, if it offers more than Scrapy's interface.
        self._leasing: LeasingScheduler | None = None
        #: Requests that came while the scheduler was opening; None once it is open.
        self._early: list[Request] | None = []
        self.downloader = load_setting(self.settings["DOWNLOADER"], "DOWNLOADER")(crawler)
        warn_of_dead_overrides(self.downloader)
        self._downloader = adapt_downloader(self.downloader, crawler)
        self.scraper = Scraper(crawler, self._schedule, self.wake)

        self._reactor = crawler.reactor
        self._next_turn: Any = None
        self._heartbeat: Any = None
        self._grace: Any = None
        self._in_loop = self._dispatching = self._verbose = False
        #: Whether the scheduler had nothing to send, and nothing has changed that in this turn.
        self._has_run_dry = False
        self._close_if_idle = True
        #: What `download` has been asked for, and has not yet given.
        self._downloads: set[Deferred[Response]] = set()
        self._abandoned: set[Request] = set()
        #: The users' code that opening last waited for.
        self._opening: Deferred[Any] = succeed(None)
        #: What to undo on closing, in the order in which it was done.
        self._opened: list[tuple[str, Callable[[], Any]]] = []
        self._on_closed = spider_closed_callback
        self._closed = Event()

        self._scheduled = self.signals.channel(signals.request_scheduled)
        self._dropped = self.signals.channel(signals.request_dropped)
        self._received = self.signals.channel(signals.response_received)
        self._empty = self.signals.channel(signals.scheduler_empty)
        self._check_log_level()

    # The loop. It runs at most once a reactor turn, and everything else only enqueues and wakes it.

    def wake(self) -> None:
        """Have the loop run soon."""
        if self._next_turn is None and not self._in_loop and not self._has_drained():
            self._next_turn = call_soon(self._reactor, self._turn)

    def _turn(self) -> None:
        self._next_turn = None
        try:
            if self._loop():
                self._at_rest()
            else:
                self.wake()
        except Exception:
            self.crawler.abort("engine_error", "The crawl cannot go on", Failure())
            self.wake()

    def _loop(self) -> bool:
        """Alternate between callbacks and sending. False if there was not time for all of it."""
        self._check_log_level()
        now, ready = self._reactor.seconds, self.scraper.queue
        deadline = now() + TIME_SLICE
        self._in_loop, self._has_run_dry = True, False
        try:
            while now() <= deadline:
                if ready and not ready.popleft().advance(deadline):
                    return False
                if ready and self._has_run_dry:
                    continue
                if self._dispatch(deadline) and not ready:
                    return True
            return False
        finally:
            self._in_loop = False

    def needs_backout(self) -> bool:
        """Whether no request may be taken from the scheduler now."""
        return (
            not self._dispatching
            or self._downloader.needs_backout()
            or self.scraper.needs_backout()
        )

    def _dispatch(self, deadline: float) -> bool:
        """From the scheduler to the downloader. False if there was not time for all of it."""
        scheduler, leasing, now = self.scheduler, self._leasing, self._reactor.seconds
        while not self.needs_backout():
            request = scheduler.next_request()
            self._has_run_dry = request is None
            if request is None:
                self._nothing_to_send()
                break
            if self._start.backlog and request.meta.get("is_start_request"):
                self._start.backlog -= 1
            lease = leasing.lease(request) if leasing is not None else None
            self.in_flight[request] = self.in_flight.get(request, 0) + 1
            self._fetch(request).addBoth(self._downloaded, request, lease)
            if now() > deadline:
                return False
        return True

    def _fetch(self, request: Request) -> Deferred[Any]:
        try:
            return self._downloader.fetch(request, self.crawler.spider)
        except BaseException:
            return fail()

    def _downloaded(self, result: Any, request: Request, lease: Lease | None) -> None:
        """From the downloader to the scraper, or with a new request back to the scheduler."""
        if others := self.in_flight.pop(request) - 1:
            self.in_flight[request] = others
        self.wake()
        if isinstance(result, Response):
            self._response_received(result, request)
        if request in self._abandoned:
            return
        if not isinstance(result, Request):
            self.scraper.enqueue(result, request, lease)
            return
        request.given_up = None  # A middleware may send the same object again.
        try:
            self._schedule(result, lease, replaces=request)
        except Exception:
            self.crawler.report_failure(f"Could not queue or store {result}", failure := Failure())
            self.crawler.outcomes.lose(Loss.of(REQUEST, result.url, failure.value))

    def _response_received(self, response: Response, request: Request) -> None:
        if response.request is None:
            response.request = request
        spider = self.crawler.spider
        if self._verbose:
            log_event(logger, self.crawler, "crawled", (response.request, response, spider))
        self._received.send(response=response, request=response.request, spider=spider)

    def _schedule(
        self, request: Request, lease: Lease | None = None, replaces: Request | None = None
    ) -> bool:
        """Queue what a callback yielded, or a middleware's request that `replaces` another."""
        refusal = self._refusal(request) if self._scheduled.receivers else None
        if refusal is None:
            if lease is None:
                taken = self.scheduler.enqueue_request(request)
            else:
                taken = lease.enqueue(request) if replaces is None else lease.hand_over(request)
            if taken is not False:  # The oldest schedulers return None for what they took.
                self._has_run_dry = False
                self.wake()
                return True
            if self._dropped.receivers:
                self._dropped.send(request=request, spider=self.crawler.spider)
            if replaces is not None and replaces.url == request.url:
                refusal = RequestLost(
                    "a middleware asked for it again without dont_filter",
                    reason="retry filtered as a duplicate",
                )
                logger.warning("Lost %s: %s", request, refusal, extra={"spider": self.spider})
        loss = None
        if refusal is None:
            self.crawler.outcomes.filter(REQUEST, "duplicate")
        else:
            loss = self.crawler.outcomes.fail(REQUEST, request.url, refusal)
        if replaces is not None and lease is not None:
            lease.finish(loss)
        elif loss is not None and (lease := lease or self.scraper.start_lease) is not None:
            lease.lose(loss)
        return False

    def _refusal(self, request: Request) -> IgnoreRequest | None:
        """What a receiver of `request_scheduled` raised to keep `request` out."""
        spider = self.crawler.spider
        for _, result in self._scheduled.send(IgnoreRequest, request=request, spider=spider):
            if isinstance(result, Failure) and isinstance(result.value, IgnoreRequest):
                self.scraper.report_ignored(request, result.value)
                return result.value
        return None

    def _nothing_to_send(self) -> None:
        if self.scraper.queue:
            return  # Callbacks that are due come first: their hosts have connections open.
        if self._empty.receivers and not self.scheduler.has_pending_requests():
            self._empty.send()
            if self.scheduler.has_pending_requests():
                self._dispatch(self._reactor.seconds() + TIME_SLICE)
        backed_up = self._leasing is not None and self._leasing.needs_backout()
        if not (self._start.finished or backed_up):
            self._start.ask_for(self._downloader.spare_capacity(), self.scheduler)

    def _slot_freed(self, key: str) -> None:
        self.scheduler.slot_freed(key)
        self._has_run_dry = False
        self.wake()

    def _check_log_level(self) -> None:
        """Once a turn, as it is too slow to ask for each page and item."""
        self._verbose = self.crawler.has_own_logformatter() or is_heard(logger, logging.DEBUG)
        self.scraper.check_log_level()

    def _at_rest(self) -> None:
        """The loop has done all that it can for now."""
        if self.state is State.DRAINING and not self._has_work_in_hand():
            Deferred.fromCoroutine(self._close())
        elif self._dispatching:
            if self._close_if_idle and self.spider_is_idle():
                self._idle()
            if self._heartbeat is None and not self.closing:
                self._heartbeat = self._reactor.callLater(HEARTBEAT, self._beat)

    def _beat(self) -> None:
        self._heartbeat = None
        self.wake()

    def _has_work_in_hand(self) -> bool:
        if self.state in (State.NEW, State.OPENING) or self._downloads:
            return True
        return not (self._start.finished and self._downloader.is_idle() and self.scraper.is_idle())

    def spider_is_idle(self, spider: Spider | None = None) -> bool:
        return not (self._has_work_in_hand() or self.scheduler.has_pending_requests())

    def _idle(self) -> None:
        results = self.signals.send_catch_log(
            signals.spider_idle, spider=self.spider, dont_log=(DontCloseSpider, CloseSpider)
        )
        raised = [result.value for _, result in results if isinstance(result, Failure)]
        if any(isinstance(error, DontCloseSpider) for error in raised) or not self.spider_is_idle():
            return
        reasons = [error.reason for error in raised if isinstance(error, CloseSpider)]
        self.close_spider(self.spider, reasons[0] if reasons else "finished")

    # What spiders and components ask for

    def crawl(self, request: Request, spider: Spider | None = None) -> None:
        """Queue `request`, as if a callback had yielded it."""
        self._require_spider(request)
        if self._early is not None:
            self._early.append(request)
        elif self._schedule(request) and self.state is State.CLOSING:
            self.crawler.stats.inc_value("scheduler/left_queued")
            self.crawler.outcomes.leave(REQUEST)
            logger.warning(
                "%s comes too late to be sent. Add requests from spider_idle, or use "
                "engine.download.",
                request,
                extra={"spider": self.spider},
            )

    def download(self, request: Request, spider: Spider | None = None) -> Deferred[Response]:
        """Fetch `request` through the downloader chain alone, following redirects and retries."""
        self._require_spider(request)

        def cancel(_: Any) -> None:
            self._downloads.remove(outcome)
            following.cancel()

        def ended(result: Any) -> None:
            self._downloads.discard(outcome)
            self.wake()
            if not outcome.called:
                outcome.callback(result)

        outcome: Deferred[Response] = Deferred(cancel)
        self._downloads.add(outcome)
        following = Deferred.fromCoroutine(self._follow(request, outcome))
        following.addBoth(ended)
        return outcome

    async def _follow(self, request: Request, outcome: Deferred[Response]) -> Response:
        hops = count(1)
        while isinstance(result := await self._fetch(request), Request):
            if outcome not in self._downloads:
                raise CancelledError  # No middleware can retry what was cancelled.
            if next(hops) % UNBROKEN_HOPS == 0:
                await deferLater(self._reactor, 0)
            request = result
        self._response_received(result, request)
        response: Response = result
        return response

    def _require_spider(self, request: Request) -> None:
        if self.spider is None or self.state is State.CLOSED:
            raise RuntimeError(f"No open spider to crawl: {request}")

    def pause(self) -> None:
        """Take nothing more from the scheduler until `unpause`. What is in flight goes on."""
        self.paused = True
        self._update_dispatching()

    def unpause(self) -> None:
        self.paused = False
        self._update_dispatching()

    def _update_dispatching(self) -> None:
        self._dispatching = self.running and self.state is State.OPEN and not self.paused
        self.wake()

    def wrap_hooks(self, wrap: HookWrapper) -> None:
        """Put an observer around every hook, the download, the callback and the errback."""
        self._downloader.wrap_hooks(wrap)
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
        opened = Deferred.fromCoroutine(self._open(start_requests))
        return opened.addCallbacks(self._has_opened, self._did_not_open)

    async def _open(self, start_requests: Any) -> None:
        spider, stats = self.spider, self.crawler.stats
        logger.info("Spider opened", extra={"spider": spider})
        self.scheduler = build_from_crawler(self._scheduler_class, self.crawler)
        if isinstance(self.scheduler, LeasingScheduler):
            self._leasing = self.scheduler
            self._downloader.on_room = self._slot_freed
        await self._tell_scheduler("open", spider)
        self._opened.append(
            ("scheduler", lambda: self._tell_scheduler("close", self.finish_reason))
        )
        self._opened.append(("item pipelines", self.scraper.close_pipelines))
        if self._leasing is not None:
            self.scraper.start_lease = self._leasing.start_lease()
        early, self._early = self._early, None
        for request in early or ():
            self._schedule(request)
        self._opening = self._call(self.scraper.open_pipelines)
        await self._opening
        await self._call(spider_optional(stats.open_spider, 0), spider)
        self._start = StartRequests(self.scraper, self.scraper.start_lease)

        self.signals.adopt_dispatcher_receivers()
        self._opened.insert(0, ("stats", self._close_stats))
        self._opened.insert(1, ("spider", partial(self._announce_end, signals.spider_closed)))
        self._opened.insert(2, ("spider", partial(self._announce_end, signals.spider_closing)))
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
            self._start.open(start_requests)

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

    def start(self) -> Deferred[None]:
        """Begin to crawl. The Deferred fires when the engine has stopped."""
        if self.start_time is not None:
            raise RuntimeError("Engine already running")
        self.start_time = self._reactor.seconds()
        if not self.closing:
            self.running = True
            self._announce(signals.engine_started).addCallback(lambda _: self._update_dispatching())
        return self._closed.wait()

    def _tell_scheduler(self, method: str, argument: Any) -> Deferred[Any]:
        told = self._call(getattr(self.scheduler, method, lambda _: None), argument)
        leasing = self._leasing
        return told if leasing is None else told.addCallback(lambda _: leasing.settled())

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Deferred[Any]:
        reactor = self._reactor
        outer, self.in_step = self.in_step, True
        called = succeed(None).addCallback(lambda _: as_deferred(function(*arguments), reactor))
        self.in_step = outer
        return called

    def _announce(self, signal: object, **arguments: Any) -> Deferred[Any]:
        return self._call(lambda: self.signals.send_catch_log_deferred(signal, **arguments))

    # Closing

    @property
    def closing(self) -> bool:
        return self.finish_reason is not None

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
            self._grace = self._reactor.callLater(timeout, self._give_up)
        return closed

    def stop_at_once(self) -> None:
        """`stop`, as if SHUTDOWN_TIMEOUT had passed: the work in hand is left for a job to redo."""
        self.stop()
        if self._grace is not None and self._grace.active():
            self._grace.cancel()
            self._give_up()

    def _drain(self) -> None:
        self.state = State.DRAINING
        self._update_dispatching()
        self._start.cancel()
        self._abandon(self._downloader.waiting().intersection(self.in_flight))

    def _has_drained(self) -> bool:
        return self.state is State.CLOSING or self.state is State.CLOSED

    def _give_up(self) -> None:
        self._grace = self._reactor.callLater(CUT_INTERVAL, self._give_up)
        self.scraper.cut_short(self.settings.getfloat("SHUTDOWN_TIMEOUT"))
        self._cancel_downloads()
        self._abandon(self._downloader.active)
        if self.state is State.OPENING:
            self._opening.cancel()

    def _abandon(self, requests: set[Request]) -> None:
        """Cancel downloads as the crawl closes. No errback runs, and a job keeps them queued."""
        own = requests.intersection(self.in_flight) - self._abandoned
        self._abandoned |= own
        if own:
            self.crawler.stats.inc_value("downloader/abandoned_count", len(own))
            logger.info(
                "Left %d requests undone, as the crawl is closing",
                len(own),
                extra={"spider": self.spider},
            )
        self._downloader.cancel(requests)
        if self._leasing is not None:
            self.crawler.outcomes.leave(REQUEST, len(own))
            return
        for request in own:  # This scheduler has forgotten them, and its filter has seen them.
            try:
                self.scheduler.enqueue_request(request.replace(dont_filter=True))
            except Exception:
                self.crawler.report_failure(f"Could not queue {request} again", Failure())

    def _cancel_downloads(self) -> None:
        for outcome in list(self._downloads):
            if outcome in self._downloads:
                outcome.cancel()

    async def _close(self) -> None:
        self.state = State.CLOSING
        self._count_unsent()
        if self._next_turn is not None:
            self._next_turn.cancel()
        for timer in (self._heartbeat, self._grace):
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

    def _count_unsent(self) -> None:
        with suppress(Exception):  # A scheduler need not have a length, or may be what failed.
            if self.finish_reason != "finished" and (left := len(self.scheduler)):
                self.crawler.stats.set_value("scheduler/left_queued", left)
                self.crawler.outcomes.leave(REQUEST, left)
                logger.info("%d requests are still queued", left, extra={"spider": self.spider})

    def _announce_end(self, signal: Any) -> Deferred[Any]:
        return self._announce(signal, spider=self.spider, reason=self.finish_reason)

    def _close_stats(self) -> Any:
        stats = self.crawler.stats
        for name, value in self.crawler.outcomes.as_stats().items():
            stats.set_value(name, value)
        if "spider" in parameters(stats.close_spider):
            return stats.close_spider(self.spider, reason=self.finish_reason)
        return stats.close_spider(reason=self.finish_reason)

    def _close_downloader(self) -> Any:
        self.state = State.CLOSED
        self._cancel_downloads()
        return self.downloader.close()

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

    # Where older code looks

    schedule = crawl
    close = stop

    @property
    def slot(self) -> ExecutionEngine:
        """Scrapy code finds `scheduler`, `inprogress`, `nextcall` and `closing` here."""
        return self

    _slot = slot

    @property
    def inprogress(self) -> set[Request]:
        return {*self.in_flight, *(scrape.request for scrape in self.scraper.active)}

    @property
    def open_spiders(self) -> list[Spider]:
        return [self.spider] if self.spider is not None else []

    @property
    def nextcall(self) -> SimpleNamespace:
        return SimpleNamespace(schedule=lambda delay=0: self.wake())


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
