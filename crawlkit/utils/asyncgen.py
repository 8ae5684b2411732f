"""Move between iterables and asynchronous iterables."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")


async def collect_asyncgen(result: AsyncIterable[T]) -> list[T]:
    return [element async for element in result]


async def as_async_generator(it: Iterable[T] | AsyncIterable[T]) -> AsyncIterator[T]:
    if isinstance(it, AsyncIterable):
        async for element in it:
            yield element
    else:
        for element in it:
            yield element
