"""The spider chain: responses go up it, and output and exceptions come down.

    response ─► process_spider_input ↑ ─► callback ─► process_spider_output ↓ ─► output
                       │ raises                │ raises          ▲      │ raises
                       └─────► errback ────────┼─────────────────┤      │
                                  │ raises     ▼                 │      │
                                  └─► process_spider_exception ↓ ┴ ◄────┘

A failed download has no response for the hooks to see. It goes to the errback alone.
"""

from __future__ import annotations

import logging
import math
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from inspect import isasyncgenfunction
from types import GeneratorType
from typing import Any, NamedTuple

from twisted.internet.defer import Deferred, fail, succeed
from twisted.internet.task import deferLater
from twisted.python.failure import Failure

from crawlkit.core.output import as_stream, awaited_stream, is_async, is_stream, watch_return
from crawlkit.core.start import start_stream
from crawlkit.exceptions import InvalidOutput
from crawlkit.http import Request, Response
from crawlkit.middleware import MiddlewareManager
from crawlkit.middleware.hooks import Hook, HookWrapper, find_hook
from crawlkit.middleware.seenlinks import SeenLinks
from crawlkit.utils.asyncgen import as_async_generator
from crawlkit.utils.defer import ensure_awaitable, maybe_deferred_to_future
from crawlkit.utils.eras import more_derived, spider_optional
from crawlkit.utils.overrides import users_classes

OUTPUT = ("process_spider_output", "process_spider_output_async")
START = ("process_start_requests", "process_start")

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


