"""Settings: values with priorities, laid over the defaults."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from crawlkit.settings import default_settings
from crawlkit.settings.base import (
    SETTINGS_PRIORITIES,
    BaseSettings,
    SettingsAttribute,
    SettingsInput,
    copy_containers,
    get_settings_priority,
)

__all__ = [
    "SETTINGS_PRIORITIES",
    "BaseSettings",
    "Settings",
    "SettingsAttribute",
    "get_settings_priority",
    "iter_default_settings",
    "overridden_settings",
]


class Settings(BaseSettings):
    """Settings that start from the defaults. Dict defaults keep a priority for each key."""

    def __init__(self, values: SettingsInput = None, priority: int | str = "project") -> None:
        super().__init__()
        for name, default in iter_default_settings():
            value = copy_containers(default)
            if isinstance(value, dict):
                value = BaseSettings(value, "default")
            self.set(name, value, "default")
        self.update(values, priority)


def iter_default_settings() -> Iterator[tuple[str, Any]]:
    """Yield the name and value of every default setting."""
    for name in dir(default_settings):
        if name.isupper():
            yield name, getattr(default_settings, name)


def overridden_settings(settings: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the built-in settings, dicts aside, that differ from their default."""
    for name, default in iter_default_settings():
        if not isinstance(default, dict) and settings[name] != default:
            yield name, settings[name]
