"""Python values as JSON, for a store that others can write to.

Reading imports nothing and calls no function that the data names. It builds only the value
types listed here, and enums, named tuples and items whose classes are already loaded.
"""

from __future__ import annotations

import json
import sys
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, MutableMapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from crawlkit.frontier.store import Unstorable
from crawlkit.itemfields import fields_of, is_record
from crawlkit.link import Link

_TAG = "$"
_PLAIN = frozenset({str, int, float, bool, type(None)})
_FACTORIES = {each.__name__: each for each in (dict, float, int, list, set, str)}


def _pairs(mapping: Any) -> list[Any]:
    return [[_pack(key), _pack_at(key, value)] for key, value in mapping.items()]


def _listed(values: Any) -> list[Any]:
    return [_pack_at(index, value) for index, value in enumerate(values)]


def _in_order(values: Any) -> list[Any]:
    return sorted(_listed(values), key=repr)  # Equal sets give equal bytes in every process.


def _moment(iso: str, zone: str | None) -> datetime:
    moment = datetime.fromisoformat(iso)
    return moment.astimezone(ZoneInfo(zone)) if zone else moment


def _pack_defaultdict(value: Any) -> list[Any]:
    if value.default_factory not in _FACTORIES.values():
        raise Unstorable("is a defaultdict with a factory of its own")
    return [value.default_factory.__name__, _pairs(value)]


# For each type: its tag, how to turn it into arguments, and how to build it from them.
_TYPES: dict[type, tuple[str, Callable[[Any], list[Any]], Callable[..., Any]]] = {
    bytes: ("bytes", lambda v: [b64encode(v).decode()], b64decode),
    tuple: ("tuple", lambda v: [_listed(v)], tuple),
    set: ("set", lambda v: [_in_order(v)], set),
    frozenset: ("frozenset", lambda v: [_in_order(v)], frozenset),
    deque: ("deque", lambda v: [_listed(v), v.maxlen], deque),
    dict: ("dict", lambda v: [_pairs(v)], dict),
    OrderedDict: ("ordered", lambda v: [_pairs(v)], OrderedDict),
    Counter: ("counter", lambda v: [_pairs(v)], lambda pairs: Counter(dict(pairs))),
    defaultdict: ("default", _pack_defaultdict, lambda f, pairs: defaultdict(_FACTORIES[f], pairs)),
    range: ("range", lambda v: [v.start, v.stop, v.step], range),
    datetime: ("datetime", lambda v: [v.isoformat(), getattr(v.tzinfo, "key", None)], _moment),
    date: ("date", lambda v: [v.isoformat()], date.fromisoformat),
    time: ("time", lambda v: [v.isoformat()], time.fromisoformat),
    timedelta: ("timedelta", lambda v: [v.days, v.seconds, v.microseconds], timedelta),
    Decimal: ("decimal", lambda v: [str(v)], Decimal),
    UUID: ("uuid", lambda v: [str(v)], UUID),
    type(Path()): ("path", lambda v: [str(v)], Path),
    Link: ("link", lambda v: [v.url, str(v.text), v.fragment, v.nofollow], Link),
}


def dumps(value: Any) -> bytes:
    """The stored form of a value. Raises `Unstorable`."""
    try:
        return _encode(_pack(value)).encode()
    except RecursionError:
        raise Unstorable("holds itself, or is nested too deeply") from None


def loads(data: bytes) -> Any:
    """The value that `dumps` stored."""
    return _decode(data.decode())


def class_name(cls: type) -> str:
    """The name by which `loaded_class` finds a class. Raises `Unstorable`."""
    name = f"{cls.__module__}:{cls.__qualname__}"
    if _find(name) is not cls:
        raise Unstorable(f"is a {cls.__qualname__}, a class not defined at the top of a module")
    return name


def loaded_class(name: str) -> type:
    """A class from a module that this process has already imported."""
    found = _find(name)
    if not isinstance(found, type):
        raise ValueError(f"The class {name} is not loaded. Import it where the spider is defined")
    return found


def _find(name: str) -> Any:
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for step in path.split("."):
        found = getattr(found, "__dict__", {}).get(step)
    return found


def _pack_at(key: Any, value: Any) -> Any:
    try:
        return value if type(value) in _PLAIN else _pack(value)
    except Unstorable as error:
        error.path = f"[{key!r}]{error.path}"
        raise


def _pack(value: Any) -> Any:
    cls = type(value)
    if cls in _PLAIN:
        return value
    if cls is list:
        return _listed(value)
    if cls is dict and _TAG not in value and all(type(key) is str for key in value):
        return {key: _pack_at(key, each) for key, each in value.items()}
    if cls in _TYPES:
        tag, arguments, _ = _TYPES[cls]
        return {_TAG: [tag, *arguments(value)]}
    if isinstance(value, Enum):
        return {_TAG: ["enum", class_name(cls), _pack(value.value)]}
    if isinstance(value, str):  # Such as lxml's, which also points at its tree.
        return str(value)
    if isinstance(value, tuple) and hasattr(cls, "_fields"):
        return {_TAG: ["namedtuple", class_name(cls), _listed(value)]}
    if is_record(value) and _is_item_class(cls):
        return {_TAG: ["item", class_name(cls), _pairs(fields_of(value))]}
    raise Unstorable(f"is a {cls.__qualname__}, which is not plain data")


def _is_item_class(cls: type) -> bool:
    from itemadapter import ItemAdapter

    return ItemAdapter.is_item_class(cls)


def _class_of_kind(name: str, is_of_kind: Callable[[type], bool]) -> Any:
    cls = loaded_class(name)
    if not is_of_kind(cls):
        raise ValueError(f"{name} is not the kind of class that was stored")
    return cls


def _enum(name: str, value: Any) -> Any:
    return _class_of_kind(name, lambda cls: issubclass(cls, Enum))(value)


def _namedtuple(name: str, values: list[Any]) -> Any:
    return tuple.__new__(_class_of_kind(name, lambda cls: issubclass(cls, tuple)), values)


def _item(name: str, pairs: list[Any]) -> Any:
    cls = _class_of_kind(name, _is_item_class)
    if issubclass(cls, MutableMapping):
        item: Any = cls()
        for key, value in pairs:
            item[key] = value
    elif hasattr(cls, "model_construct"):
        item = cls.model_construct(**dict(pairs))
    else:  # Its converters and __post_init__ have run once already.
        item = object.__new__(cls)
        for key, value in pairs:
            object.__setattr__(item, key, value)
    return item


_BUILDERS: dict[str, Callable[..., Any]] = {tag: build for tag, _, build in _TYPES.values()}
_BUILDERS.update(enum=_enum, namedtuple=_namedtuple, item=_item)


def _unpack(found: dict[str, Any]) -> Any:
    if _TAG not in found:
        return found
    tag, *arguments = found[_TAG]
    return _BUILDERS[tag](*arguments)


_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_decode = json.JSONDecoder(object_hook=_unpack).decode
