"""Items with a declared set of fields."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Iterator, KeysView, MutableMapping
from copy import deepcopy
from time import monotonic
from typing import TYPE_CHECKING, Any, NoReturn

from crawlkit.tracked import Tracked

if TYPE_CHECKING:
    from typing_extensions import Self


class Field(dict[str, Any]):
    """Declares a field of an `Item`, and holds notes on it for loaders and exporters."""


class ItemMeta(ABCMeta):
    """Gathers the `Field` attributes of a class and its bases into `fields`."""

    def __new__(
        mcs, class_name: str, bases: tuple[type, ...], attrs: dict[str, Any], **kwargs: Any
    ) -> ItemMeta:
        declared = {name: value for name, value in attrs.items() if isinstance(value, Field)}
        others = {name: value for name, value in attrs.items() if name not in declared}
        others["_declared_fields"] = declared
        others["_listed_fields"] = attrs.get("fields")
        cls: Any = super().__new__(mcs, class_name, bases, others, **kwargs)

        lineage = [vars(ancestor) for ancestor in cls.__mro__]
        listings = (each.get("_listed_fields", each.get("fields")) for each in lineage)
        fields = dict(next((listed for listed in listings if listed is not None), {}))
        for namespace in reversed(lineage):
            # A mixin that is no Item still has its fields as attributes.
            for name, value in namespace.get("_declared_fields", namespace).items():
                if isinstance(value, Field):
                    fields[name] = value
        cls.fields = fields
        item_class: ItemMeta = cls
        return item_class


class Item(MutableMapping[str, Any], Tracked, metaclass=ItemMeta):
    """A mapping that accepts only the fields declared on its class, so a typo is an error."""

    fields: dict[str, Field]
    _values: dict[str, Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        vars(self).update(_values={}, _born=monotonic())
        for name, value in (dict(*args, **kwargs) if args else kwargs).items():
            self[name] = value

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if key not in self.fields:
            raise KeyError(f"{type(self).__name__} does not support field: {key}")
        self._values[key] = value

    def __delitem__(self, key: str) -> None:
        del self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def keys(self) -> KeysView[str]:
        return self._values.keys()

    def __getattr__(self, name: str) -> NoReturn:
        hint = f"Use item[{name!r}] to get field value"
        raise AttributeError(hint if name in self.fields else name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"Use item[{name!r}] = {value!r} to set field value")
        super().__setattr__(name, value)

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        from pprint import pformat

        return pformat(dict(self))

    def copy(self) -> Self:
        """A new item with the same values."""
        return type(self)(self)

    def deepcopy(self) -> Self:
        """A new item with copies of the values, at every depth."""
        return deepcopy(self)
