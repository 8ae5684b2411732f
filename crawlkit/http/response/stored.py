"""The body of a response, when it is in a file."""

from __future__ import annotations

import os
from dataclasses import dataclass

#: So much of a file's start stays in memory, for those who would only tell what it is.
START_SIZE = 16 * 1024


@dataclass
class StoredBody:
    path: str | os.PathLike[str]
    size: int
    start: bytes
    #: Tells the file from a later one at the same path.
    identity: os.stat_result | None = None

    def read(self) -> bytes:
        """The whole body. This waits for the disk."""
        if self.size == len(self.start):
            return self.start
        with open(self.path, "rb") as file:
            if self.identity and not os.path.samestat(self.identity, os.fstat(file.fileno())):
                raise FileNotFoundError(f"{self.path} has been replaced since it was downloaded")
            return file.read()
