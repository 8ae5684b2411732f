"""Small helpers that Scrapy code imports."""

from __future__ import annotations

import gc
import inspect
import re
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping
from functools import partial, wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from crawlkit.http.coerce import binary_is_text, is_listlike, to_bytes, to_unicode
from crawlkit.utils.eras import parameters

__all__ = [
    "MutableAsyncChain",
    "MutableChain",
    "binary_is_text",
    "equal_attributes",
    "flatten",
    "garbage_collect",
    "get_func_args",
    "get_func_args_dict",
    "get_spec",
    "global_object_name",
    "iflatten",
    "is_listlike",
    "memoizemethod_noargs",
    "re_rsearch",
    "to_bytes",
    "to_unicode",
    "unique",
    "without_none_values",
]

T = TypeVar("T")


def iflatten(x: Iterable[Any]) -> Iterator[Any]:
    """The leaves of nested iterables, one by one. Strings are leaves."""
    for element in x:
        yield from iflatten(element) if is_listlike(element) else (element,)


def flatten(x: Iterable[Any]) -> list[Any]:
    """The leaves of nested iterables, as a list."""
    return list(iflatten(x))


def unique(list_: Iterable[T], key: Callable[[T], Any] | None = None) -> list[T]:
    """The first of each set of equal elements, in order."""
    firsts: dict[Any, T] = {}
    for element in list_:
        firsts.setdefault(element if key is None else key(element), element)
    return list(firsts.values())


def without_none_values(iterable: Any) -> Any:
    """A copy of a mapping or collection, less the values that are None."""
    if isinstance(iterable, Mapping):
        return {key: value for key, value in iterable.items() if value is not None}
    return type(iterable)(value for value in iterable if value is not None)


def re_rsearch(
    pattern: str | re.Pattern[str], text: str, chunk_size: int = 1024
) -> tuple[int, int] | None:
    """The span of the last match, searching ever more of the end, from `chunk_size` KiB up."""
    compiled = re.compile(pattern)
    start, reach = len(text), chunk_size * 1024
    while start:
        start, reach = max(0, len(text) - reach), reach * 2
        if last := deque(compiled.finditer(text, start), maxlen=1):
            return last[0].span()
    return None


def memoizemethod_noargs(method: Callable[..., T]) -> Callable[..., T]:
    """Call a method once for each object, without keeping the object alive."""
    results: WeakKeyDictionary[Any, T] = WeakKeyDictionary()

    @wraps(method)
    def remembered(self: Any, *args: Any, **kwargs: Any) -> T:
        try:
            return results[self]
        except KeyError:
            return results.setdefault(self, method(self, *args, **kwargs))

    return remembered


def get_func_args_dict(
    func: Callable[..., Any], stripself: bool = False
) -> dict[str, inspect.Parameter]:
    """The parameters that a caller still has to think of, by name."""
    if not callable(func):
        raise TypeError(f"func must be callable, got '{type(func).__name__}'")
    try:
        declared = parameters(func)
    except ValueError:  # Some built-ins do not tell.
        return {}
    given = set(func.keywords) if isinstance(func, partial) else set()
    if stripself:
        given.add("self")
    return {name: parameter for name, parameter in declared.items() if name not in given}


def get_func_args(func: Callable[..., Any], stripself: bool = False) -> list[str]:
    """The names of the parameters of a callable."""
    return list(get_func_args_dict(func, stripself))


def get_spec(func: Callable[..., Any]) -> tuple[list[str], dict[str, Any]]:
    """The required positional parameters of a callable, and the optional ones with defaults."""
    spec = inspect.getfullargspec(func)
    defaults = spec.defaults or ()
    required = len(spec.args) - len(defaults)
    return spec.args[:required], dict(zip(spec.args[required:], defaults, strict=True))


def equal_attributes(obj1: Any, obj2: Any, attributes: Iterable[Any] | None) -> bool:
    """Whether two objects agree on some attributes, each a name or a function of the object."""

    def read(obj: Any, attribute: Any) -> Any:
        return attribute(obj) if callable(attribute) else getattr(obj, attribute, object())

    compared = list(attributes or ())
    return bool(compared) and all(read(obj1, each) == read(obj2, each) for each in compared)


def global_object_name(obj: Any) -> str:
    """The dotted path of a class or function."""
    return f"{obj.__module__}.{obj.__qualname__}"


def garbage_collect() -> None:
    """Run a full collection."""
    gc.collect()


class MutableChain(Iterator[T]):
    """Like `itertools.chain`, but more iterables can be added on the way."""

    def __init__(self, *args: Iterable[T]) -> None:
        self._waiting = deque(map(iter, args))

    def extend(self, *iterables: Iterable[T]) -> None:
        self._waiting.extend(map(iter, iterables))

    def __next__(self) -> T:
        while self._waiting:
            for value in self._waiting[0]:
                return value
            self._waiting.popleft()
        raise StopIteration


async def _as_async(iterable: Iterable[T]) -> AsyncIterator[T]:
    for value in iterable:
        yield value


class MutableAsyncChain(AsyncIterator[T]):
    """`MutableChain` for `async for`. It takes both kinds of iterable."""

    def __init__(self, *args: Iterable[T] | AsyncIterable[T]) -> None:
        self._waiting: deque[AsyncIterator[T]] = deque()
        self.extend(*args)

    def extend(self, *iterables: Iterable[T] | AsyncIterable[T]) -> None:
        for each in iterables:
            self._waiting.append(
                aiter(each if isinstance(each, AsyncIterable) else _as_async(each))
            )

    async def __anext__(self) -> T:
        while self._waiting:
            async for value in self._waiting[0]:
                return value
            self._waiting.popleft()
        raise StopAsyncIteration
