"""A job's status as text, once or as a live table."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from crawlkit.extensions.masking import printable

COUNTS = ("queued", "leased", "done", "failed", "items")
MAX_ROWS = 10
_MIN_NAME = 12


def status_lines(status: Mapping[str, Any], max_rows: int = MAX_ROWS) -> list[str]:
    """The counts, what has been ordered, and tables of a running crawl's hosts and workers."""
    workers, rates = status["workers"], status["rates"]
    figures = {name: status[name] for name in ("state", *COUNTS)} | {"workers": len(workers)}
    speeds = {"done": rates["pages"], "failed": rates["errors"], "items": rates["items"]}
    lines = [
        f"{name:<8}{value:>12}" + (f"{speeds[name]:>10.1f}/s" if workers and name in speeds else "")
        for name, value in figures.items()
    ]
    ordered = [f"Set: {name}={value}" for name, value in status["settings"].items()]
    if status["paused"] and status["state"] != "paused":
        ordered.append("The next run starts paused, until `crawlkit job resume`.")
    hosts = [
        (name, each["responses"], each["rate"], each["in_flight"], each["delay"], _learnt(each))
        for name, each in (status["hosts"].items() if workers else ())
    ]
    rows = [
        (each["name"].partition(":")[0], each["pid"], each["rates"]["pages"], each["in_flight"])
        for each in workers
    ]
    for part in (
        ordered,
        _table(("host", "responses", "per s", "in flight", "delay", "learnt/s"), hosts, max_rows),
        _table(("worker on", "pid", "pages/s", "in flight"), rows, max_rows),
    ):
        lines += ["", *part] if part else ()
    return lines


def can_redraw() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM", "dumb") != "dumb"


def height() -> int:
    return shutil.get_terminal_size().lines


def screen(status: Mapping[str, Any], label: str) -> str:
    """Terminal output that draws the status over the last one, cut to fit the window."""
    columns, rows = shutil.get_terminal_size()
    for max_rows in range(max(rows, 1), 0, -1):
        lines = [printable(label), "", *status_lines(status, max_rows)]
        if len(lines) < rows:
            break
    shown = "".join(f"{line[: columns - 1]}\x1b[K\n" for line in lines[: rows - 1])
    return f"\x1b[H{shown}\x1b[J"


def _learnt(host: Mapping[str, Any]) -> Any:
    return "down" if host["learnt_rate"] == 0 else host["learnt_rate"]


def _table(titles: Sequence[str], rows: Sequence[Sequence[Any]], max_rows: int) -> list[str]:
    if not rows:
        return []
    cells = [[_cell(value) for value in row] for row in (titles, *rows[:max_rows])]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    room = shutil.get_terminal_size().columns - 1 - sum(width + 2 for width in widths)
    while widths and room < min(first, _MIN_NAME):  # The last columns make way.
        room += widths.pop() + 2
    first = min(first, room)
    lines = [
        (name if len(name) <= first else f"{name[: first - 3]}...").ljust(first)
        + "".join(cell.rjust(width + 2) for cell, width in zip(rest, widths, strict=False))
        for name, *rest in cells
    ]
    return lines + [f"and {len(rows) - max_rows} more"] * (len(rows) > max_rows)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.2f}".rstrip("0").rstrip(".")
    return "-" if value is None else printable(str(value))
