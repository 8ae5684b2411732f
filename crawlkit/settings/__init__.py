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
    "nearest_setting",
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


def nearest_setting(name: Any) -> str | None:
    """The built-in setting that `name` seems to be a misspelling of, if there is one."""
    if not isinstance(name, str) or name in vars(default_settings):
        return None
    from difflib import get_close_matches

    upper = name.strip().upper()
    # A name with a whole word more, such as DOWNLOAD_DELAY_MAX, is the project's own.
    known = [each for each in vars(default_settings) if abs(len(each) - len(upper)) <= 2]
    swapped = (each for each in known if sorted(each) == sorted(upper))
    return next(iter(get_close_matches(upper, known, n=1, cutoff=0.88) or swapped), None)


def overridden_settings(settings: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the built-in settings, dicts aside, that differ from their default."""
    for name, default in iter_default_settings():
        if not isinstance(default, dict) and settings[name] != default:
            yield name, settings[name]
