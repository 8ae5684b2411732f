"""When a request may leave: each host's slot, and the pacer that keeps to the limits."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from twisted.internet.defer import Deferred

from crawlkit.http import Request

#: The most that one slot parks, since any number of hosts may share an address.
MOST_PARKED = 1000


class Fetch:
    """One request's stay in the downloader."""

    __slots__ = ("admitted_by", "outcome", "parked", "request", "turn")

    outcome: Deferred[Any]

    def __init__(self, request: Request, admitted_by: Slot) -> None:
        self.request = request
        #: The slot whose room the request takes up, if any.
        self.admitted_by: Slot | None = admitted_by
        #: Fires when the request may leave; None unless it is waiting for that.
        self.turn: Deferred[Any] | None = None
        #: Whether it waits without counting against CONCURRENT_REQUESTS.
        self.parked = False


class Slot:
    """The requests bound for one host. `concurrency` and `delay` may be changed at any time."""

    def __init__(
        self, key: str, concurrency: int, delay: float, jitter: float, uniform: Callable[..., float]
    ) -> None:
        self.key = key
        self.concurrency = concurrency
        self.delay = delay
        self.jitter = jitter
        self.min_delay = 0.0
        self.held_until = 0.0
        self.lastseen = float("-inf")
        #: How many responses have come, and the URL of the last.
        self.responses = 0
        self.last_answered = ""
        self.admitted: set[Fetch] = set()
        self.queue: deque[Fetch] = deque()
        self.running: set[Fetch] = set()
        #: How many requests wait in a middleware and have given back their room.
        self.aside = 0
        self.latercall: Any = None
        self._uniform = uniform
        self._stretch = 1.0

    @property
    def active(self) -> set[Request]:
        return {fetch.request for fetch in (*self.admitted, *self.queue, *self.running)}

    @property
    def transferring(self) -> set[Request]:
        return {fetch.request for fetch in self.running}

    @property
    def randomize_delay(self) -> bool:
        return bool(self.jitter)

    @randomize_delay.setter
    def randomize_delay(self, wanted: bool) -> None:
        self.jitter = (self.jitter or 0.5) if wanted else 0

    def free_transfer_slots(self) -> int:
        return self.concurrency - len(self.running)

    def download_delay(self) -> float:
        """The gap between the last departure and the next."""
        return max(self.delay * self._stretch, self.min_delay)

    def next_departure(self) -> float:
        if self.delay or self.min_delay:
            return max(self.held_until, self.lastseen + self.download_delay())
        return self.held_until

    def depart(self, fetch: Fetch, now: float) -> None:
        self.running.add(fetch)
        self.lastseen = now
        if self.delay:
            self._stretch = self._uniform(1 - self.jitter, 1 + self.jitter)

    def is_idle(self) -> bool:
        return not (self.admitted or self.queue or self.running or self.aside)

    def close(self) -> None:
        if self.latercall is not None:
            self.latercall.cancel()
            self.latercall = None

    def __repr__(self) -> str:
        return f"<Slot {self.key!r} concurrency={self.concurrency} delay={self.delay:.2f}>"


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
            if fetch.parked:
                self.unpark(fetch)
            self._running += 1
            slot.depart(fetch, now)
            return None
        turn = fetch.turn = Deferred(lambda _: self._withdraw(fetch, slot))
        slot.queue.append(fetch)
        if len(slot.queue) <= MOST_PARKED:
            self.park(fetch)
        self.release(slot)
        return turn

    def park(self, fetch: Fetch) -> None:
        # Only those that came when their host had room. A scheduler that does not ask for room
        # would otherwise be emptied into one slot.
        home = fetch.admitted_by
        if home and len(home.admitted) <= home.concurrency and not fetch.parked:
            fetch.parked = True
            self.parked += 1

    def unpark(self, fetch: Fetch) -> None:
        self.parked -= fetch.parked
        fetch.parked = False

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
        self.unpark(fetch)
        turn, fetch.turn = fetch.turn, None
        if not slot.queue:
            slot.close()
            self._on_change(slot)
        return turn
