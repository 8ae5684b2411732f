"""What all exporters share: choosing and serializing fields, and continuing a file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from functools import cached_property
from typing import IO, Any

from crawlkit.exporters.text import TextCodec
from crawlkit.itemfields import field_metadata, field_names, fields_of
from crawlkit.utils.overrides import is_overridden


class BaseItemExporter:
    """Subclasses write `export_item`, and get an item's fields from `get_serialized_fields`."""

    _never_called = ("_get_populated_field_names",)
    encoding: str | None = None
    fields_to_export: Any = None
    export_empty_fields = False
    indent: int | None = None

    def __init__(self, *, dont_fail: bool = False, **kwargs: Any) -> None:
        self._kwargs = kwargs
        self._configure(kwargs, dont_fail=dont_fail)

    def _configure(self, options: dict[str, Any], dont_fail: bool = False) -> None:
        """Take the common options out of `options`. Others are an error unless `dont_fail`."""
        for name in ("encoding", "fields_to_export", "export_empty_fields", "indent"):
            setattr(self, name, options.pop(name, getattr(BaseItemExporter, name)))
        if options and not dont_fail:
            raise TypeError(f"Unexpected options: {', '.join(options)}")

    def start_exporting(self) -> None:
        """Write whatever comes before the first item."""

    def export_item(self, item: Any) -> Any:
        """Write one item. Every exporter defines this."""
        raise NotImplementedError(f"{type(self).__name__} must define export_item")

    def finish_exporting(self) -> None:
        """Write whatever comes after the last item. The file stays open."""

    def serialize_field(self, field: Mapping[str, Any], name: str, value: Any) -> Any:
        """The value to write for a field, whose metadata is `field`."""
        return field["serializer"](value) if "serializer" in field else value

    def get_serialized_fields(
        self, item: Any, default_value: Any = None, include_empty: bool | None = None
    ) -> Iterator[tuple[str, Any]]:
        """The (output name, serialized value) pairs of `item`, in the order to write them."""
        if include_empty is None:
            include_empty = self.export_empty_fields
        values = fields_of(item)
        wanted = field_names(values) if self.fields_to_export is None else self.fields_to_export
        renamed = isinstance(wanted, Mapping)
        for name in wanted:
            label = wanted[name] if renamed else name
            if name in values:
                yield label, self.serialize_field(field_metadata(values, name), name, values[name])
            elif include_empty:
                yield label, default_value

    _get_serialized_fields = get_serialized_fields

    @cached_property
    def _fields_method(self) -> str:
        """Which of the method's two names a subclass has put its own version under."""
        old_name = "_get_serialized_fields"
        return old_name if is_overridden(self, old_name) else "get_serialized_fields"

    @cached_property
    def _takes_dicts_whole(self) -> bool:
        return not is_overridden(self, self._fields_method, "serialize_field")

    def _pairs_of(self, item: Any, **options: Any) -> Iterable[tuple[str, Any]]:
        pairs: Iterable[tuple[str, Any]] = getattr(self, self._fields_method)(item, **options)
        return pairs

    def _dict_of(self, item: Any) -> dict[str, Any]:
        """The fields to write. A plain dict with nothing to change is not copied."""
        if type(item) is dict and self.fields_to_export is None and self._takes_dicts_whole:
            return item
        return dict(self._pairs_of(item))


class FileItemExporter(BaseItemExporter):
    """An exporter whose finished file can be continued, which is how feeds append and resume."""

    _shaping_methods: tuple[str, ...] = ("start_exporting", "finish_exporting")
    #: Whether the file is written whole at the end, so that no bytes can be added to it.
    is_table = False

    @cached_property
    def _codec(self) -> TextCodec:
        return TextCodec(self.encoding)

    @classmethod
    def can_resume(cls) -> bool:
        """False if a subclass has changed what surrounds the items."""
        return not is_overridden(cls, *cls._shaping_methods)

    def closing_bytes(self) -> bytes:
        """What follows the last item in a finished file."""
        return b""

    def find_end(self, file: IO[bytes]) -> int:
        """Where the items of a finished file end. ValueError if it is not in this format."""
        return file.seek(0, os.SEEK_END)

    def resume_state(self) -> Any:
        """What `resume_at` could not learn from an unfinished file, as a JSON value."""

    def resume_at(self, file: IO[bytes], end: int, state: Any = None) -> None:
        """In place of `start_exporting`, get ready to follow the first `end` bytes of `file`."""
        self._codec.skip_mark()


def is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | bytearray | Enum)
