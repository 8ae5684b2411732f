"""Files that are too large to hold in memory. Everything here waits for the disk."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader, FileIO
from pathlib import Path
from uuid import uuid4


class FileBuffer(BufferedReader):
    """An open file, for code that expects a `BytesIO`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(FileIO(path))
        self.path = path

    def __del__(self) -> None:
        self.close()  # Nobody closes a BytesIO, so that is no mistake to warn of.

    def getvalue(self) -> bytes:
        return Path(self.path).read_bytes()

    def getbuffer(self) -> memoryview:
        return memoryview(self.getvalue())

    def copy_to(self, target: Path) -> None:
        """On one file system, no byte is copied."""
        try:
            os.link(self.path, target)
        except OSError:
            shutil.copyfile(self.path, target)


def name_beside(path: Path) -> Path:
    """A hidden name in the folder of `path`, which nobody else will use."""
    return path.with_name(f".{uuid4().hex}.part")


def remove(*paths: str | os.PathLike[str]) -> None:
    """Clear up, without hiding the error that made it necessary."""
    for path in paths:
        with suppress(OSError):
            os.unlink(path)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to write to. It becomes `target` if the block succeeds, and otherwise goes."""
    draft = name_beside(target)
    try:
        yield draft
        draft.replace(target)
    finally:
        remove(draft)
