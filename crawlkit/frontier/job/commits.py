"""When a worker commits to its store.

One exchange commits a batch and leases more requests. It is made at once if the downloader would
otherwise stand still, and else after a short interval. So a busy crawl commits in groups, and a
slow one adds no latency.

`spider.state` may remember items, so neither may be stored ahead of the other. Once it has changed,
it commits with the items and the ended leases at a moment when no callback is under way. If none
comes by itself, the worker leases nothing more until one does.
"""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from crawlkit.frontier.job.leases import JobLease, Leases
from crawlkit.frontier.job.prefetch import Prefetcher, SlotClaims
from crawlkit.frontier.job.session import Session
from crawlkit.frontier.job.state import JobState
from crawlkit.frontier.stores.base import Batch, Reply
from crawlkit.utils.defer import Event

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.frontier.job.frontier import JobFrontier

logger = logging.getLogger(__name__)

#: Seconds for which output waits to be grouped, and between polls of a shared store.
COMMIT_INTERVAL = 0.05

#: So much output is sent without waiting, and holds back the spider's start.
COMMIT_SIZE = 256

#: So much unsent output holds back callbacks too.
MAX_BACKLOG = 5_000

#: Seconds for which a changed state waits for a quiet moment before leasing pauses for one.
QUIET_WAIT = 2.0
#: The longest pause. A callback may be waiting for a queued request. It doubles when it is reached.
FIRST_PAUSE_LIMIT = 15.0
#: Pauses take at most about this share of the time.
PAUSE_SHARE = 0.1

