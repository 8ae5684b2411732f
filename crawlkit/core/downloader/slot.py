"""The requests bound for one host, and the pace at which they may leave."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from twisted.internet.defer import Deferred

from crawlkit.http import Request


class Fetch:
    """One request's stay in the downloader."""

    __slots__ = ("admitted_by", "outcome", "parked", "request", "turn")

    outcome: Deferred[Any]

    def __init__(self, request: Request, admitted_by: Slot) -> None:
        self.request = request
        #: The slot whose room the request takes up, if any.
        self.admitted_by: Slot | None = admitted_by
        #: Fires when the request may leave; None unless it is waiting for that.
        self.turn: Deferred[None] | None = None
        #: Whether it waits without counting against CONCURRENT_REQUESTS.
        self.parked = False


class Slot:
    """`concurrency` and `delay` may be changed while the crawl runs."""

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
        self.admitted: set[Fetch] = set()
        self.queue: deque[Fetch] = deque()
        self.running: set[Fetch] = set()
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
        return not (self.admitted or self.queue or self.running)

    def close(self) -> None:
        if self.latercall is not None:
            self.latercall.cancel()
            self.latercall = None

    def __repr__(self) -> str:
        return f"<Slot {self.key!r} concurrency={self.concurrency} delay={self.delay:.2f}>"
