"""What the texts that are written for a person at a terminal have in common."""

from __future__ import annotations

import os
import traceback
from collections.abc import Mapping
from types import FrameType, TracebackType
from typing import Any

from twisted.python.reflect import safe_str

WIDTH = 80
#: Before a host's name, the stat that holds its learnt rate. It is no count, so it never adds up.
LEARNT_RATE = "rate/learnt/"
_FRAMEWORK = ("crawlkit", "twisted", "asyncio")
_PYTHON = os.path.dirname(os.__file__)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"


def learnt_rates(stats: Mapping[str, Any]) -> dict[str, float]:
    """The requests a second that each refusing host is held to; 0 while it is down."""
    return {
        name.removeprefix(LEARNT_RATE): rate
        for name, rate in stats.items()
        if str(name).startswith(LEARNT_RATE)
    }


def error_text(error: BaseException) -> str:
    name, message = type(error).__name__, safe_str(error)
    return f"{name}: {message}" if message else name


def error_place(error: BaseException) -> str | None:
    """The line of the user's code that raised `error`, or that called the library which did."""
    own: list[str] = []
    installed: list[str] = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        code = frame.f_code
        if not _is_framework(frame):
            is_library = "-packages" in code.co_filename or code.co_filename.startswith(_PYTHON)
            place = f"{os.path.basename(code.co_filename)}:{line} in {code.co_name}"
            (installed if is_library else own).append(place)
    return next(reversed(own or installed), None)


def from_users_code(whole: TracebackType | None) -> TracebackType | None:
    """The traceback from its first frame that is not the framework's, if it has one."""
    rest = whole
    while rest is not None and _is_framework(rest.tb_frame):
        rest = rest.tb_next
    return rest or whole


def _is_framework(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in _FRAMEWORK
