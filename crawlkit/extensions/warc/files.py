"""The files of an archive: their names, and appending to them. Everything here blocks."""

from __future__ import annotations

import gzip
import os
import re
import struct
import subprocess
import sys
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import IO

from crawlkit.extensions.feedexport.files import try_lock, write_all
from crawlkit.utils.job import open_private

_NAME = re.compile(r"(.+?)((?:\.warc)?(?:\.gz)?)", re.IGNORECASE | re.DOTALL)
#: Where the append in progress starts, and where it will end.
_SPAN = struct.Struct(">QQ")
BLOCK_SIZE = 1024 * 1024
#: An exchange up to this size takes one write, so that a kill hardly ever falls within it.
_WRITE_SIZE = 16 * 1024 * 1024
#: What `_mend` does, for a process that starts quickly. Its input ends when the writer has died.
_WATCHDOG = f"""
import os, struct, sys
os.read(0, 1)
file, marker = int(sys.argv[1]), sys.argv[2]
start, end = struct.unpack({_SPAN.format!r}, open(marker, "rb").read())
if start < os.fstat(file).st_size < end:
    os.ftruncate(file, start)
os.unlink(marker)
"""


def _split(path: Path) -> tuple[str, str]:
    found = _NAME.fullmatch(path.name)
    return (found[1], found[2]) if found else ("", "")


def parts_of(path: Path) -> list[Path]:
    """The files of the archive `path`, or of the archives in that folder."""
    if path.is_dir():
        return sorted(each for each in path.iterdir() if ".warc" in _split(each)[1].lower())
    stem, suffix = _split(path)
    stem = stem.removesuffix("-00000")  # wget numbers its first file too.
    is_later = re.compile(rf"{re.escape(stem)}-\d{{5}}{re.escape(suffix)}").fullmatch
    later = sorted(each for each in path.parent.iterdir() if is_later(each.name) and each != path)
    return [path, *later] if path.exists() else later


def is_warc(path: Path) -> bool:
    """Whether the file is empty, or starts as a WARC does."""
    with open(path, "rb") as file, suppress(gzip.BadGzipFile, EOFError, zlib.error):
        is_packed = file.peek(2).startswith(b"\x1f\x8b")
        return (gzip.GzipFile(fileobj=file) if is_packed else file).read(5) in (b"WARC/", b"")
    return False


def _marker(part: Path) -> Path:
    return part.with_name(f".{part.name}.writing")


def unfinished_from(part: Path) -> int | None:
    """Where an append starts that is under way, or that a kill cut short."""
    with suppress(OSError, struct.error):
        start, end = _SPAN.unpack(_marker(part).read_bytes())
        if start < part.stat().st_size < end:
            return int(start)
    return None


def _mend(part: Path) -> None:
    with suppress(FileNotFoundError), open(part, "r+b") as file:
        if try_lock(file):
            if (start := unfinished_from(part)) is not None:
                file.truncate(start)
            _marker(part).unlink()


def _watch(file: IO[bytes], marker: Path, stack: ExitStack) -> None:
    """Have the file mended as soon as this process is killed, since a kill cuts even one write.

    The watchdog shares the file's lock. Where there is none, the next run mends the file.
    """
    if os.name != "posix" or not sys.executable or hasattr(sys, "frozen"):
        return
    with suppress(OSError):
        watchdog = subprocess.Popen(
            [sys.executable, "-IS", "-c", _WATCHDOG, str(file.fileno()), marker],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[file.fileno()],
            start_new_session=True,
        )
        stack.enter_context(watchdog)
        stack.callback(watchdog.kill)


class ArchiveFiles:
    """Appends whole records, to files that were empty and that no other process writes to.

    `opening` gives the record that a file of that name starts with.
    """

    def __init__(self, path: Path, max_size: int, opening: Callable[[str], IO[bytes]]) -> None:
        self._path = path
        self._max_size = max_size
        self._opening = opening
        self._numbers = count()
        self._opened: ExitStack | None = None
        self._size = self._opening_size = 0

    def open(self) -> None:
        if self._opened is not None:
            return
        path = self._path
        if path.exists() and not path.is_file():
            raise ValueError("it is not a regular file")
        path.parent.mkdir(parents=True, exist_ok=True)
        for part in parts_of(path):
            if _marker(part).exists():
                _mend(part)
        if path.exists() and not is_warc(path):
            raise ValueError("a file of another kind is there")
        self._begin_part()

    def _begin_part(self) -> None:
        stem, suffix = _split(self._path)
        for number in self._numbers:
            part = self._path.with_name(f"{stem}-{number:05}{suffix}") if number else self._path
            if part.exists() and not (part.is_file() and part.stat().st_size == 0):
                continue
            with ExitStack() as stack:
                file = stack.enter_context(open(part, "ab", 0, opener=open_private))
                if try_lock(file) and os.fstat(file.fileno()).st_size == 0:
                    part.chmod(0o600)
                    stack.callback(_marker(part).unlink, missing_ok=True)
                    marker = stack.enter_context(open(_marker(part), "wb", 0, opener=open_private))
                    _watch(file, _marker(part), stack)
                    stack.callback(os.fsync, file.fileno())
                    self._file, self._marker, self._size = file, marker, 0
                    self._write(self._opening(part.name))
                    self._opening_size, self._opened = self._size, stack.pop_all()
                    return

    def append(self, records: IO[bytes]) -> None:
        """Add what `records` holds before its present position."""
        self.open()
        if self._size > self._opening_size and self._size + records.tell() > self._max_size > 0:
            self.close()
            self._begin_part()
        self._write(records)

    def _write(self, records: IO[bytes]) -> None:
        end = self._size + records.tell()
        self._marker.seek(0)
        self._marker.write(_SPAN.pack(self._size, end))
        records.seek(0)
        try:
            for start in range(self._size, end, _WRITE_SIZE):
                write_all(self._file, records.read(min(end - start, _WRITE_SIZE)))
        except OSError:
            self._file.truncate(self._size)
            raise
        self._size = end

    def close(self) -> None:
        opened, self._opened = self._opened, None
        if opened is not None:
            opened.close()
