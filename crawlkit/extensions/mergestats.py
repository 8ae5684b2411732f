"""Add up the stats of several workers or runs."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from crawlkit.extensions.wording import LEARNT_RATE


def merge_stats(all_stats: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Counts add up. Times span all, a maximum or minimum stays one, and the last rate wins."""
    merged: dict[str, Any] = {}
    for stats in all_stats:
        for name, value in stats.items():
            old = None if name.startswith(LEARNT_RATE) else merged.get(name)
            words = name.replace("/", "_").split("_")
            if isinstance(old, datetime) and isinstance(value, datetime):
                value = min(old, value) if "start" in words else max(old, value)
            elif type(old) in (int, float) and type(value) in (int, float):
                if words[-1] == "max" or name in ("elapsed_time_seconds", "memusage/startup"):
                    value = max(old, value)
                else:
                    value = min(old, value) if words[-1] == "min" else old + value
            merged[name] = value
    return merged
