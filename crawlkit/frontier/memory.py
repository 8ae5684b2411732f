"""The frontier of a crawl that keeps no job."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from crawlkit.frontier.base import Frontier, Order, Slots
from crawlkit.frontier.slotqueues import SlotQueues

if TYPE_CHECKING:
    from crawlkit.http import Request
    from crawlkit.statscollectors import StatsCollector


class MemoryFrontier(Frontier):
    """Holds the request objects themselves. Nothing outlives the process, so it needs no leases."""

    def __init__(self, slots: Slots, order: Order, stats: StatsCollector) -> None:
        self._slots = slots
        self._order = order
        self._stats = stats
        self._queues: SlotQueues[Request] = SlotQueues(slots, order.by_load)
        self._pushed = 0

    def push(self, request: Request) -> None:
        self._pushed += 1
        turn = self._order.turn(request, self._pushed)
        self._queues.push(self._slots.queue_key(request), request.priority, turn, request)
        self._stats.inc_value("scheduler/enqueued/memory")

    def pop(self) -> Request | None:
        request = self._queues.pop()
        if request is not None:
            self._stats.inc_value("scheduler/dequeued/memory")
        return request

    def slot_freed(self, key: str) -> None:
        self._queues.slot_freed(key)

    def __len__(self) -> int:
        return self._queues.size


class CustomQueueFrontier(Frontier):
    """Leaves the whole order to a user's priority queue, which knows nothing of room in slots."""

    def __init__(self, queue: Any, stats: StatsCollector) -> None:
        self._queue = queue
        self._stats = stats

    def push(self, request: Request) -> None:
        self._queue.push(request)
        self._stats.inc_value("scheduler/enqueued/memory")

    def pop(self) -> Request | None:
        request: Request | None = self._queue.pop()
        if request is not None:
            self._stats.inc_value("scheduler/dequeued/memory")
        return request

    def slot_freed(self, key: str) -> None:
        pass

    def close(self, reason: str) -> None:
        self._queue.close()

    def __len__(self) -> int:
        return len(self._queue)
