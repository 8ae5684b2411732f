"""A bounded cache whose hits run no Python code."""

from __future__ import annotations

from collections.abc import Callable, Sized
from typing import TypeVar

K = TypeVar("K", bound=Sized)
V = TypeVar("V")

MAX_ENTRIES = 16_384
MAX_KEY_LENGTH = 512


class _Results(dict[K, V]):
    __slots__ = ("compute",)

    compute: Callable[[K], V]

    def __missing__(self, key: K) -> V:
        value = self.compute(key)
        if len(key) <= MAX_KEY_LENGTH:
            if len(self) >= MAX_ENTRIES:
                self.clear()
            self[key] = value
        return value


def memoize(function: Callable[[K], V]) -> Callable[[K], V]:
    """Remember what a pure function returns for short strings.

    Unlike `lru_cache` it bounds bytes as well as entries, which matters because a page
    chooses the keys, and a `data:` URL can be megabytes long. When full, it starts afresh.
    """
    results: _Results[K, V] = _Results()
    results.compute = function
    return results.__getitem__
