"""Write text to binary files a piece at a time, and inspect the ends of what was written."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

_WINDOW = 4096


class TextCodec:
    """Encodes the pieces of one file, so that only the first has a byte order mark."""

    def __init__(self, encoding: str | None, errors: str | None = None) -> None:
        self.name = codecs.lookup(encoding or "utf-8").name
        # All that a UTF cannot hold is half a surrogate pair, and this escape is also JSON's.
        self.errors = errors or ("backslashreplace" if self.name.startswith("utf") else "strict")
        self._mark_size = len("".encode(self.name))
        self._skip = 0

    def encode(self, text: str) -> bytes:
        """The next piece of the file."""
        data = text.encode(self.name, self.errors)[self._skip :]
        self._skip = self._mark_size
        return data

    def skip_mark(self) -> None:
        """Note that the file has already begun."""
        self._skip = self._mark_size

    def unmarked(self, text: str) -> bytes:
        """`text` as it would stand in the middle of a file."""
        return text.encode(self.name, self.errors)[self._mark_size :]

    def head(self, file: IO[bytes]) -> str:
        """The first text in `file`."""
        file.seek(0)
        return file.read(_WINDOW).decode(self.name, "replace").lstrip("\ufeff \t\r\n")

    def is_blank(self, file: IO[bytes]) -> bool:
        return not self.head(file) and not file.read(1)

    def before_spaces(self, file: IO[bytes], end: int) -> int:
        """Step back from the offset `end` over white space."""
        spaces = tuple(map(self.unmarked, " \t\r\n"))
        size = len(spaces[0])
        tail = self._tail(file, end)
        while tail.endswith(spaces):
            tail, end = tail[:-size], end - size
        return end

    def before(self, file: IO[bytes], end: int, text: str) -> int | None:
        """Step back from the offset `end` over `text`; None if something else stands there."""
        data = self.unmarked(text)
        return end - len(data) if self._tail(file, end).endswith(data) else None

    def _tail(self, file: IO[bytes], end: int) -> bytes:
        return file.read(end - file.seek(max(0, end - _WINDOW)))


class TextStream(io.TextIOBase):
    """A text view of a binary file. Unlike a TextIOWrapper it never closes that file."""

    def __init__(self, file: IO[bytes], codec: TextCodec) -> None:
        self._file = file
        self._codec = codec
        self._held: list[str] | None = None

    def write(self, text: str) -> int:
        if self._held is None:
            self._file.write(self._codec.encode(text))
        else:
            self._held.append(text)
        return len(text)

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Write what the block writes only if it ends without an exception."""
        pieces = self._held = []
        try:
            yield
        finally:
            self._held = None
        self.write("".join(pieces))
