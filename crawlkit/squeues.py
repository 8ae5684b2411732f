"""The queue classes that settings name to choose between depth-first and breadth-first order.

The scheduler reads `step` from these exact classes and orders requests itself. It builds
queues only when a setting names a class of the user's own.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler


class _MemoryQueue:
    step: int

    def __init__(self) -> None:
        self.q: deque[Any] = deque()

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Any:
        return cls()

    def push(self, request: Any) -> None:
        self.q.append(request)

    def pop(self) -> Any:
        if not self.q:
            return None
        return self.q.popleft() if self.step > 0 else self.q.pop()

    def peek(self) -> Any:
        return self.q[0 if self.step > 0 else -1] if self.q else None

    def close(self) -> None:
        self.q.clear()

    def __len__(self) -> int:
        return len(self.q)


class FifoMemoryQueue(_MemoryQueue):
    """Oldest first: breadth-first order."""

    step = 1


class LifoMemoryQueue(_MemoryQueue):
    """Newest first: depth-first order."""

    step = -1


class PickleFifoDiskQueue:
    """Asks a job for breadth-first order. The job's store holds the requests."""

    step = 1


class PickleLifoDiskQueue:
    """Asks a job for depth-first order. The job's store holds the requests."""

    step = -1


MarshalFifoDiskQueue = PickleFifoSQLiteQueue = MarshalFifoSQLiteQueue = PickleFifoDiskQueue
MarshalLifoDiskQueue = PickleLifoSQLiteQueue = MarshalLifoSQLiteQueue = PickleLifoDiskQueue
