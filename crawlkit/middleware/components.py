"""Work out from the settings which components a crawl has, and in what order."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from crawlkit.exceptions import SetupError
from crawlkit.settings import BaseSettings
from crawlkit.settings.default_settings import COMPONENT_SWITCHES
from crawlkit.utils.misc import class_path, load_setting, own_path

logger = logging.getLogger(__name__)

# Two halves of one feature: code that turns off the half it knows means to turn off both.
_OFFSITE = {
    "DOWNLOADER_MIDDLEWARES": "crawlkit.downloadermiddlewares.offsite.OffsiteMiddleware",
    "SPIDER_MIDDLEWARES": "crawlkit.spidermiddlewares.offsite.OffsiteMiddleware",
}
#: What a switch holds when it is off, as a value or as text from the command line.
_OFF: tuple[Any, ...] = (None, False, "", "0", "False", "false", [], {})


@dataclass
class Entry:
    """One row of a component setting, after merging."""

    path: str
    #: The class or other factory; None if the row is disabled and names nothing that exists.
    factory: Any
    order: Any
    #: The setting that the row came from.
    source: str
    #: Why the component is not in the crawl, or None if it is.
    off: str | None = None
    component: Any = None


def plan_components(settings: BaseSettings, name: str) -> list[Entry]:
    """The setting `name` merged over `name_BASE`: enabled rows by order, then disabled ones."""
    entries = _merge(settings, name)
    if name in _OFFSITE:
        _link_offsite(settings, name, entries)
    return sorted(entries, key=lambda entry: (entry.order is None, entry.order or 0))


def is_switched_off(settings: BaseSettings, key: Any) -> bool:
    """Whether COMPONENT_SWITCHES lists the component, and none of its settings is set."""
    # A project that lists its own components does not mean to turn on the built-in ones.
    switches = settings.getdict("COMPONENT_SWITCHES").get(key, COMPONENT_SWITCHES.get(key))
    return switches is not None and all(settings[name] in _OFF for name in switches)


def _merge(settings: BaseSettings, name: str) -> list[Entry]:
    merged: dict[Any, Entry] = {}
    for source in (f"{name}_BASE", name):
        for key, order in _rows(settings, source):
            if is_switched_off(settings, key):
                continue
            entry = _entry(key, order, source)
            merged[entry.factory if callable(entry.factory) else entry.path] = entry
    return list(merged.values())


def _rows(settings: BaseSettings, source: str) -> Iterator[tuple[Any, Any]]:
    value = settings[source]
    if isinstance(value, list | tuple):  # The oldest projects list their pipelines.
        return ((key, order) for order, key in enumerate(value))
    return iter((value if isinstance(value, Mapping) else settings.getdict(source)).items())


def _entry(key: Any, order: Any, source: str) -> Entry:
    path = own_path(key) if isinstance(key, str) else _describe(key)
    if order is None:
        return Entry(path, _load_disabled(key, source), None, source, f"None in {source}")
    if not isinstance(order, Real):
        raise InvalidOrder(
            f"{source}: the order of {path} is {order!r}. Give a number, or None to disable it."
        )
    factory = load_setting(key, source)
    if not callable(factory):
        raise SetupError(f"{source}: {path} is a {type(factory).__name__}. Name the class.")
    return Entry(path, factory, order, source)


def _describe(factory: Any) -> str:
    return class_path(factory) if hasattr(factory, "__qualname__") else repr(factory)


def _load_disabled(key: Any, source: str) -> Any:
    try:
        return load_setting(key, source)
    except SetupError as error:
        if not own_path(str(key)).startswith("crawlkit."):
            logger.warning("%s. Disabling it has no effect.", error)
        return None


def _link_offsite(settings: BaseSettings, name: str, entries: list[Entry]) -> None:
    (other,) = set(_OFFSITE) - {name}
    disabled = (_entry(*row, other) for row in _rows(settings, other) if row[1] is None)
    if not any(row.factory and _describe(row.factory) == _OFFSITE[other] for row in disabled):
        return
    for entry in entries:
        if entry.path == _OFFSITE[name] and entry.source != name:
            entry.off = f"its other half is None in {other}"


class InvalidOrder(SetupError, ValueError):
    """A component's order is neither a number nor None."""
