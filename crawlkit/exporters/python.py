"""Python's own formats: pickle, marshal, pprint and plain containers."""

from __future__ import annotations

import marshal
from collections.abc import Mapping
from typing import IO, Any

from crawlkit.exporters.base import (
    BaseItemExporter,
    FileItemExporter,
    is_collection,
)
from crawlkit.item import Item
from crawlkit.itemfields import is_record, serialized_fields, with_serializers


class PickleItemExporter(FileItemExporter):
    """One pickled dict for each item."""

    def __init__(self, file: IO[bytes], protocol: int = 4, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.file = file
        self.protocol = protocol

    def export_item(self, item: Any) -> None:
        import pickle

        self.file.write(pickle.dumps(with_serializers(self._dict_of(item)), self.protocol))


class MarshalItemExporter(FileItemExporter):
    """One marshalled dict for each item."""

    def __init__(self, file: IO[bytes], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.file = file

    def export_item(self, item: Any) -> None:
        self.file.write(marshal.dumps(with_serializers(self._dict_of(item))))


class PprintItemExporter(FileItemExporter):
    """Each item as `pprint` shows it."""

    def __init__(self, file: IO[bytes], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.file = file

    def export_item(self, item: Any) -> None:
        from pprint import pformat

        self.file.write(self._codec.encode(pformat(with_serializers(self._dict_of(item))) + "\n"))


class PythonItemExporter(BaseItemExporter):
    """Writes nothing: `export_item` returns the item as dicts, lists and text."""

    def _configure(self, options: dict[str, Any], dont_fail: bool = False) -> None:
        if not options.get("binary"):  # Older code turns off a mode that no longer exists.
            options.pop("binary", None)
        super()._configure(options, dont_fail)
        self.encoding = self.encoding or "utf-8"

    def export_item(self, item: Any) -> dict[str, Any]:
        return dict(self._pairs_of(item))

    def serialize_field(self, field: Mapping[str, Any], name: str, value: Any) -> Any:
        return field.get("serializer", self._serialize_value)(value)

    def _serialize_value(self, value: Any) -> Any:
        if isinstance(value, bytes):
            return value.decode(self.encoding or "utf-8")
        if isinstance(value, Item):
            return self.export_item(value)
        if is_record(value):
            return dict(self._serialize_item(value))
        return list(map(self._serialize_value, value)) if is_collection(value) else value

    def _serialize_item(self, item: Any) -> list[tuple[Any, Any]]:
        fields = serialized_fields(item)
        return [(name, self._serialize_value(value)) for name, value in fields.items()]
