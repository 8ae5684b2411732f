"""What callbacks and spider middlewares produce: streams of requests and items."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from types import GeneratorType
from typing import Any

from crawlkit.item import Item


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


async def buffered(stream: AsyncIterable[Any]) -> Iterator[Any]:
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


async def awaited_stream(pending: Any) -> AsyncIterator[Any]:
    """The stream that an awaitable gives, as an asynchronous one."""
    stream = as_stream(await pending)
    if is_async(stream):
        async for value in stream:
            yield value
    else:
        for value in stream:
            yield value
