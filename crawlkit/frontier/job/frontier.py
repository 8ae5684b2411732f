"""The frontier of a job: requests are leased from a store, and finished with their output."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.exceptions import RequestLost, SetupError
from crawlkit.frontier.base import Frontier, Order, Slots, Unstorable
from crawlkit.frontier.codec import Codec, stored_url
from crawlkit.frontier.items import pack_item
from crawlkit.frontier.job.commits import Committer
from crawlkit.frontier.job.dedupe import ReplayKeys, SeenSet, spider_version
from crawlkit.frontier.job.leases import JobLease, Leases, Output, group_name
from crawlkit.frontier.job.prefetch import Prefetcher, SlotClaims, rank_of
from crawlkit.frontier.job.session import Session
from crawlkit.frontier.job.state import JobState
from crawlkit.frontier.stores import ItemLog, off_reactor
from crawlkit.frontier.stores.base import SUSPECT_AT, StoredRequest, StoreError

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.http import Request

logger = logging.getLogger(__name__)

_ALREADY_STORED = "already in the job"


async def open_job_frontier(
    crawler: Crawler,
    spider: Any,
    slots: Slots,
    order: Order,
    enqueue: Callable[[Request], bool],
    on_duplicate: Callable[[Request], None],
) -> JobFrontier:
    """Join the job that the crawler's settings name, and restore the spider's state."""
    session = await off_reactor(crawler.reactor, Session, crawler, spider.name)
    try:
        frontier = JobFrontier(crawler, spider, session, slots, order, enqueue, on_duplicate)
        await frontier.open()
    except BaseException:
        await session.close(0)
        raise
    return frontier


class JobFrontier(Frontier):
    """Turns requests into a job's output, and what the job leases into requests.

    `enqueue` is the scheduler's own method, so that a user's override sees every request.
    `on_duplicate` hears of a request that the filter let through and the store refused.
    """

    def __init__(
        self,
        crawler: Crawler,
        spider: Any,
        session: Session,
        slots: Slots,
        order: Order,
        enqueue: Callable[[Request], bool],
        on_duplicate: Callable[[Request], None],
    ) -> None:
        settings, store = crawler.settings, session.store
        self._max_crashes = settings.getint("FRONTIER_MAX_CRASHES")
        if self._max_crashes <= SUSPECT_AT:
            raise SetupError(
                f"FRONTIER_MAX_CRASHES must be at least {SUSPECT_AT + 1}: it takes so many "
                "crashes to tell the request that causes them from those beside it"
            )
        self.seen = SeenSet(store, is_empty=not (session.is_shared or any(session.status)))
        self.item_log = ItemLog(store, crawler.reactor, session.status.ended > 0, session.call)
        self._crawler = crawler
        self._stats = crawler.stats
        self.session = session
        self._order = order
        self._enqueue = enqueue
        self._on_duplicate = on_duplicate
        kind = "disk" if store.local else "redis"
        self._enqueued, self._dequeued = f"scheduler/enqueued/{kind}", f"scheduler/dequeued/{kind}"
        self._codec = Codec(spider, trusted=store.local)
        self._leases = Leases(self, trusted=store.local)
        self._prefetcher = Prefetcher(slots, order, settings, session.is_shared)
        crawler.signals.connect(self._prefetcher.setting_changed, signals.setting_changed)
        # Workers share a host's limits by its key, so it must have only one.
        self._key_of = slots.get_slot_key if session.is_shared else slots.queue_key
        self._claims = SlotClaims(slots, crawler) if session.is_shared else None
        state = JobState(
            spider, slots, self._codec, self._leases.start_losses, self._leases.lost_items
        )
        self._committer = Committer(
            crawler, session, self._leases, self._prefetcher, self._claims, state, self
        )
        self._leases.on_change = self._committer.changed
        self._parent: JobLease | None = None
        self._is_replacement = False
        self._popped: dict[int, JobLease] = {}  # By the id of the request, until it is claimed.
        self._has_engine = self._start_is_due = False
        self._warned: set[str] = set()
        self._number = 0

    async def open(self) -> None:
        """Restore the spider's state and cookies."""
        await self._committer.open()
        self.seen.has_jarless_keys = not self._committer.knows_jars
        recrawls = self._crawler.settings.getbool("FRONTIER_RECRAWL")
        reruns = recrawls or self._crawler.settings.getbool("FRONTIER_RERUN_START")
        is_over = self.session.begin(self._committer.was_finished, reruns)
        if is_over and reruns:
            self._committer.begin_round()
        self._committer.note_start(spider_version(self._crawler.spider), is_over)
        if recrawls:
            self.seen.round = self._committer.round

    def refresh(self) -> None:
        """Look for requests that were queued from outside the crawl."""
        self._committer.refresh()

    # Requests and items on their way in

    def enqueue(self, lease: JobLease, request: Request, is_replacement: bool) -> bool:
        """Pass a request through the scheduler, as a lease's output; False if it is filtered."""
        outer = self._parent, self._is_replacement
        self._parent, self._is_replacement = lease, is_replacement
        try:
            return self._enqueue(request) is not False
        except Exception as error:
            self._crawler.report_failure(f"Could not queue {request}", Failure(error))
            self._lose(lease, "request", request.url, "not queued", repr(error))
            return True  # It was not filtered, and must not be counted so.
        finally:
            self._parent, self._is_replacement = outer

    def push(self, request: Request) -> None:
        parent = self._parent
        replaced, self._is_replacement = parent if self._is_replacement else None, False
        self._number = max(self._number, self._committer.last_id) + 1
        slot = self._key_of(request)
        rank = rank_of(request.priority, self._order.turn(request, self._number))
        data = self._encode(request, replaced)
        keys = self.seen.take_keys(stored=data is not None)
        if data is None:
            lease = self._unstored_lease(request, parent, replaced, keys)
            self._stats.inc_value("scheduler/enqueued/memory")
            self._prefetch(lease, slot, rank)
            return
        output = Output(parent, data, keys, request, str(slot), rank)
        self._stats.inc_value(self._enqueued)
        self._prefetcher.expect(slot, request.priority)
        if replaced:
            replaced.replacement = output
        else:
            self._leases.add(output)

    def _encode(self, request: Request, replaced: JobLease | None) -> bytes | None:
        if replaced and not replaced.stored:
            return None  # Its items must keep the keys that those of the first try would have.
        origin = replaced.replay_keys.identity if replaced and replaced.replayed else b""
        try:
            return self._codec.encode(request, origin)
        except Unstorable as error:
            self._stats.inc_value("scheduler/unserializable")
            field = error.path or "class"
            if field not in self._warned or self._crawler.settings.getbool("SCHEDULER_DEBUG"):
                self._warned.add(field if len(self._warned) < 100 else "")
                logger.log(
                    logging.WARNING if self.session.store.local else logging.ERROR,
                    "Cannot store %s: its %s %s. It runs in this process, and the request that "
                    "led to it stays unfinished until then. SCHEDULER_DEBUG logs every such case.",
                    *(request, field, error),
                )
            return None

    def _unstored_lease(
        self,
        request: Request,
        parent: JobLease | None,
        replaced: JobLease | None,
        keys: tuple[bytes, ...],
    ) -> JobLease:
        replay_keys: ReplayKeys[Output] | None = None
        if replaced:
            replay_keys = replaced.replay_keys
        elif keys:
            replay_keys = ReplayKeys(b"".join(keys))
        elif parent:
            replay_keys = parent.replay_keys.child(parent.replay_keys.group(group_name(request)))
        lease = JobLease(self._leases, request, replay_keys=replay_keys)
        # engine.crawl() does not say which callback called it, so it may be any.
        lease.hold((parent,) if parent else self._leases.running)
        return lease

    def wait_for_room(self) -> Deferred[None] | None:
        return self._committer.wait_for_room()

    def pack_item(self, lease: JobLease, item: Any) -> bytes | None:
        """The stored form of an item; None, once recorded as lost, if it has none."""
        url = lease.request.url if lease.request else ""
        try:
            data = pack_item(item, self.session.store.local)
        except ValueError as error:
            self._crawler.report_failure(str(error))
            self._lose(lease, "item", url, "not stored", str(error))
            return None
        try:
            for check in self.item_log.checks:
                check(item)
        except Exception as error:
            reason = error.reason if isinstance(error, RequestLost) else None
            self._lose(lease, "item", url, reason or type(error).__name__, str(error))
            return None
        return data

    def _lose(self, lease: JobLease, kind: str, url: str, cause: str, message: str) -> None:
        """Record a loss of the job's own, and list the leased request as failed by it."""
        loss = self._crawler.outcomes.fail(kind, url, RequestLost(message, reason=cause))
        assert loss is not None
        lease.lose(loss)

    # The store's replies

    def refused(self, output: Output) -> None:
        """The store already had this output."""
        if output.request is not None:
            self._count_enqueued(-1)
            reason = _ALREADY_STORED if output.group else "duplicate"
            self._crawler.outcomes.filter("request", reason)
        if output.request is not None and not output.group:
            self._on_duplicate(output.request)
        else:
            self._stats.inc_value("job/already_stored")

    def resent(self, output: Output) -> None:
        """An output that was refused turned out to be new after all."""
        self._stats.inc_value("job/already_stored", -1)
        if output.request is not None:
            self._count_enqueued(1)
            self._crawler.outcomes.unfilter("request", _ALREADY_STORED)

    def _count_enqueued(self, change: int) -> None:
        self._stats.inc_value("scheduler/enqueued", change)
        self._stats.inc_value(self._enqueued, change)

    def leased(self, stored: StoredRequest) -> None:
        """The store has leased this request to the worker."""
        if stored.crashes >= self._max_crashes:
            reason = f"{stored.crashes} workers died while they held it (FRONTIER_MAX_CRASHES)"
            self._set_aside(stored, reason)
            return
        try:
            request, origin = self._codec.decode(stored.data)
            slot = self._key_of(request)
        except Exception as error:
            self._set_aside(stored, f"It cannot be rebuilt: {type(error).__name__}: {error}")
            return
        lease = self._leases.held[stored.id] = JobLease(self._leases, request, stored, origin)
        self._prefetch(lease, slot, stored.rank)

    def _prefetch(self, lease: JobLease, slot: str, rank: bytes) -> None:
        lease.slot, lease.rank = slot, rank
        self._prefetcher.receive(lease)
        if self._claims:
            self._claims.add(slot)

    def _set_aside(self, stored: StoredRequest, reason: str) -> None:
        self._stats.inc_value("job/set_aside")
        url = stored_url(stored.data)
        logger.error("Set aside %s. %s. `crawlkit job retry` queues it again.", url, reason)
        lease = self._leases.held[stored.id] = JobLease(self._leases, None, stored)
        self._lose(lease, "request", url, "set aside", reason)
        lease.finish(None)

    # Requests on their way out

    def pop(self) -> Request | None:
        if self._start_is_due:
            # Callbacks may rely on what the spider's start sets up, so it goes first.
            self._start_is_due = False
            return None
        lease = self._committer.next_lease()
        if lease is None:
            return None
        self._stats.inc_value(self._dequeued if lease.stored else "scheduler/dequeued/memory")
        request: Request = lease.request
        if self._has_engine:
            self._popped[id(request)] = lease
        else:
            lease.finish(None)
        return request

    def lease(self, request: Request) -> JobLease:
        # A subclass of the scheduler may have swapped the request for another.
        lease = self._popped.pop(id(request), None)
        if lease is None:
            lease = self._popped.popitem()[1] if self._popped else JobLease(self._leases, request)
        self._leases.running.add(lease)
        return lease

    def number_of(self, request: Request) -> int | None:
        """The id in the store of a request that is running. It has the same in every run."""
        leases = (lease for lease in self._leases.running if lease.request is request)
        return next((lease.stored.id for lease in leases if lease.stored), None)

    def start_lease(self) -> JobLease:
        self._has_engine = self._start_is_due = True
        replay_keys: ReplayKeys[Output] = ReplayKeys(b"start %d" % self._committer.round)
        self._leases.start = JobLease(self._leases, replay_keys=replay_keys)
        return self._leases.start

    def slot_freed(self, key: str) -> None:
        self._prefetcher.waiting.slot_freed(key)
        if self._claims:
            self._prefetcher.refill_if_empty(key)

    def has_pending(self) -> bool:
        if not self._leases.running:
            while self._popped:  # A subclass of the scheduler has dropped these.
                self._popped.popitem()[1].finish(None)
        return self._committer.has_pending()

    def needs_backout(self) -> bool:
        return self._committer.holds_back_start()

    def __len__(self) -> int:
        return self._committer.queued + self._prefetcher.waiting.size + self._prefetcher.incoming

    def close(self, reason: str) -> Deferred[None]:
        return Deferred.fromCoroutine(self._close(reason))

    async def _close(self, reason: str) -> None:
        await self._committer.finish(reason)
        await self.session.closing(reason)
        await self._count_ended()
        if self._has_engine:
            # Feeds still read the items, and the spider may change its state as it closes.
            self._crawler.signals.connect(self.leave, signals.engine_stopped)
        else:
            await self.leave()

    async def _count_ended(self) -> None:
        """Put the job's totals in the account, so that what earlier runs lost still counts."""
        store, status = self.session.store, self.session.status
        with suppress(StoreError):  # Then the totals are those at the start.
            status = await self.session.call(store.status)
        outcomes = self._crawler.outcomes
        outcomes.job_failed = status.failed + len(self._leases.start_losses.stored)
        outcomes.job_done = status.done

    def leave(self) -> Deferred[None]:
        """Save the state once more, and let go of the job."""
        return Deferred.fromCoroutine(self._committer.leave())
