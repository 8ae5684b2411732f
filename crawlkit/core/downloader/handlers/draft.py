"""The unfinished file of a download, and the notes by which a later one continues it.

Every method waits for the disk. They are called in threads, one at a time.
"""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO, NamedTuple

from crawlkit.http.response.stored import START_SIZE
from crawlkit.utils.files import name_beside, remove

FORMAT = 1
#: So many bytes are asked for again, and compared, since a server may mislabel a range.
OVERLAP = 32
#: File systems take names of 255 bytes.
_LONGEST_NAME = 200


class Version(NamedTuple):
    """What a reply says of the file that it is all or part of. A missing header is ""."""

    etag: str
    modified: str
    coding: str
    size: int | None

    @property
    def validator(self) -> str:
        """The value for If-Range, which takes no weak tag (RFC 9110, section 13.1.5)."""
        return self.modified if self.etag.startswith("W/") else self.etag or self.modified

    def contradicts(self, other: Version) -> bool:
        differs = any(a and b and a != b for a, b in zip(self, other, strict=True))
        return differs or self.coding != other.coding


class Progress(NamedTuple):
    """How far a download has come."""

    version: Version
    size: int
    start: bytes
    end: bytes


@dataclass
class Staged:
    """A download whose path is a new one each time. Its retries and redirects share this."""

    #: What to name the draft after, in place of the path.
    name: str
    #: A body of up to this size need not go to the path.
    largest_in_memory: int
    #: Until this is set, there is no draft to look for and no file to remove.
    may_be_on_disk: bool


def resolve_target(path: str | os.PathLike[str]) -> Path:
    """Where the file for `path` goes. A link is followed, and a device must not be replaced."""
    target = Path(os.path.realpath(path))
    if os.fspath(path).endswith(("/", os.sep)) or (target.exists() and not target.is_file()):
        raise OSError("it names a folder or a device, not a file")
    return target


class Draft:
    """`.NAME.part` beside the target, with `.NAME.resume`, whose lock makes the two ours.

    While another download has them, this one writes under a name of its own, and leaves nothing.
    """

    def __init__(self, target: str | os.PathLike[str], name: str | None, source: str) -> None:
        self._target = target
        self._name = name
        self._source = source
        self._notes: BinaryIO | None = None
        self._file: BinaryIO | None = None
        self._is_broken = False

    @property
    def is_open(self) -> bool:
        return bool(self._notes or self._file)

    @cached_property
    def path(self) -> Path:
        target = resolve_target(self._target)
        name = self._name or target.name
        if len(os.fsencode(name)) > _LONGEST_NAME:
            name = sha256(os.fsencode(name)).hexdigest()
        return target.with_name(f".{name}.part")

    @cached_property
    def _notes_path(self) -> Path:
        return self.path.with_suffix(".resume")

    def find(self) -> Progress | None:
        """What an earlier download from the same source has left."""
        if not (self._notes_path.exists() and (notes := self._lock())):
            return None
        with suppress(OSError, ValueError, LookupError, TypeError):  # A kill may have cut them.
            noted = json.load(notes)
            if (noted["format"], noted["source"]) == (FORMAT, self._source):
                with self.path.open("rb") as file:
                    start, size = file.read(START_SIZE), file.seek(-OVERLAP, os.SEEK_END) + OVERLAP
                    return Progress(Version(*noted["version"]), size, start, file.read())
        return None

    def begin(self, version: Version, size: int) -> None:
        """Keep the first `size` bytes, and get ready for the rest of this version."""
        self._is_broken = True
        if self._file is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not (self._notes or self._lock()):
                self.path = name_beside(self.path)
            self._file = open(self.path, "ab", opener=_open_no_link)  # noqa: SIM115
        self._file.truncate(size)  # First, so that new notes never describe old bytes.
        if self._notes and not size:
            self._notes.truncate(0)
            noted = {"format": FORMAT, "source": self._source, "version": version}
            self._notes.write(json.dumps(noted).encode())
            self._notes.flush()
        self._is_broken = False

    def write(self, block: bytes) -> None:
        """After one write has failed, a later one would leave a gap."""
        if self._file and not self._is_broken:
            self._is_broken = True
            self._file.write(block)
            self._file.flush()
            self._is_broken = False

    def finish(self) -> Path:
        """Move the whole file out of the way of other downloads, and say where to."""
        if self._file is None or self._is_broken:
            raise OSError("an earlier write failed")
        os.fsync(self._file.fileno())
        self._file.close()
        self.path = self.path.replace(name_beside(self.path))
        self._file = None
        if self._notes:
            remove(self._notes_path)
        self.close(keep=True)
        return self.path

    def close(self, keep: bool) -> None:
        file, notes, self._file, self._notes = self._file, self._notes, None, None
        if file:
            with suppress(OSError):
                file.close()
        if notes:
            if not keep:
                remove(self.path, self._notes_path)
            with suppress(OSError):
                notes.close()
        elif file:
            remove(self.path)

    def _lock(self) -> BinaryIO | None:
        notes = open(self._notes_path, "a+b", opener=_open_no_link)  # noqa: SIM115
        with suppress(OSError):
            notes.seek(0)
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(notes.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(notes, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have removed the file between our opening and locking it.
            if os.path.samestat(os.fstat(notes.fileno()), self._notes_path.stat()):
                self._notes = notes
                return notes
        notes.close()
        return None


def _open_no_link(path: str, flags: int) -> int:
    """In a shared folder, anyone could put a link under a name that can be foreseen."""
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o666)
