"""A line on the last row of a terminal, which stays put while the rows above it scroll.

The terminal itself keeps the two apart, so no stream has to be watched or replaced.
"""

from __future__ import annotations

import atexit
import os
import signal
import stat
import sys
from contextlib import suppress
from typing import Any

_SAVE_CURSOR, _RESTORE_CURSOR, _ERASE_BELOW = "\x1b7", "\x1b8", "\x1b[J"
#: Down a row and up again, which scrolls if the cursor was on the last one.
_MAKE_ROOM = "\x1bD\x1b[A"


def on_terminal() -> bool:
    """Whether standard error is a terminal."""
    return hasattr(sys.stderr, "buffer") and sys.stderr.isatty()


def can_show() -> bool:
    """Whether there is a terminal to draw on, and no reader of a pipe, such as a pager, on it."""
    if os.name != "posix" or not on_terminal() or os.environ.get("TERM", "dumb") == "dumb":
        return False
    with suppress(OSError):  # Standard output is closed.
        return not stat.S_ISFIFO(os.fstat(1).st_mode)
    return True


class Footer:
    """Takes the last row at `show`, and gives it back at `hide`, Ctrl-Z or the process's end."""

    def __init__(self) -> None:
        self._shown = False
        atexit.register(self.hide)

    def show(self, text: str) -> None:
        with suppress(OSError, ValueError):  # The terminal has gone.
            columns, rows = os.get_terminal_size(sys.stderr.fileno())
            if rows < 3 or not _in_foreground():
                return
            self._shown = True
            _swap_suspend_handler(signal.SIG_DFL, self._suspend)
            # All of it each time, since a resize resets the scrolling region.
            region, last_row = f"\x1b[1;{rows - 1}r", f"\x1b[{rows}H"
            draw = f"{region}{last_row}{text[: columns - 1]}"
            _send(f"{_ERASE_BELOW}{_MAKE_ROOM}{_SAVE_CURSOR}{draw}{_RESTORE_CURSOR}")

    def hide(self) -> None:
        if self._shown:
            self._shown = False
            _swap_suspend_handler(self._suspend, signal.SIG_DFL)
            with suppress(OSError, ValueError):
                _send(f"{_SAVE_CURSOR}\x1b[r{_RESTORE_CURSOR}{_ERASE_BELOW}")

    def _suspend(self, number: int, frame: Any) -> None:
        self.hide()
        signal.raise_signal(number)


def _swap_suspend_handler(old: Any, new: Any) -> None:
    if signal.getsignal(signal.SIGTSTP) == old:
        with suppress(ValueError):  # Only the main thread may.
            signal.signal(signal.SIGTSTP, new)


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
    except OSError:  # It is not this process's controlling terminal.
        return True


def _send(text: str) -> None:
    os.write(sys.stderr.fileno(), text.encode())


#: A process has one terminal, however many crawls it runs.
footer = Footer()
