"""When a worker commits to its store, and its session there.

One exchange commits a batch and leases more requests. It is made at once if the downloader would
otherwise stand still, and else after a short interval. So a busy crawl commits in groups, and a
slow one adds no latency.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater
from twisted.python.failure import Failure

from crawlkit.exceptions import SetupError
from crawlkit.frontier.job.leases import JobLease, Leases
from crawlkit.frontier.job.prefetch import Prefetcher, SlotClaims
from crawlkit.frontier.job.state import JobState
from crawlkit.frontier.job.workerpipe import WorkerPipe, worker_name
from crawlkit.frontier.stores import call_store, off_reactor, open_job, open_store
from crawlkit.frontier.stores.base import Batch, Reply, SessionLost, StoreBusy, StoreError
from crawlkit.utils.defer import Event

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.frontier.job.frontier import JobFrontier

logger = logging.getLogger(__name__)

T = TypeVar("T")

#: Seconds for which output waits to be grouped, and between polls of a shared store.
COMMIT_INTERVAL = 0.05

#: So much output is sent without waiting, and holds back the spider's start.
COMMIT_SIZE = 256

#: So much unsent output holds back callbacks too.
MAX_BACKLOG = 5_000

BUSY_PAUSE = 0.001
BUSY_TIMEOUT = 60.0
RECONNECT_PAUSE = 0.25
CLOSING_TIMEOUT = 3.0

_FINISHED, _ROUND = "finished", "round"


class Committer:
    """Commits output and leases new requests, one exchange at a time."""

    def __init__(
        self,
        crawler: Crawler,
        session: Session,
        leases: Leases,
        prefetcher: Prefetcher,
        claims: SlotClaims | None,
        state: JobState,
        frontier: JobFrontier,
    ) -> None:
        self.queued = self.last_id = 0
        self.was_finished = False
        #: How many times the finished job has been sent back to its start.
        self.round = 0
        self._crawler = crawler
        self._reactor = crawler.reactor
        self._session = session
        self._leases = leases
        self._prefetcher = prefetcher
        self._claims = claims
        self._state = state
        self._frontier = frontier
        self._unfinished_elsewhere = 0  # Requests that are queued, or leased to other workers.
        self._version = 0
        self._unsent_values: dict[str, bytes] = {}
        self._suspect = 0
        self._starved = False
        self._is_open = self._is_broken = False
        self._is_committing = False  # The exchange in progress writes, and is no mere poll.
        self._in_progress: Event | None = None
        self._timer: Any = None
        self._is_immediate = self._must_wake = False
        self._room: Event | None = None

    async def open(self) -> None:
        while not await self._exchange():
            pass
        self._is_open = True

    def begin_round(self) -> None:
        """Make a finished job unfinished, with a start that counts as new."""
        self.round, self.was_finished = self.round + 1, False
        self._unsent_values |= {_ROUND: b"%d" % self.round, _FINISHED: b""}

    def next_lease(self) -> JobLease | None:
        prefetcher = self._prefetcher
        lease = prefetcher.pop(can_refill=bool(self.queued or prefetcher.incoming))
        self._starved = lease is None
        if lease is None and self._needs_refill():
            if self._crawler.engine is not None:
                self._schedule(at_once=True)  # After the rest of this turn of the reactor.
            else:  # Nothing could be woken, so the caller gets its answer now.
                self._start()
                lease = prefetcher.pop(can_refill=False)
                self._starved = lease is None
        return lease

    def changed(self) -> None:
        """There is more to commit."""
        if self._timer is None or len(self._leases.outputs) == COMMIT_SIZE:
            self._schedule(at_once=self.is_backed_up())

    def is_backed_up(self) -> bool:
        return len(self._leases.outputs) >= COMMIT_SIZE

    def holds_back_start(self) -> bool:
        """Whether the store is behind, or is about to be asked for requests that it has."""
        is_refilling = self._is_immediate and self.queued >= self._prefetcher.window
        self._must_wake |= is_refilling
        return is_refilling or self.is_backed_up()

    def wait_for_room(self) -> Deferred[None] | None:
        if len(self._leases.outputs) < MAX_BACKLOG or not self._is_open:
            return None
        self._room = self._room or Event()
        return self._room.wait()

    def _signal_room(self) -> None:
        if self._room and not (self._is_open and self.is_backed_up()):
            room, self._room = self._room, None
            room.fire()

    def has_pending(self) -> bool:
        if not (self._leases.running or self._prefetcher.waiting.size):
            if self._can_send() and self._crawler.engine is None:
                self._start()
            self._schedule(at_once=self._can_send())
        has_work = self._prefetcher.waiting.size or self._is_committing or self._has_uncommitted()
        return bool(has_work or self._unfinished_elsewhere or self._is_broken)

    async def finish(self, is_done: bool) -> None:
        """Commit all that has ended, and lease no more."""
        self._is_open = False
        self._session.limit_reconnecting()
        self._cancel_timer()
        if self._in_progress:
            await self._in_progress.wait()
        if is_done != self.was_finished:
            self._unsent_values[_FINISHED] = b"yes" if is_done else b""
        await self._flush()

    async def leave(self) -> None:
        try:
            await self._flush()
        finally:
            await self._session.close(self._claims.linger() if self._claims else 0)

    async def _flush(self) -> None:
        self._unsent_values |= self._state.changes(self._reactor.seconds())
        while (self._has_uncommitted() or self._unsent_values) and not self._is_broken:
            await self._exchange_or_abort()

    def _has_uncommitted(self) -> bool:
        has_suspect = self._is_open and self._prefetcher.suspects and not self._suspect
        return bool(self._leases.outputs or self._leases.ended or has_suspect)

    def _can_send(self) -> bool:
        is_due = self._state.is_due(self._reactor.seconds())
        return bool(self._leases.outputs or (is_due and self._has_uncommitted()))

    def _needs_refill(self) -> bool:
        prefetcher = self._prefetcher
        could_lease = prefetcher.wants_more and (self.queued or prefetcher.incoming)
        return bool(self._starved and (could_lease or prefetcher.urgent))

    def _schedule(self, at_once: bool) -> None:
        if not self._is_open or self._in_progress:
            return
        if at_once and not self._is_immediate:
            self._cancel_timer()
            self._is_immediate = True
            self._timer = self._reactor.callLater(0, self._start)
        elif self._timer is None and (self._claims or self._has_uncommitted()):
            self._timer = self._reactor.callLater(COMMIT_INTERVAL, self._tick)

    def _cancel_timer(self) -> None:
        if self._timer is not None and self._timer.active():
            self._timer.cancel()
        self._timer, self._is_immediate = None, False

    def _tick(self) -> None:
        self._prefetcher.wants_more = True
        self._start()

    def _start(self) -> None:
        if self._is_open and not self._in_progress:
            self._cancel_timer()
            self._in_progress = in_progress = Event()
            Deferred.fromCoroutine(self._run(in_progress))

    async def _run(self, in_progress: Event) -> None:
        before = self.queued, self._unfinished_elsewhere
        must_wake, self._must_wake = self._must_wake or self._can_send(), False
        await self._exchange_or_abort()
        self._in_progress = None
        self._schedule(at_once=self.is_backed_up() or self._needs_refill())
        must_wake |= before != (self.queued, self._unfinished_elsewhere)
        if (must_wake or self._prefetcher.waiting.size) and self._crawler.engine is not None:
            self._crawler.engine.wake()
        self._signal_room()
        in_progress.fire()

    async def _exchange_or_abort(self) -> None:
        try:
            await self._exchange()
        except Exception as error:
            self._is_open, self._is_broken = False, True
            self._crawler.abort("job_error", "The job cannot go on", Failure(error))

    async def _exchange(self) -> bool:
        """False if the worker had lost its leases."""
        batch = Batch(version=self._version)
        # A request may be finished only together with the state that its callback left.
        now = self._reactor.seconds()
        is_due = self._state.is_due(now) or not self._is_open
        if is_due:
            self._unsent_values |= self._state.changes(now)
        batch.values = self._unsent_values
        if self._claims:
            self._claims.observe(self._leases.running, self._leases.ended)
        self._leases.fill(batch, with_ends=is_due)
        self._prefetcher.incoming = 0
        if self._claims:
            batch.claims = self._claims.current(self._prefetcher.prefetched())
        suspect = self._add_query(batch) if self._is_open else None
        self._is_committing = bool(batch.entries or batch.finished or batch.failed)
        reply = await self._session.exchange(batch)
        self._is_committing = False
        if reply is None:
            self._leases.expire()
            self._prefetcher.expire()
            self._frontier.seen.clear_cache()
            self._unfinished_elsewhere += 1  # Until the store says.
            self._suspect = 0
            return False
        self._unsent_values = {}
        if suspect:
            self._prefetcher.put(suspect)
        self._receive(reply)
        return True

    def _add_query(self, batch: Batch) -> JobLease | None:
        """Say in a batch what to lease and give back. Return the suspect, if newly named."""
        held, prefetcher, suspect = self._leases.held, self._prefetcher, None
        for lease in prefetcher.surplus():
            assert lease.stored is not None
            batch.released.append(lease.stored.id)
            del held[lease.stored.id]
        if self._suspect not in held:
            suspect = prefetcher.suspects.popleft() if prefetcher.suspects else None
            self._suspect = suspect.stored.id if suspect and suspect.stored else 0
        batch.suspect = self._suspect
        batch.query = prefetcher.query(self._starved)
        if self._claims:
            self._claims.add_limits(batch.query)
        return suspect

    def _receive(self, reply: Reply) -> None:
        self.queued, self.last_id, self._version = reply.queued, reply.last_id, reply.version
        if _FINISHED in reply.values:
            self.was_finished = bool(reply.values[_FINISHED])
        self.round = int(reply.values.get(_ROUND, self.round))
        self._state.restore(reply.values)
        refused, again = self._leases.handle_refusals(reply.refused)
        for output in refused:
            self._frontier.refused(output)
        for output in again:
            self._frontier.resent(output)
        for stored in reply.leased:
            self._frontier.leased(stored)
        self._unfinished_elsewhere = reply.unfinished - len(self._leases.held)
        if reply.queued and (reply.leased or not (self._claims or self._prefetcher.waiting.size)):
            self._prefetcher.wants_more = True
        if reply.leased:
            self._starved = False


class Session:
    """A worker's membership of a job: joining, waiting out a lost connection, and leaving.

    It makes the store's blocking calls without holding the reactor. The constructor blocks.
    """

    def __init__(self, crawler: Crawler, spider: str) -> None:
        settings = crawler.settings
        lease = settings.getfloat("FRONTIER_LEASE")
        if not 0 < lease < math.inf:
            raise SetupError(f"FRONTIER_LEASE must be a positive number of seconds, not {lease}")
        self._give_up_at = math.inf
        self._reactor = crawler.reactor
        self._pipe = WorkerPipe(crawler) if settings["FRONTIER_WORKER"] else None
        self._name = self._pipe.name if self._pipe else worker_name()
        self.store = open_store(settings, spider) if self._pipe else open_job(settings, spider)
        #: Whether other workers may be on the same job.
        self.is_shared = self._pipe is not None or not self.store.local
        # On one machine a death is known for certain, from the folder's lock or by the parent.
        self._lease = math.inf if self.store.local else lease
        try:
            self.status = self.store.status()
            self.store.join(self._name, self._lease)
        except (SessionLost, StoreBusy, StoreError) as error:
            self.store.close()
            raise StoreError(f"Cannot join {self.store.label}: {error}") from None

    def begin(self, was_finished: bool, reruns: bool) -> bool:
        """Say how far the job had come, and return whether it was over before this run."""
        status, pipe = self.status, self._pipe
        left = status.queued + status.leased
        # A worker that is slow to start may find a job that the others have just finished.
        ended = pipe.ended_before if pipe else status.ended
        is_over = was_finished and not left and status.ended == ended
        if not (pipe and pipe.number):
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

    def limit_reconnecting(self) -> None:
        """The crawl is closing, so a lost connection is waited for only briefly."""
        self._give_up_at = self._reactor.seconds() + CLOSING_TIMEOUT

    async def closing(self, reason: str) -> None:
        """Under `--workers`, the one with the feeds waits here for the others' last commits."""
        if self._pipe:
            await self._pipe.closing(reason)

    async def exchange(self, batch: Batch) -> Reply | None:
        """The store's reply; None if the worker lost its leases and has joined anew."""
        try:
            return await self._call(self.store.exchange, self._name, batch)
        except SessionLost as error:
            logger.warning("Lost touch with %s (%s). The crawl pauses.", self.store.label, error)
        while True:
            try:
                await self._call(self.store.leave, self._name)
                self._name = worker_name()
                await self._call(self.store.join, self._name, self._lease)
            except SessionLost as error:
                if self._reactor.seconds() > self._give_up_at:
                    raise StoreError(
                        f"Cannot reach {self.store.label} ({error}). What this worker had not "
                        "committed will be done again."
                    ) from None
                await deferLater(self._reactor, RECONNECT_PAUSE)
            else:
                logger.warning("Joined %s again. The crawl goes on.", self.store.label)
                return None

    async def close(self, linger: float) -> None:
        """Give back every lease if the store can be reached, and let go of it."""
        try:
            await self._call(self.store.leave, self._name, False, linger)
        except (SessionLost, StoreError) as error:
            logger.debug("The leases are left to run out: %s", error)
        finally:
            await off_reactor(self._reactor, self.store.close)
        if self._pipe:
            self._pipe.send_stats()

    async def _call(self, function: Callable[..., T], *args: Any) -> T:
        give_up = self._reactor.seconds() + BUSY_TIMEOUT
        while True:
            try:
                return await call_store(self._reactor, self.store, function, *args)
            except StoreBusy as error:
                if self._reactor.seconds() > give_up:
                    raise StoreError(str(error)) from None
            await deferLater(self._reactor, BUSY_PAUSE)
