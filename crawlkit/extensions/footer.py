"""A line at the foot of a terminal that stays under whatever the process writes."""

from __future__ import annotations

import atexit
import os
import stat
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

ERASE = b"\r\x1b[K"
#: Columns left free, so that the echo of Ctrl-C does not wrap the line.
MARGIN = 5


def on_terminal() -> bool:
    """Whether standard error is a terminal."""
    return _raw_file(sys.stderr) is not None and sys.stderr.isatty()


def _raw_file(stream: Any) -> Any:
    buffer = getattr(stream, "buffer", None)
    return getattr(buffer, "raw", buffer)  # `python -u` has no buffer in between.


class Footer:
    """Steps aside for each write to `terminal` or to `output`, the standard output.

    Log handlers and feeds hold on to those streams and buffer what they write, so the place to
    see every byte as it leaves is the raw file beneath each stream.
    """

    def __init__(self, terminal: Any, output: Any) -> None:
        self._terminal = _raw_file(terminal)
        self._output = output
        self._lock = threading.RLock()
        self._replaced: list[tuple[Any, str]] = []
        self._text = b""
        self._drawn = self._mid_line = self._piped = False

    def open(self) -> None:
        self._replace(self._terminal, "write", self._write)
        with suppress(AttributeError, OSError, ValueError):  # It is closed, or is no file.
            raw = _raw_file(self._output)
            if raw.isatty() and raw is not self._terminal:
                self._replace(raw, "write", self._write)
                self._replace(self._output, "flush", self._flush_output)
            elif stat.S_ISFIFO(os.fstat(raw.fileno()).st_mode):
                self._replace(raw, "write", self._write_pipe)
        atexit.register(self.close)

    def show(self, text: str) -> None:
        with self._lock, suppress(OSError, ValueError):  # The terminal has gone.
            columns = os.get_terminal_size(self._terminal.fileno()).columns or 80
            fits = text[: max(columns - MARGIN, 0)].encode()
            self._text = fits if self._in_foreground() and not self._piped else b""
            self._draw()

    def close(self) -> None:
        atexit.unregister(self.close)
        with self._lock:
            self._hide()
            while self._replaced:
                delattr(*self._replaced.pop())

    def _replace(self, file: Any, method: str, replacement: Callable[..., Any]) -> None:
        setattr(file, method, partial(replacement, getattr(file, method)))
        self._replaced.append((file, method))

    def _in_foreground(self) -> bool:
        try:
            return os.tcgetpgrp(self._terminal.fileno()) == os.getpgrp()
        except OSError:  # It is not this process's controlling terminal.
            return True

    def _write(self, write: Callable[[Any], Any], data: Any) -> Any:
        with self._lock:
            self._erase()
            count = write(data)
            if count:
                self._mid_line = data[count - 1] != ord("\n")
            self._draw()
            return count

    def _flush_output(self, flush: Callable[[], None]) -> None:
        # `input()` flushes before it prompts, by a way that passes no file object.
        with self._lock:
            self._hide()
        flush()

    def _write_pipe(self, write: Callable[[Any], Any], data: Any) -> Any:
        # The program at the other end may write to the terminal at any moment from now on.
        with self._lock:
            self._piped = True
            self._hide()
        return write(data)

    def _hide(self) -> None:
        self._text = b""
        self._erase()

    def _erase(self) -> None:
        if self._drawn:
            self._drawn = False
            self._send(ERASE)

    def _draw(self) -> None:
        if self._text and not self._mid_line:
            self._drawn = True
            self._send(b"\r%s\x1b[K" % self._text)

    def _send(self, data: bytes) -> None:
        with suppress(OSError, ValueError):
            os.write(self._terminal.fileno(), data)
