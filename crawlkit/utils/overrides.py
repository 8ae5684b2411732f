"""Tell users of overrides that Scrapy would call and crawlkit does not."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from types import CodeType
from typing import Any

logger = logging.getLogger(__name__)


def users_classes(instance: object) -> list[type]:
    """The classes of `instance` that are not crawlkit's own."""
    return [c for c in type(instance).__mro__[:-1] if not c.__module__.startswith("crawlkit.")]


def is_overridden(owner: object, *methods: str) -> bool:
    """Whether any of `methods` comes from outside crawlkit."""
    for name in methods:
        if not (getattr(getattr(owner, name), "__module__", None) or "").startswith("crawlkit."):
            return True
    return False


def warn_of_dead_overrides(instance: object) -> None:
    """Warn of each name in a built-in's `_never_called` that a subclass defines and never uses."""
    dead = {name for cls in type(instance).__mro__ for name in vars(cls).get("_never_called", ())}
    for name in sorted(
        dead.intersection(name for c in users_classes(instance) for name in vars(c))
    ):
        if not is_used(instance, name):
            logger.warning(
                "%s.%s overrides a private method of Scrapy's that crawlkit never calls, "
                "so it has no effect. Move its work to a public method.",
                type(instance).__qualname__,
                name,
            )


def is_used(instance: object, name: str) -> bool:
    """Whether another method of the user's classes mentions the member `name`."""
    members = (member for cls in users_classes(instance) for member in vars(cls).items())
    return any(name in _names_in(value) for other, value in members if other != name)


def _names_in(member: Any) -> Iterator[str]:
    code = member if isinstance(member, CodeType) else getattr(member, "__code__", None)
    if isinstance(code, CodeType):
        yield from code.co_names
        for constant in code.co_consts:
            yield from _names_in(constant)
    elif isinstance(member, classmethod | staticmethod):
        yield from _names_in(member.__func__)
