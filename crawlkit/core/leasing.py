"""What the engine offers a scheduler beyond Scrapy's interface: fair slots and leases."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from twisted.internet.defer import Deferred
    from twisted.python.failure import Failure

    from crawlkit.http import Request


class Lease(Protocol):
    """The engine's hold on one stored request, or on the spider's start.

    It ends with `hand_over`, with `finish`, or with the scheduler's `close`, which leaves
    every open lease unfinished. A method that raises is logged, and the lease never finishes.
    """

    def enqueue(self, request: Request) -> bool:
        """Queue a request that the leased one's callback yielded; False if it was refused."""

    def hand_over(self, request: Request) -> bool:
        """Queue a middleware's request in place of the leased one. If False, `finish` follows."""

    def keep(self, item: Any) -> None:
        """Record an item that passed the pipelines, to commit with the lease."""

    def wait_for_room(self) -> Deferred[None] | None:
        """None if more output may come now, or else a Deferred of that, which may be cancelled."""

    def finish(self, failure: Failure | None) -> None:
        """The callback or errback has drained and its items have left the pipelines.

        `failure` is the download error or unhandled callback error, if there was one.
        """


class LeasingScheduler(ABC):
    """A scheduler that knows about download slots and may keep its requests in a store.

    `next_request` gives only a request whose slot has room, by
    `engine.downloader.has_room(engine.downloader.queue_key(request))`. When it has
    requests again for any other reason than a call from the engine, it calls `engine.wake()`.
    While `has_pending_requests` is true the crawl stays open.
    """

    @abstractmethod
    def slot_freed(self, key: str) -> None:
        """A request has left the slot, or stopped waiting in it, so it may have room."""

    @abstractmethod
    def lease(self, request: Request) -> Lease | None:
        """The lease on what `next_request` has just returned; None if nothing is stored."""

    @abstractmethod
    def start_lease(self) -> Lease | None:
        """The lease under which start requests and start items are recorded."""

    @abstractmethod
    def settled(self) -> Deferred[None] | None:
        """The last `open` or `close`, whose Deferred a subclass may have dropped."""

    @abstractmethod
    def needs_backout(self) -> bool:
        """Whether writes are backed up, so that the engine should take no more start requests."""
