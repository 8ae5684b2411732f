"""Write a feed as its items are scraped."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import Any

from twisted.internet.defer import Deferred, DeferredList

from crawlkit.extensions.feedexport.feed import Feed
from crawlkit.extensions.feedexport.slot import FeedSlot

_FLUSH_SECONDS = 1.0
_BATCHES_IN_STORAGE = 8


class LiveWriter:
    """Takes one feed through its batches."""

    def __init__(self, feed: Feed, new_slot: Callable[[Feed], FeedSlot]) -> None:
        self.feed = feed
        self.slot: FeedSlot | None = None
        self._new_slot = new_slot
        self._timer: Any = None
        self._storing: list[Deferred[Any]] = []

    async def open(self) -> None:
        slot = self._new_slot(self.feed)
        await slot.open_patiently(0 if slot.overwrites else None)
        self.slot = slot

    def write(self, item: Any) -> Deferred[Any] | None:
        """Returns a Deferred to wait for when batches fill faster than they are stored."""
        slot = self.slot or self._next_batch()
        if slot is None:
            return None
        try:
            slot.write(item)
        except OSError as error:
            self._retire(slot.fail(error))
            return None
        if slot.is_full():
            self._retire(slot.store())
            if len(self._storing) > _BATCHES_IN_STORAGE:
                return DeferredList(self._storing[:1])
        elif self._timer is None and slot.itemcount:
            self._timer = self.feed.crawler.reactor.callLater(_FLUSH_SECONDS, self._flush)
        return None

    def _next_batch(self) -> FeedSlot | None:
        if self.feed.broken:
            self.feed.crawler.stats.inc_value("feedexport/unwritten_item_count")
            return None
        try:
            slot = self._new_slot(self.feed)
            slot.open(0 if slot.overwrites else None)
        except Exception as error:
            self.feed.give_up(self.feed.template, error)
            return None
        self.slot = slot
        return slot

    def _flush(self) -> None:
        self._timer = None
        assert self.slot
        try:
            self.slot.output.flush()
        except OSError as error:
            self._retire(self.slot.fail(error))

    def _retire(self, ending: Coroutine[Any, Any, Any]) -> None:
        self.slot = None
        if self._timer:
            self._timer.cancel()
            self._timer = None
        storing = Deferred.fromCoroutine(ending)
        self._storing.append(storing)
        storing.addCallback(lambda _: self._storing.remove(storing))

    async def close(self) -> None:
        if self.slot and self.slot.is_worth_storing():
            self._retire(self.slot.store())
        self.discard()
        await DeferredList(list(self._storing))

    def discard(self) -> None:
        if self.slot:
            self.slot.output.discard()
            self.slot = None
