"""The client's timers: many deadlines on one, and a time budget for each turn of the reactor."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from math import inf
from typing import Any, Generic, TypeVar

from twisted.internet.interfaces import IDelayedCall, IReactorTime

from crawlkit.utils.reactor import call_soon

T = TypeVar("T")
#: The time that one budget's jobs may take in one turn.
BUDGET_SECONDS = 0.002


class Deadlines(Generic[T]):
    """Call `expire` with each job that is still here when its time is up.

    Nearly every job leaves in time, so adding and removing one costs no more than a dict entry.
    The timer is moved only for a deadline earlier than all the others.
    """

    def __init__(self, clock: IReactorTime, expire: Callable[[T], object]) -> None:
        self._clock = clock
        self._expire = expire
        self._due: dict[T, float] = {}
        self._timer: IDelayedCall | None = None
        self._timer_due = inf

    def __len__(self) -> int:
        return len(self._due)

    def add(self, job: T, due: float) -> None:
        """Watch `job` until the clock reads `due`, which may be infinite."""
        self._due[job] = due
        if due < self._timer_due:
            self._set_timer(due)

    def remove(self, job: T) -> None:
        self._due.pop(job, None)

    def clear(self) -> list[T]:
        """Stop the timer, and return the jobs that were being watched."""
        jobs = list(self._due)
        self._due.clear()
        self._set_timer(inf)
        return jobs

    def _set_timer(self, due: float) -> None:
        if self._timer is not None and self._timer.active():
            self._timer.cancel()
        self._timer = None
        self._timer_due = due
        if due < inf:
            self._timer = self._clock.callLater(
                max(0, due - self._clock.seconds()), self._expire_due
            )

    def _expire_due(self) -> None:
        now = max(self._clock.seconds(), self._timer_due)
        late = [job for job, due in self._due.items() if due <= now]
        self._set_timer(min((due for due in self._due.values() if due > now), default=inf))
        for job in late:
            if self._due.pop(job, None) is not None:  # An earlier expiry may have removed it.
                self._expire(job)


class TimeBudget:
    """Runs small jobs in order, from the next turn on, and only so many in each turn."""

    def __init__(self, clock: Any) -> None:
        self._clock = clock
        self._jobs: deque[Callable[[], object]] = deque()
        self._timer: Any = None

    def add(self, job: Callable[[], object]) -> None:
        self._jobs.append(job)
        if self._timer is None:
            self._timer = call_soon(self._clock, self._run)

    def clear(self) -> None:
        self._jobs.clear()
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _run(self) -> None:
        self._timer = None
        now, jobs = self._clock.seconds, self._jobs
        deadline = now() + BUDGET_SECONDS
        try:
            while jobs and now() <= deadline:
                jobs.popleft()()
        finally:
            if jobs and self._timer is None:
                self._timer = call_soon(self._clock, self._run)
