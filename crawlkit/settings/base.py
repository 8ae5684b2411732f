"""A mapping in which a value gives way only to one of the same or a higher priority."""

from __future__ import annotations

import copy
import logging
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from importlib import import_module
from pprint import pformat
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

from crawlkit.settings import parsing

logger = logging.getLogger(__name__)

SETTINGS_PRIORITIES = {
    "default": 0,
    "command": 10,
    "addon": 15,
    "project": 20,
    "spider": 30,
    "cmdline": 40,
}

SettingsInput: TypeAlias = Mapping[Any, Any] | Iterable[tuple[Any, Any]] | str | None
SomeSettings = TypeVar("SomeSettings", bound="BaseSettings")
_REQUIRED: Any = object()


def get_settings_priority(priority: int | str) -> int:
    """Return a priority, given by name or by number, as a number."""
    return SETTINGS_PRIORITIES[priority] if isinstance(priority, str) else priority


def copy_containers(value: Any) -> Any:
    """Copy nested containers, but share other objects, such as an agent or a connection."""
    if isinstance(value, dict):
        clone = copy.copy(value)
        for key, inner in value.items():
            clone[key] = copy_containers(inner)
        return clone
    if type(value) in (list, tuple, set):
        return type(value)(map(copy_containers, value))
    return value.copy() if isinstance(value, BaseSettings) else value


class SettingsAttribute:
    """One value and its priority."""

    was_read = False

    def __init__(self, value: Any, priority: int) -> None:
        self.value = value
        self.priority = priority
        if isinstance(value, BaseSettings):
            self.priority = max(priority, value.maxpriority())

    def set(self, value: Any, priority: int) -> None:
        """Take `value`, unless the present one has a higher priority."""
        if priority < self.priority:
            return
        nested = isinstance(self.value, BaseSettings)
        self.value = BaseSettings(value, priority) if nested else value
        self.priority = priority

    def __repr__(self) -> str:
        return f"<SettingsAttribute value={self.value!r} priority={self.priority}>"


