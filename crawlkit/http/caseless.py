"""Mappings that ignore the case of their keys."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from typing_extensions import Self

Pairs: TypeAlias = Mapping[Any, Any] | Iterable[tuple[Any, Any]]


def pairs_of(source: Pairs) -> Iterable[tuple[Any, Any]]:
    """The items of a mapping, or the pairs themselves."""
    return source.items() if isinstance(source, Mapping) else source


class CaselessDict(dict[Any, Any]):
    """A dict that stores keys as `normkey` spells them, and values as `normvalue` does."""

    def __init__(self, seq: Pairs | None = None) -> None:
        if seq:
            self.update(seq)

    def normkey(self, key: Any) -> Any:
        """The stored form of a key."""
        return key.lower()

    def normvalue(self, value: Any) -> Any:
        """The stored form of a value."""
        return value

    def __getitem__(self, key: Any) -> Any:
        return dict.__getitem__(self, self.normkey(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        dict.__setitem__(self, self.normkey(key), self.normvalue(value))

    def __delitem__(self, key: Any) -> None:
        dict.__delitem__(self, self.normkey(key))

    def __contains__(self, key: Any) -> bool:
        return dict.__contains__(self, self.normkey(key))

    has_key = __contains__

    def get(self, key: Any, def_val: Any = None) -> Any:
        return self[key] if key in self else self.normvalue(def_val)

    def setdefault(self, key: Any, def_val: Any = None) -> Any:
        return dict.setdefault(self, self.normkey(key), self.normvalue(def_val))

    def pop(self, key: Any, *default: Any) -> Any:
        return dict.pop(self, self.normkey(key), *default)

    def update(self, seq: Pairs) -> None:  # type: ignore[override]
        for key, value in pairs_of(seq):
            self[key] = value

    def __ior__(self, other: Pairs) -> Self:  # type: ignore[override,misc]
        self.update(other)
        return self

    @classmethod
    def fromkeys(cls, keys: Iterable[Any], value: Any = None) -> Self:
        return cls(dict.fromkeys(keys, value))

    def copy(self) -> Self:
        return self.__copy__()

    def __copy__(self) -> Self:
        return type(self)(self)


class CaseInsensitiveDict(UserDict[Any, Any]):
    """Finds a key in any case, and lists it as it was last written."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._spellings: dict[Any, Any] = {}
        super().__init__(*args, **kwargs)

    def _normkey(self, key: Any) -> Any:
        return key

    def _normvalue(self, value: Any) -> Any:
        return value

    def __getitem__(self, key: Any) -> Any:
        return self.data[self._spellings[self._normkey(key).lower()]]

    def __setitem__(self, key: Any, value: Any) -> None:
        if key in self:
            del self[key]
        spelling = self._normkey(key)
        self.data[spelling] = self._normvalue(value)
        self._spellings[spelling.lower()] = spelling

    def __delitem__(self, key: Any) -> None:
        del self.data[self._spellings.pop(self._normkey(key).lower())]

    def __contains__(self, key: Any) -> bool:
        return self._normkey(key).lower() in self._spellings

    def __ior__(self, other: Any) -> Self:  # type: ignore[misc]
        self.update(other)
        return self

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.data!r}>"

    def copy(self) -> Self:
        twin = type(self)()
        twin.data, twin._spellings = self.data.copy(), self._spellings.copy()
        return twin

    __copy__ = copy
