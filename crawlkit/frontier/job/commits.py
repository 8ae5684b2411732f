"""When a worker talks to its store, and what it makes of the reply.

An exchange is made at once if the downloader would otherwise stand still, and else after a
short interval. So a busy crawl commits in groups, and a slow one adds no latency.
"""

from __future__ import annotations

import logging
import math
import os
import secrets
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater
from twisted.python.failure import Failure

from crawlkit.exceptions import SetupError
from crawlkit.frontier.job.dedupe import SeenSet
from crawlkit.frontier.job.leases import JobLease, Outbox, Output
from crawlkit.frontier.job.prefetch import Seats, Stock
from crawlkit.frontier.job.state import Values
from crawlkit.frontier.job.workerpipe import ParentLink
from crawlkit.frontier.stores import call_store, off_reactor, open_job
from crawlkit.frontier.stores.base import Batch, Reply, SessionLost, StoreBusy, Stored, StoreError
from crawlkit.utils.defer import Event

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

#: Seconds for which output waits for company, and between looks at a shared store.
INTERVAL = 0.05

#: So much output is sent without waiting, and holds back the spider's start.
GROUP = 256

#: So much unsent output holds back callbacks too.
BACKLOG = 5_000

_FINISHED, _ROUND = "finished", "round"


class Recipient(Protocol):
    """What hears the store's answers."""

    seen: SeenSet

    def refused(self, output: Output) -> None: ...

    def offered_again(self, output: Output) -> None: ...

    def leased(self, stored: Stored) -> None: ...


