"""Items as bytes for the item log, from which a feed of any format can later be written.

A record names an item's class but never needs it: where the class is not loaded, a stand-in with
the same fields and serialized values is exported in its place. Nothing is imported to read one,
unless the store is `trusted`, that is, a folder of the user's own.
"""

from __future__ import annotations

import io
import json
import pickle
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import datetime, timezone
from enum import Enum
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from crawlkit.frontier import tagged
from crawlkit.item import Field, Item
from crawlkit.itemfields import build_item, field_metadata, field_names, fields_of, is_record
from crawlkit.utils.misc import class_path
from crawlkit.utils.serialize import Described, ScrapyJSONEncoder

# A record starts with its kind and the version of that kind.
_PICKLE, _JSON = b"P1", b"J1"
_packed_classes: WeakValueDictionary[str, type] = WeakValueDictionary()


def pack_item(item: Any, trusted: bool) -> bytes:
    """`item` as it is now. ValueError, naming the field, if it cannot be stored."""
    if trusted:
        try:
            return _pickled(item)
        except Exception:
            pass  # What pickle refuses can still be described.
    try:
        return _JSON + tagged.dumps(item, _without_class)
    except Exception as error:
        raise ValueError(f"{_failing_field(item)} cannot be stored: {error!r}") from error


def unpack_item(data: bytes, trusted: bool) -> Any:
    kind, body = data[:2], data[2:]
    if kind == _PICKLE and trusted:
        return pickle.loads(body)
    if kind == _JSON:
        return tagged.loads(body, _put_together)
    raise ValueError(f"the item log has a record of the kind {kind!r}, which is not read from it")


class ItemContent:
    """What an item is known by when it is made again.

    That is all of it, but for readings of the clock, the order of sets, and the `status` of its
    files, which were "downloaded" the first time and are "uptodate" the next.
    """

    #: Seconds by which a spider may read the clock before its job opens, or round the reading.
    MARGIN = 10

    def __init__(self, trusted: bool) -> None:
        self._trusted = trusted
        self._since = time.time() - self.MARGIN

    def fields(self, item: Any) -> dict[Any, Any]:
        fields = fields_of(item) if is_record(item) else {}
        return {name: self._steady(value) for name, value in fields.items()}

    def of_record(self, data: bytes) -> bytes:
        """The record itself, unless it holds one of those."""
        with suppress(Exception):  # A value may pickle, and yet not come back.
            item = unpack_item(data, self._trusted)
            if (fields := self.fields(item)) != dict(fields_of(item)):
                return pack_item(fields, self._trusted)
        return data

    def _steady(self, value: Any) -> Any:
        if type(value) is dict:
            is_file = "checksum" in value and "status" in value
            return self.fields({**value, "status": ""} if is_file else value)
        if type(value) is list:
            return [self._steady(each) for each in value]
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        return None if self._is_now(value) else value

    def _is_now(self, value: Any) -> bool:
        """Whether this is a time within the run."""
        moments: list[float] = []
        with suppress(ValueError, OverflowError, OSError):
            if isinstance(value, str) and value[4:5] == "-":
                value = datetime.fromisoformat(value.replace("Z", "+00:00"))
            if isinstance(value, datetime):  # One with no zone may be local or UTC.
                zoned = value.replace(tzinfo=value.tzinfo or timezone.utc)
                moments = [value.timestamp(), zoned.timestamp()]
            elif isinstance(value, int | float):
                moments = [value, value / 1e3, value / 1e9]
        return any(self._since <= moment <= time.time() + self.MARGIN for moment in moments)


class _ItemPickler(pickle.Pickler):
    def __init__(self) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file, 5)
        self.fast = True  # With no memo, equal items give equal bytes.

    def reducer_override(self, value: Any) -> Any:
        if _is_declared_item(value):
            return restore_item, _take_apart(value)
        return NotImplemented


# Making a pickler costs more than pickling an item. One that has failed is not put back.
_idle_picklers: list[_ItemPickler] = []


