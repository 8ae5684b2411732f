"""Join a callback's output, of any kind, to more output, staying synchronous where possible."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from typing import Any

from twisted.internet.defer import Deferred

from crawlkit.utils.defer import maybe_deferred_to_future
from crawlkit.utils.misc import arg_to_iter


class EitherWay:
    """Output that older subclasses can read with `for`, and newer ones with `async for`."""

    def __init__(self, values: Iterable[Any]) -> None:
        self._values = values

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    async def __aiter__(self) -> AsyncIterator[Any]:
        for value in self._values:
            yield value

    @staticmethod
    def unwrap(output: Any) -> Any:
        """Return `output` in a form that the engine will not take for asynchronous."""
        return output._values if type(output) is EitherWay else output


def is_async(result: Any) -> bool:
    return hasattr(result, "__await__") or hasattr(result, "__aiter__")


async def settled(result: Any) -> Any:
    """Wait for what a callback returned, collecting the values of an asynchronous generator."""
    if isinstance(result, Deferred):
        result = await maybe_deferred_to_future(result)
    elif isinstance(result, Awaitable):
        result = await result
    return [value async for value in result] if isinstance(result, AsyncIterable) else result


def output_then(
    result: Any, process: Callable[[Any], Any], more: Callable[[], Iterable[Any]]
) -> EitherWay | AsyncIterator[Any]:
    """Give the values of `process(result)`, then those of `more()`."""

    def values(result: Any) -> Iterator[Any]:
        yield from arg_to_iter(process(() if result is None else result))
        yield from more()

    async def awaited_values() -> AsyncIterator[Any]:
        for value in values(await settled(result)):
            yield value

    return awaited_values() if is_async(result) else EitherWay(values(result))
