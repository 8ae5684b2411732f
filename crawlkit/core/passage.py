"""One response's way through the spider chain."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from itertools import chain, islice
from types import GeneratorType
from typing import TYPE_CHECKING, Any, NamedTuple

from twisted.internet.defer import Deferred, fail
from twisted.internet.task import deferLater
from twisted.python.failure import Failure

from crawlkit.core.output import as_stream, buffered, is_async, is_stream
from crawlkit.exceptions import InvalidOutput
from crawlkit.http import Request, Response
from crawlkit.middleware.hooks import Hook
from crawlkit.utils.asyncgen import as_async_generator
from crawlkit.utils.defer import maybe_deferred_to_future

if TYPE_CHECKING:
    from crawlkit.core.spidermw import SpiderMiddlewareManager

#: Calls the request's callback with a response, or its errback with a failure.
SpiderCall = Callable[[Request, Any, Any], Any]

#: The most outputs in one stream, where the chain allows. The reader can stop for others only
#: when it gets something or a stream ends, and the chain may drop a great many requests in a row.
PART = 500
BUFFERING = (
    "gets asynchronous output downgraded to a non-async iterable, so none of that moves on until "
    "its callback has ended. Add process_spider_output_async to avoid the wait."
)


class Stage(NamedTuple):
    """One middleware's part in the way down."""

    plain: Hook | None
    asynchronous: Hook | None
    on_exception: Hook | None
    #: False for a built-in that would only pass an exception on, and so needs no watch before it.
    notices_errors: bool


