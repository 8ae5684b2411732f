"""A worker's membership of a job: joining, waiting while the store is down, and leaving."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

from twisted.internet.defer import CancelledError, Deferred, fail
from twisted.internet.task import deferLater

from crawlkit.exceptions import SetupError
from crawlkit.frontier.job.workerpipe import WorkerPipe, worker_name
from crawlkit.frontier.stores import call_store, off_reactor, open_job, open_store
from crawlkit.frontier.stores.base import (
    Batch,
    Reply,
    SessionLost,
    StoreBusy,
    StoreDown,
    StoreError,
)

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

logger = logging.getLogger(__name__)

T = TypeVar("T")

BUSY_PAUSE = 0.001
BUSY_TIMEOUT = 60.0
RECONNECT_PAUSE = 0.25
REMINDER_INTERVAL = 60.0

#: A call that fails so often, though the store works in between, is itself at fault.
MAX_TRIES = 8

#: Seconds for which a call may wait once the crawl has been stopped, or else is closing.
STOPPING_TIMEOUT = 5.0
CLOSING_TIMEOUT = 30.0


class Session:
    """Makes the store's blocking calls without holding the reactor. The constructor blocks."""

    def __init__(self, crawler: Crawler, spider: str) -> None:
        settings = crawler.settings
        lease = settings.getfloat("FRONTIER_LEASE")
        if not 0 < lease < math.inf:
            raise SetupError(f"FRONTIER_LEASE must be a positive number of seconds, not {lease}")
        #: Seconds for which a call may wait. An outage is waited for only once the crawl has begun.
        self._patience = 0.0
        self._calls: dict[Deferred[Any], Any] = {}  # Each with its timer, if it has one.
        self._has_given_up = False
        #: Each gives notes to write with a commit that ends requests.
        self.notes: list[Callable[[], dict[str, bytes]]] = []
        self._outage = ""
        self._remind_at = 0.0
        self._reactor = crawler.reactor
        self._pipe = WorkerPipe(crawler) if settings["FRONTIER_WORKER"] else None
        self.name = self._pipe.name if self._pipe else worker_name()
        #: Whether this is a lone process, or the first of `--workers`.
        self.is_first = not (self._pipe and self._pipe.number)
        self.store = open_store(settings, spider) if self._pipe else open_job(settings, spider)
        #: Whether other workers may be on the same job.
        self.is_shared = self._pipe is not None or not self.store.local
        # On one machine a death is known for certain, from the folder's lock or by the parent,
        # which also kills a worker that is silent for the length of a lease.
        self._lease = math.inf if self.store.local else lease
        self._busy_timeout = BUSY_TIMEOUT + lease  # A frozen worker may hold the lock.
        try:
            self.status = self.store.status()
            self.store.join(self.name, self._lease)
        except (SessionLost, StoreBusy, StoreError) as error:
            self.store.close()
            raise StoreError(f"Cannot join {self.store.label}: {error}") from None

    def begin(self, was_finished: bool, reruns: bool) -> bool:
        """Say how far the job had come, and return whether it was over before this run."""
        self._patience = math.inf
        status, pipe = self.status, self._pipe
        left = status.queued + status.leased
        # A worker that is slow to start may find a job that the others have just finished.
        ended = pipe.ended_before if pipe else status.ended
        is_over = was_finished and not left and status.ended == ended
        if self.is_first:
            self._log_progress(is_over, reruns, left, ended)
        return is_over

    def _log_progress(self, is_over: bool, reruns: bool, left: int, ended: int) -> None:
        status, label = self.status, self.store.label
        if is_over and reruns:
            logger.info("Running the start again, as %s had finished", label)
        elif is_over:
            logger.warning(
                "Nothing to resume: %s is already finished (%d requests done, %d failed, %d "
                "items). Only start requests that are new to it will be crawled. To look for "
                "new pages from the start, set FRONTIER_RERUN_START; to crawl everything again, "
                "start a new job.",
                *(label, status.done, status.failed, status.items),
            )
        elif ended or (left and not self._pipe):
            logger.info("Resuming %s: %d requests left, %d done", label, left, status.done)

    def limit_waiting(self, reason: str) -> None:
        """The crawl is closing, so a store that does not answer is given up on."""
        self._patience = STOPPING_TIMEOUT if reason == "shutdown" else CLOSING_TIMEOUT
        for call in self._calls:
            self._calls[call] = self._reactor.callLater(self._patience, self._give_up)

    async def closing(self, reason: str) -> None:
        """Under `--workers`, the one with the feeds waits here for the others' last commits."""
        if self._pipe:
            await self._pipe.closing(reason)

    async def exchange(self, batch: Batch) -> Reply | None:
        """The store's reply; None if the worker had lost its leases, and has joined anew."""
        if batch.finished or batch.failed:
            batch.notes = {name: note for give in self.notes for name, note in give().items()}
        try:
            return await self.call(self.store.exchange, self.name, batch)
        except SessionLost as error:
            logger.warning("This worker joins %s again: %s", self.store.label, error)
        await self.call(self.store.join, self.name, self._lease)
        return None

    async def close(self, linger: float) -> None:
        """Give back every lease if the store can be reached, and let go of it."""
        try:
            await self.call(self.store.leave, self.name, False, linger)
        except StoreError as error:
            logger.debug("The leases are left to run out: %s", error)
        finally:
            await off_reactor(self._reactor, self.store.close)
        if self._pipe:
            self._pipe.send_stats()

    def call(self, function: Callable[..., T], *args: Any) -> Deferred[T]:
        """Make a call on the store, and repeat it for as long as the store is down."""
        if self._has_given_up:
            return fail(self._unreachable())
        call = Deferred.fromCoroutine(self._repeat(function, *args))
        if call.called or self.store.local:
            return call
        is_limited = 0 < self._patience < math.inf
        self._calls[call] = is_limited and self._reactor.callLater(self._patience, self._give_up)
        return call.addBoth(self._answered, call)

    def _answered(self, result: Any, call: Deferred[Any]) -> Any:
        if (timer := self._calls.pop(call)) and timer.active():
            timer.cancel()
        if self._has_given_up and isinstance(getattr(result, "value", None), CancelledError):
            raise self._unreachable()
        return result

    def _give_up(self) -> None:
        self._has_given_up = True
        for call in list(self._calls):
            call.cancel()  # Its thread is left to end when the store is closed.

    def _unreachable(self) -> StoreError:
        return StoreError(
            f"Cannot use {self.store.label} ({self._outage or 'it does not answer'}). What this "
            "worker had not committed will be done again."
        )

    async def _repeat(self, function: Callable[..., T], *args: Any) -> T:
        give_up, tries = self._reactor.seconds() + self._busy_timeout, count(1)
        while True:
            try:
                return await call_store(self._reactor, self.store, function, *args)
            except StoreBusy as error:
                if self._reactor.seconds() > give_up:
                    raise StoreError(str(error)) from None
                await deferLater(self._reactor, BUSY_PAUSE)
            except StoreDown as error:
                if not self._patience:
                    raise StoreError(f"Cannot join {self.store.label}: {error}") from None
                if next(tries) == MAX_TRIES:
                    raise self.store.refusal(error) from None
                await self._wait_out(error)

    async def _wait_out(self, error: StoreDown) -> None:
        while True:
            now = self._reactor.seconds()
            if not self._outage or now >= self._remind_at:
                logger.warning("Cannot use %s (%s). The crawl pauses.", self.store.label, error)
                self._remind_at = now + REMINDER_INTERVAL
            self._outage = str(error)
            await deferLater(self._reactor, RECONNECT_PAUSE)
            try:
                await call_store(self._reactor, self.store, self.store.probe)
                break
            except StoreDown as latest:
                error = latest
        if self._outage:
            self._outage = ""
            logger.warning("Reached %s again. The crawl goes on.", self.store.label)
