"""Read a spider's output a slice of time at a go, and hand each request and item on."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from crawlkit.core.output import is_async, is_item, is_stream
from crawlkit.frontier.base import Lease
from crawlkit.http import Request
from crawlkit.utils.defer import as_deferred

if TYPE_CHECKING:
    from crawlkit.core.scraper import Scraper

logger = logging.getLogger(__name__)

#: Seconds for which the engine may keep the reactor before it lets others run.
TIME_SLICE = 0.008
# Nothing is sent in the middle of a callback's output, so that siblings leave by priority and a
# request can be changed after its `yield`. Only an output that goes on past these is cut into.
UNBROKEN_SLICES = 12
UNBROKEN_ASYNC_OUTPUTS = 200


class Drain:
    """The output of one callback, errback or start. It is done when its items are, too."""

    #: What the output came from: a Response, a Failure, or None for the start.
    source: Any = None
    led_from: str | None = None
    failure: Failure | None = None
    stopped = False
    unfinished = False
    #: Since when the output has been flowing. Set only for one that is long or asynchronous.
    flowing_since: float | None = None
    _iterator: Iterator[Any] | None = None
    _waiting_on: Deferred[Any] | None = None
    _gate: Deferred[None] | None = None
    #: Fires when the job has caught up with storing the output.
    _room: Deferred[None] | None = None
    _items_pending = 0
    _slices = 0
    _paused = False
    _exhausted = False

    def __init__(self, scraper: Scraper, lease: Lease | None) -> None:
        self.scraper = scraper
        self.lease = lease
        self.streams: deque[Any] = deque()

    def report(self, failure: Failure) -> None:
        """Deal with an exception that came out of a stream."""
        raise NotImplementedError

    def done(self) -> None:
        raise NotImplementedError

    def must_pause(self) -> bool:
        return (
            self.stopped
            or self._room is not None
            or self._items_pending >= self.scraper.concurrent_items
        )

    def resume(self) -> None:
        """Go on, if the reason for a pause has passed."""
        if self._paused and (self.stopped or not self.must_pause()):
            self._paused = False
            self.scraper.make_ready(self)

    def stop(self) -> None:
        """Read no further than the output that is being made, and leave the lease unfinished."""
        self.stopped = True
        if self._room is not None:
            self._room.cancel()
        self.resume()

    def cancel(self) -> None:
        """`stop`, without waiting for that output."""
        self.stop()
        if self._waiting_on is not None and self._gate is None:
            self._waiting_on.cancel()

    def advance(self, deadline: float) -> bool:
        """Read until the output ends, waits or runs into `deadline`. Say if requests may leave."""
        if self._gate is not None:
            gate, self._gate = self._gate, None
            gate.callback(None)
            return True
        now, take = self.scraper.now, self.take
        while not self.stopped and (self._iterator is not None or self.streams):
            try:
                if self._iterator is None:
                    stream = self.streams.popleft()
                    if isinstance(stream, Deferred) or is_async(stream):
                        self._wait_for(stream)
                        return True
                    self._iterator = iter(stream)
                for output in self._iterator:
                    take(output)
                    if self.must_pause() or now() > deadline:
                        return self._break_off()
            except BaseException:  # Such as sys.exit() in a callback, which Scrapy only logs.
                self.report(Failure())
            self._iterator = None
            if self.streams and now() > deadline:
                return self._break_off()
        self._abandon_streams()
        self._exhausted = True
        if not self._items_pending:
            self.done()
        return True

    def _break_off(self) -> bool:
        self._note_flow()
        self._ask_for_room()
        self._slices += 1
        if self.must_pause() or self._slices > UNBROKEN_SLICES:
            self._pause()
            return True
        self.scraper.queue.appendleft(self)
        return False

    def _note_flow(self) -> None:
        if self.flowing_since is None:
            self.flowing_since = self.scraper.now()

    def _ask_for_room(self) -> None:
        if self.lease is not None and self._room is None and not self.stopped:
            self._room = self.lease.wait_for_room()
            if self._room is not None:
                self._room.addBoth(self._has_room)

    def _has_room(self, _: object) -> None:
        self._room = None
        self.resume()

    def _abandon_streams(self) -> None:
        self._iterator = None
        while self.streams:
            stream = self.streams.pop()
            if isinstance(stream, Deferred):
                stream.addErrback(lambda failure: None).cancel()

    def _pause(self) -> None:
        self._paused = True
        self.resume()
        self.scraper.wake()

    def _wait_for(self, stream: Any) -> None:
        if not isinstance(stream, Deferred):
            stream = as_deferred(self._read_async(stream), self.scraper.reactor)
        self._waiting_on = stream
        stream.addBoth(self._waited)

    def _waited(self, result: Any) -> None:
        self._waiting_on = None
        if not isinstance(result, Failure):
            self.streams.appendleft(result)
        elif not self.stopped:
            self.report(result)
        self.scraper.make_ready(self)

    async def _read_async(self, stream: Any) -> tuple[()]:
        now = self.scraper.now
        deadline, count = now() + TIME_SLICE, 0
        async for output in stream:
            self.take(output)
            if not count:
                self._note_flow()
            count += 1
            if self.must_pause() or (count > UNBROKEN_ASYNC_OUTPUTS and now() > deadline):
                gate = self._gate = Deferred()
                self._ask_for_room()
                self._pause()
                await gate
                deadline = now() + TIME_SLICE
            if self.stopped:
                break
        return ()

    def take(self, output: Any) -> None:
        if isinstance(output, Request):
            if self.led_from is not None and output.led_from != "public":
                output.led_from = self.led_from
            try:
                self.scraper.schedule(output, self.lease)
            except Exception:
                self._could_not_store(Failure(), output)
        elif type(output) is dict or (output is not None and is_item(output)):
            keep = None if self.lease is None else self._keep
            pending = self.scraper.items.process(output, self.source, keep)
            if pending is not None:
                self._items_pending += 1
                pending.addBoth(self._item_done)
        elif output is not None:
            self.scraper.stats.inc_value("spider_output_invalid_count")
            logger.error(
                "Spider must return request, item, or None, got %r in %s%s",
                type(output).__name__,
                getattr(self.source, "request", "the start requests"),
                ". To yield each of its values, use `yield from`" if is_stream(output) else "",
                extra={"spider": self.scraper.spider},
            )

    def _keep(self, item: Any) -> None:
        try:
            if self.lease is not None:
                self.lease.keep(item)
        except Exception:
            self._could_not_store(Failure(), "an item")

    def _could_not_store(self, failure: Failure, what: Any) -> None:
        self.unfinished = True
        self.scraper.crawler.report_failure(f"Could not queue or store {what}", failure)

    def _item_done(self, result: Any) -> Any:
        self._items_pending -= 1
        if self._exhausted and not self._items_pending:
            self.done()
        else:
            self.resume()
        return result

    def finish_lease(self) -> None:
        if self.lease is not None and not (self.stopped or self.unfinished):
            try:
                self.lease.finish(self.failure)
            except Exception:
                self._could_not_store(Failure(), "a finished request")
