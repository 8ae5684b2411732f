"""Containers that Scrapy code imports."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Container
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from crawlkit.http.caseless import CaseInsensitiveDict, CaselessDict

__all__ = [
    "CaseInsensitiveDict",
    "CaselessDict",
    "LocalCache",
    "LocalWeakReferencedCache",
    "SequenceExclude",
]

K = TypeVar("K")
V = TypeVar("V")


class LocalCache(OrderedDict[K, V]):
    """A dict that drops its oldest keys to stay within `limit`."""

    def __init__(self, limit: int | None = None) -> None:
        super().__init__()
        self.limit = limit

    def __setitem__(self, key: K, value: V) -> None:
        super().__setitem__(key, value)
        while self.limit is not None and len(self) > self.limit:
            del self[next(iter(self))]


class LocalWeakReferencedCache(WeakKeyDictionary[K, Any]):
    """A `LocalCache` that lets its keys die. A missing key gives None.

    A key that cannot be referred to weakly is not stored.
    """

    def __init__(self, limit: int | None = None) -> None:
        super().__init__()
        self.data: LocalCache[Any, Any] = LocalCache(limit)

    def __setitem__(self, key: K, value: Any) -> None:
        with suppress(TypeError):
            super().__setitem__(key, value)

    def __getitem__(self, key: K) -> Any:
        return self.get(key) if key in self else None


class SequenceExclude:
    """Contains whatever `seq` does not."""

    def __init__(self, seq: Container[Any]) -> None:
        self.seq = seq

    def __contains__(self, item: object) -> bool:
        return item not in self.seq
