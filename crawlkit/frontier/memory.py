"""Requests that wait in memory: the frontier of a crawl with no job, and its queues."""

from __future__ import annotations

from heapq import heapify, heappop, heappush
from types import MethodType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from crawlkit.frontier.base import Frontier, Order, Slots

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
        self._last_methods: tuple[Any, Any] = (None, None)

    def push(self, request: Request) -> None:
        self._share_methods(request)
        self._pushed += 1
        turn = self._order.turn(request, self._pushed)
        self._queues.push(self._slots.queue_key(request), request.priority, turn, request)
        self._stats.inc_value("scheduler/enqueued/memory")

    def _share_methods(self, request: Request) -> None:
        """Each `self.parse` is a new object, which would lengthen every full garbage collection."""
        callback, errback = self._last_methods
        if type(request.callback) is MethodType and request.callback == callback:
            request.callback = callback
        if type(request.errback) is MethodType and request.errback == errback:
            request.errback = errback
        self._last_methods = request.callback, request.errback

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


T = TypeVar("T")

_Head = tuple[int, int, int, str]  # Negated priority, the slot's load, turn, slot.


class SlotQueues(Generic[T]):
    """Gives out the best value whose slot has room, in O(log slots + log values).

    Best means the highest priority, then the least loaded slot, then the lowest turn. Turns
    must be distinct.
    """

    def __init__(self, slots: Slots, by_load: bool) -> None:
        self.queues: dict[str, list[tuple[int, int, T]]] = {}
        self.size = 0
        self._slots = slots
        self._by_load = by_load
        self._changed: set[str] = set()  # Slots whose head is out of date.
        self._heads: dict[str, _Head] = {}
        self._full: set[str] = set()  # Slots that stay out of the heap until freed.
        self._heap: list[_Head] = []  # Also holds outdated heads.

    def push(self, key: str, priority: int, turn: int, value: T) -> None:
        queue = self.queues.get(key)
        if queue is None:
            self.queues[key] = [(-priority, turn, value)]
        else:
            heappush(queue, (-priority, turn, value))
        self.size += 1
        if key not in self._full:
            self._changed.add(key)

    def pop(self) -> T | None:
        if self._changed:
            if len(self.queues) == 1:
                return self._take(self._changed.pop())
            self._update_heads()
        while self._heap:
            head = heappop(self._heap)
            if self._heads.get(head[3]) is head and (value := self._take(head[3])) is not None:
                return value
        return None

    def _take(self, key: str) -> T | None:
        """The best value of a slot, if that has room."""
        self._heads.pop(key, None)
        if not self._slots.has_room(key):
            self._full.add(key)
            return None
        queue = self.queues[key]
        value = heappop(queue)[2]
        self.size -= 1
        if queue:
            self._changed.add(key)
        else:
            del self.queues[key]
        return value

    def slot_freed(self, key: str) -> None:
        if key in self.queues:
            self._full.discard(key)
            self._changed.add(key)

    def remove(self, key: str) -> list[T]:
        """Take out all the values of a slot."""
        queue = self.queues.pop(key)
        self._changed.discard(key)
        self._heads.pop(key, None)
        self._full.discard(key)
        self.size -= len(queue)
        return [value for _, _, value in queue]

    def _update_heads(self) -> None:
        by_load = self._by_load and len(self.queues) > 1
        for key in self._changed:
            rank, turn, _ = self.queues[key][0]
            load = self._slots.load(key) if by_load else 0
            self._heads[key] = head = (rank, load, turn, key)
            heappush(self._heap, head)
        self._changed.clear()
        if len(self._heap) > 2 * len(self._heads) + 32:
            self._heap = list(self._heads.values())
            heapify(self._heap)