class Courier:
    """Carries the outbox to the store and leases back, one exchange at a time."""

    def __init__(
        self,
        crawler: Crawler,
        session: Session,
        outbox: Outbox,
        stock: Stock,
        seats: Seats | None,
        values: Values,
        recipient: Recipient,
    ) -> None:
        self.queued = self.last_id = 0
        self.was_finished = False
        #: How many times the finished job has been sent back to its start.
        self.round = 0
        self._crawler = crawler
        self._reactor = crawler.reactor
        self._session = session
        self._outbox = outbox
        self._stock = stock
        self._seats = seats
        self._values = values
        self._recipient = recipient
        self._elsewhere = 0  # Requests that are queued, or leased to other workers.
        self._version = 0
        self._unsent_values: dict[str, bytes] = {}
        self._suspect = 0
        self._starved = False
        self._is_open = self._is_broken = False
        self._is_carrying = False  # The exchange under way is more than a look.
        self._under_way: Event | None = None
        self._timer: Any = None
        self._is_hurried = self._owes_wake = False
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
        stock = self._stock
        lease = stock.pop(can_refill=bool(self.queued or stock.incoming))
        self._starved = lease is None
        if lease is None and self._is_worth_hurrying():
            if self._crawler.engine is not None:
                self._plan(hurry=True)  # After whatever else this turn of the reactor brings.
            else:  # Nothing could be woken, so the caller gets its answer now.
                self._start()
                lease = stock.pop(can_refill=False)
                self._starved = lease is None
        return lease

    def changed(self) -> None:
        """There is more in the outbox."""
        if self._timer is None or len(self._outbox.outputs) == GROUP:
            self._plan(hurry=self.is_backed_up())

    def is_backed_up(self) -> bool:
        return len(self._outbox.outputs) >= GROUP

    def holds_back_start(self) -> bool:
        """Whether the store is behind, or is about to be asked for requests that it has."""
        is_refilling = self._is_hurried and self.queued >= self._stock.window
        self._owes_wake |= is_refilling
        return is_refilling or self.is_backed_up()

    def wait_for_room(self) -> Deferred[None] | None:
        if len(self._outbox.outputs) < BACKLOG or not self._is_open:
            return None
        self._room = self._room or Event()
        return self._room.wait()

    def _offer_room(self) -> None:
        if self._room and not (self._is_open and self.is_backed_up()):
            room, self._room = self._room, None
            room.fire()

    def has_pending(self) -> bool:
        if not (self._outbox.running or self._stock.waiting.size):
            if self._can_send() and self._crawler.engine is None:
                self._start()
            self._plan(hurry=self._can_send())
        in_hand = self._stock.waiting.size or self._is_carrying or self._has_news()
        return bool(in_hand or self._elsewhere or self._is_broken)

    async def finish(self, is_done: bool) -> None:
        """Commit all that has ended, and lease no more."""
        self._is_open = False
        self._session.limit_waiting()
        self._cancel_timer()
        if self._under_way:
            await self._under_way.wait()
        if is_done != self.was_finished:
            self._unsent_values[_FINISHED] = b"yes" if is_done else b""
        await self._flush()

    async def leave(self) -> None:
        try:
            await self._flush()
        finally:
            await self._session.close(self._seats.linger() if self._seats else 0)

    async def _flush(self) -> None:
        self._unsent_values |= self._values.changes(self._reactor.seconds())
        while (self._has_news() or self._unsent_values) and not self._is_broken:
            await self._guarded_exchange()

    def _has_news(self) -> bool:
        can_accuse = self._is_open and self._stock.suspects and not self._suspect
        return bool(self._outbox.outputs or self._outbox.ended or can_accuse)

    def _can_send(self) -> bool:
        is_due = self._values.is_due(self._reactor.seconds())
        return bool(self._outbox.outputs or (is_due and self._has_news()))

    def _is_worth_hurrying(self) -> bool:
        stock = self._stock
        could_lease = stock.hungry and (self.queued or stock.incoming)
        return bool(self._starved and (could_lease or stock.urgent))

    def _plan(self, hurry: bool) -> None:
        if not self._is_open or self._under_way:
            return
        if hurry and not self._is_hurried:
            self._cancel_timer()
            self._is_hurried = True
            self._timer = self._reactor.callLater(0, self._start)
        elif self._timer is None and (self._seats or self._has_news()):
            self._timer = self._reactor.callLater(INTERVAL, self._tick)

    def _cancel_timer(self) -> None:
        if self._timer is not None and self._timer.active():
            self._timer.cancel()
        self._timer, self._is_hurried = None, False

    def _tick(self) -> None:
        self._stock.hungry = True
        self._start()

    def _start(self) -> None:
        if self._is_open and not self._under_way:
            self._cancel_timer()
            self._under_way = under_way = Event()
            Deferred.fromCoroutine(self._run(under_way))

    async def _run(self, under_way: Event) -> None:
        before = self.queued, self._elsewhere
        must_wake, self._owes_wake = self._owes_wake or self._can_send(), False
        await self._guarded_exchange()
        self._under_way = None
        self._plan(hurry=self.is_backed_up() or self._is_worth_hurrying())
        has_changed = before != (self.queued, self._elsewhere) or self._stock.waiting.size
        if (must_wake or has_changed) and self._crawler.engine is not None:
            self._crawler.engine.wake()
        self._offer_room()
        under_way.fire()

    async def _guarded_exchange(self) -> None:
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
        is_due = self._values.is_due(now) or not self._is_open
        if is_due:
            self._unsent_values |= self._values.changes(now)
        batch.values = self._unsent_values
        if self._seats:
            self._seats.note(self._outbox.running, self._outbox.ended)
        self._outbox.fill(batch, with_ends=is_due)
        self._stock.incoming = 0
        if self._seats:
            batch.seats = self._seats.claims(self._stock.at_hand())
        suspect = self._ask(batch) if self._is_open else None
        self._is_carrying = bool(batch.entries or batch.finished or batch.failed)
        reply = await self._session.exchange(batch)
        self._is_carrying = False
        if reply is None:
            self._outbox.disown()
            self._stock.disown()
            self._recipient.seen.clear_cache()
            self._elsewhere, self._suspect = self._elsewhere + 1, 0  # Until the store says.
            return False
        self._unsent_values = {}
        if suspect:
            self._stock.put(suspect)
        self._receive(reply)
        return True

    def _ask(self, batch: Batch) -> JobLease | None:
        """Add what the worker wants to a batch. Return the suspect, if it is newly named."""
        held, stock, suspect = self._outbox.held, self._stock, None
        for lease in stock.surplus():
            assert lease.stored is not None
            batch.released.append(lease.stored.id)
            del held[lease.stored.id]
        if self._suspect not in held:
            suspect = stock.suspects.popleft() if stock.suspects else None
            self._suspect = suspect.stored.id if suspect and suspect.stored else 0
        batch.suspect = self._suspect
        batch.wish = stock.wish(self._starved)
        if self._seats:
            self._seats.limit(batch.wish)
        return suspect

    def _receive(self, reply: Reply) -> None:
        self.queued, self.last_id, self._version = reply.queued, reply.last_id, reply.version
        if _FINISHED in reply.values:
            self.was_finished = bool(reply.values[_FINISHED])
        self.round = int(reply.values.get(_ROUND, self.round))
        self._values.restore(reply.values)
        refused, again = self._outbox.answered(reply.refused)
        for output in refused:
            self._recipient.refused(output)
        for output in again:
            self._recipient.offered_again(output)
        for stored in reply.leased:
            self._recipient.leased(stored)
        self._elsewhere = reply.unfinished - len(self._outbox.held)
        may_have_more = bool(reply.leased and reply.queued)
        if may_have_more or (not self._seats and reply.queued and not self._stock.waiting.size):
            self._stock.hungry = True
        if reply.leased:
            self._starved = False


