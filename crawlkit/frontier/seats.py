"""A worker's claims on download slots, by which limits for a host hold across all workers.

A slot with no delay is shared: each request at hand or in flight takes one of its seats. A slot
with a delay belongs to one worker at a time, whose downloader paces it as in any crawl, and who
keeps it until the gap after its last request has passed.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any

from crawlkit.frontier.outbox import JobLease
from crawlkit.frontier.store import WHOLE_SLOT, Wish

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

logger = logging.getLogger(__name__)

KNOWN_SLOTS = 10_000


class Seats:
    """Works out the seats that a worker holds from the state of its downloader."""

    def __init__(self, downloader: Any, crawler: Crawler) -> None:
        self._downloader = downloader
        self._clock = crawler.reactor
        self._obeys_robots = crawler.settings.getbool("ROBOTSTXT_OBEY")
        self._held: set[str] = set()
        self._known: set[str] = set()  # Slots past their robots.txt, which may set a delay.
        self._by_address = bool(crawler.settings.getint("CONCURRENT_REQUESTS_PER_IP"))
        self._addresses: dict[str, str] = {}  # The slot that paces a host's requests, if another.
        if self._by_address:
            logger.warning(
                "Across workers, CONCURRENT_REQUESTS_PER_IP and the delay hold for each host name. "
                "Hosts that share an address share these limits only within a worker."
            )

    def enter(self, slot: str) -> None:
        """A request for the slot has come to hand."""
        self._held.add(slot)

    def note(self, running: Iterable[JobLease], ended: list[JobLease]) -> None:
        """Learn what the requests that have left show of their slots."""
        if len(self._known) >= KNOWN_SLOTS:
            self._known &= self._held
        self._known.update(lease.slot for lease in ended)
        for lease in chain(running, ended) if self._by_address else ():
            if lease.slot in self._held and lease.request is not None:
                key = self._downloader.get_slot_key(lease.request)
                if key != lease.slot:
                    self._addresses[lease.slot] = key

    def limit(self, wish: Wish) -> None:
        """Add the slots' concurrency to a wish."""
        limits = self._downloader.slot_limits
        wish.limit = limits("")[0]
        wish.limits = {str(slot): limits(slot)[0] for slot in self._downloader.per_slot_settings}

    def claims(self, at_hand: Mapping[str, int]) -> dict[str, int]:
        """The seats held now, given how many requests wait at hand for each slot."""
        claims = {}
        for slot in list(self._held):
            busy = at_hand.get(slot, 0) + self._downloader.load(slot)
            if self._rest(slot) > 0 or (busy and self._may_have_delay(slot)):
                claims[str(slot)] = WHOLE_SLOT
            elif busy:
                claims[str(slot)] = busy
            else:
                self._held.remove(slot)
                self._addresses.pop(slot, None)
        return claims

    def linger(self) -> float:
        """For how long the seats must stay taken if the worker leaves now."""
        return max([0, *map(self._rest, self._held)])

    def _rest(self, slot: str) -> float:
        state = self._downloader.slots.get(self._addresses.get(slot, slot))
        return float(state.next_departure() - self._clock.seconds()) if state else 0

    def _may_have_delay(self, slot: str) -> bool:
        is_unknown = self._obeys_robots and slot not in self._known
        return is_unknown or self._downloader.slot_limits(slot)[1] > 0
