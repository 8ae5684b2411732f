"""Repeating work for extensions, on the crawl's own clock."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from twisted.internet.task import LoopingCall


def start_repeating(clock: Any, interval: float, work: Callable[[], object]) -> LoopingCall:
    """Call `work` now and then every `interval` seconds."""
    task = LoopingCall(work)
    task.clock = clock
    task.start(interval)
    return task


def stop_repeating(task: LoopingCall | None) -> None:
    """Stop a task, which may never have started or have stopped by itself."""
    if task is not None and task.running:
        task.stop()
