"""Read the settings that list HTTP statuses."""

from __future__ import annotations

from typing import TYPE_CHECKING

from crawlkit.settings.parsing import SettingError

if TYPE_CHECKING:
    from crawlkit.settings import BaseSettings


def status_list(settings: BaseSettings, name: str) -> list[int]:
    listed = settings.getlist(name)
    try:
        return list(map(int, listed))
    except (TypeError, ValueError):
        raise SettingError(
            f"Setting {name} must list statuses, such as 500,503, not {listed!r}."
        ) from None
