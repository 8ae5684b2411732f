"""A local feed file: locked while in use, and replaced in one step."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import IO

if sys.platform != "win32":
    import fcntl

_COMPRESSED = (".br", ".bz2", ".gz", ".lz4", ".lzma", ".xz", ".zip", ".zst")


def beside(name: str, label: str) -> str:
    """`items.LABEL.csv` for `items.csv`, and `items.LABEL.csv.gz` for `items.csv.gz`."""
    stem, suffix = os.path.splitext(name)
    if suffix.lower() in _COMPRESSED:
        stem, inner = os.path.splitext(stem)
        suffix = inner + suffix
    return f"{stem}.{label}{suffix}"


def try_lock(file: IO[bytes], *, shared: bool = False) -> bool:
    """Lock `file` until it is closed. False if it is taken, or no longer has its name."""
    if sys.platform != "win32":
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:
            pass  # Some network file systems have no locks.
    return os.fstat(file.fileno()).st_nlink > 0


def write_all(file: IO[bytes], data: bytes) -> None:
    """Write to an unbuffered file, which may take only a part at a time."""
    while data:
        data = data[file.write(data) :]


def move_into_place(part: Path, path: Path) -> None:
    import shutil

    if path.exists():
        shutil.copymode(path, part)
    shutil.move(part, path)


class LocalFile:
    """The file that a feed goes to. Opening it changes nothing that it holds."""

    def __init__(self, path: str, *, at_end: bool = False, shared: bool = False) -> None:
        """With `at_end`, every write goes to the end. With `shared`, other crawls may add to it."""
        self.path = Path(os.path.realpath(path))
        self.part = self.part_of(self.path)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._created = not self.path.exists()
        flags = os.O_CREAT | (os.O_APPEND if at_end else 0)
        self.file = open(  # noqa: SIM115
            self.path, "r+b", 0, opener=lambda name, given: os.open(name, given | flags, 0o666)
        )
        if not try_lock(self.file, shared=shared):
            self.file.close()
            raise BlockingIOError(
                "another crawl is writing it. Put %(name)s or %(time)s in the feed's name"
            )
        self.old_size = self.file.seek(0, os.SEEK_END)

    @staticmethod
    def part_of(path: Path) -> Path:
        """Where the file's next content is put together, if it cannot be written in place."""
        return path.with_name(f"{path.name}.part")

    def replace_with_part(self) -> None:
        if sys.platform == "win32":
            self.file.close()
        move_into_place(self.part, self.path)

    def close(self) -> None:
        self.file.close()

    def discard(self) -> None:
        """Close the file, and remove it if it was made for this feed and is still empty."""
        with self.file:
            unused = self._created and try_lock(self.file) and not self.file.seek(0, os.SEEK_END)
            if unused and sys.platform != "win32":
                self.path.unlink()  # Under the lock, so that no other crawl has just joined.
        if unused:
            self.path.unlink(missing_ok=True)
