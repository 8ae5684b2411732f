"""The requests that a worker leases ahead, and the download slots that it claims for them."""

from __future__ import annotations

import logging
import struct
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any

from crawlkit.frontier.base import Order, Slots
from crawlkit.frontier.job.leases import JobLease
from crawlkit.frontier.memory import SlotQueues
from crawlkit.frontier.stores.base import SUSPECT_AT, WHOLE_SLOT, LeaseQuery

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.settings import BaseSettings

logger = logging.getLogger(__name__)

_RANK = struct.Struct(">QQ")
_MIDDLE = 2**63

#: The most requests leased at once, which bounds the time that an exchange takes.
MAX_PREFETCH = 400

#: A lone process leases so many times its concurrency. Fewer would mean more commits.
PREFETCH_FACTOR = 8

#: How many slots a worker remembers to be past their robots.txt.
KNOWN_SLOTS = 10_000

_LIMITS = ("CONCURRENT_REQUESTS", "CONCURRENT_REQUESTS_PER_DOMAIN", "DOWNLOAD_DELAY")


def rank_of(priority: int, turn: int) -> bytes:
    """Bytes that sort as requests should leave."""
    if not -_MIDDLE < priority <= _MIDDLE:
        priority = _MIDDLE if priority > 0 else 1 - _MIDDLE
    return _RANK.pack(_MIDDLE - priority, _MIDDLE + turn)


class Prefetcher:
    """Holds a few requests for each of several slots, so that the downloader never waits.

    A slot is refilled once it is empty. Until then, newer requests of the same priority wait in
    the store; one of a higher priority is fetched before anything else leaves.
    """

    def __init__(self, slots: Slots, order: Order, settings: BaseSettings, shared: bool) -> None:
        self.waiting: SlotQueues[JobLease] = SlotQueues(slots, order.by_load)
        #: Whether asking the store could bring something.
        self.wants_more = True
        #: How many requests have been yielded since the last exchange, and the urgent ones.
        self.incoming = 0
        self.urgent: Counter[str] = Counter()
        #: Requests that crashed workers held. They run one at a time, each named to the store.
        self.suspects: deque[JobLease] = deque()
        self._is_shared = shared
        self._limits = {name: settings.getfloat(name) for name in _LIMITS}
        self._is_stale = False  # What waits was leased under other limits.
        self._fit_limits()
        self._lowest: dict[str, int] = {}  # The lowest priority that each slot was given.
        self._empty_slots: set[str] = set()  # Empty slots that the store has not been asked about.
        self._load, self._by_load = slots.load, order.by_load
        self._last_priority = 0
        self._arrivals = 0

    def setting_changed(self, name: str, value: Any) -> None:
        if name in _LIMITS:
            self._limits[name] = value
            self._is_stale = self._is_shared
            self._fit_limits()

    def _fit_limits(self) -> None:
        concurrency, per_host, delay = self._limits.values()
        total = self._concurrency = int(concurrency) or MAX_PREFETCH
        per_slot = max(int(min(per_host, 2) if delay else per_host), 1)
        shared = self._is_shared
        # Workers take only what they can start. With a concurrency of 1 the order is exact.
        self.window = min(total if shared else 1 + PREFETCH_FACTOR * (total - 1), MAX_PREFETCH)
        self._per_slot = (
            self.window if shared else min(1 + PREFETCH_FACTOR * (per_slot - 1), self.window)
        )

    def put(self, lease: JobLease) -> None:
        priority = lease.request.priority
        if priority <= self._lowest.get(lease.slot, priority):
            self._lowest[lease.slot] = priority
        self._arrivals += 1
        turn = _RANK.unpack(lease.rank)[1] << 64 | self._arrivals  # Workers may pick one turn.
        self.waiting.push(lease.slot, priority, turn, lease)

    def receive(self, lease: JobLease) -> None:
        if lease.stored and lease.stored.crashes >= SUSPECT_AT:
            self.suspects.append(lease)
        else:
            self.put(lease)

    def pop(self, can_refill: bool) -> JobLease | None:
        """The next request; None also if the store should be asked first."""
        lease = None if self.urgent else self.waiting.pop()
        if lease is None:
            return None
        # Slow hosts must not take over each place that a fast one frees between refills.
        load = self._load(lease.slot) if can_refill and self._empty_slots and self._by_load else 0
        if load and any(self._load(slot) < load for slot in self._empty_slots):
            self.put(lease)
            return None
        self._last_priority = lease.request.priority
        if lease.slot not in self.waiting.queues:
            del self._lowest[lease.slot]
            self.refill_if_empty(lease.slot)
        return lease

    def refill_if_empty(self, slot: str) -> None:
        """The store may be able to fill this slot, if it is empty."""
        if slot not in self._lowest:
            self.wants_more = True
            if len(self._empty_slots) < self.window:
                self._empty_slots.add(slot)

    def expect(self, slot: str, priority: int) -> None:
        """A request is on its way to the store."""
        self.incoming += 1
        self.refill_if_empty(slot)
        if self.waiting.size and priority > self._lowest.get(slot, self._last_priority):
            self.urgent[slot] += 1
            self.wants_more = True

    def query(self, starved: bool) -> LeaseQuery:
        """What to ask for now. Unless the downloader is `starved`, that is only more variety."""
        has_few_slots = 0 < len(self.waiting.queues) < self._concurrency
        if not (self.wants_more and (starved or self.urgent or has_few_slots)):
            return LeaseQuery()
        overrides = {
            str(slot): min(self.urgent[slot], self._per_slot) for slot in self.waiting.queues
        }
        is_full = not (starved or has_few_slots)
        total = min(self.urgent.total(), self.window) if is_full else self.window
        self.urgent.clear()
        self._empty_slots.clear()
        self.wants_more = False
        return LeaseQuery(total, self._per_slot, overrides, self._concurrency)

    def prefetched(self) -> Counter[str]:
        """How many requests wait here for each slot."""
        counts = Counter(lease.slot for lease in self.suspects)
        counts.update({slot: len(queue) for slot, queue in self.waiting.queues.items()})
        return counts

    def surplus(self) -> list[JobLease]:
        """Take out the stored requests of slots that urgent ones have overfilled, or stale ones."""
        queues = self.waiting.queues
        if self._is_stale:
            self._is_stale, self.wants_more = False, True
            return self._take_stored(list(queues))
        overfull = [slot for slot in self.urgent if len(queues.get(slot, ())) > 2 * self._per_slot]
        return self._take_stored(overfull)

    def expire(self) -> list[JobLease]:
        """Take out every stored request."""
        taken = [*self._take_stored(list(self.waiting.queues)), *self.suspects]
        self.suspects.clear()
        self.wants_more = True
        return taken

    def _take_stored(self, slots: list[str]) -> list[JobLease]:
        taken = []
        for slot in slots:
            del self._lowest[slot]
            taken += self.waiting.remove(slot)
        for lease in taken:
            if not lease.stored:
                self.put(lease)
        return [lease for lease in taken if lease.stored]


