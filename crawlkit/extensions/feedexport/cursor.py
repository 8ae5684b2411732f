"""How far a feed has got through a job's item log, kept in a small file."""

from __future__ import annotations

import hashlib
import json
import os
import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import IO, Any

from crawlkit.exceptions import SetupError
from crawlkit.extensions.feedexport.files import try_lock
from crawlkit.utils.job import open_private

_VERSION = 1
_BYTES_CHECKED = 4096


@dataclass(frozen=True)
class Cursor:
    """A promise about the file of the current batch, saved before anything could break it."""

    batch_id: int = 1
    #: The log's position when the batch began.
    first: int = 0
    #: The items up to this position are in the file, and there are `count` of them.
    position: int = 0
    count: int = 0
    #: None until the file has been opened.
    uri: str | None = None
    path: str | None = None
    #: How many of the file's bytes a new run keeps. None: it is a whole document, keep it all.
    keep: int | None = None
    checksum: int = 0
    exporter_state: Any = None
    finished: bool = False
    finished_size: int = 0
    #: The finished content may still be in the part file.
    has_part: bool = False

    def fits_file(self) -> bool:
        """Whether the file is still the one that this cursor describes."""
        if self.finished and os.path.getsize(self.path or "") != self.finished_size:
            return False
        return checksum_at(self.path, self.keep) == self.checksum

    def renamed(self, rename: Callable[[str], str]) -> Cursor:
        """The same, with its local file spelled another way."""
        if not self.path:
            return self
        path = rename(self.path)
        return replace(self, path=path, uri=path if self.uri == self.path else self.uri)

    def next_batch(self) -> Cursor:
        return Cursor(self.batch_id + 1, self.position, self.position)


class CursorFile:
    """Where one feed's cursor is kept. Only the process that has claimed it writes the feed."""

    def __init__(self, folder: Path, *identity: str) -> None:
        name = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:20]
        self._path = folder / f"{name}.json"
        self._lock: IO[bytes] | None = None

    def claim(self) -> Cursor | None:
        """The saved cursor; None while another process has it."""
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._lock = open(self._path.with_suffix(".lock"), "wb", opener=open_private)  # noqa: SIM115
        if not try_lock(self._lock):
            self.release()
            return None
        try:
            saved = json.loads(self._path.read_bytes())
            if saved["version"] != _VERSION:
                raise ValueError("another version of crawlkit wrote it")
            return Cursor(**saved["cursor"]).renamed(self._from_folder)
        except FileNotFoundError:
            return Cursor()
        except (KeyError, TypeError, ValueError) as error:
            raise SetupError(
                f"Cannot read {self._path}, which says how much of a feed is written: {error}. "
                "Delete it and the feed, and the feed is written again from the job."
            ) from error

    def save(self, cursor: Cursor) -> None:
        cursor = cursor.renamed(self._to_folder)
        draft = self._path.with_suffix(".new")
        with open(draft, "wb", opener=open_private) as file:
            file.write(json.dumps({"version": _VERSION, "cursor": asdict(cursor)}).encode())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)

    def release(self) -> None:
        if self._lock:
            self._lock.close()
            self._lock = None

    # A path is kept relative to the cursor, since the next run may have another working folder.

    def _to_folder(self, path: str) -> str:
        parent, name = os.path.split(path)
        return os.path.relpath(Path(parent).resolve() / name, self._path.parent.resolve())

    def _from_folder(self, path: str) -> str:
        return os.path.normpath(self._path.parent.resolve() / path)


def checksum_at(path: str | None, end: int | None) -> int:
    """A check on what comes just before the offset `end`, to notice that a file was replaced."""
    if not path or not end:
        return 0
    with open(path, "rb") as file:
        return zlib.crc32(file.read(end - file.seek(max(0, end - _BYTES_CHECKED))))
