"""Move requests from the scheduler to the downloader, and their results to the scraper."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred, fail
from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.core.downloader import Downloader
from crawlkit.core.drain import TIME_SLICE
from crawlkit.core.intake import Intake
from crawlkit.core.scheduler import LeasingScheduler
from crawlkit.core.scraper import Scraper
from crawlkit.exceptions import IgnoreRequest
from crawlkit.frontier.base import Lease
from crawlkit.http import Request, Response
from crawlkit.utils.log import is_heard, log_event

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

# People silence the "Crawled" lines by this name.
logger = logging.getLogger("crawlkit.core.engine")


class Pump:
    """Runs at most once a reactor turn, is never re-entered, and stops when its time is up.

    Everything else only enqueues and calls `wake`.
    """

    scheduler: Any = None
    intake: Intake

    def __init__(
        self, crawler: Crawler, downloader: Downloader, at_rest: Callable[[], None]
    ) -> None:
        self.downloader = downloader
        self.scraper = Scraper(crawler, self.schedule, self.wake)
        #: Whether requests are being taken from the scheduler.
        self.dispatching = False
        #: Requests from the scheduler that are in the downloader, each with how many times.
        self.flights: dict[Request, int] = {}
        #: Requests that came while the scheduler was opening; None once it is open.
        self.early: list[Request] | None = []
        self._crawler = crawler
        self._spider = crawler.spider
        self._at_rest = at_rest
        self._leasing: LeasingScheduler | None = None
        self._call: Any = None
        self._running = self._stopped = False
        self._abandoned: set[Request] = set()
        self._scheduled = crawler.signals.channel(signals.request_scheduled)
        self._dropped = crawler.signals.channel(signals.request_dropped)
        self._received = crawler.signals.channel(signals.response_received)
        self._empty = crawler.signals.channel(signals.scheduler_empty)
        self._check_log()

    def use(self, scheduler: Any) -> None:
        self.scheduler = scheduler
        if isinstance(scheduler, LeasingScheduler):
            self._leasing = scheduler
            self.downloader.on_room = self._slot_freed

    def take_early_requests(self) -> None:
        early, self.early = self.early, None
        for request in early or ():
            self.schedule(request)

    def lease_start(self) -> None:
        lease = self._leasing.start_lease() if self._leasing is not None else None
        self.intake = Intake(self.scraper, lease)

    def _slot_freed(self, key: str) -> None:
        self.scheduler.slot_freed(key)
        self.wake()

    def wake(self) -> None:
        if self._call is None and not (self._running or self._stopped):
            self._call = self.scraper.reactor.callLater(0, self._run)

    def stop(self) -> None:
        self._stopped = True
        if self._call is not None:
            self._call.cancel()
            self._call = None

    def _run(self) -> None:
        self._call = None
        try:
            if self._work():
                self._at_rest()
            else:
                self.wake()
        except Exception:
            self._crawler.abort("engine_error", "The crawl cannot go on", Failure())
            self.wake()

    def _work(self) -> bool:
        """Alternate between callbacks and sending. False if there was not time for all of it."""
        self._check_log()
        now, ready = self.scraper.now, self.scraper.queue
        deadline = now() + TIME_SLICE
        self._running = True
        try:
            while now() <= deadline:
                if ready and not ready.popleft().advance(deadline):
                    return False
                if self._dispatch(deadline) and not ready:
                    return True
            return False
        finally:
            self._running = False

    def _check_log(self) -> None:
        self._verbose = self._crawler.has_own_logformatter() or is_heard(logger, logging.DEBUG)
        self.scraper.items.check_log()

    def needs_backout(self) -> bool:
        return (
            not self.dispatching or self.downloader.needs_backout() or self.scraper.needs_backout()
        )

    def _dispatch(self, deadline: float) -> bool:
        """Send what can be sent. False if there was not time for all of it."""
        scheduler, leasing, now = self.scheduler, self._leasing, self.scraper.now
        while not self.needs_backout():
            request = scheduler.next_request()
            if request is None:
                self._starved()
                break
            if self.intake.backlog and request.meta.get("is_start_request"):
                self.intake.backlog -= 1
            lease = leasing.lease(request) if leasing is not None else None
            self.flights[request] = self.flights.get(request, 0) + 1
            self.fetch(request).addBoth(self._landed, request, lease)
            if now() > deadline:
                return False
        return True

    def _starved(self) -> None:
        if self.scraper.queue:
            return  # Callbacks that are due come first: their hosts have connections open.
        if self._empty.receivers and not self.scheduler.has_pending_requests():
            self._empty.send()
            if self.scheduler.has_pending_requests():
                self._dispatch(self.scraper.now() + TIME_SLICE)
        backed_up = self._leasing is not None and self._leasing.needs_backout()
        if not (self.intake.finished or backed_up):
            self.intake.ask_for(self.downloader.spare_capacity(), self.scheduler)

    def schedule(
        self, request: Request, lease: Lease | None = None, takes_over: bool = False
    ) -> bool:
        """Queue `request`, and say whether it was taken."""
        if self._scheduled.receivers and not self._allowed(request):
            return False
        if lease is None:
            taken = self.scheduler.enqueue_request(request)
        else:
            taken = lease.hand_over(request) if takes_over else lease.enqueue(request)
        if taken is False:  # The oldest schedulers return None for a request that they took.
            if self._dropped.receivers:
                self._dropped.send(request=request, spider=self._spider)
            return False
        self.wake()
        return True

    def _allowed(self, request: Request) -> bool:
        for _, result in self._scheduled.send(IgnoreRequest, request=request, spider=self._spider):
            if isinstance(result, Failure) and isinstance(result.value, IgnoreRequest):
                self.scraper.report_ignored(request, result.value)
                return False
        return True

    def fetch(self, request: Request) -> Deferred[Any]:
        try:
            return self.downloader.fetch(request, self._spider)
        except BaseException:
            return fail()

    def received(self, response: Response, request: Request) -> None:
        if response.request is None:
            response.request = request
        if self._verbose:
            log_event(logger, self._crawler, "crawled", (response.request, response, self._spider))
        self._received.send(response=response, request=response.request, spider=self._spider)

    def _landed(self, result: Any, request: Request, lease: Lease | None) -> None:
        if others := self.flights.pop(request) - 1:
            self.flights[request] = others
        self.wake()
        if isinstance(result, Response):
            self.received(result, request)
        if request in self._abandoned:
            return
        if not isinstance(result, Request):
            self.scraper.enqueue(result, request, lease)
            return
        try:
            if not self.schedule(result, lease, takes_over=True) and lease is not None:
                lease.finish(None)
        except Exception:
            self._crawler.report_failure(f"Could not queue or store {result}", Failure())

    def abandon(self, requests: set[Request]) -> None:
        """Cancel downloads as the crawl closes. No errback runs, and a job keeps them queued."""
        own = requests.intersection(self.flights) - self._abandoned
        self._abandoned |= own
        if own:
            self._crawler.stats.inc_value("downloader/abandoned_count", len(own))
            logger.info(
                "Left %d requests undone, as the crawl is closing",
                len(own),
                extra={"spider": self._spider},
            )
        self.downloader.cancel(requests)
        if self._leasing is None:  # It has forgotten them, and its filter has seen them.
            for request in own:
                try:
                    self.scheduler.enqueue_request(request.replace(dont_filter=True))
                except Exception:
                    self._crawler.report_failure(f"Could not queue {request} again", Failure())
