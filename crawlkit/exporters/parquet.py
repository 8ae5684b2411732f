"""Parquet, by arro3. Each column gets the narrowest type that holds all of its values."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from crawlkit.exporters.table import INT64, OTHER, Row, TableItemExporter, as_text, fitted
from crawlkit.utils.misc import MissingDependency

try:
    from arro3.core import DataType, Field, Schema
    from arro3.io import read_json, read_parquet, write_parquet
except ImportError as error:
    raise MissingDependency(
        "A Parquet feed needs the parquet extra: pip install arro3-core arro3-io"
    ) from error

#: Dicts with more names than this between them are maps, and not structs.
MAX_STRUCT_FIELDS = 256
#: Lists and dicts below this depth are JSON, since readers limit a schema's depth.
MAX_NESTING = 16
_DIGITS = 38
_BATCH_BYTES = 2**21
_GROUP_BYTES = 2**24
_GROUP_ROWS = 100_000
_STRETCH = 64
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
_ZONED = "datetime with a zone"

#: Turns a value that is not None into another form.
Convert = Callable[[Any], Any]


class ParquetItemExporter(TableItemExporter):
    """A Parquet file. Lists and dicts are native."""

    def __init__(self, file: IO[bytes], compression: str = "snappy", **kwargs: Any) -> None:
        super().__init__(file, **kwargs)
        if compression not in (known := ("snappy", "zstd", "gzip", "brotli", "uncompressed")):
            raise ValueError(f"the compression {compression!r} is not one of {', '.join(known)}")
        self.compression = compression

    def check_file(self, path: Path, append: bool) -> None:
        with path.open("rb") as file:
            if file.read(4) != b"PAR1":
                raise ValueError("the file is not a Parquet file. Move it away")
            file.seek(-4, os.SEEK_END)
            if append and file.read() != b"PAR1":
                raise ValueError("the Parquet file is damaged: its end is missing")
        if append:
            _readers_of(path)

    def write_file(self, path: Path, old: Path | None = None, append: bool = False) -> None:
        readers = _readers_of(old) if old and append else {}

        def old_rows() -> Iterator[Row]:
            return _rows_of(old, readers) if old and readers else iter(())

        is_blank = list(readers) == [OTHER] and next(old_rows(), None) is None
        shapes = {name: _Shape() for name in self._columns_after(() if is_blank else readers)}
        for row in fitted(chain(old_rows(), self._rows()), shapes):
            for name, value in row.items():
                shapes[name].add(value, 0)
        fields, convert = _struct_of(shapes)
        # arro3 takes a stream of batches only from its own readers, so the rows go through JSON.
        with TemporaryFile(dir=self.folder) as lines, path.open("wb") as target:
            all_rows = fitted(chain(old_rows(), self._rows()), shapes)
            size = _write_lines(map(convert, all_rows), lines)
            group = min(_GROUP_ROWS, 1 + _GROUP_BYTES // size)
            batch = min(1024, 1 + _BATCH_BYTES // size)
            lines.seek(0)
            # Given files and not paths, it lets other threads run at each read and write.
            with _failing_as("arro3 failed"):
                rows = read_json(lines, Schema(fields), batch_size=batch)
                write_parquet(rows, target, compression=self.compression, max_row_group_size=group)


def _write_lines(rows: Iterator[Row], file: IO[bytes]) -> int:
    """Returns the mean size of a row where rows are largest, which is what memory must hold."""
    sizes = (file.write(json.dumps(row).encode() + b"\n") for row in rows)
    largest = 1
    while stretch := list(islice(sizes, _STRETCH)):
        largest = max(largest, sum(stretch) // _STRETCH)
    return largest


class _Shape:
    """What the values of a column, or of a place within its values, have been."""

    def __init__(self) -> None:
        self.kinds: set[Any] = set()
        #: The least and the greatest integer.
        self.low = self.high = 0
        #: The most digits of a Decimal before its point, and after.
        self.whole = self.scale = 0
        self.fields: dict[str, _Shape] = {}
        #: Of the members of lists, or the values of dicts that are maps.
        self.member: _Shape | None = None

    def add(self, value: Any, depth: int) -> None:
        if value is None:
            return
        kind: Any = type(value)
        if kind is int:
            if not self.low <= value <= self.high:
                self.low, self.high = min(self.low, value), max(self.high, value)
        elif kind is Decimal:
            if value.is_finite():
                self.whole = max(self.whole, value.adjusted() + 1)
                self.scale = max(self.scale, -value.as_tuple().exponent)
            else:
                kind = str
        elif kind is datetime and value.utcoffset() is not None:
            kind = _ZONED if 1 < value.year < 9999 else str  # In UTC it may be out of range.
        elif kind in (list, dict) and depth >= MAX_NESTING:
            kind = str
        elif kind is list:
            member = self._member()
            for each in value:
                member.add(each, depth + 1)
        elif kind is dict:
            for name, each in value.items():
                self._field(name).add(each, depth + 1)
        self.kinds.add(kind)

    def _member(self) -> _Shape:
        if self.member is None:
            self.member = _Shape()
            while self.fields:
                self.member._merge(self.fields.popitem()[1])
        return self.member

    def _field(self, name: str) -> _Shape:
        if name not in self.fields:
            if self.member or len(self.fields) >= MAX_STRUCT_FIELDS:
                return self._member()
            self.fields[name] = _Shape()
        return self.fields[name]

    def _merge(self, other: _Shape) -> None:
        self.kinds |= other.kinds
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.whole, self.scale = max(self.whole, other.whole), max(self.scale, other.scale)
        if other.member:
            self._member()._merge(other.member)
        for name, shape in other.fields.items():
            self._field(name)._merge(shape)

    def column(self, in_map: bool) -> tuple[DataType, Convert]:
        """The type, and what gives a value the form that arro3's JSON reader takes for it."""
        kinds, largest = self.kinds, max(self.high, -self.low)
        if kinds == {int} and self.low in INT64 and self.high in INT64:
            return DataType.int64(), int
        if float in kinds and kinds <= {int, float} and largest <= 2**53:
            return DataType.float64(), lambda value: value if math.isfinite(value) else str(value)
        fits = max(self.whole, len(str(largest))) + self.scale <= _DIGITS
        if kinds and kinds <= {int, Decimal} and fits:
            return DataType.decimal128(_DIGITS, self.scale), lambda value: f"{Decimal(value):f}"
        if kinds == {dict} and self.fields:
            fields, convert = _struct_of(self.fields, in_map)
            return DataType.struct(fields), convert
        if kinds == {list}:
            kind, convert = self._member().column(in_map)
            return DataType.list(Field("element", kind)), _for_list(convert)
        # Dicts that are all empty too, as Parquet has no empty struct. arro3 does not tell the
        # types within a map, so an empty map in there would be read back as an empty list.
        if kinds == {dict} and not in_map:
            kind, convert = self._member().column(in_map=True)
            key = Field("key", DataType.string(), nullable=False)
            return DataType.map(key, Field("value", kind), False), _for_map(convert)
        return _SIMPLE.get(frozenset(kinds), (DataType.string(), as_text))


