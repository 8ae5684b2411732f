"""Read a setting's value as a given type. On the command line every value is a string."""

from __future__ import annotations

import json
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from crawlkit.exceptions import SetupError

Number = TypeVar("Number", int, float)


class SettingError(SetupError, ValueError):
    """A setting has a value of the wrong kind."""


def to_bool(name: object, value: Any) -> bool:
    word = value.strip().lower() if isinstance(value, str) else None
    if word in ("true", "false"):
        return word == "true"
    try:
        return bool(int(value))
    except (TypeError, ValueError):
        raise SettingError(
            f"Setting {name} is {value!r}. Supported values for boolean settings are "
            "True, False, 1 and 0."
        ) from None


def to_number(name: object, value: Any, kind: Callable[[Any], Number]) -> Number:
    try:
        return kind(value)
    except (TypeError, ValueError, OverflowError):
        wanted = "a whole number" if kind is int else "a number"
        raise SettingError(f"Setting {name} must be {wanted}, not {value!r}.") from None


def to_list(name: object, value: Any) -> list[Any]:
    if isinstance(value, str):
        value = to_dict_or_list(name, value)
    try:
        return list(value or ())
    except TypeError:
        raise SettingError(f"Setting {name} must be a list, not {value!r}.") from None


def to_dict(name: object, value: Any) -> dict[Any, Any]:
    """`name` is None if `value` is a whole set of settings."""
    what = "Settings, such as a spider's custom_settings," if name is None else f"Setting {name}"
    # The messages leave the value out: dicts of feeds, headers and proxies hold passwords.
    try:
        return dict(json.loads(value) if isinstance(value, str) else value)
    except json.JSONDecodeError as error:
        raise SettingError(f"{what} must be a dict, and is not valid JSON: {error}.") from None
    except (TypeError, ValueError):
        kind = type(value).__name__
        raise SettingError(f"{what} must be a dict or a JSON object, not this {kind}.") from None


def to_dict_or_list(name: object, value: Any) -> dict[Any, Any] | list[Any]:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return list(value)
    if not isinstance(value, str):
        raise SettingError(
            f"Setting {name!r} must be a dict, list, tuple, or string, not {type(value).__name__}."
        )
    try:
        parsed = json.loads(value)
    except ValueError:
        parsed = None
    if isinstance(parsed, dict | list):
        return parsed
    return [part.strip() for part in value.split(",")] if value.strip() else []


def to_component(key: Any) -> Any:
    """Return what a key of a component dict names, or its path if that does not import."""
    if not isinstance(key, str):
        return key
    path = "crawlkit" + key.removeprefix("scrapy") if key.startswith("scrapy.") else key
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError):
        return path
