"""The spider chain: responses go up it, and output and exceptions come down."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from inspect import isasyncgenfunction
from typing import Any

from twisted.internet.defer import Deferred, succeed

from crawlkit.core.output import awaited_stream, is_async
from crawlkit.core.passage import Passage, Stage
from crawlkit.core.start import start_stream
from crawlkit.http import Request, Response
from crawlkit.middleware import MiddlewareManager
from crawlkit.middleware.hooks import Hook
from crawlkit.utils.asyncgen import as_async_generator
from crawlkit.utils.defer import ensure_awaitable, maybe_deferred_to_future
from crawlkit.utils.eras import more_derived, spider_optional
from crawlkit.utils.overrides import users_classes

OUTPUT = ("process_spider_output", "process_spider_output_async")
START = ("process_start_requests", "process_start")


class SpiderMiddlewareManager(MiddlewareManager):
    """Holds the hooks. A `Passage` takes one response through them."""

    component_name = "spider middleware"
    setting = "SPIDER_MIDDLEWARES"
    ascending = ("process_spider_input",)
    descending = (*START, *OUTPUT, "process_spider_exception")

    def __init__(self, *middlewares: Any, crawler: Any = None) -> None:
        self.stages: list[Stage] = []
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
        for stages, stage in (
            (self.stages, _stage(mw, own, OUTPUT, own.get("process_spider_exception"))),
            (self.start_stages, _stage(mw, own, START, None)),
        ):
            if stage.plain or stage.asynchronous or stage.on_exception:
                stages.insert(0, stage)

    def scrape_response(
        self,
        scrape_func: Callable[..., Any],
        response: Response,
        request: Request,
        spider: Any = None,
    ) -> Deferred[Any]:
        """Run the chain around `scrape_func(response or failure, request)`; give all the output."""
        passage = Passage(self, response, self._spider(spider))
        call = spider_optional(scrape_func, 2)
        passage.begin(lambda _, result, spider: call(result, request, spider), request)
        first = passage.streams.popleft()
        ready = first if isinstance(first, Deferred) else succeed(first)
        return ready.addCallback(_joined, passage.streams)

    async def scrape_response_async(
        self, scrape_func: Callable[..., Any], response: Response, request: Request
    ) -> AsyncIterator[Any]:
        output = self.scrape_response(scrape_func, response, request)
        return as_async_generator(await maybe_deferred_to_future(output))

    def process_start_requests(self, start_requests: Any, spider: Any = None) -> Deferred[Any]:
        return succeed(start_stream(self.start_stages, self._spider(spider), start_requests))

    async def process_start(self, spider: Any = None) -> AsyncIterator[Any]:
        return as_async_generator(start_stream(self.start_stages, self._spider(spider)))


def _stage(mw: Any, own: dict[str, Hook], twins: tuple[str, str], on_exception: Any) -> Stage:
    """Of two twin hooks, a subclass that overrides only one means that one to run."""
    chosen = more_derived(mw, *twins)
    older, newer = (own.get(name) if chosen in (None, name) else None for name in twins)
    if older and isasyncgenfunction(older.method):
        older, newer = None, newer or older
    return Stage(older, newer, on_exception, bool(on_exception or users_classes(mw)))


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
