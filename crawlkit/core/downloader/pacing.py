"""Decide when each request may leave, by its slot's limits and the crawl's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from twisted.internet.defer import Deferred

from crawlkit.core.downloader.slot import Fetch, Slot

#: The most that one slot parks, since any number of hosts may share an address.
MOST_PARKED = 1000


class Pacer:
    """Lets requests leave at once if they may, and otherwise queues them in their slot."""

    def __init__(self, clock: Any, limit: int, on_change: Callable[[Slot], None]) -> None:
        self.limit = limit
        #: Waiting requests that hold up no other host.
        self.parked = 0
        self._clock = clock
        self._on_change = on_change
        self._running = 0
        self._held_by_limit: dict[Slot, None] = {}
        self._releasing = False
        self._to_release: dict[Slot, None] = {}

    def enter(self, fetch: Fetch, slot: Slot) -> Deferred[None] | None:
        """None if `fetch` has left, or else a Deferred that fires when it has."""
        now = self._clock.seconds()
        if (
            not slot.queue
            and len(slot.running) < slot.concurrency
            and self._running < self.limit
            and slot.next_departure() <= now
        ):
            self._running += 1
            slot.depart(fetch, now)
            return None
        turn = fetch.turn = Deferred(lambda _: self._withdraw(fetch, slot))
        slot.queue.append(fetch)
        # Only those that came when their host had room. A scheduler that does not ask for room
        # would otherwise be emptied into one slot.
        home = fetch.admitted_by
        if home and len(home.admitted) <= home.concurrency and len(slot.queue) <= MOST_PARKED:
            fetch.parked = True
            self.parked += 1
        self.release(slot)
        return turn

    def leave(self, fetch: Fetch, slot: Slot) -> None:
        """`fetch` has been downloaded, has failed or was withdrawn."""
        if fetch not in slot.running:
            return
        slot.running.remove(fetch)
        self._running -= 1
        while self._held_by_limit and self._running < self.limit:
            first = next(iter(self._held_by_limit))
            del self._held_by_limit[first]
            self.release(first)
        if slot.queue:
            self.release(slot)

    def release(self, slot: Slot) -> None:
        """Let go what may leave `slot` now. It loops, as a download may end at once."""
        self._to_release[slot] = None
        if self._releasing:
            return
        self._releasing = True
        try:
            while self._to_release:
                self._release(self._to_release.popitem()[0])
        finally:
            self._releasing = False

    def _release(self, slot: Slot) -> None:
        slot.close()
        while slot.queue and len(slot.running) < slot.concurrency:
            now = self._clock.seconds()
            wait = slot.next_departure() - now
            if wait > 1e-6:
                slot.latercall = self._clock.callLater(wait, self._time_is_up, slot)
                return
            if self._running >= self.limit:
                self._held_by_limit[slot] = None
                return
            fetch = slot.queue[0]
            turn = self._withdraw(fetch, slot)
            self._running += 1
            slot.depart(fetch, now)
            turn.callback(None)

    def _time_is_up(self, slot: Slot) -> None:
        slot.latercall = None
        self.release(slot)

    def _withdraw(self, fetch: Fetch, slot: Slot) -> Any:
        slot.queue.remove(fetch)
        self.parked -= fetch.parked
        fetch.parked = False
        turn, fetch.turn = fetch.turn, None
        if not slot.queue:
            slot.close()
            self._on_change(slot)
        return turn
