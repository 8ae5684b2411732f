"""A mapping that ignores the case of its keys."""

from __future__ import annotations

from collections import UserDict
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing_extensions import Self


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

    def __ior__(self, other: Any) -> Self:  # type: ignore[override,misc]
        self.update(other)
        return self

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.data!r}>"

    def copy(self) -> Self:
        twin = type(self)()
        twin.data, twin._spellings = self.data.copy(), self._spellings.copy()
        return twin

    __copy__ = copy
