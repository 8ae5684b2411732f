"""Repeating work for extensions, on the crawl's own clock."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Repeater:
    """Calls `work` now and then every `interval` seconds, until it is stopped.

    Twisted's LoopingCall would install the global reactor, whatever its clock.
    """

    def __init__(self, clock: Any, interval: float, work: Callable[[], object]) -> None:
        self._clock = clock
        self._interval = interval
        self._work = work
        self._repeat()

    @property
    def running(self) -> bool:
        return bool(self._next.active())

    def stop(self) -> None:
        if self.running:
            self._next.cancel()

    def _repeat(self) -> None:
        self._next = self._clock.callLater(self._interval, self._repeat)
        try:
            self._work()
        except BaseException:
            self.stop()
            raise
