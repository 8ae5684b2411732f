"""XML that is well formed whatever the items hold."""

from __future__ import annotations

import codecs
import os
import re
from contextlib import nullcontext
from functools import cached_property, lru_cache
from typing import IO, Any

from crawlkit.exporters.base import (
    FileItemExporter,
    is_collection,
)
from crawlkit.exporters.text import TextCodec, TextStream
from crawlkit.itemfields import is_record, serialized_fields
from crawlkit.utils.overrides import is_overridden
from crawlkit.utils.serialize import bytes_as_text

_FORBIDDEN = "[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]"
_DECLARED_ENCODING = r"""<\?xml[^>]*encoding=["']([\w.-]+)"""


class XmlItemExporter(FileItemExporter):
    """An element for each item and each field, and a `value` element for each member of a list."""

    def __init__(self, file: IO[bytes], **kwargs: Any) -> None:
        from xml.sax.saxutils import XMLGenerator  # Slow to import: it loads urllib.request.

        self.item_element: str = kwargs.pop("item_element", "item")
        self.root_element: str = kwargs.pop("root_element", "items")
        super().__init__(**kwargs)
        self.encoding = self.encoding or "utf-8"
        self.stream = TextStream(file, self._codec)
        self.xg = XMLGenerator(self.stream, _xml_spelling(self.encoding))

    @cached_property
    def _codec(self) -> TextCodec:
        return TextCodec(self.encoding, "xmlcharrefreplace")

    @cached_property
    def _may_have_namespaces(self) -> bool:
        return is_overridden(self, "start_exporting", "export_item")

    def start_exporting(self) -> None:
        self.xg.startDocument()
        self._start_tag(self.root_element)
        self._beautify_newline(new_item=True)

    def export_item(self, item: Any) -> None:
        # A subclass may have built its own generator, straight on the file.
        stream = getattr(self, "stream", None)
        with stream.all_or_nothing() if isinstance(stream, TextStream) else nullcontext():
            self._beautify_indent(depth=1)
            self._start_tag(self.item_element)
            self._beautify_newline()
            for name, value in self._pairs_of(item, default_value=""):
                self._export_xml_field(name, value, depth=2)
            self._beautify_indent(depth=1)
            self.xg.endElement(self.item_element)
            self._beautify_newline(new_item=True)

    def finish_exporting(self) -> None:
        self.xg.endElement(self.root_element)
        self.xg.endDocument()

    def _export_xml_field(self, name: Any, serialized_value: Any, depth: int) -> None:
        tag = _element_name(_text_of(name), self._codec.name, self._may_have_namespaces)
        children = _children_of(serialized_value)
        self._beautify_indent(depth=depth)
        self._start_tag(tag)
        if children is None:
            self._write_text(_text_of(serialized_value))
        else:
            self._beautify_newline()
            for child_name, child in children:
                self._export_xml_field(child_name, child, depth=depth + 1)
            self._beautify_indent(depth=depth)
        self.xg.endElement(tag)
        self._beautify_newline()

    def _beautify_newline(self, new_item: bool = False) -> None:
        if self.indent is not None and (new_item or self.indent > 0):
            self.xg.ignorableWhitespace("\n")

    def _beautify_indent(self, depth: int = 1) -> None:
        self.xg.ignorableWhitespace(" " * depth * (self.indent or 0))

    def _start_tag(self, name: str) -> None:
        no_attributes: Any = {}
        self.xg.startElement(name, no_attributes)

    def _write_text(self, text: str) -> None:
        first, *others = re.sub(_FORBIDDEN, "\ufffd", text).split("\r")
        self.xg.characters(first)
        for part in others:
            # A parser would read a bare carriage return as a line feed.
            self.xg.ignorableWhitespace("&#13;")
            self.xg.characters(part)

    def closing_bytes(self) -> bytes:
        return self._codec.unmarked(f"</{self.root_element}>")

    def find_end(self, file: IO[bytes]) -> int:
        codec, closing = self._codec, f"</{self.root_element}>"
        if codec.is_blank(file):
            return 0
        end = codec.before(file, codec.before_spaces(file, file.seek(0, os.SEEK_END)), closing)
        if end is None:
            raise ValueError(f"it is not {codec.name} XML that ends with {closing}")
        declared = re.match(_DECLARED_ENCODING, codec.head(file))
        theirs = declared[1] if declared else "utf-8"
        if codecs.lookup(theirs) != codecs.lookup(_xml_spelling(codec.name)):
            raise ValueError(f"it is in {theirs}, and the feed's encoding is {codec.name}")
        return end


def _xml_spelling(encoding: str) -> str:
    """Parsers do not know the names that only Python has for UTF-8 and Latin-1."""
    if encoding.lower() in ("latin1", "utf-8"):
        return encoding
    name = codecs.lookup(encoding).name.removesuffix("-sig").replace("_", "-")
    name = re.sub(r"^cp(?=125\d)", "windows-", name.replace("iso8859", "iso-8859"))
    return re.sub(r"-(?=[bl]e$)", "", name).replace("shift-jis", "shift_jis")


def _text_of(value: Any) -> str:
    if isinstance(value, str):
        return str.__str__(value)  # Of a member of a str enum, its value.
    return bytes_as_text(value) if isinstance(value, bytes | bytearray) else str(value)


def _children_of(value: Any) -> list[tuple[Any, Any]] | None:
    """The (name, value) pairs inside `value`; None if it is written as text."""
    if is_record(value):
        return list(serialized_fields(value).items())
    return [("value", member) for member in value] if is_collection(value) else None


@lru_cache(maxsize=1024)
def _element_name(name: str, encoding: str, keep_prefix: bool) -> str:
    """`name` with an underscore for each character that an element's name cannot have."""
    if not keep_prefix:
        name = name.replace(":", "_")
    name = "".join(each if _is_name(f"a{each}a", encoding) else "_" for each in name)
    return name if _is_name(name[:1], encoding) else f"_{name}"


def _is_name(text: str, encoding: str) -> bool:
    from xml.parsers.expat import ExpatError, ParserCreate

    try:
        text.encode(encoding)
        ParserCreate().Parse(f"<{text}/>", True)
    except (ExpatError, UnicodeError):
        return False
    return True
