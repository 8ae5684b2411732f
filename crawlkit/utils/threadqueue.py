"""Do a component's disk work in order, away from the reactor."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from crawlkit.utils.defer import in_thread

T = TypeVar("T")
_Job = tuple[Callable[[], Any], Deferred[Any]]


class ThreadQueue:
    """Runs one job at a time. Those that gather meanwhile share the next thread."""

    def __init__(self, reactor: Any) -> None:
        self._reactor = reactor
        self._waiting: list[_Job] = []
        self._is_busy = False

    def run(self, function: Callable[..., T], *args: Any) -> Deferred[T]:
        """The job is done even if its Deferred is cancelled."""
        result: Deferred[T] = Deferred()
        self._waiting.append((partial(function, *args), result))
        self._start()
        return result

    def _start(self) -> None:
        if self._waiting and not self._is_busy:
            jobs, self._waiting, self._is_busy = self._waiting, [], True
            in_thread(self._reactor, _do, jobs).addCallback(self._done, jobs)

    def _done(self, outcomes: list[Any], jobs: list[_Job]) -> None:
        for outcome, (_, result) in zip(outcomes, jobs, strict=True):
            result.callback(outcome)
        self._is_busy = False
        if hasattr(self._reactor, "callFromThread"):
            self._start()
        elif self._waiting:  # With no threads, jobs that lead to jobs would fill the stack.
            self._reactor.callLater(0, self._start)


def _do(jobs: list[_Job]) -> list[Any]:
    outcomes = []
    for job, _ in jobs:
        try:
            outcomes.append(job())
        except Exception:
            outcomes.append(Failure())
    return outcomes
