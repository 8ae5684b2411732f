"""Python values as JSON, for a store that others can write to.

Reading imports nothing and calls no function that the data names. It builds only the value
types listed here, and enums, named tuples and items whose classes are already loaded.
"""

from __future__ import annotations

import json
import sys
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from crawlkit.frontier.base import Unstorable
from crawlkit.itemfields import build_item, fields_of, is_record
from crawlkit.link import Link

_TAG = "$"
_PLAIN = frozenset({str, int, float, bool, type(None)})
_FACTORIES = {each.__name__: each for each in (dict, float, int, list, set, str)}


Convert = Callable[[Any], Any]


def _moment(iso: str, zone: str | None) -> datetime:
    moment = datetime.fromisoformat(iso)
    return moment.astimezone(ZoneInfo(zone)) if zone else moment


# For each type: its tag, how a packer turns it into arguments, and how to build it from them.
_TYPES: dict[type, tuple[str, Callable[[_Packer, Any], list[Any]], Callable[..., Any]]] = {
    bytes: ("bytes", lambda _, v: [b64encode(v).decode()], b64decode),
    tuple: ("tuple", lambda p, v: [p.listed(v)], tuple),
    set: ("set", lambda p, v: [p.in_order(v)], set),
    frozenset: ("frozenset", lambda p, v: [p.in_order(v)], frozenset),
    deque: ("deque", lambda p, v: [p.listed(v), v.maxlen], deque),
    dict: ("dict", lambda p, v: [p.pairs(v)], dict),
    OrderedDict: ("ordered", lambda p, v: [p.pairs(v)], OrderedDict),
    Counter: ("counter", lambda p, v: [p.pairs(v)], lambda pairs: Counter(dict(pairs))),
    range: ("range", lambda _, v: [v.start, v.stop, v.step], range),
    datetime: ("datetime", lambda _, v: [v.isoformat(), getattr(v.tzinfo, "key", None)], _moment),
    date: ("date", lambda _, v: [v.isoformat()], date.fromisoformat),
    time: ("time", lambda _, v: [v.isoformat()], time.fromisoformat),
    timedelta: ("timedelta", lambda _, v: [v.days, v.seconds, v.microseconds], timedelta),
    Decimal: ("decimal", lambda _, v: [str(v)], Decimal),
    UUID: ("uuid", lambda _, v: [str(v)], UUID),
    type(Path()): ("path", lambda _, v: [str(v)], Path),
    Link: ("link", lambda _, v: [v.url, str(v.text), v.fragment, v.nofollow], Link),
}


def dumps(value: Any, other: Convert | None = None) -> bytes:
    """The stored form of a value. Raises `Unstorable`.

    `other`, if given, turns each value of a type not listed here into one that is.
    """
    try:
        return _encode(_Packer(other).pack(value)).encode()
    except RecursionError:
        raise Unstorable("holds itself, or is nested too deeply") from None


def loads(data: bytes, other: Convert | None = None) -> Any:
    """The value that `dumps` stored. `other` undoes the one given there."""
    return _decoder(other).decode(data.decode())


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


class _Packer:
    def __init__(self, other: Convert | None) -> None:
        self._other = other

    def pack(self, value: Any) -> Any:
        cls = type(value)
        if cls in _PLAIN:
            return value
        if cls is list:
            return self.listed(value)
        if cls is dict and _TAG not in value and all(type(key) is str for key in value):
            return {key: self._pack_at(key, each) for key, each in value.items()}
        if cls in _TYPES:
            tag, arguments, _ = _TYPES[cls]
            return {_TAG: [tag, *arguments(self, value)]}
        if self._other is not None:
            return {_TAG: ["other", self.pack(self._other(value))]}
        if isinstance(value, str) and not isinstance(value, Enum):
            return str(value)  # Such as lxml's, which also points at its tree.
        return {_TAG: self._with_class(cls, value)}

    def _with_class(self, cls: type, value: Any) -> list[Any]:
        if cls is defaultdict and value.default_factory in _FACTORIES.values():
            return ["default", value.default_factory.__name__, self.pairs(value)]
        if isinstance(value, Enum):
            return ["enum", class_name(cls), self.pack(value.value)]
        if isinstance(value, tuple) and hasattr(cls, "_fields"):
            return ["namedtuple", class_name(cls), self.listed(value)]
        if cls is not defaultdict and is_record(value) and _is_item_class(cls):
            return ["item", class_name(cls), self.pairs(fields_of(value))]
        raise Unstorable(f"is a {cls.__qualname__}, which is not plain data")

    def pairs(self, mapping: Mapping[Any, Any]) -> list[Any]:
        return [[self.pack(key), self._pack_at(key, value)] for key, value in mapping.items()]

    def listed(self, values: Iterable[Any]) -> list[Any]:
        return [self._pack_at(index, value) for index, value in enumerate(values)]

    def in_order(self, values: Iterable[Any]) -> list[Any]:
        return sorted(self.listed(values), key=repr)  # The same bytes in every process.

    def _pack_at(self, key: Any, value: Any) -> Any:
        try:
            return value if type(value) in _PLAIN else self.pack(value)
        except Unstorable as error:
            error.path = f"[{key!r}]{error.path}"
            raise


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
    return build_item(_class_of_kind(name, _is_item_class), dict(pairs))


_BUILDERS: dict[str, Callable[..., Any]] = {
    **{tag: build for tag, _, build in _TYPES.values()},
    "default": lambda factory, pairs: defaultdict(_FACTORIES[factory], pairs),
    "enum": _enum,
    "namedtuple": _namedtuple,
    "item": _item,
}


@lru_cache(maxsize=4)
def _decoder(other: Convert | None) -> json.JSONDecoder:
    builders = {**_BUILDERS, "other": other} if other else _BUILDERS

    def unpack(found: dict[str, Any]) -> Any:
        if _TAG not in found:
            return found
        tag, *arguments = found[_TAG]
        return builders[tag](*arguments)

    return json.JSONDecoder(object_hook=unpack)


_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
