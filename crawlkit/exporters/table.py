"""What Parquet and SQLite share: rows wait on disk until the last has settled the columns."""

from __future__ import annotations

import json
import math
import pickle
import shutil
from collections.abc import Collection, Iterator, Mapping
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

from crawlkit.exporters.base import FileItemExporter
from crawlkit.utils.serialize import ScrapyJSONEncoder

#: SQLite's limit, and more than a reader of Parquet handles well.
MAX_COLUMNS = 2000
#: The column for the fields past that limit. A table with no fields has just this one.
OTHER = "_other"
MAX_DEPTH = 100
INT64 = range(-(2**63), 2**63)

Row = dict[str, Any]

_KEPT = frozenset({type(None), bool, float, bytes, Decimal, date, datetime})
_ENCODER = ScrapyJSONEncoder(ensure_ascii=False, allow_nan=False)


class TableItemExporter(FileItemExporter):
    """A row for each item. Nothing reaches the file until `finish_exporting`."""

    is_table = True
    #: Where the rows wait. None is the system's temporary folder.
    folder: str | Path | None = None

    def __init__(self, file: IO[bytes], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.file = file
        listed = self.fields_to_export = self.fields_to_export or None
        labels = listed.values() if isinstance(listed, Mapping) else listed or ()
        self._names = _plain_dict(dict.fromkeys(labels), 0)
        self._spool: IO[bytes] | None = None

    def row_of(self, item: Any) -> Row:
        """The item in the types that a table knows. ValueError if it has no such form."""
        is_whole = type(item) is dict and self.fields_to_export is None
        fields = self._dict_of(item) if is_whole else dict(self._pairs_of(item, include_empty=True))
        return _plain_dict(fields, 0)

    def export_item(self, item: Any) -> None:
        row = self.row_of(item)
        if self._spool is None:
            self._spool = TemporaryFile(dir=self.folder)  # noqa: SIM115
        self._spool.write(pickle.dumps(row))
        if not self._names.keys() >= row.keys() and len(self._names) <= MAX_COLUMNS:
            self._names.update(dict.fromkeys(row))

    def finish_exporting(self) -> None:
        try:
            with TemporaryDirectory(dir=self.folder) as folder:
                self.write_file(path := Path(folder, "items"))
                with path.open("rb") as table:
                    shutil.copyfileobj(table, self.file)
        finally:
            self.drop_rows()

    def drop_rows(self) -> None:
        if self._spool:
            self._spool.close()

    def check_file(self, path: Path, append: bool) -> None:
        """ValueError if the file, which is not empty, must not be replaced or added to."""
        raise NotImplementedError

    def write_file(self, path: Path, old: Path | None = None, append: bool = False) -> None:
        """Make the file that takes the place of `old`, with its rows first if `append`."""
        raise NotImplementedError

    def _columns_after(self, old: Collection[str]) -> list[str]:
        names = list(dict.fromkeys([*old, *self._names]))
        if 0 < len(names) < MAX_COLUMNS:
            return names
        return [*[name for name in names if name != OTHER][: MAX_COLUMNS - 1], OTHER]

    def _rows(self) -> Iterator[Row]:
        if self._spool:
            end = self._spool.seek(0, 2)
            self._spool.seek(0)
            while self._spool.tell() < end:
                yield pickle.load(self._spool)


def fitted(rows: Iterator[Row], columns: Collection[str]) -> Iterator[Row]:
    """The rows, with the fields that have no column in a dict under OTHER."""
    known = set(columns)
    own = known - {OTHER}
    for row in rows:
        if not known.issuperset(row):
            rest = {name: row.pop(name) for name in list(row) if name not in own}
            row[OTHER] = rest
        yield row


def as_text(value: Any) -> str:
    """A value of a row, for a column that cannot hold it as it is. Lists and dicts are JSON."""
    if type(value) is str:
        return value
    if type(value) in (bytes, Decimal, date, datetime):
        return str(_ENCODER.default(value))
    if type(value) is float:
        return json.dumps(value)
    try:
        return _ENCODER.encode(value)
    except ValueError:
        return _ENCODER.encode(_finite(value))


def _finite(value: Any) -> Any:
    if type(value) is list:
        return list(map(_finite, value))
    if type(value) is dict:
        return {name: _finite(each) for name, each in value.items()}
    return as_text(value) if type(value) is float and not math.isfinite(value) else value


def _plain(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind is str:  # UTF-8 has no lone surrogates, so those are spelled out.
        return value if value.isascii() else value.encode("utf-8", "backslashreplace").decode()
    if kind is int:  # Python refuses to print the very longest.
        return value if value.bit_length() < 2000 else Decimal(value)
    if kind in _KEPT:
        return value
    if depth > MAX_DEPTH:
        raise ValueError(f"it holds itself, or is nested more than {MAX_DEPTH} deep")
    if isinstance(value, dict):
        return _plain_dict(value, depth)
    if isinstance(value, list | tuple):
        return [_plain(each, depth + 1) for each in value]
    return _plain(_simpler(value), depth + 1)


def _simpler(value: Any) -> Any:
    match value:
        case Enum():
            return value.value
        case str():
            return str.__str__(value)
        case int():
            return int(value)
        case float():
            return float(value)
        case bytes() | bytearray():
            return bytes(value)
        case datetime():
            return datetime.combine(value.date(), value.timetz())
    return _ENCODER.default(value)


def _plain_dict(fields: Mapping[Any, Any], depth: int) -> Row:
    row: Row = {}
    for key, value in fields.items():
        try:
            name = key
            if not (type(key) is str and key.isprintable()):
                name = as_text(_plain(key, depth + 1)).replace("\0", "\\x00")
                while name != key and (name in fields or name in row):  # Such as 1 beside "1".
                    name += "_"
            row[name] = _plain(value, depth + 1)
        except (TypeError, ValueError) as error:
            if depth:
                raise
            raise ValueError(f"the field {key!r} fits no column: {error}") from None
    return row
