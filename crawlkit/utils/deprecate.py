"""Helpers with which plugins retire their own names."""

from __future__ import annotations

import inspect
import sys
import warnings
from collections.abc import Callable
from typing import Any

from crawlkit.exceptions import ScrapyDeprecationWarning
from crawlkit.utils.python import get_func_args_dict

__all__ = [
    "DEPRECATION_RULES",
    "ScrapyDeprecationWarning",
    "argument_is_required",
    "attribute",
    "create_deprecated_class",
    "method_is_overridden",
    "update_classpath",
    "warn_on_deprecated_spider_attribute",
]

DEPRECATION_RULES: list[tuple[str, str]] = []
"""Pairs of an old prefix of import paths and its replacement, for `update_classpath`."""


def _warn_caller(message: str, category: type[Warning] = ScrapyDeprecationWarning) -> None:
    warnings.warn(message, category, stacklevel=3)


def _path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def attribute(obj: object, oldattr: str, newattr: str, version: str = "0.12") -> None:
    """Warn that an attribute has a new name."""
    owner = type(obj).__name__
    _warn_caller(
        f"{owner}.{oldattr} attribute is deprecated and goes in version {version}: "
        f"use {owner}.{newattr}"
    )


def warn_on_deprecated_spider_attribute(attribute_name: str, setting_name: str) -> None:
    """Warn that a spider attribute has given way to a setting."""
    _warn_caller(
        f"The {attribute_name!r} spider attribute is deprecated: "
        f"put {setting_name} in custom_settings"
    )


def create_deprecated_class(
    name: str,
    new_class: type,
    clsdict: dict[str, Any] | None = None,
    warn_category: type[Warning] = ScrapyDeprecationWarning,
    warn_once: bool = True,
    old_class_path: str | None = None,
    new_class_path: str | None = None,
    subclass_warn_message: str = (
        "{cls} inherits from deprecated class {old}, please inherit from {new}."
    ),
    instance_warn_message: str = "{cls} is deprecated, instantiate {new} instead.",
) -> type:
    """An old name for `new_class`, which warns when it is instantiated or inherited from.

    `isinstance` and `issubclass` treat it as `new_class`.
    """
    metaclass: Any = type(new_class)
    heirs: list[type] = []

    def describe(template: str, cls_path: str) -> str:
        old_path = old_class_path or _path(alias)
        return template.format(cls=cls_path, old=old_path, new=new_class_path or _path(new_class))

    class Alias(metaclass):  # type: ignore[misc]
        def __init__(cls: Any, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            if not any(isinstance(base, Alias) for base in cls.__bases__):
                return
            if alias in cls.__bases__ and not (warn_once and heirs):
                heirs.append(cls)
                note = " (warning only on first subclass, there may be others)" if warn_once else ""
                _warn_caller(describe(subclass_warn_message, _path(cls)) + note, warn_category)

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if cls is alias:
                message = describe(instance_warn_message, old_class_path or _path(alias))
                _warn_caller(message, warn_category)
            return super().__call__(*args, **kwargs)

        def __subclasscheck__(cls, other: type) -> bool:
            return type.__subclasscheck__(new_class if cls is alias else cls, other)

        def __instancecheck__(cls, instance: object) -> bool:
            return cls.__subclasscheck__(instance.__class__)

    home = sys._getframe(1).f_globals.get("__name__")
    alias: Any = Alias(name, (new_class,), {"__module__": home, **(clsdict or {})})
    old_class: type = alias
    return old_class


def update_classpath(path: Any) -> Any:
    """An import path with `DEPRECATION_RULES` applied. Anything but a string passes through."""
    for old, new in DEPRECATION_RULES if isinstance(path, str) else ():
        if path.startswith(old):
            current = new + path.removeprefix(old)
            _warn_caller(f"`{path}` class is deprecated, use `{current}` instead")
            return current
    return path


def method_is_overridden(subclass: type, base_class: type, method_name: str) -> bool:
    """Whether `subclass` has its own version of a method of `base_class`."""
    own, inherited = (inspect.getattr_static(cls, method_name) for cls in (subclass, base_class))
    return own is not inherited


def argument_is_required(func: Callable[..., Any], arg_name: str) -> bool:
    """Whether `func` has a parameter of this name with no default."""
    parameter = get_func_args_dict(func).get(arg_name)
    return parameter is not None and parameter.default is parameter.empty