FINISHED, ROUND, JARS, SPIDER = "finished", "round", "jars", "spider"
_SEVERAL = b"several"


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
        #: Whether the job has told cookie jars apart from its start. The first release's did not.
        self.knows_jars = False
        self._spider_version = b""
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
        self._snapshot: dict[str, bytes] = {}  # Changes to `spider.state`, not yet committed.
        self._pause_at: float | None = None  # Set while the state waits.
        self._quiet_wait, self._pause_limit = QUIET_WAIT, FIRST_PAUSE_LIMIT
        self._is_paused = False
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
        status = self._session.status
        if not (self.knows_jars or status.queued or status.leased or status.ended or status.items):
            self.knows_jars, self._unsent_values[JARS] = True, b"yes"

    def begin_round(self) -> None:
        """Make a finished job unfinished, with a start that counts as new."""
        self.round, self.was_finished = self.round + 1, False
        self._unsent_values |= {ROUND: b"%d" % self.round, FINISHED: b""}

    def note_start(self, version: bytes, is_over: bool) -> None:
        """The start is taken to be the first run's until the spider changes or the job is over."""
        if is_over or self._spider_version not in (b"", version):
            version = _SEVERAL
        if version != self._spider_version:
            self._unsent_values[SPIDER] = version
        # The first release kept no purposes of start requests, so all of them would look new.
        self._leases.start_may_differ = version == _SEVERAL and self.knows_jars

    def next_lease(self) -> JobLease | None:
        prefetcher = self._prefetcher
        lease = prefetcher.pop(can_refill=self._can_lease())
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

    def refresh(self) -> None:
        """Requests may have been queued from outside the crawl."""
        self._prefetcher.wants_more = True
        self._schedule(at_once=True)

    def is_backed_up(self) -> bool:
        return len(self._leases.outputs) >= COMMIT_SIZE

    def holds_back_start(self) -> bool:
        """Whether the store is behind, or is about to be asked for requests, or leasing pauses."""
        is_refilling = self._is_immediate and self.queued >= self._prefetcher.window
        self._must_wake |= is_refilling or self._is_paused
        return is_refilling or self._is_paused or self.is_backed_up()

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

    async def finish(self, reason: str) -> None:
        """Commit all that has ended, and lease no more."""
        self._is_open = False
        self._session.limit_waiting(reason)
        self._cancel_timer()
        if self._in_progress:
            await self._in_progress.wait()
        is_done = reason == "finished"
        if is_done != self.was_finished:
            self._unsent_values[FINISHED] = b"yes" if is_done else b""
        self._snapshot |= self._state.changes(self._reactor.seconds())
        if self._state_waits():
            logger.info(
                "A callback was cut short, so the latest changes to spider.state are not saved. "
                "The requests that ended since its last save will be done again."
            )
            self._state.withhold(self._snapshot)
            self._snapshot = {}
            if reason != "shutdown":  # The crawl may never be resumed.
                self._leases.add_waiting_items()
            self._leases.leave_unfinished()
        self._leases.begun.clear()
        await self._flush()

    async def leave(self) -> None:
        try:
            await self._flush()
        finally:
            await self._session.close(self._claims.linger() if self._claims else 0)

    async def _flush(self) -> None:
        self._snapshot |= self._state.changes(self._reactor.seconds())
        self._unsent_values |= self._state.other_changes()
        while (self._has_uncommitted() or self._unsent_values) and not self._is_broken:
            await self._exchange_or_abort()

    def _has_uncommitted(self) -> bool:
        """Whether an exchange could commit something now."""
        leases = self._leases
        has_suspect = self._is_open and self._prefetcher.suspects and not self._suspect
        has_ends = (leases.ended or leases.stopped or self._snapshot) and not self._state_waits()
        return bool(leases.outputs or has_ends or has_suspect)

    def _state_waits(self) -> bool:
        return bool(self._snapshot and self._leases.begun)

    def _take_snapshot(self) -> bool:
        """Whether `_snapshot` is up to date, and remembers no output that is still to come."""
        now = self._reactor.seconds()
        is_due = (self._state.is_due(now) or not self._is_open) and not self._state_waits()
        if is_due:
            self._snapshot |= self._state.changes(now)
        self._pace_pauses(now)
        return is_due and not self._state_waits()

    def _pace_pauses(self, now: float) -> None:
        if self._pause_at is None:
            self._pause_at = now + self._quiet_wait if self._snapshot else None
            return
        paused_for = now - self._pause_at
        is_over_limit = paused_for > self._pause_limit
        if is_over_limit:
            self._pause_limit *= 2
            self._leases.add_waiting_items()
        self._is_paused = paused_for >= 0 and bool(self._snapshot) and not is_over_limit
        if is_over_limit or not self._snapshot:
            self._pause_at = None
            self._quiet_wait = max(QUIET_WAIT, paused_for / PAUSE_SHARE)

    def _can_send(self) -> bool:
        is_due = self._state.is_due(self._reactor.seconds())
        return bool(self._leases.outputs or (is_due and self._has_uncommitted()))

    def _can_lease(self) -> bool:
        return bool(self.queued or self._prefetcher.incoming) and not self._is_paused

    def _needs_refill(self) -> bool:
        prefetcher = self._prefetcher
        could_lease = prefetcher.wants_more and self._can_lease()
        return bool(self._starved and (could_lease or prefetcher.urgent))

    def _schedule(self, at_once: bool) -> None:
        if not self._is_open or self._in_progress:
            return
        if at_once and not self._is_immediate:
            self._cancel_timer()
            self._is_immediate = True
            self._timer = self._reactor.callLater(0, self._start)
        elif self._timer is None and (self._claims or self._snapshot or self._has_uncommitted()):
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
        leases = self._leases
        if self._claims:
            self._claims.observe(leases.running, leases.ended)
        if is_quiet := self._take_snapshot():
            leases.release_stopped()
        self._unsent_values |= self._state.other_changes()
        batch = Batch(version=self._version, values=dict(self._unsent_values))
        if has_snapshot := leases.fill(batch, with_ends=is_quiet):
            batch.values |= self._snapshot
        self._prefetcher.incoming = 0
        if self._claims:
            batch.claims = self._claims.current(self._prefetcher.prefetched())
        suspect = self._add_query(batch) if self._is_open else None
        self._is_committing = bool(batch.entries or batch.finished or batch.failed)
        reply = await self._session.exchange(batch)
        self._is_committing = False
        if reply is None:
            leases.expire(unstarted=self._prefetcher.expire() + ([suspect] if suspect else []))
            self._frontier.seen.clear_cache()
            self._unfinished_elsewhere += 1  # Until the store says.
            self._suspect = 0
            return False
        self._unsent_values = {}
        if has_snapshot:
            self._snapshot = {}
            self._pace_pauses(self._reactor.seconds())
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
        query = prefetcher.query(self._starved)
        if not self._is_paused:
            batch.query = query
        if self._claims:
            self._claims.add_limits(batch.query)
        return suspect

    def _receive(self, reply: Reply) -> None:
        self.queued, self.last_id, self._version = reply.queued, reply.last_id, reply.version
        if FINISHED in reply.values:
            self.was_finished = bool(reply.values[FINISHED])
        self.knows_jars |= JARS in reply.values
        self._spider_version = reply.values.get(SPIDER, self._spider_version)
        self.round = int(reply.values.get(ROUND, self.round))
        self._state.restore(reply.values)
        for name in reply.values.keys() & self._snapshot.keys():
            del self._snapshot[name]
        refused, again = self._leases.handle_refusals(reply.refused)
        for output in refused:
            self._frontier.refused(output)
        for output in again:
            self._frontier.resent(output)
        leased = [stored for stored in reply.leased if not self._leases.take_back(stored.id)]
        for stored in leased:
            self._frontier.leased(stored)
        self._unfinished_elsewhere = reply.unfinished - len(self._leases.held)
        if reply.queued and (reply.leased or not (self._claims or self._prefetcher.waiting.size)):
            self._prefetcher.wants_more = True
        if leased:
            self._starved = False
