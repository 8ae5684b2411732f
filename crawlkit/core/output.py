"""Read a spider's output a slice of time at a go, and hand each request and item on.

Output comes as streams: iterables and asynchronous iterables, or Deferreds of them.
"""

from __future__ import annotations

import dis
import logging
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from operator import length_hint
from types import CodeType, GeneratorType
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from crawlkit.core.outcomes import ITEM, REQUEST, Loss
from crawlkit.exceptions import RequestLost
from crawlkit.http import Request
from crawlkit.http.reach import hand_down
from crawlkit.http.urls import mask_url
from crawlkit.item import Item
from crawlkit.utils.defer import as_deferred

if TYPE_CHECKING:
    from crawlkit.core.scraper import Scraper
    from crawlkit.frontier.base import Lease

logger = logging.getLogger(__name__)

#: Seconds for which the engine may keep the reactor before it lets others run.
TIME_SLICE = 0.008
# Nothing is sent in the middle of a callback's output, so that siblings leave by priority and a
# request can be changed after its `yield`. Only an output that goes on past these is cut into.
UNBROKEN_SLICES = 12
UNBROKEN_ASYNC_OUTPUTS = 200


class OutputReader:
    """The output of one callback, errback or start. It is done when its items are, too."""

    def __init__(self, scraper: Scraper, lease: Lease | None) -> None:
        self.scraper = scraper
        self.lease = lease
        self.streams: deque[Any] = deque()
        #: What the output came from: a Response, a Failure, or None for the start.
        self.source: Any = None
        self.led_from: str | None = None
        #: The first thing that was lost, of the request and its items.
        self.loss: Loss | None = None
        #: Whether reading was given up before the end.
        self.stopped = False
        #: Whether the lease must stay open, so that a job does the request again.
        self.unfinished = False
        #: Whether it raised `CloseSpider`, so a job keeps its output and does the request again.
        self.interrupted = False
        #: Since when the output has been flowing. Set only for one that is long or asynchronous.
        self.flowing_since: float | None = None
        self.has_yielded = False
        self._iterator: Iterator[Any] | None = None
        self._waiting_on: Deferred[Any] | None = None
        #: What an asynchronous output awaits while it is paused.
        self._gate: Deferred[None] | None = None
        #: Fires when the job has caught up with storing the output.
        self._room: Deferred[None] | None = None
        self._items_pending = 0
        self._slices = 0
        self._paused = False
        self._exhausted = False

    def report(self, failure: Failure) -> None:
        """Deal with an exception that came out of a stream."""
        raise NotImplementedError

    def done(self) -> None:
        raise NotImplementedError

    def refused(self, request: Request) -> None:
        """The scheduler did not take a request of the output."""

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
        if self.lease is not None:
            self.lease.begin()
        now, take = self.scraper.now, self.take
        while not self.stopped and (self._iterator is not None or self.streams):
            try:
                if self._iterator is None:
                    stream = self.streams.popleft()
                    if type(stream) is not GeneratorType and _must_wait(stream):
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
        """Hand on one value: a request to the scheduler, an item to the pipelines."""
        if isinstance(output, Request):
            hand_down(self.led_from, output)
            try:
                if self.scraper.schedule(output, self.lease):
                    self.has_yielded = True
                else:
                    self.refused(output)
            except Exception:
                self._could_not_store(failure := Failure(), output)
                self.lose(Loss.of(REQUEST, output.url, failure.value))
        elif type(output) is dict or (output is not None and is_item(output)):
            self.has_yielded = True
            pending = self.scraper.process_item(output, self.source, self)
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
            self.lose(Loss(ITEM, page_url(self.source), "invalid output", type(output).__name__))

    def lose(self, loss: Loss) -> None:
        """Record a loss. A job lists it, and the request as failed."""
        self.loss = self.loss or loss
        self.scraper.outcomes.lose(loss)
        if self.lease is not None:
            self.lease.lose(loss)

    def keep(self, item: Any) -> bool:
        """Give an item to the job; False if it was lost instead."""
        try:
            return self.lease is None or self.lease.keep(item)
        except Exception:
            self._could_not_store(failure := Failure(), "an item")
            self.lose(Loss.of(ITEM, page_url(self.source), failure.value))
            return False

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
                if self.interrupted:
                    self.lease.give_back()
                else:
                    self.lease.finish(self.loss)
            except Exception:
                self._could_not_store(Failure(), "a finished request")


def page_url(source: Any) -> str:
    """The URL of the Response or Failure that output came from. The start has none."""
    page = getattr(source, "request", None) if isinstance(source, Failure) else source
    return mask_url(getattr(page, "url", ""))


def is_item(value: Any) -> bool:
    if isinstance(value, (dict, Item)):
        return True
    from itemadapter import ItemAdapter  # Slow to import, and most crawls never need it.

    return ItemAdapter.is_item(value)


def is_async(stream: Any) -> bool:
    """Whether `stream` must be read by `async for`, or asks to be."""
    return hasattr(stream, "__aiter__") and (
        not hasattr(stream, "__iter__") or hasattr(stream, "prefers_async")
    )


def _must_wait(stream: Any) -> bool:
    return isinstance(stream, Deferred) or is_async(stream)


def is_stream(value: Any) -> bool:
    """Whether `value` holds outputs, as opposed to being one."""
    if type(value) in (GeneratorType, list) or hasattr(value, "__aiter__"):
        return True
    single = (str, bytes, Mapping)
    return isinstance(value, Iterable) and not isinstance(value, single) and not is_item(value)


def as_stream(result: Any) -> Any:
    """A callback's result as a stream: it may return nothing, one thing or many."""
    if result is None:
        return ()
    return result if is_stream(result) else (result,)


def watch_return(result: Any, request: Request | None = None) -> Any:
    """A method's `result`. Output that a generator returns is a loss, as Python drops it.

    The loss is put down to `request`, so that other output goes on. Without one, it is raised.
    """
    if type(result) is GeneratorType and _returns_value(result.gi_code):
        return _watched(result, request)
    return result


@lru_cache(maxsize=1024)
def _returns_value(code: CodeType) -> bool:
    return any(
        step.opname == "RETURN_VALUE" and (before.opname != "LOAD_CONST" or step.is_jump_target)
        for before, step in pairwise(dis.get_instructions(code))
    )


def _watched(generator: Any, request: Request | None) -> Iterator[Any]:
    recent: deque[Any] = deque(maxlen=1000)  # Some callbacks also return what they have yielded.
    try:
        while True:
            recent.append(next(generator))
            yield recent[-1]
    except StopIteration as end:
        returned = end.value
    last = returned[-1] if isinstance(returned, list | tuple) and returned else returned
    if _is_output(last) and not any(last is value for value in recent):
        error = RequestLost(
            f"{generator.__qualname__} has a `yield`, so Python drops the "
            f"{type(returned).__name__} that it returns. Use `yield` or `yield from` there too",
            reason="output returned by a generator",
        )
        if request is None:
            raise error
        request.given_up = error


def _is_output(value: Any) -> bool:
    """Whether this is a request, an item, or an iterator that was not read to its end."""
    if isinstance(value, GeneratorType):
        return value.gi_frame is not None
    if isinstance(value, Iterator):
        return length_hint(value) > 0
    return value is not None and (isinstance(value, Request) or is_item(value))


async def awaited_stream(pending: Any) -> AsyncIterator[Any]:
    """The stream that an awaitable gives, as an asynchronous one."""
    stream = as_stream(await pending)
    if is_async(stream):
        async for value in stream:
            yield value
    else:
        for value in stream:
            yield value
