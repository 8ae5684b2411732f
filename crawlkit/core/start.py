"""The spider's first requests, through the start hooks of either era."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Sequence
from typing import Any

from crawlkit.core.hooks import Hook
from crawlkit.core.passage import Stage
from crawlkit.core.spider import Spider
from crawlkit.core.streams import as_stream, awaited_stream, is_async, is_stream
from crawlkit.utils.asyncgen import as_async_generator
from crawlkit.utils.binding import more_derived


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
    stream = start_method(spider)() if first is None else first
    stream = awaited_stream(stream) if inspect.isawaitable(stream) else as_stream(stream)
    for plain, asynchronous, _ in stages:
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


#: How many values an asynchronous start is read ahead for a hook that cannot wait.
BATCH = 1000


async def _through_plain_hook(hook: Hook, stream: Any, spider: Spider) -> AsyncIterator[Any]:
    """A plain hook cannot wait, and the start may be endless, so it is called once a batch."""
    values, ended = aiter(stream), False
    while not ended:
        batch: list[Any] = []
        error: Exception | None = None
        try:
            while len(batch) < BATCH:
                batch.append(await anext(values))
        except StopAsyncIteration:
            ended = True
        except Exception as raised:
            error = raised
        async for value in as_async_generator(_call(hook, iter(batch), spider)):
            yield value
        if error is not None:
            raise error