logger = logging.getLogger(__name__)

T = TypeVar("T")

BUSY_PAUSE = 0.001
BUSY_PATIENCE = 60.0
RECONNECT_PAUSE = 0.25
CLOSING_PATIENCE = 3.0


def worker_name() -> str:
    """A name that no other worker has had."""
    return f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"


class Session:
    """Makes a store's blocking calls without holding the reactor. The constructor blocks."""

    def __init__(self, crawler: Crawler, spider: str) -> None:
        settings = crawler.settings
        lease = settings.getfloat("FRONTIER_LEASE")
        if not 0 < lease < math.inf:
            raise SetupError(f"FRONTIER_LEASE must be a positive number of seconds, not {lease}")
        self._give_up_at = math.inf
        self._reactor = crawler.reactor
        self._link = ParentLink(crawler) if settings["FRONTIER_WORKER"] else None
        self._name = self._link.name if self._link else worker_name()
        self.store, self._close = open_job(settings, spider, is_first=self._link is None)
        #: Whether other workers may be on the same job.
        self.is_shared = self._link is not None or not self.store.local
        # On one machine a death is known for certain, from the folder's lock or by the parent.
        self._lease = math.inf if self.store.local else lease
        try:
            self.status = self.store.status()
            self.store.join(self._name, self._lease)
        except (SessionLost, StoreBusy, StoreError) as error:
            self._close()
            raise StoreError(f"Cannot join {self.store.label}: {error}") from None

    def begin(self, was_finished: bool, reruns: bool) -> bool:
        """Say how far the job had come, and return whether it was over before this run."""
        status, link = self.status, self._link
        left = status.queued + status.leased
        # A worker that is slow to start may find a job that the others have just finished.
        ended = link.ended_before if link else status.ended
        is_over = was_finished and not left and status.ended == ended
        if not (link and link.number):
            self._announce(is_over, reruns, left, ended)
        return is_over

    def _announce(self, is_over: bool, reruns: bool, left: int, ended: int) -> None:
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
        elif ended or (left and not self._link):
            logger.info("Resuming %s: %d requests left, %d done", label, left, status.done)

    def limit_waiting(self) -> None:
        """The crawl is closing, so a lost connection is waited for only briefly."""
        self._give_up_at = self._reactor.seconds() + CLOSING_PATIENCE

    async def closing(self, reason: str) -> None:
        """Under `--workers`, the one with the feeds waits here for the others' last commits."""
        if self._link:
            await self._link.closing(reason)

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
            await off_reactor(self._reactor, self._close)
        if self._link:
            self._link.send_stats()

    async def _call(self, function: Callable[..., T], *args: Any) -> T:
        give_up = self._reactor.seconds() + BUSY_PATIENCE
        while True:
            try:
                return await call_store(self._reactor, self.store, function, *args)
            except StoreBusy as error:
                if self._reactor.seconds() > give_up:
                    raise StoreError(str(error)) from None
            await deferLater(self._reactor, BUSY_PAUSE)
