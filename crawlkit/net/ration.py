"""Spread many small jobs over turns of the reactor."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

#: The time spent on one ration's jobs in one turn.
SECONDS = 0.002


class Ration:
    """Runs jobs in order, from the next turn on."""

    def __init__(self, clock: Any) -> None:
        self._clock = clock
        self._jobs: deque[Callable[[], object]] = deque()
        self._timer: Any = None

    def add(self, job: Callable[[], object]) -> None:
        self._jobs.append(job)
        if self._timer is None:
            self._timer = self._clock.callLater(0, self._run)

    def clear(self) -> None:
        self._jobs.clear()
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _run(self) -> None:
        self._timer = None
        now, jobs = self._clock.seconds, self._jobs
        deadline = now() + SECONDS
        try:
            while jobs and now() <= deadline:
                jobs.popleft()()
        finally:
            if jobs and self._timer is None:
                self._timer = self._clock.callLater(0, self._run)