def _pickled(item: Any) -> bytes:
    pickler = _idle_picklers.pop() if _idle_picklers else _ItemPickler()
    pickler.dump(item)
    record = _PICKLE + pickler.file.getvalue()
    pickler.file.seek(0)
    pickler.file.truncate()
    _idle_picklers.append(pickler)
    return record


def _is_declared_item(value: Any) -> bool:
    if isinstance(value, type):
        return False
    marks = ("__dataclass_fields__", "__attrs_attrs__", "__pydantic_fields_set__")
    return isinstance(value, Item) or any(hasattr(type(value), mark) for mark in marks)


def _take_apart(item: Any) -> tuple[Any, ...]:
    """The arguments of `restore_item`."""
    fields, path = fields_of(item), class_path(type(item))
    _packed_classes[path] = type(item)
    values = dict(fields)
    serialized = {
        name: metadata["serializer"](value)
        for name, value in values.items()
        if "serializer" in (metadata := field_metadata(fields, name))
    }
    return path, field_names(fields), values, serialized


def restore_item(
    path: str, names: list[Any], values: dict[Any, Any], serialized: dict[Any, Any]
) -> Any:
    """An instance of the class at `path`, if it is loaded and would export the same."""
    cls = _packed_classes.get(path) or _loaded_class(path, len(sys.modules))
    if cls and not any(_has_described(values[name]) for name in serialized):
        with suppress(Exception):
            item = build_item(cls, values)
            if field_names(fields_of(item)) == names:
                return item
    item = build_item(_stand_in(cls, tuple(names)), values)
    known = {name: Field(serializer=_giving(value)) for name, value in serialized.items()}
    vars(item)["fields"] = {**item.fields, **known}
    return item


@lru_cache(maxsize=256)
def _loaded_class(path: str, modules_loaded: int) -> type | None:
    """Search every class, since one made in a function has no name in its module."""
    pending: list[type] = [object]
    seen: set[int] = set()
    while pending:
        cls = pending.pop()
        if id(cls) not in seen:
            seen.add(id(cls))
            if path.endswith(cls.__qualname__) and class_path(cls) == path:
                return cls
            pending += type.__subclasses__(cls)
    return None


@lru_cache(maxsize=256)
def _stand_in(cls: type | None, names: tuple[Any, ...]) -> type:
    fields = {name: Field() for name in names}
    return type("StoredItem", (Item,), {"fields": fields, "stands_for": cls or object})


def _giving(result: Any) -> Callable[[Any], Any]:
    return lambda _: result


def _has_described(value: Any) -> bool:
    if is_record(value):
        return any(map(_has_described, fields_of(value).values()))
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(_has_described, value))
    return isinstance(value, Described)


def _without_class(value: Any) -> list[Any]:
    """A value of a type that `tagged` lacks, in a form that can be read without that type."""
    if isinstance(value, str):
        return ["like", str.__str__(value)]
    if isinstance(value, bytes | bytearray):
        return ["like", bytes(value)]
    if is_record(value):
        return ["item", *_take_apart(value)]
    if isinstance(value, Collection) and not isinstance(value, Enum):
        return ["like", list(value)]
    return ["described", type(value).__name__, str(value), repr(value), *_json_form(value)]


def _put_together(parts: list[Any]) -> Any:
    kind, *arguments = parts
    if kind == "like":
        return arguments[0]
    return restore_item(*arguments) if kind == "item" else Described(*arguments)


def _json_form(value: Any) -> list[Any]:
    try:
        return [json.loads(ScrapyJSONEncoder().encode(value))]
    except TypeError:
        return []


def _failing_field(item: Any) -> str:
    fields = fields_of(item) if is_record(item) else {}
    for name, value in fields.items():
        try:
            serializer = field_metadata(fields, name).get("serializer", _giving(None))
            tagged.dumps([value, serializer(value)], _without_class)
        except Exception:
            return f"The field {name!r} of an item"
    return "An item"
