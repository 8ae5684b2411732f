"""JSON and JSON Lines."""

from __future__ import annotations

import json
import math
import os
from typing import IO, Any

from crawlkit.exporters.base import FileItemExporter
from crawlkit.utils.serialize import ScrapyJSONEncoder, compiled_encode


class _JsonExporter(FileItemExporter):
    encoder: json.JSONEncoder
    _compiled_for: json.JSONEncoder | None = None

    def __init__(self, file: IO[bytes], **kwargs: Any) -> None:
        super().__init__(dont_fail=True, **kwargs)
        self.file = file
        self._kwargs = {"ensure_ascii": not self.encoding, "allow_nan": False, **self._kwargs}

    def _json_of(self, item: Any) -> str:
        fields = self._dict_of(item)
        if self._compiled_for is not self.encoder:  # A subclass may put in its own.
            self._compiled_for, self._encode = self.encoder, compiled_encode(self.encoder)
        try:
            return self._encode(fields)
        except (TypeError, ValueError):
            return self.encoder.encode(_within_json(fields, self.encoder))


def _within_json(value: Any, encoder: json.JSONEncoder) -> Any:
    """`value` with what `default` never sees put right: NaN and infinity, and unusual keys."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, dict):
        return {_key(key, encoder): _within_json(each, encoder) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_within_json(each, encoder) for each in value]
    return _within_json(encoder.default(value), encoder)


def _key(key: Any, encoder: json.JSONEncoder) -> str:
    plain = _within_json(key, encoder)
    return plain if isinstance(plain, str) else json.dumps(plain)


class JsonLinesItemExporter(_JsonExporter):
    """One JSON object a line. Further options go to the JSON encoder."""

    def __init__(self, file: IO[bytes], **kwargs: Any) -> None:
        super().__init__(file, **kwargs)
        self.encoder = ScrapyJSONEncoder(**self._kwargs)

    def export_item(self, item: Any) -> None:
        self.file.write(self._codec.encode(self._json_of(item) + "\n"))

    def resume_at(self, file: IO[bytes], end: int, state: Any = None) -> None:
        super().resume_at(file, end)
        if self._codec.before(file, end, "\n") is None:
            self.file.write(self._codec.encode("\n"))


class JsonItemExporter(_JsonExporter):
    """One JSON array. With `indent` 0 each item has a line; with None there are no line breaks."""

    first_item = True

    def __init__(self, file: IO[bytes], **kwargs: Any) -> None:
        super().__init__(file, **kwargs)
        self._kwargs.setdefault("indent", max(self.indent or 0, 0) or None)
        self.encoder = ScrapyJSONEncoder(**self._kwargs)

    def start_exporting(self) -> None:
        self.file.write(self._codec.encode("["))
        self._beautify_newline()

    def export_item(self, item: Any) -> None:
        # Encoded first, so that an item that fails leaves no comma behind.
        data = self._codec.encode(self._json_of(item))
        self._add_comma_after_first()
        self.file.write(data)

    def finish_exporting(self) -> None:
        self._beautify_newline()
        self.file.write(self._codec.encode("]"))

    def _beautify_newline(self) -> None:
        if self.indent is not None:
            self.file.write(self._codec.encode("\n"))

    def _add_comma_after_first(self) -> None:
        if not self.first_item:
            self.file.write(self._codec.encode(","))
            self._beautify_newline()
        self.first_item = False

    def closing_bytes(self) -> bytes:
        return self._codec.unmarked("]" if self.indent is None else "\n]")

    def find_end(self, file: IO[bytes]) -> int:
        codec = self._codec
        if codec.is_blank(file):
            return 0
        bracket = codec.before(file, codec.before_spaces(file, file.seek(0, os.SEEK_END)), "]")
        if bracket is not None and codec.head(file).startswith("["):
            end = codec.before_spaces(file, bracket)
            if any(codec.before(file, end, last) is not None for last in "[}"):
                return end
        raise ValueError(f"it is not a whole JSON array of objects in {codec.name}")

    def resume_at(self, file: IO[bytes], end: int, state: Any = None) -> None:
        super().resume_at(file, end)
        codec = self._codec
        self.first_item = codec.before(file, codec.before_spaces(file, end), "[") is not None
        if codec.before(file, end, "[") is not None:
            self._beautify_newline()
