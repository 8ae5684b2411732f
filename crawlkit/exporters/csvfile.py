"""Read the header of a CSV file, and add columns to one that is already written."""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, nullcontext
from itertools import islice
from typing import IO, Any

_ROWS_CHECKED = 20
_TAIL = 64 * 1024


def _cell_pattern(dialect: Any, quote: str) -> re.Pattern[str]:
    """Matches a delimiter and the cell after it. The groups are its opening and closing quotes."""
    marks = dialect.delimiter, quote, dialect.escapechar or ""
    delimiter, quote, escape = map(re.escape, marks)
    escaped = f"{escape}.?" if escape else "(?!)"
    spaces = " *" if dialect.skipinitialspace else ""
    inside = f"(?:[^{quote}{escape}]+|{quote}{quote}|{escaped})*"
    quoted = f"(?:({quote}){inside}({quote})?)?" if quote else "()()"
    bare = f"(?:[^{delimiter}{escape}]+|{escaped})*"
    return re.compile(f"{delimiter}{spaces}{quoted}{bare}", re.DOTALL)


class CsvLayout:
    """The dialect and encoding of a CSV file."""

    def __init__(self, dialect: Any, encoding: str) -> None:
        self._dialect = dialect
        self._encoding = encoding
        self._quote = "" if dialect.quoting == csv.QUOTE_NONE else dialect.quotechar or ""
        self._cell = _cell_pattern(dialect, self._quote)

    def read_header(self, file: IO[bytes]) -> list[str]:
        """The first row. ValueError if rows added in this layout would not fit under it."""
        file.seek(0)
        with closing(self._records(file, "strict")) as records:
            try:
                (first, _), *rows = islice((row for row in records if row[1]), _ROWS_CHECKED)
            except UnicodeError:
                raise ValueError(f"it is not in the feed's encoding, {self._encoding}") from None
        quoting: Any = csv.QUOTE_MINIMAL if self._quote else csv.QUOTE_NONE
        header = next(csv.reader([first.removeprefix("\ufeff")], self._dialect, quoting=quoting))
        ours = self._dialect.delimiter
        theirs = [mark for mark in ",;\t|" if mark != ours and mark in header[0]]
        if len(header) == 1 and theirs:
            raise ValueError(f"it is separated by {theirs[0]!r}, and the feed by {ours!r}")
        if any(width > len(header) for _, width in [*rows, *self._last_row(file)]):
            raise ValueError("its first row is shorter than later ones, so it is not the header")
        return header

    def _last_row(self, file: IO[bytes]) -> list[tuple[str, int]]:
        """It shows whether a run was killed after it had found columns that the header lacks."""
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _TAIL))
        lines = file.read().decode(self._encoding, "replace").rstrip("\r\n").split("\n")
        # An odd number of quotes means that the line only ends a row.
        is_whole = len(lines) > 1 and lines[-1].count(self._dialect.quotechar or '"') % 2 == 0
        return list(self._rows(lines[-1:])) if is_whole and "\r" not in lines[-1] else []

    def _rows(self, lines: Iterable[str]) -> Iterator[tuple[str, int]]:
        """Each row as it is written, and its number of cells.

        csv.reader would refuse a long cell, by a limit that belongs to the whole process.
        """
        escape = self._dialect.escapechar
        taken: list[str] = []
        start, width = "", 1  # `start` stands for the part of a cell that is on earlier lines.
        for line in lines:
            text = line.removeprefix("\ufeff").rstrip("\r\n")
            cells = self._cell.findall(self._dialect.delimiter + start + text)
            taken.append(line)
            width += len(cells) - 1
            opened, closed = cells[-1]
            if opened and not closed:
                start = opened
            elif escape and (len(text) - len(text.rstrip(escape))) % 2:
                start = "_"
            else:
                yield "".join(taken), width if start or text else 0
                taken, start, width = [], "", 1
        if taken:
            yield "".join(taken), width

    def widen(
        self, source: IO[bytes], target: IO[bytes], headings: list[str] | None, width: int
    ) -> None:
        """Copy `source`, adding `headings` to its header and empty cells to its short rows."""
        padding = self._further([""])
        copy = io.TextIOWrapper(target, self._encoding, "surrogateescape", newline="")
        for text, cell_count in self._records(source, "surrogateescape"):
            row = text.removesuffix("\n").removesuffix("\r")
            added = padding * (width - cell_count) if cell_count else ""
            if cell_count and headings:
                added, headings = self._further(headings), None
            copy.write(row + added + text[len(row) :])
        copy.detach()

    def _further(self, cells: list[str]) -> str:
        """The text that adds `cells` to the end of a row."""
        first, whole = io.StringIO(), io.StringIO()
        csv.writer(first, self._dialect).writerow([0])
        csv.writer(whole, self._dialect).writerow([0, *cells])
        ending = self._dialect.lineterminator
        return whole.getvalue().removesuffix(ending)[len(first.getvalue()) - len(ending) :]

    def _records(self, file: IO[bytes], errors: str) -> Generator[tuple[str, int]]:
        reading = io.TextIOWrapper(file, self._encoding, errors, newline="")
        try:
            yield from self._rows(reading)
        finally:
            reading.detach()


def rewritable(file: Any) -> bool:
    """Whether `file` is a plain file or buffer. Compressed files only claim to be seekable."""
    plain = io.BytesIO | io.FileIO | io.BufferedWriter | io.BufferedRandom
    return isinstance(getattr(file, "file", file), plain) and file.seekable()


def rewrite_in_place(
    file: IO[bytes], start: int, copy: Callable[[IO[bytes], IO[bytes]], None]
) -> bool:
    """Replace what follows `start` by what `copy` makes of it. False if it cannot be read."""
    import shutil
    import tempfile

    if file.closed or not (file.readable() or _is_named(file)):
        return False
    file.flush()
    with (
        nullcontext(file) if file.readable() else open(file.name, "rb") as source,
        tempfile.TemporaryFile() as rewritten,
    ):
        source.seek(start)
        copy(source, rewritten)
        rewritten.seek(0)
        file.truncate(file.seek(start))
        shutil.copyfileobj(rewritten, file)
    file.flush()
    return True


def _is_named(file: IO[bytes]) -> bool:
    try:
        named = not isinstance(file.name, int)
        return named and os.path.samestat(os.stat(file.name), os.fstat(file.fileno()))
    except OSError:
        return False
