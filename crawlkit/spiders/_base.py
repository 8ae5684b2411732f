"""What the generic spiders share: a default callback, and joining a callback's output to more."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater

from crawlkit.basespider import Spider
from crawlkit.core.output import is_async
from crawlkit.exceptions import SetupError
from crawlkit.utils.defer import maybe_deferred_to_future
from crawlkit.utils.misc import arg_to_iter

_STEPS_A_TURN = 250


class SelfParsingSpider(Spider):
    """Lets older code reach `_parse` by its former name, as in `callback=self.parse`."""

    if not TYPE_CHECKING:  # To a type checker, `parse` stays as open as it is in Spider.

        def parse(self, response, **kwargs):
            inherited = super().parse  # Another base of the user's class may supply a real one.
            if getattr(inherited, "__func__", None) is Spider.parse:
                return self._parse(response, **kwargs)
            return inherited(response, **kwargs)


def rule_method(spider: Spider, method: Any) -> Any:
    """The function that a rule gives, or the method of `spider` that it names."""
    if not method or not isinstance(method, str):
        return method or None
    if callable(found := getattr(spider, method, None)):
        return found
    from difflib import get_close_matches

    methods = [name for name in dir(type(spider)) if callable(getattr(type(spider), name, None))]
    hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(method, methods, n=1))
    raise SetupError(
        f"A rule names {method!r}, which is no method of {type(spider).__name__}.{hint}"
    )


class EitherWay:
    """Output that older subclasses can read with `for`, and newer ones with `async for`."""

    def __init__(self, values: Iterable[Any]) -> None:
        self._values = iter(values)

    def __iter__(self) -> Iterator[Any]:
        return self._values

    def __next__(self) -> Any:
        return next(self._values)

    async def __aiter__(self) -> AsyncIterator[Any]:
        for value in self._values:
            yield value


class Paced(EitherWay):
    """Output that may work for long between values, and yields None for each such step.

    A plain loop sees only the values. The engine reads it with pauses, in which the reactor runs.
    """

    prefers_async = True

    def __init__(self, steps: Iterator[Any], reactor: Any) -> None:
        super().__init__(value for value in steps if value is not None)
        self._steps = steps
        self._reactor = reactor

    async def __aiter__(self) -> AsyncIterator[Any]:
        for count, value in enumerate(self._steps, 1):
            if value is not None:
                yield value
            if count % _STEPS_A_TURN == 0:
                await maybe_deferred_to_future(deferLater(self._reactor, 0))


def must_wait(result: Any) -> bool:
    return hasattr(result, "__await__") or is_async(result)


async def _settled(result: Any) -> Any:
    """Wait for what a callback returned, collecting the values of an asynchronous generator."""
    if isinstance(result, Deferred):
        result = await maybe_deferred_to_future(result)
    elif isinstance(result, Awaitable):
        result = await result
    return [value async for value in result] if is_async(result) else result


def output_then(
    result: Any, process: Callable[[Any], Any], more: Callable[[], Iterable[Any]]
) -> EitherWay | AsyncIterator[Any]:
    """Give the values of `process(result)`, then those of `more()`."""

    def values(result: Any) -> Iterator[Any]:
        yield from arg_to_iter(process(() if result is None else result))
        yield from more()

    async def awaited_values() -> AsyncIterator[Any]:
        for value in values(await _settled(result)):
            yield value

    return awaited_values() if must_wait(result) else EitherWay(values(result))
