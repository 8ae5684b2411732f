"""Listen to a stream without changing it: it stays lazy, and plain or asynchronous."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from typing import Any, NamedTuple

from crawlkit.core.output import is_async


class Listener(NamedTuple):
    #: The next value is wanted.
    asked: Callable[[], None]
    gave: Callable[[Any], None]
    #: There are no more values, because of an exception or not.
    ended: Callable[[Exception | None], None]


def tap(stream: Any, listener: Listener) -> Any:
    return _tap_async(stream, listener) if is_async(stream) else _tap(stream, listener)


def _tap(stream: Iterable[Any], listener: Listener) -> Iterator[Any]:
    listener.asked()
    try:
        for value in stream:
            listener.gave(value)
            yield value
            listener.asked()
    except Exception as error:
        listener.ended(error)
        raise
    listener.ended(None)


async def _tap_async(stream: AsyncIterable[Any], listener: Listener) -> AsyncIterator[Any]:
    listener.asked()
    try:
        async for value in stream:
            listener.gave(value)
            yield value
            listener.asked()
    except Exception as error:
        listener.ended(error)
        raise
    listener.ended(None)
