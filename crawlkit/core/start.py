"""The spider's first requests, through the start hooks of either era."""

from __future__ import annotations

import inspect
import types
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator, Sequence
from typing import Any

from crawlkit.core.output import as_stream, awaited_stream, is_async, is_stream
from crawlkit.core.passage import Stage
from crawlkit.core.spider import Spider
from crawlkit.middleware.hooks import Hook
from crawlkit.utils.asyncgen import as_async_generator
from crawlkit.utils.eras import more_derived


def start_method(spider: Spider) -> Any:
    """`start` or `start_requests`, whichever the spider defines last."""
    start = spider.start
    if getattr(start, "__func__", None) is Spider.start or not _is_start_hook(start):
        return spider.start_requests
    older = more_derived(spider, "start", "start_requests") == "start_requests"
    return spider.start_requests if older else start


def _is_start_hook(start: Any) -> bool:
    """Older spiders use the name `start` for callbacks, offsets and times of their own."""
    if not callable(start):
        return False
    function = inspect.unwrap(start)
    kinds = (inspect.isasyncgenfunction, inspect.iscoroutinefunction, inspect.isgeneratorfunction)
    try:
        inspect.signature(start).bind()
    except (TypeError, ValueError):
        return False
    return any(is_kind(start) or is_kind(function) for is_kind in kinds)


def start_stream(stages: Sequence[Stage], spider: Spider, first: Any = None) -> Any:
    """The lazy stream that comes out of the start hooks, from `first` or the spider's own."""
    stream: Any = start_method(spider)() if first is None else first
    stream = awaited_stream(stream) if inspect.isawaitable(stream) else as_stream(stream)
    for plain, asynchronous, *_ in stages:
        if plain is not None and not is_async(stream):
            stream = _call(plain, iter(stream), spider)
        elif asynchronous is not None:
            stream = _call(asynchronous, as_async_generator(stream), spider)
        elif plain is not None:
            stream = _through_plain_hook(plain, stream, spider)
    return stream


def _call(hook: Hook, stream: Any, spider: Spider) -> Any:
    result = hook.call(stream, spider)
    if inspect.isawaitable(result):
        return awaited_stream(result)
    if not is_stream(result):
        raise hook.invalid(result, "an iterable of requests")
    return result


async def _through_plain_hook(hook: Hook, stream: Any, spider: Spider) -> AsyncIterator[Any]:
    """Feed a hook that cannot wait from a start that may wait, and may be endless.

    One value is kept ready for it. Only if it wants more while the start is waiting does its
    input end early, and then it is called again with the rest.
    """
    source = _Lookahead(stream)
    await source.fill()
    while True:
        async for value in as_async_generator(_call(hook, source, spider)):
            yield value
            await source.fill()
        if not source.ran_dry:
            return
        await source.fill()
        source.ran_dry = False


class _Lookahead(Iterator[Any]):
    """An asynchronous iterable as a plain iterator, for as long as it does not have to wait."""

    def __init__(self, stream: Any) -> None:
        self.ran_dry = False
        self._values = aiter(stream)
        self._ready: list[Any] = []
        self._error: Exception | None = None
        self._fetching: Coroutine[Any, Any, None] | None = None
        self._awaited: Any = None

    async def _fetch(self) -> None:
        try:
            self._ready.append(await anext(self._values))
        except StopAsyncIteration:
            self._error = StopIteration()
        except Exception as error:
            self._error = error

    def _try_to_fetch(self) -> None:
        if not (self._ready or self._error or self._fetching):
            self._fetching = self._fetch()
            self._step(self._fetching.send, None)

    def _step(self, resume: Callable[[Any], Any], argument: Any) -> None:
        try:
            self._awaited = resume(argument)
        except StopIteration:
            self._fetching = None

    @types.coroutine
    def fill(self) -> Generator[Any, Any, None]:
        """Wait until the next value, or the end, is at hand."""
        self._try_to_fetch()
        while self._fetching is not None:
            try:
                result = yield self._awaited
            except BaseException as error:
                self._step(self._fetching.throw, error)
            else:
                self._step(self._fetching.send, result)

    def __next__(self) -> Any:
        if self.ran_dry:
            raise StopIteration
        self._try_to_fetch()
        if self._ready:
            return self._ready.pop()
        self.ran_dry = self._error is None
        raise self._error or StopIteration
