"""Count the requests, responses, items and spiders that are alive, to find leaks.

Nothing is recorded while a crawl runs. Each report walks the garbage collector's objects.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator, Mapping
from time import monotonic
from types import NoneType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from crawlkit.tracked import Tracked

if TYPE_CHECKING:
    from typing_extensions import Self

Births = WeakKeyDictionary[Any, float]


class object_ref(Tracked):
    """Inherit from this to have a class show in the reports."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        object.__setattr__(instance, "_born", monotonic())
        return instance


class _LiveRefs(Mapping[type, Births]):
    """For each class, its live instances and when they were made."""

    _since = 0.0

    def clear(self) -> None:
        """Leave everything that exists now out of later reports."""
        self._since = monotonic()

    def oldest_first(self) -> dict[type, list[Tracked]]:
        # isinstance() would ask proxies and mocks, which can lie or raise.
        tracked = [each for each in gc.get_objects() if issubclass(type(each), Tracked)]
        tracked = [each for each in tracked if getattr(each, "_born", 0.0) > self._since]
        by_class: dict[type, list[Tracked]] = {}
        for each in sorted(tracked, key=lambda each: each._born):
            by_class.setdefault(type(each), []).append(each)
        return by_class

    def __getitem__(self, cls: type) -> Births:
        return WeakKeyDictionary({each: each._born for each in self.oldest_first()[cls]})

    def __iter__(self) -> Iterator[type]:
        return iter(list(self.oldest_first()))

    def __len__(self) -> int:
        return len(self.oldest_first())


live_refs = _LiveRefs()


def format_live_refs(ignore: Any = NoneType) -> str:
    """A table of each class's count and oldest instance, less the subclasses of `ignore`."""
    now = monotonic()
    rows = [
        f"{cls.__name__:<30} {len(alive):6}   oldest: {int(now - alive[0]._born)}s ago\n"
        for cls, alive in live_refs.oldest_first().items()
        if not issubclass(cls, ignore)
    ]
    return "".join(["Live References\n\n", *sorted(rows)])


def print_live_refs(ignore: Any = NoneType) -> None:
    """Print `format_live_refs`."""
    print(format_live_refs(ignore))


def iter_all(class_name: str) -> list[Any]:
    """The live instances of the class with this name, oldest first."""
    classes = live_refs.oldest_first().items()
    return next((alive for cls, alive in classes if cls.__name__ == class_name), [])


def get_oldest(class_name: str) -> Any:
    """The oldest live instance of the class with this name, or None."""
    return next(iter(iter_all(class_name)), None)