class Passage:
    """Fills `streams` with the output of the chain, to be read in order.

    A stream is an iterable, an asynchronous one, or a Deferred of either. Streams are lazy, and
    reading one may add more: the output of an exception hook follows what was already yielded.
    An exception that no hook handles comes out of the stream.
    """

    __slots__ = ("_declined", "_manager", "_response", "_spider", "refusal", "streams")

    def __init__(self, manager: SpiderMiddlewareManager, response: Response, spider: Any) -> None:
        self.streams: deque[Any] = deque()
        #: What an input hook raised, if one did.
        self.refusal: Failure | None = None
        self._manager = manager
        self._response = response
        self._spider = spider
        self._declined: tuple[BaseException | None, ...] = ()

    def begin(self, call: SpiderCall, request: Request) -> None:
        try:
            first = self._first_stream(call, request)
        except BaseException:
            first = fail()
        self.streams.appendleft(first)

    def _first_stream(self, call: SpiderCall, request: Request) -> Any:
        try:
            result = self._ascend(0, call, request)
        except Exception:
            return self._recover(Failure(), 0)
        if isinstance(result, Deferred):
            return result.addCallbacks(self._called, self._recover, errbackArgs=(0,))
        return self._called(result)

    def _called(self, result: Any) -> Any:
        stream = as_stream(result)
        if is_async(stream):
            stream = self._with_breaks(stream)
        elif self._manager.takes_parts:
            values = iter(stream)
            stream = chain(islice(values, PART), self._end_part(values))
        return self._descend(stream, 0)

    async def _with_breaks(self, stream: Any) -> AsyncIterator[Any]:
        crawler, count = self._manager.crawler, 0
        async for value in stream:
            yield value
            count += 1
            if count % PART == 0 and crawler is not None:
                await maybe_deferred_to_future(deferLater(crawler.reactor, 0))

    def _end_part(self, values: Iterator[Any]) -> Iterator[Any]:
        for value in values:
            yield value
            self.streams.appendleft(self._called(values))
            return

    def _ascend(self, start: int, call: SpiderCall, request: Request) -> Any:
        hooks = self._manager.input_hooks
        for index in range(start, len(hooks)):
            try:
                result = hooks[index].call(self._response, self._spider)
            except BaseException:
                return self._refused(Failure(), call, request)
            if result is not None:
                result = self._manager.as_deferred(result)
                if not isinstance(result, Deferred):
                    return self._accepted(result, index, call, request)
                return result.addCallbacks(
                    self._accepted,
                    self._refused,
                    callbackArgs=(index, call, request),
                    errbackArgs=(call, request),
                )
        return self._manager.as_deferred(call(request, self._response, self._spider))

    def _accepted(self, result: Any, index: int, call: SpiderCall, request: Request) -> Any:
        if result is not None:
            raise self._manager.input_hooks[index].invalid(result, "None or raise")
        return self._ascend(index + 1, call, request)

    def _refused(self, failure: Failure, call: SpiderCall, request: Request) -> Any:
        self.refusal = failure
        return self._manager.as_deferred(call(request, failure, self._spider))

    def _descend(self, stream: Any, start: int) -> Any:
        """Pass `stream` through the output hooks from the stage at `start` on."""
        stages = self._manager.stages
        waits, watched = is_async(stream), False
        for index in range(start, len(stages)):
            plain, asynchronous, _, notices_errors = stages[index]
            if waits and plain is not None and asynchronous is None:
                self._manager.warn_once(plain, BUFFERING, logging.INFO)
                waiting = self._manager.as_deferred(buffered(stream))
                return waiting.addCallback(self._descend, index)
            if notices_errors and not watched:
                stream = (self._watch_async if waits else self._watch)(stream, index)
                watched = True
            hook = asynchronous if waits else plain or asynchronous
            if hook is None:
                continue
            if hook is asynchronous and not waits:
                stream = as_async_generator(stream)
            try:
                stream = hook.call(self._response, stream, self._spider)
            except Exception:
                return self._recover(Failure(), index + 1)
            if type(stream) is not GeneratorType:
                return self._when_ready(stream, self._output_hook_done, hook, index + 1)
            waits = watched = False
        return stream

    def _output_hook_done(self, stream: Any, hook: Hook, start: int) -> Any:
        if not is_stream(stream):
            return fail(hook.invalid(stream, "an iterable of requests and items"))
        return self._descend(stream, start)

    def _when_ready(self, result: Any, step: Callable[..., Any], *arguments: Any) -> Any:
        """Go on with a hook's `result`. The last argument is the stage just past that hook."""
        result = self._manager.as_deferred(result)
        if not isinstance(result, Deferred):
            return step(result, *arguments)
        return result.addCallbacks(
            step, self._recover, callbackArgs=arguments, errbackArgs=arguments[-1:]
        )

    def _watch(self, stream: Any, start: int) -> Iterator[Any]:
        try:
            yield from stream
        except Exception:
            self._interrupted(Failure(), start)

    async def _watch_async(self, stream: Any, start: int) -> AsyncIterator[Any]:
        try:
            async for value in stream:
                yield value
        except Exception:
            self._interrupted(Failure(), start)

    def _interrupted(self, failure: Failure, start: int) -> None:
        """A stream raised. It ends quietly if a hook handles that, and otherwise raises on."""
        outcome = self._offer(failure, start)
        if isinstance(outcome, Failure):
            outcome.raiseException()
        self.streams.append(outcome)

    def _recover(self, failure: Failure, start: int) -> Any:
        outcome = self._offer(failure, start)
        return fail(outcome) if isinstance(outcome, Failure) else outcome

    def _offer(self, failure: Failure, start: int) -> Any:
        """The stream that an exception hook gives for `failure`, or the failure that is left."""
        error = failure.value
        if isinstance(error, InvalidOutput) or any(error is seen for seen in self._declined):
            return failure
        stages = self._manager.stages
        for index in range(start, len(stages)):
            hook = stages[index].on_exception
            if hook is None:
                continue
            try:
                result = hook.call(self._response, error, self._spider)
            except Exception:
                return self._offer(Failure(), index + 1)
            if result is not None:
                return self._when_ready(result, self._exception_hook_done, failure, hook, index + 1)
        self._declined += (error,)
        return failure

    def _exception_hook_done(self, result: Any, failure: Failure, hook: Hook, start: int) -> Any:
        if result is None:
            return self._recover(failure, start)
        if not is_stream(result):
            return fail(hook.invalid(result, "None or an iterable of requests and items"))
        return self._descend(result, start)