_SIMPLE: dict[frozenset[Any], tuple[DataType, Convert]] = {
    frozenset({bool}): (DataType.bool(), bool),
    frozenset({bytes}): (DataType.binary(), bytes.hex),
    frozenset({date}): (DataType.date32(), lambda day: (day - _EPOCH.date()).days),
    frozenset({datetime}): (DataType.timestamp("us"), lambda at: (at - _EPOCH) // _MICROSECOND),
    frozenset({_ZONED}): (
        DataType.timestamp("us", tz="+00:00"),
        lambda at: (at - _UTC_EPOCH) // _MICROSECOND,
    ),
}


def _struct_of(shapes: dict[str, _Shape], in_map: bool = False) -> tuple[list[Field], Convert]:
    columns = {name: shape.column(in_map) for name, shape in shapes.items()}
    fields = [Field(name, kind) for name, (kind, _) in columns.items()]
    return fields, _for_struct({name: convert for name, (_, convert) in columns.items()})


def _for_struct(converts: dict[str, Convert]) -> Convert:
    return lambda row: {key: converts[key](each) for key, each in row.items() if each is not None}


def _for_list(convert: Convert) -> Convert:
    return lambda values: [None if each is None else convert(each) for each in values]


def _for_map(convert: Convert) -> Convert:
    return lambda row: {key: None if each is None else convert(each) for key, each in row.items()}


def _readers_of(path: Path) -> dict[str, Convert]:
    """For each column of a file, what turns its values back into those of a row."""
    with _failing_as("the Parquet file is damaged"):
        schema = read_parquet(path).schema
    columns = zip(schema.names, schema.types, strict=True)
    return {name: _reader(name, kind) for name, kind in columns}


def _reader(column: str, kind: DataType) -> Convert:
    if DataType.is_struct(kind):
        readers = {field.name: _reader(column, field.type) for field in kind.fields}
        return lambda row: {
            name: None if each is None else readers[name](each) for name, each in row.items()
        }
    if (DataType.is_list(kind) or DataType.is_large_list(kind)) and kind.value_type:
        return _for_list(_reader(column, kind.value_type))
    if DataType.is_map(kind):
        return lambda pairs: {as_text(key): value for key, value in pairs}
    tests = "boolean integer floating decimal string large_string binary large_binary date32 null"
    is_moment = DataType.is_timestamp(kind) and kind.time_unit != "ns"
    if is_moment or any(getattr(DataType, f"is_{test}")(kind) for test in tests.split()):
        return lambda value: value
    raise ValueError(
        f"its column {column!r} has a type that adding rows would change: {str(kind).strip()}"
    )


def _rows_of(path: Path, readers: dict[str, Convert]) -> Iterator[Row]:
    convert = _for_struct(readers)
    with _failing_as("the Parquet file is damaged"):
        for batch in read_parquet(path):
            for values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                yield convert(dict(zip(readers, values, strict=True)))


@contextmanager
def _failing_as(trouble: str) -> Iterator[None]:
    """Some of arro3's errors are Rust panics, which are no `Exception` and have no public class."""
    try:
        yield
    except (GeneratorExit, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        raise ValueError(f"{trouble}: {error}") from error