class SlotClaims:
    """A worker's claims on download slots, by which limits for a host hold across all workers.

    A slot with no delay is shared: each request that is prefetched or in flight is one claim. A
    slot with a delay belongs to one worker at a time, whose downloader paces it as in any crawl,
    and who keeps it until the gap after its last request has passed.
    """

    def __init__(self, downloader: Any, crawler: Crawler) -> None:
        self._downloader = downloader
        self._clock = crawler.reactor
        self._obeys_robots = crawler.settings.getbool("ROBOTSTXT_OBEY")
        self._held: set[str] = set()
        self._known: set[str] = set()  # Slots past their robots.txt, which may set a delay.
        self._addresses: dict[str, str] = {}  # The slot that paces a host's requests, if another.
        if crawler.settings.getint("CONCURRENT_REQUESTS_PER_IP"):
            logger.warning(
                "Across workers, CONCURRENT_REQUESTS_PER_IP and the delay hold for each host name. "
                "Hosts that share an address share these limits only within a worker."
            )

    def add(self, slot: str) -> None:
        """A request for the slot has been prefetched."""
        self._held.add(slot)

    def observe(self, running: Iterable[JobLease], ended: list[JobLease]) -> None:
        """Learn what the requests that have left show of their slots."""
        if len(self._known) >= KNOWN_SLOTS:
            self._known &= self._held
        self._known.update(lease.slot for lease in ended)
        by_address = getattr(self._downloader, "ip_concurrency", 0)
        for lease in chain(running, ended) if by_address else ():
            if lease.slot in self._held and lease.request is not None:
                key = self._downloader.get_slot_key(lease.request)
                if key != lease.slot:
                    self._addresses[lease.slot] = key

    def add_limits(self, query: LeaseQuery) -> None:
        """Add the slots' concurrency to a query."""
        limits = self._downloader.slot_limits
        query.limit = limits("")[0]
        query.limits = {str(slot): limits(slot)[0] for slot in self._downloader.per_slot_settings}

    def current(self, prefetched: Mapping[str, int]) -> dict[str, int]:
        """The claims held now, given how many requests are prefetched for each slot."""
        claims = {}
        for slot in list(self._held):
            busy = prefetched.get(slot, 0) + self._downloader.load(slot)
            if self._delay_left(slot) > 0 or (busy and self._may_have_delay(slot)):
                claims[str(slot)] = WHOLE_SLOT
            elif busy:
                claims[str(slot)] = busy
            else:
                self._held.remove(slot)
                self._addresses.pop(slot, None)
        return claims

    def linger(self) -> float:
        """For how long the claims must last if the worker leaves now."""
        return max([0, *map(self._delay_left, self._held)])

    def _delay_left(self, slot: str) -> float:
        state = self._downloader.slots.get(self._addresses.get(slot, slot))
        return float(state.next_departure() - self._clock.seconds()) if state else 0

    def _may_have_delay(self, slot: str) -> bool:
        is_unknown = self._obeys_robots and slot not in self._known
        return is_unknown or self._downloader.slot_limits(slot)[1] > 0
