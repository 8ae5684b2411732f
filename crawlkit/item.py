"""Items with a declared set of fields."""

from __future__ import annotations

import sys
from abc import ABCMeta
from collections import ChainMap
from collections.abc import Iterator, KeysView, MutableMapping
from copy import copy, deepcopy
from functools import cache
from time import monotonic
from typing import TYPE_CHECKING, Any, NoReturn

from crawlkit.tracked import Tracked

if TYPE_CHECKING:
    from typing_extensions import Self


class Field(dict[str, Any]):
    """Declares a field of an `Item`, and holds notes on it for loaders and exporters."""


@cache
def _register_adapter() -> None:
    from itemadapter.adapter import ItemAdapter, ScrapyItemAdapter

    class Adapter(ScrapyItemAdapter):
        @classmethod
        def is_item(cls, item: Any) -> bool:
            return isinstance(item, Item)

        @classmethod
        def is_item_class(cls, item_class: type) -> bool:
            return issubclass(item_class, Item)

    adapters: Any = ItemAdapter.ADAPTER_CLASSES
    adapters.append(Adapter)


def _introduce_to_itemadapter() -> None:
    # itemadapter is slow to import, and under the alias it finds Item by itself.
    aliased = getattr(sys.modules.get("scrapy"), "Item", None) is Item
    if "itemadapter" in sys.modules or not aliased:
        _register_adapter()


class ItemMeta(ABCMeta):
    """Gathers the `Field` attributes of a class and of its item bases into `fields`.

    They are added to any dict that the class, or its nearest base, sets as `fields` itself.
    """

    fields: dict[str, Field]
    _class_body: dict[str, Any]

    def __new__(
        mcs, class_name: str, bases: tuple[type, ...], attrs: dict[str, Any], **kwargs: Any
    ) -> ItemMeta:
        others = {name: value for name, value in attrs.items() if not isinstance(value, Field)}
        cls = super().__new__(mcs, class_name, bases, others, **kwargs)
        cls._class_body = attrs
        lineage = [each for each in cls.__mro__ if isinstance(each, ItemMeta)]
        listed = (each.fields for each in lineage if _lists_fields(each._class_body))
        fields = copy(next(listed, {}))
        inherited = ChainMap(*(each._class_body for each in lineage))
        for ancestor in reversed(lineage):
            for name, value in ancestor._class_body.items():
                if isinstance(value, Field) and isinstance(inherited[name], Field):
                    fields[name] = value
        cls.fields = fields
        if len(lineage) > 1:
            _introduce_to_itemadapter()
        return cls


def _lists_fields(class_body: dict[str, Any]) -> bool:
    return "fields" in class_body and not isinstance(class_body["fields"], Field)


class Item(MutableMapping[str, Any], Tracked, metaclass=ItemMeta):
    """A mapping that accepts only the fields declared on its class, so a typo is an error."""

    __slots__ = ("_born",)  # Out of vars(item), which some pipelines write out.

    fields: dict[str, Field]
    _values: dict[str, Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        object.__setattr__(self, "_born", monotonic())
        object.__setattr__(self, "_values", {})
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
