"""Read the fields of any kind of item. Dicts and Items do without itemadapter's slow import."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import is_dataclass
from operator import is_
from typing import Any

from crawlkit.item import Item


def fields_of(item: Any) -> Mapping[Any, Any]:
    """The item as a mapping, which is what the other functions here take."""
    if type(item) is dict or isinstance(item, Mapping):
        return item
    from itemadapter import ItemAdapter

    return ItemAdapter(item)


def field_names(fields: Any) -> list[Any]:
    """The fields that the item's class declares, then any others that it holds."""
    if type(fields) is dict:
        return list(fields)
    if isinstance(fields, Item):
        return list(dict.fromkeys([*fields.fields, *fields]))
    declared = fields.field_names() if hasattr(fields, "get_field_meta") else ()
    return list(dict.fromkeys([*declared, *fields]))


def field_metadata(fields: Any, name: Any) -> Mapping[str, Any]:
    if type(fields) is dict:
        return {}
    if isinstance(fields, Item):
        return fields.fields.get(name, {})
    return fields.get_field_meta(name) if hasattr(fields, "get_field_meta") else {}


def serialized_fields(record: Any) -> dict[Any, Any]:
    """The fields of an item that lies inside another, each through its serializer if it has one."""
    fields = fields_of(record)
    return {
        name: about["serializer"](value)
        if "serializer" in (about := field_metadata(fields, name))
        else value
        for name, value in fields.items()
    }


def with_serializers(value: Any) -> Any:
    """`value` with a dict for each item in it that has a serializer; itself if there is none."""
    if type(value) in (list, tuple):
        members = [with_serializers(each) for each in value]
        return value if all(map(is_, members, value)) else type(value)(members)
    if not is_record(value):
        return value
    fields = {name: with_serializers(each) for name, each in serialized_fields(value).items()}
    return value if all(map(is_, fields.values(), fields_of(value).values())) else fields


def is_filled(value: Any) -> bool:
    """Whether a field has a value. 0 and False are values; NaN, blanks and `[]` are not."""
    if isinstance(value, str | bytes):
        return bool(value) and not value.isspace()
    if isinstance(value, float):
        return value == value
    return bool(value) if isinstance(value, list | tuple | dict | set) else value is not None


def is_record(value: Any) -> bool:
    """Whether `value` has named fields: a mapping, or an item of any kind."""
    if isinstance(value, str | bytes | int | float | list | tuple | None):
        return False
    if isinstance(value, Mapping):
        return True
    from itemadapter import is_item

    return is_item(value)


def build_item(cls: Any, values: dict[Any, Any]) -> Any:
    """Fill in an item without its constructor, which has already had its say on the values."""
    if issubclass(cls, Item):
        item = cls.__new__(cls)
        Item.__init__(item)
        item._values.update(values)
    elif issubclass(cls, dict):
        item = cls.__new__(cls)
        item.update(values)
    elif is_dataclass(cls) or hasattr(cls, "__attrs_attrs__"):
        item = object.__new__(cls)
        for name, value in values.items():
            object.__setattr__(item, name, value)
    else:
        item = cls.model_construct(**values)
    return item
