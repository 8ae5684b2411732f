"""The classes that `SCHEDULER_PRIORITY_QUEUE` names.

The scheduler reads `by_load` from these exact classes and orders requests itself. They are
built when a user subclasses them, or supplies the queues that they are made of.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from crawlkit.utils.misc import build_from_crawler

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.http import Request


class _QueueOfQueues:
    def __init__(
        self,
        crawler: Crawler,
        downstream_queue_cls: Any,
        key: str,
        startprios: Iterable[Any] = (),
        *,
        start_queue_cls: Any = None,
    ) -> None:
        self.crawler = crawler
        self.downstream_queue_cls = downstream_queue_cls
        self.start_queue_cls = start_queue_cls
        self.key = key

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Any:
        return cls(crawler, *args, **kwargs)


class ScrapyPriorityQueue(_QueueOfQueues):
    """Highest priority first, whatever the host; start requests last within a priority."""

    by_load = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.queues: dict[int, Any] = {}
        self._starts: dict[int, Any] = {}

    def priority(self, request: Request) -> int:
        """The rank of a request. The lowest leaves first."""
        return -request.priority

    def qfactory(self, key: int) -> Any:
        """A new queue for the requests of one rank."""
        return build_from_crawler(self.downstream_queue_cls, self.crawler, f"{self.key}/{key}")

    def push(self, request: Request) -> None:
        rank = self.priority(request)
        is_start = self.start_queue_cls is not None and request.meta.get("is_start_request")
        table = self._starts if is_start else self.queues
        if rank not in table:
            table[rank] = (
                build_from_crawler(self.start_queue_cls, self.crawler, f"{self.key}/{rank}s")
                if is_start
                else self.qfactory(rank)
            )
        table[rank].push(request)

    def pop(self) -> Any:
        table, rank = self._front()
        if not table:
            return None
        request = table[rank].pop()
        if not len(table[rank]):
            table.pop(rank).close()
        return request

    def peek(self) -> Any:
        table, rank = self._front()
        return table[rank].peek() if table else None

    def close(self) -> list[int]:
        """Close every queue, and return the ranks that still held requests."""
        for queue in self._all():
            queue.close()
        return sorted({*self.queues, *self._starts})

    def __len__(self) -> int:
        return sum(map(len, self._all()))

    def _all(self) -> list[Any]:
        return [*self.queues.values(), *self._starts.values()]

    def _front(self) -> tuple[dict[int, Any], int]:
        rank = min([*self.queues, *self._starts], default=0)
        return (self.queues if rank in self.queues else self._starts), rank


class DownloaderAwarePriorityQueue(_QueueOfQueues):
    """A priority queue for each download slot; the least loaded slot goes first."""

    by_load = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.pqueues: dict[str, ScrapyPriorityQueue] = {}
        self._downloader: Any = self.crawler.engine.downloader
        self._load = getattr(self._downloader, "load", self._active_in)

    def _active_in(self, key: str) -> int:
        slot = self._downloader.slots.get(key)
        return len(slot.active) if slot else 0

    def pqfactory(self, slot: str, startprios: Iterable[int] = ()) -> ScrapyPriorityQueue:
        """A new queue for the requests of one slot."""
        return ScrapyPriorityQueue(
            self.crawler,
            self.downstream_queue_cls,
            f"{self.key}/{slot}",
            start_queue_cls=self.start_queue_cls,
        )

    def push(self, request: Request) -> None:
        slot = self._downloader.get_slot_key(request)
        if slot not in self.pqueues:
            self.pqueues[slot] = self.pqfactory(slot)
        self.pqueues[slot].push(request)

    def pop(self) -> Any:
        if not self.pqueues:
            return None
        slot = min(self.pqueues, key=self._load)
        queue = self.pqueues.pop(slot)
        request = queue.pop()
        if len(queue):
            self.pqueues[slot] = queue  # Now last among equals.
        return request

    def peek(self) -> Any:
        if not self.pqueues:
            return None
        return self.pqueues[min(self.pqueues, key=self._load)].peek()

    def close(self) -> dict[str, list[int]]:
        """Close every queue, and return each slot's ranks that still held requests."""
        return {slot: queue.close() for slot, queue in self.pqueues.items()}

    def __len__(self) -> int:
        return sum(map(len, self.pqueues.values()))