class BaseSettings(MutableMapping[Any, Any]):
    """Values with priorities. A name that was never set reads as None."""

    def __init__(self, values: SettingsInput = None, priority: int | str = "project") -> None:
        self.frozen = False
        self.attributes: dict[Any, SettingsAttribute] = {}
        if values:
            self.update(values, priority)

    def __getitem__(self, name: Any) -> Any:
        attribute = self.attributes.get(name)
        if attribute is None:
            return None
        attribute.was_read = True
        return attribute.value

    def __setitem__(self, name: Any, value: Any) -> None:
        self.set(name, value)

    def __delitem__(self, name: Any) -> None:
        self._assert_mutability()
        del self.attributes[name]

    def __contains__(self, name: object) -> bool:
        return name in self.attributes

    def __iter__(self) -> Iterator[Any]:
        return iter(self.attributes)

    def __len__(self) -> int:
        return len(self.attributes)

    # Reading

    def get(self, name: Any, default: Any = None) -> Any:
        """Return the value, or `default` if it is missing or None."""
        value = self[name]
        return default if value is None else value

    def getbool(self, name: Any, default: bool = False) -> bool:
        """Read True, False, 1 or 0, or one of them as a string."""
        return parsing.to_bool(name, self.get(name, default))

    def getint(self, name: Any, default: int = 0) -> int:
        """The value as an int. It may have been given as text."""
        return parsing.to_number(name, self.get(name, default), int)

    def getfloat(self, name: Any, default: float = 0.0) -> float:
        """The value as a float. It may have been given as text."""
        return parsing.to_number(name, self.get(name, default), float)

    def getlist(self, name: Any, default: Any = None) -> list[Any]:
        """Return a new list. A string is a JSON list, or is split at commas."""
        return parsing.to_list(name, self.get(name, default))

    def getdict(self, name: Any, default: Any = None) -> dict[Any, Any]:
        """Return a new dict. A string is read as JSON."""
        return parsing.to_dict(name, self.get(name, default or {}))

    def getdictorlist(self, name: Any, default: Any = None) -> dict[Any, Any] | list[Any]:
        """Return a new dict or list, whichever the value is or spells."""
        value = self.get(name, default)
        return {} if value is None else parsing.to_dict_or_list(name, copy_containers(value))

    def getwithbase(self, name: str) -> BaseSettings:
        """Return the dict `name` laid over the dict `name_BASE`."""
        merged = BaseSettings()
        for layer in _layers(name):
            value = self[layer]
            merged.update(value if isinstance(value, BaseSettings) else self.getdict(layer))
        return merged

    def get_component_priority_dict_with_base(self, name: str) -> BaseSettings:
        """Like `getwithbase`, with one key for each component and none for a disabled one."""
        entries = {}
        for layer in _layers(name):
            given = self.getdict(layer)
            distinct = {parsing.to_component(key): (key, order) for key, order in given.items()}
            if repeats := given.keys() - dict(distinct.values()).keys():
                logger.warning(
                    "Setting %s names these again, and the last wins: %s", layer, repeats
                )
            entries.update(distinct)
        return BaseSettings({key: order for key, order in entries.values() if order is not None})

    def getpriority(self, name: Any) -> int | None:
        """The priority at which `name` was set, or None if it is not set."""
        attribute = self.attributes.get(name)
        return None if attribute is None else attribute.priority

    def maxpriority(self) -> int:
        """The highest priority at which anything was set."""
        priorities = (attribute.priority for attribute in self.attributes.values())
        return max(priorities, default=SETTINGS_PRIORITIES["default"])

    # Writing

    def set(self, name: Any, value: Any, priority: int | str = "project") -> None:
        """Store `value`, unless `name` already has a value of a higher priority."""
        self._assert_mutability()
        priority = get_settings_priority(priority)
        present = self.attributes.get(name)
        if present is None:
            ready = isinstance(value, SettingsAttribute)
            self.attributes[name] = value if ready else SettingsAttribute(value, priority)
            return
        if value and isinstance(self[name], BaseSettings) and not isinstance(value, Mapping):
            value = _as_mapping(name, value)
        present.set(value, priority)

    def setdefault(self, name: Any, default: Any = None, priority: int | str = "project") -> Any:
        """Set `name` if it is not set, and return its value."""
        if name not in self:
            self.set(name, default, priority)
        return self[name]

    def setdict(self, values: SettingsInput, priority: int | str = "project") -> None:
        """Set each of `values` at `priority`."""
        self.update(values, priority)

    def setmodule(self, module: ModuleType | str, priority: int | str = "project") -> None:
        """Store the upper-case names of a module, given as itself or by its path."""
        self._assert_mutability()
        source = import_module(module) if isinstance(module, str) else module
        for name in filter(str.isupper, dir(source)):
            self.set(name, getattr(source, name), priority)

    def update(self, values: SettingsInput, priority: int | str = "project") -> None:  # type: ignore[override]
        """Store a mapping, pairs or a JSON object. Other settings bring their own priorities."""
        self._assert_mutability()
        if isinstance(values, BaseSettings):
            for name, attribute in values.attributes.items():
                self.set(name, attribute.value, attribute.priority)
        elif values is not None:
            for name, value in parsing.to_dict(None, values).items():
                self.set(name, value, priority)

    def delete(self, name: Any, priority: int | str = "project") -> None:
        """Remove `name`, unless its value has a higher priority."""
        self._assert_mutability()
        if get_settings_priority(priority) >= self.attributes[name].priority:
            del self[name]

    def pop(self, name: Any, default: Any = _REQUIRED) -> Any:
        """Remove `name`, and return its value."""
        if name not in self and default is not _REQUIRED:
            return default
        value = self.attributes[name].value
        del self[name]
        return value

    # Editing a value in place, whatever its priority

    def add_to_list(self, name: Any, item: Any) -> None:
        """Append `item` to a list setting that lacks it, whatever its priority."""
        items = self.getlist(name)
        if item not in items:
            self._overwrite(name, [*items, item])

    def remove_from_list(self, name: Any, item: Any) -> None:
        """Take `item` out of a list setting, or raise ValueError."""
        items = self.getlist(name)
        if item not in items:
            raise ValueError(f"{item!r} not found in the {name} setting ({items!r}).")
        self._overwrite(name, [other for other in items if other != item])

    def set_in_component_priority_dict(self, name: Any, cls: type, priority: int | None) -> None:
        """Give the component `cls` this order, however the dict spelled it before."""
        others, _ = self._without_component(name, cls)
        self._overwrite(name, {**others, cls: priority})

    def setdefault_in_component_priority_dict(
        self, name: Any, cls: type, priority: int | None
    ) -> None:
        """Add the component `cls`, unless the dict mentions it, even to disable it."""
        others, orders = self._without_component(name, cls)
        if not orders:
            self._overwrite(name, {**others, cls: priority})

    def replace_in_component_priority_dict(
        self, name: Any, old_cls: type, new_cls: type, priority: int | None = None
    ) -> None:
        """Put `new_cls` in the place of `old_cls`, which must be there and enabled."""
        others, orders = self._without_component(name, old_cls)
        if not orders or None in orders:
            raise KeyError(f"{old_cls} is not enabled in the {name} setting.")
        self._overwrite(name, {**others, new_cls: orders[-1] if priority is None else priority})

    def _without_component(self, name: Any, cls: type) -> tuple[dict[Any, Any], list[Any]]:
        """Split a component dict into the other entries and the orders given to `cls`."""
        entries = self.getdict(name)
        spellings = [key for key in entries if parsing.to_component(key) is cls]
        orders = [entries.pop(key) for key in spellings]
        return entries, orders

    def _overwrite(self, name: Any, value: Any) -> None:
        self.set(name, value, self.getpriority(name) or 0)

    # Copying and freezing

    def copy(self: SomeSettings) -> SomeSettings:
        """Return settings that can change without changing these."""
        clone = copy.copy(self)
        clone.attributes = {
            name: SettingsAttribute(copy_containers(attribute.value), attribute.priority)
            for name, attribute in self.attributes.items()
        }
        return clone

    def freeze(self) -> None:
        """Refuse all further changes."""
        self.frozen = True

    def frozencopy(self: SomeSettings) -> SomeSettings:
        """A copy that refuses changes."""
        clone = self.copy()
        clone.freeze()
        return clone

    def copy_to_dict(self) -> dict[Any, Any]:
        """Return a copy made of plain dicts, whose keys JSON can write."""
        return {
            name if isinstance(name, str | int | float | None) else str(name): (
                value.copy_to_dict() if isinstance(value, BaseSettings) else copy_containers(value)
            )
            for name, value in self.items()
        }

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Show the values in IPython."""
        printer.text(repr(self) if cycle else pformat(self.copy_to_dict()))

    def _assert_mutability(self) -> None:
        if self.frozen:
            raise TypeError("Trying to modify an immutable Settings object")


def _layers(name: str) -> tuple[str, str]:
    if not isinstance(name, str):
        raise ValueError(f"Base setting key must be a string, got {name!r}")
    return f"{name}_BASE", name


def _as_mapping(name: Any, value: Any) -> dict[Any, Any]:
    # Before Scrapy 0.20, components such as ITEM_PIPELINES were listed in order.
    if isinstance(value, list | tuple) and all(isinstance(key, str | type) for key in value):
        return {key: order for order, key in enumerate(value)}
    return parsing.to_dict(name, value)