class SpiderChain:
    """Takes one response or download failure through the chain, and fills `streams`.

    Streams are lazy, and reading one may add more: the output of an exception hook follows what
    was already yielded. An exception that no hook handles comes out of the stream.
    """

    def __init__(
        self,
        manager: SpiderMiddlewareManager,
        call: SpiderCall,
        request: Request,
        result: Response | Failure,
        spider: Any,
    ) -> None:
        self.streams: deque[Any] = deque()
        self._manager = manager
        self._stages = manager.merged_stages
        self._call = call
        self._request = request
        self._response = result
        self._spider = spider
        #: What was routed to the errback: the download's failure, or what an input hook raised.
        self.refusal: Failure | None = None
        #: The latest failure that the errback or the exception hooks were given.
        self.failure: Failure | None = None
        #: How many requests and items they have yielded for it.
        self.recoveries = 0
        #: Made once the output has had a duplicate, or has links to offer.
        self._seen: SeenLinks | None = None
        self._declined: tuple[BaseException | None, ...] = ()

    def run(self) -> None:
        try:
            if isinstance(self._response, Failure):
                first = self.errback(self._response)
            else:
                first = self._scrape()
        except BaseException:
            first = fail()
        self.streams.appendleft(first)

    def _scrape(self) -> Any:
        try:
            result = self.process_spider_input(0)
        except Exception:
            return self._recover(Failure(), 0)
        if type(result) is not GeneratorType and isinstance(result, Deferred):
            return result.addCallbacks(self._spider_returned, self._recover, errbackArgs=(0,))
        return self._spider_returned(result)

    # Up

    def process_spider_input(self, start: int) -> Any:
        """The input hooks from `start` on, then the callback. If one raises, the errback."""
        hooks = self._manager.input_hooks
        for index in range(start, len(hooks)):
            try:
                result = hooks[index].call(self._response, self._spider)
            except BaseException:
                return self.errback(Failure())
            if result is not None:
                result = self._manager.as_deferred(result)
                if not isinstance(result, Deferred):
                    return self._input_hook_done(result, index)
                return result.addCallbacks(
                    self._input_hook_done, self.errback, callbackArgs=(index,)
                )
        return self._manager.as_deferred(self._call(self._request, self._response, self._spider))

    def _input_hook_done(self, result: Any, index: int) -> Any:
        if result is not None:
            raise self._manager.input_hooks[index].invalid(result, "None or raise")
        return self.process_spider_input(index + 1)

    def errback(self, failure: Failure) -> Any:
        """The errback's output. Without an errback, or if it returns `failure`, that goes on."""
        self.refusal = self.failure = failure
        result = self._manager.as_deferred(self._call(self._request, failure, self._spider))
        if isinstance(result, Deferred):
            return result.addCallback(self._recovery)
        return self._recovery(result)

    # Down

    def _spider_returned(self, result: Any) -> Any:
        stream = as_stream(result)
        if is_async(stream):
            stream = self._with_breaks(stream)
        elif self._manager.takes_parts:
            if hasattr(stream, "sift_links_with") and self._manager.crawler is not None:
                stream.sift_links_with(self._seen_links().sift)
            stream = self._part(iter(stream))
        return self.process_spider_output(stream, 0)

    def process_spider_output(self, stream: Any, start: int) -> Any:
        """Pass `stream` through the output hooks from the stage at `start` on."""
        stages = self._stages
        waits, watched = is_async(stream), False
        for index in range(start, len(stages)):
            plain, asynchronous, _, notices_errors = stages[index]
            if waits and plain is not None and asynchronous is None:
                self._manager.warn_once(plain, BUFFERING, logging.INFO)
                waiting = self._manager.as_deferred(_buffered(stream))
                return waiting.addCallback(self.process_spider_output, index)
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
            if notices_errors:
                stream = watch_return(stream, self._request)
            waits = watched = False
        return stream

    def _output_hook_done(self, stream: Any, hook: Hook, start: int) -> Any:
        if not is_stream(stream):
            return fail(hook.invalid(stream, "an iterable of requests and items"))
        return self.process_spider_output(stream, start)

    def process_spider_exception(self, failure: Failure, start: int) -> Any:
        """The stream that an exception hook gives for `failure`, or the failure that is left."""
        error = failure.value
        if isinstance(error, InvalidOutput) or any(error is seen for seen in self._declined):
            return failure
        if self.failure is None or self.failure.value is not error:
            self.failure = failure
        self.recoveries = 0
        stages = self._stages
        for index in range(start, len(stages)):
            hook = stages[index].on_exception
            if hook is None:
                continue
            try:
                result = hook.call(self._response, error, self._spider)
            except Exception:
                return self.process_spider_exception(Failure(), index + 1)
            if result is not None:
                return self._when_ready(result, self._exception_hook_done, failure, hook, index + 1)
        self._declined += (error,)
        return failure

    def _exception_hook_done(self, result: Any, failure: Failure, hook: Hook, start: int) -> Any:
        if result is None:
            return self._recover(failure, start)
        if not is_stream(result):
            return fail(hook.invalid(result, "None or an iterable of requests and items"))
        return self.process_spider_output(self._recovery(watch_return(result)), start)

    # From one hook to the next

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
        outcome = self.process_spider_exception(failure, start)
        if isinstance(outcome, Failure):
            outcome.raiseException()
        self.streams.append(outcome)

    def _recover(self, failure: Failure, start: int) -> Any:
        outcome = self.process_spider_exception(failure, start)
        return fail(outcome) if isinstance(outcome, Failure) else outcome

    def _recovery(self, result: Any) -> Any:
        """What an errback or exception hook gave, as a stream that counts `recoveries`."""

        def plain() -> Iterator[Any]:
            for value in stream:
                self.recoveries += value is not None
                yield value

        async def asynchronous() -> AsyncIterator[Any]:
            async for value in stream:
                self.recoveries += value is not None
                yield value

        stream = as_stream(result)
        return asynchronous() if is_async(stream) else plain()

    async def _with_breaks(self, stream: Any) -> AsyncIterator[Any]:
        crawler, count = self._manager.crawler, 0
        async for value in stream:
            if self._seen is None or type(value) is not Request or not self._seen.drops(value):
                yield value
            count += 1
            if count % PART == 0 and crawler is not None:
                await maybe_deferred_to_future(deferLater(crawler.reactor, 0))

    def _part(self, values: Iterator[Any]) -> Iterator[Any]:
        for count, value in enumerate(values):
            if self._seen is None or type(value) is not Request or not self._seen.drops(value):
                yield value
            if count == PART:
                self.streams.appendleft(self._spider_returned(values))
                return

    # Duplicates

    def refused(self, request: Request, led_from: str | None) -> None:
        """The scheduler did not take a request of the output."""
        if self.failure is None:
            self._seen_links().refused(request, led_from)
        elif self.recoveries and request.url == self._request.url:
            self.recoveries -= 1  # Asking again for what was seen before makes up for nothing.

    def _seen_links(self) -> SeenLinks:
        if self._seen is None:
            request = getattr(self._response, "request", None) or self._request
            self._seen = SeenLinks(self._manager, request.meta)
        return self._seen


