"""What the scheduler asks of a frontier, and what a frontier asks of the downloader."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from twisted.internet.defer import Deferred

    from crawlkit.core.outcomes import Loss
    from crawlkit.http import Request

# Added to a start request's turn, so that it follows the other requests of its priority.
START_OFFSET = 2**52


class Unstorable(ValueError):
    """A value has no stored form. `path` leads to it."""

    def __init__(self, problem: str, path: str = "") -> None:
        super().__init__(problem)
        self.path = path


class Slots(Protocol):
    """The downloader's slots, usually one a host."""

    def get_slot_key(self, request: Request) -> str:
        """The slot that the request would take."""

    def queue_key(self, request: Request) -> str:
        """The same, but with a key of their own for a slot's browser requests."""

    def has_room(self, key: str) -> bool:
        """Whether the slot can take one more request now."""

    def load(self, key: str) -> int:
        """How many requests the slot holds."""


class OneSlot:
    """Stands in for the downloader when a scheduler is used without an engine."""

    def get_slot_key(self, request: Request) -> str:
        return ""

    queue_key = get_slot_key

    def has_room(self, key: str) -> bool:
        return True

    def load(self, key: str) -> int:
        return 0


class Order(NamedTuple):
    """How requests of one priority are ordered. A step is 1 for oldest first, -1 for newest."""

    step: int = -1
    start_step: int | None = 1  # None: start requests are ordered like any other.
    by_load: bool = True  # Prefer the slot that holds the fewest requests.

    @classmethod
    def from_queues(cls, priority_class: Any, queue_class: Any, start_class: Any) -> Order:
        """The order that the queue classes in the `SCHEDULER_*_QUEUE` settings stand for."""
        return cls(
            step=getattr(queue_class, "step", -1),
            start_step=getattr(start_class, "step", None),
            by_load=getattr(priority_class, "by_load", True),
        )

    def turn(self, request: Request, number: int) -> int:
        """The place of the `number`th request to be queued. The lowest leaves first."""
        if self.start_step is not None and request.meta.get("is_start_request"):
            return START_OFFSET + self.start_step * number
        return self.step * number


class Lease(Protocol):
    """The engine's hold on one stored request, or on the spider's start.

    It ends with `hand_over`, `finish` or `give_back`, or with the scheduler's `close`, which leaves
    every open lease unfinished. A method that raises is logged, and the lease never finishes.
    """

    def begin(self) -> None:
        """The callback or errback has run, or is running. This may be said more than once."""

    def set_busy(self, is_busy: bool) -> None:
        """Whether items of the start are in the pipelines. A start may never end, so it says."""

    def enqueue(self, request: Request) -> bool:
        """Queue a request that the leased one's callback yielded; False if it was refused."""

    def hand_over(self, request: Request) -> bool:
        """Queue a middleware's request in place of the leased one. If False, `finish` follows."""

    def keep(self, item: Any) -> bool:
        """Keep an item that passed the pipelines for the commit; False if it was lost instead."""

    def wait_for_room(self) -> Deferred[None] | None:
        """None if more output may come now, or else a Deferred of that, which may be cancelled."""

    def lose(self, loss: Loss) -> None:
        """List a loss under the request, which then ends as failed."""

    def note_passed(self, item: Any, pipelines: Sequence[str]) -> None:
        """An item was lost after it had passed these pipelines."""

    def had_passed(self, item: Any, pipeline: str) -> bool:
        """Whether an earlier try lost this item after the pipeline that now drops it."""

    def give_back(self) -> None:
        """Commit the output so far, and leave the request queued for the next run."""

    def finish(self, loss: Loss | None) -> None:
        """The callback or errback has drained and its items have left the pipelines.

        `loss` is listed as by `lose`, unless it has been.
        """


class Frontier(ABC):
    """The requests that wait their turn. No method blocks."""

    @abstractmethod
    def push(self, request: Request) -> None:
        """Queue a request that passed the duplicate filter."""

    @abstractmethod
    def pop(self) -> Request | None:
        """The best request whose slot has room."""

    @abstractmethod
    def __len__(self) -> int:
        """How many requests are queued."""

    @abstractmethod
    def slot_freed(self, key: str) -> None:
        """A request has left the slot, or the slot's delay has passed."""

    def has_pending(self) -> bool:
        """Whether the crawl must stay open for the frontier's sake."""
        return len(self) > 0

    def lease(self, request: Request) -> Lease | None:
        """The lease on a request just popped; None if the frontier stores nothing."""
        return None

    def start_lease(self) -> Lease | None:
        """The lease on the spider's start; None if the frontier stores nothing."""
        return None

    def needs_backout(self) -> bool:
        """Whether requests come faster than they are stored."""
        return False

    def close(self, reason: str) -> Deferred[None] | None:
        """Commit what is finished and give back the rest."""
        return None
