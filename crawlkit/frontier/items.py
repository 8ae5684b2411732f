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
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from crawlkit.item import Field, Item
from crawlkit.itemfields import build_item, field_metadata, field_names, fields_of, is_record
from crawlkit.utils.misc import class_path
from crawlkit.utils.serialize import Described, ScrapyJSONEncoder

# A record starts with its kind and the version of that kind.
_PICKLE, _JSON = b"P1", b"J1"
_SCALARS = frozenset([str, int, float, bool, type(None)])
_TAGGED: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    tuple: (list, tuple),
    set: (list, set),
    frozenset: (list, frozenset),
    bytes: (bytes.hex, bytes.fromhex),
    bytearray: (bytearray.hex, bytearray.fromhex),
    date: (date.isoformat, date.fromisoformat),
    datetime: (datetime.isoformat, datetime.fromisoformat),
    time: (time.isoformat, time.fromisoformat),
    timedelta: (lambda span: [span.days, span.seconds, span.microseconds], lambda p: timedelta(*p)),
    Decimal: (str, Decimal),
}
_packed_classes: WeakValueDictionary[str, type] = WeakValueDictionary()


def pack_item(item: Any, trusted: bool) -> bytes:
    """`item` as it is now. ValueError, naming the field, if it cannot be stored."""
    if trusted:
        with suppress(Exception):  # What pickle refuses can still be described.
            return _pickled(item)
    try:
        text = json.dumps(_to_json(item), ensure_ascii=False, separators=(",", ":"))
    except Exception as error:
        raise ValueError(f"{_culprit(item)} cannot be stored: {error!r}") from error
    return _JSON + text.encode("utf-8", "surrogatepass")


def unpack_item(data: bytes, trusted: bool) -> Any:
    kind, body = data[:2], data[2:]
    if kind == _PICKLE and trusted:
        return pickle.loads(body)
    if kind == _JSON:
        return json.loads(body.decode("utf-8", "surrogatepass"), object_hook=_from_json)
    raise ValueError(f"the item log has a record of the kind {kind!r}, which is not read from it")


class _ItemPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if _is_declared_item(value):
            return restore_item, _take_apart(value)
        return NotImplemented


def _pickled(item: Any) -> bytes:
    file = io.BytesIO()
    pickler = _ItemPickler(file, 5)
    pickler.fast = True  # With no memo, equal items give equal bytes.
    pickler.dump(item)
    return _PICKLE + file.getvalue()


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


def _to_json(value: Any) -> Any:
    """`value` in JSON's types. Any other is a dict with one key, which starts with `$`."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind is list:
        return list(map(_to_json, value))
    if kind is dict:
        if all(type(key) is str and key[:1] != "$" for key in value):
            return {key: _to_json(each) for key, each in value.items()}
        return {"$dict": [_to_json(list(pair)) for pair in value.items()]}
    if kind in _TAGGED:
        return {f"${kind.__name__}": _to_json(_TAGGED[kind][0](value))}
    if isinstance(value, str):
        return str.__str__(value)
    if is_record(value):
        return {"$item": _to_json(list(_take_apart(value)))}
    if isinstance(value, Collection) and not isinstance(value, bytes):
        return _to_json(list(value))
    return {"$other": [kind.__name__, str(value), repr(value), *_json_form(value)]}


def _json_form(value: Any) -> list[Any]:
    try:
        return [json.loads(ScrapyJSONEncoder().encode(value))]
    except TypeError:
        return []


_READERS: Mapping[str, Callable[[Any], Any]] = {
    **{f"${kind.__name__}": read for kind, (_, read) in _TAGGED.items()},
    "$dict": dict,
    "$item": lambda parts: restore_item(*parts),
    "$other": lambda parts: Described(*parts),
}


def _from_json(fields: dict[str, Any]) -> Any:
    if len(fields) == 1:
        [(tag, value)] = fields.items()
        if tag in _READERS:
            return _READERS[tag](value)
    return fields


def _culprit(item: Any) -> str:
    fields = fields_of(item) if is_record(item) else {}
    for name, value in fields.items():
        try:
            serializer = field_metadata(fields, name).get("serializer", _giving(None))
            _to_json([value, serializer(value)])
        except Exception:
            return f"The field {name!r} of an item"
    return "An item"