class SpiderMiddlewareManager(MiddlewareManager):
    """Holds the hooks. A `SpiderChain` takes one response through them."""

    component_name = "spider middleware"
    setting = "SPIDER_MIDDLEWARES"
    ascending = ("process_spider_input",)
    descending = (*START, *OUTPUT, "process_spider_exception")
    _is_observed = False

    def __init__(self, *middlewares: Any, crawler: Any = None) -> None:
        self.stages: list[Stage] = []
        #: The same, with built-ins in a row as one stage while nothing observes their hooks.
        self.merged_stages: list[Stage] = []
        self.start_stages: list[Stage] = []
        super().__init__(*middlewares, crawler=crawler)
        self.input_hooks = self.hooks["process_spider_input"]
        #: Whether no hook would notice one callback's output coming in several parts.
        self.takes_parts = not any(
            users_classes(hook.owner) for name in OUTPUT for hook in self.hooks[name]
        )

    def _add_middleware(self, mw: Any) -> None:
        super()._add_middleware(mw)
        own = {name: hooks[0] for name, hooks in self.hooks.items() if hooks}
        own = {name: hook for name, hook in own.items() if hook.owner is mw}
        if stage := _stage(mw, own, START, None):
            self.start_stages.insert(0, stage)
        if stage := _stage(mw, own, OUTPUT, own.get("process_spider_exception")):
            self.stages.insert(0, stage)
            if not vars(type(mw)).get("_ignores_output"):  # A subclass may not.
                self.merged_stages = _in_front(stage, self.merged_stages)

    def wrap_hooks(self, wrap: HookWrapper) -> None:
        super().wrap_hooks(wrap)
        self._is_observed, self.merged_stages = True, self.stages

    def links_alike_up_to(self) -> float:
        """The length of URL up to which a page's links to one origin all fare as the first does.

        It is 0 if a hook may judge or note each of them.
        """
        longest = 0 if self._is_observed else math.inf
        for stage in self.stages:
            if hook := stage.plain or stage.asynchronous:
                ask = vars(type(hook.owner)).get("_links_alike_up_to")  # A subclass may do more.
                longest = min(longest, ask(hook.owner) if ask else 0)
        return longest

    def scrape_response(
        self,
        scrape_func: Callable[..., Any],
        response: Response,
        request: Request,
        spider: Any = None,
    ) -> Deferred[Any]:
        """Run the chain around `scrape_func(response or failure, request)`; give all the output."""
        scrape = spider_optional(scrape_func, 2)

        def call(request: Request, result: Any, spider: Any) -> Any:
            return scrape(result, request, spider)

        chain = SpiderChain(self, call, request, response, self._spider(spider))
        chain.run()
        first = chain.streams.popleft()
        ready = first if isinstance(first, Deferred) else succeed(first)
        return ready.addCallback(_joined, chain.streams)

    async def scrape_response_async(
        self, scrape_func: Callable[..., Any], response: Response, request: Request
    ) -> AsyncIterator[Any]:
        output = self.scrape_response(scrape_func, response, request)
        return as_async_generator(await maybe_deferred_to_future(output))

    def process_start_requests(self, start_requests: Any, spider: Any = None) -> Deferred[Any]:
        return succeed(start_stream(self.start_stages, self._spider(spider), start_requests))

    async def process_start(self, spider: Any = None) -> AsyncIterator[Any]:
        return as_async_generator(start_stream(self.start_stages, self._spider(spider)))


def _stage(
    mw: Any, own: dict[str, Hook], twins: tuple[str, str], on_exception: Any
) -> Stage | None:
    """Of two twin hooks, a subclass that overrides only one means that one to run."""
    chosen = more_derived(mw, *twins)
    older, newer = (own.get(name) if chosen in (None, name) else None for name in twins)
    if older and isasyncgenfunction(older.method):
        older, newer = None, newer or older
    if not (older or newer or on_exception):
        return None
    return Stage(older, newer, on_exception, bool(on_exception or users_classes(mw)))


def _in_front(stage: Stage, rest: list[Stage]) -> list[Stage]:
    """`stage` and then `rest`, as one with the first of those if its middleware offers that."""
    owners = [
        each.plain.owner for each in (stage, *rest[:1]) if each.plain and not each.notices_errors
    ]
    both = (
        len(owners) == 2
        and hasattr(owners[0], "_followed_by")
        and owners[0]._followed_by(owners[1])
    )
    if not both:
        return [stage, *rest]
    plain, asynchronous = (find_hook(both, name) for name in OUTPUT)
    return [Stage(plain, asynchronous, None, False), *rest[1:]]


def _joined(first: Any, later: deque[Any]) -> Any:
    """`first`, followed by whatever exception hooks add to `later` in the meantime."""

    def plain() -> Iterator[Any]:
        yield from first
        while later:
            yield from later.popleft()

    async def asynchronous() -> AsyncIterator[Any]:
        later.appendleft(first)
        while later:
            async for value in awaited_stream(ensure_awaitable(later.popleft())):
                yield value

    return asynchronous() if is_async(first) else plain()


async def _buffered(stream: AsyncIterable[Any]) -> Iterator[Any]:
    """Read `stream` to its end, and give an iterator that replays it, exception and all."""
    values: list[Any] = []
    try:
        async for value in stream:
            values.append(value)
    except Exception as error:
        return _replay(values, error)
    return iter(values)


def _replay(values: list[Any], error: Exception) -> Iterator[Any]:
    yield from values
    raise error
