"""CSV that keeps every column and holds no formulas."""

from __future__ import annotations

import csv
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from typing import IO, Any

from crawlkit.exporters.base import FileItemExporter
from crawlkit.exporters.csvfile import CsvLayout, rewritable, rewrite_in_place
from crawlkit.exporters.text import TextCodec, TextStream
from crawlkit.itemfields import field_names, fields_of, with_serializers

logger = logging.getLogger(__name__)

# A spreadsheet runs text that starts so, unless it is a signed number or a lone sign.
_FORMULA = re.compile(r"\s*(?:[=@]|[+-](?![\d.,]*(?:(?<=\d)[eE][+-]?\d+)?%?\s*\Z))")
_LEFT_AS_THEY_ARE = int, float, Decimal, type(None)


class CsvItemExporter(FileItemExporter):
    """A row for each item. Further options go to `csv.writer`.

    Unless `fields_to_export` lists the columns, a field that first appears in a later item gets
    a new column, and `finish_exporting` rewrites the file so that the header names it.
    """

    _shaping_methods = (
        *FileItemExporter._shaping_methods,
        "export_item",
        "_write_headers_and_set_fields_to_export",
    )
    escape_formulas = True
    _errors: str | None = None
    _origin: tuple[IO[bytes], int] | None = None
    _known_fields: set[Any] | None = None  # None if no columns may be added.
    _header_width: int | None = None

    def __init__(
        self,
        file: IO[bytes],
        include_headers_line: bool = True,
        join_multivalued: str = ",",
        errors: str | None = None,
        escape_formulas: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(dont_fail=True, **kwargs)
        self.encoding = self.encoding or "utf-8"
        self.include_headers_line = include_headers_line
        self.escape_formulas = escape_formulas
        self._join_multivalued = join_multivalued
        self._errors = errors
        self._headers_not_written = True
        self._origin = (file, file.tell()) if rewritable(file) else None
        self.stream = TextStream(file, self._codec)
        self.csv_writer = csv.writer(self.stream, **self._kwargs)

    @cached_property
    def _codec(self) -> TextCodec:
        return TextCodec(self.encoding, self._errors)

    def serialize_field(self, field: Mapping[str, Any], name: str, value: Any) -> Any:
        return field.get("serializer", self._join_if_needed)(value)

    def _join_if_needed(self, value: Any) -> Any:
        if isinstance(value, list | tuple) and all(isinstance(each, str) for each in value):
            return self._join_multivalued.join(value)
        return value if type(value) is str else with_serializers(value)

    def export_item(self, item: Any) -> None:
        if self._headers_not_written:
            if not self.fields_to_export and not field_names(fields_of(item)):
                return  # Neither it nor a header would have a single cell.
            self._write_headers_and_set_fields_to_export(item)
            self._headers_not_written = False
        elif self._known_fields is not None:
            self._add_columns(field_names(fields_of(item)), self._known_fields)
        pairs = self._pairs_of(item, default_value="", include_empty=True)
        self.csv_writer.writerow(self._cells(value for _, value in pairs))

    def finish_exporting(self) -> None:
        if not (late := self.late_headings()):
            return
        if self._origin and rewrite_in_place(*self._origin, self.copy_widened):
            self._header_width = len(self.fields_to_export)
        else:
            logger.warning(
                "This CSV file cannot be rewritten, so its header lacks the last columns: %s. "
                "List all the columns in fields_to_export.",
                ", ".join(late),
            )

    def _write_headers_and_set_fields_to_export(self, item: Any) -> None:
        fields = self.fields_to_export or field_names(fields_of(item))
        if self.include_headers_line:
            self.csv_writer.writerow(self._headings(fields))
        if not self.fields_to_export:
            self.fields_to_export, self._known_fields = fields, set(fields)
            self._header_width = len(fields)

    def _build_row(self, values: Iterable[Any]) -> Iterator[Any]:
        for value in values:
            is_bytes = isinstance(value, bytes | bytearray)
            yield value.decode(self._codec.name, "backslashreplace") if is_bytes else value

    def _cells(self, values: Iterable[Any]) -> list[Any]:
        row = self._build_row(values)
        return list(map(_inert, row) if self.escape_formulas else row)

    def _headings(self, fields: Any) -> list[str]:
        labels = fields.values() if isinstance(fields, Mapping) else fields
        return list(map(str, self._cells(labels)))

    def _add_columns(self, names: list[Any], known: set[Any]) -> None:
        if known.issuperset(names):
            return
        late = [name for name in names if name not in known]
        for name, heading in zip(late, self._headings(late), strict=True):
            self._codec.unmarked(heading)  # Fail this item now, not the whole header later.
            # A column read from an old header is known by its heading, such as "1" for 1.
            if heading in known and heading not in names:
                self.fields_to_export[self.fields_to_export.index(heading)] = name
                known.remove(heading)
            else:
                self.fields_to_export.append(name)
            known.add(name)

    def late_headings(self) -> list[str]:
        """The columns that the header in the file does not have yet."""
        if self._header_width is None:
            return []
        return self._headings(self.fields_to_export)[self._header_width :]

    def copy_widened(self, source: IO[bytes], target: IO[bytes]) -> None:
        """Copy the rest of `source`, with the late columns added to its header and rows."""
        late = self.late_headings() if self.include_headers_line else None
        self._layout().widen(source, target, late, len(self.fields_to_export))

    def _layout(self) -> CsvLayout:
        return CsvLayout(self.csv_writer.dialect, self._codec.name)

    def find_end(self, file: IO[bytes]) -> int:
        if self._codec.is_blank(file):
            return 0
        if self.include_headers_line:
            self._layout().read_header(file)
        return file.seek(0, os.SEEK_END)

    def resume_state(self) -> Any:
        return [self._headings(self.fields_to_export or ()), self._header_width]

    def resume_at(self, file: IO[bytes], end: int, state: Any = None) -> None:
        super().resume_at(file, end)
        if all(self._codec.before(file, end, ending) is None for ending in "\r\n"):
            self.stream.write(self.csv_writer.dialect.lineterminator)
        if state and state[0]:
            self._follow(*state)
        elif self.include_headers_line and not state:
            header = self._layout().read_header(file)
            self._follow(header, len(header))

    def _follow(self, header: list[str], width: int | None) -> None:
        """Put each field under its heading in `header`, of which the file has the first `width`."""
        self._headers_not_written, self._header_width = False, width
        listed = self.fields_to_export
        if not listed:
            self.fields_to_export, self._known_fields = list(header), set(header)
        elif (headings := self._headings(listed)) != header:
            unplaced = dict(zip(listed, headings, strict=True))
            self.fields_to_export = {}
            for heading in header:
                # A column that no listed field fills gets a key that no item has.
                name = next((key for key in unplaced if unplaced[key] == heading), object())
                self.fields_to_export[name] = unplaced.pop(name, heading)
            self.fields_to_export.update(unplaced)


def _inert(value: Any) -> Any:
    if isinstance(value, _LEFT_AS_THEY_ARE):
        return value
    text = value if isinstance(value, str) else str(value)
    return "'" + text if _FORMULA.match(text) else text
