"""Choose the class of a response from its headers, name or body."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

from crawlkit.http import Headers, HtmlResponse, JsonResponse, Response, TextResponse, XmlResponse
from crawlkit.http.coerce import binary_is_text, to_bytes, to_unicode
from crawlkit.http.headers import content_type
from crawlkit.http.memo import memoize

if TYPE_CHECKING:
    from mimetypes import MimeTypes

_SNIFFED_BYTES = 5000
_FILENAME = re.compile(r"""filename\*?\s*=\s*["']?([^;"]*)""", re.IGNORECASE)
# What some versions of Python's own table lack.
_EXTENSIONS = {
    ".atom": "application/atom+xml",
    ".rdf": "application/rdf+xml",
    ".rss": "application/rss+xml",
    ".shtml": "text/html",
    ".xht": "application/xhtml+xml",
    ".xhtml": "application/xhtml+xml",
}


def _load(reference: str | type[Response]) -> type[Response]:
    if not isinstance(reference, str):
        return reference
    module, _, name = re.sub(r"^scrapy\.", "crawlkit.", reference).rpartition(".")
    loaded: type[Response] = getattr(import_module(module), name)
    return loaded


@memoize
def _media_type(content_type: str | bytes) -> str:
    return to_unicode(content_type, "latin-1").partition(";")[0].strip().lower()


class ResponseTypes:
    """Each method returns a response class: plain `Response` if the evidence says nothing."""

    CLASSES: dict[str, Any] = {
        **dict.fromkeys(
            ["text/html", "application/xhtml+xml", "application/vnd.wap.xhtml+xml"], HtmlResponse
        ),
        **dict.fromkeys(
            ["text/xml", "application/xml"]
            + [f"application/{feed}+xml" for feed in ("atom", "rdf", "rss")],
            XmlResponse,
        ),
        **dict.fromkeys(
            ["application/json", "application/x-json", "application/json-amazonui-streaming"],
            JsonResponse,
        ),
        **dict.fromkeys(
            ["text/*", "application/javascript", "application/x-javascript"], TextResponse
        ),
    }

    def __init__(self) -> None:
        self.classes = {mimetype: _load(cls) for mimetype, cls in self.CLASSES.items()}

    @cached_property
    def mimetypes(self) -> MimeTypes:
        """The table of file extensions."""
        from mimetypes import MimeTypes

        table = MimeTypes()
        for extension, mimetype in _EXTENSIONS.items():
            table.add_type(mimetype, extension)
        return table

    def from_mimetype(self, mimetype: str | None) -> type[Response]:
        """By a bare media type, such as `text/html`."""
        if mimetype is None:
            return Response
        classes = self.classes
        return classes.get(mimetype) or classes.get(f"{mimetype.partition('/')[0]}/*", Response)

    def from_content_type(
        self, content_type: str | bytes, content_encoding: bytes | None = None
    ) -> type[Response]:
        """By the Content-Type header. A body that is still compressed is not text."""
        return Response if content_encoding else self.from_mimetype(_media_type(content_type))

    def from_content_disposition(self, content_disposition: str | bytes) -> type[Response]:
        """By the file name in the Content-Disposition header."""
        match = _FILENAME.search(to_unicode(content_disposition, "latin-1"))
        return self.from_filename(match[1].rstrip("' ")) if match else Response

    def from_headers(self, headers: Mapping[Any, Any]) -> type[Response]:
        """By Content-Type, or else Content-Disposition."""
        fields = headers if isinstance(headers, Headers) else Headers(headers)
        cls = Response
        if label := content_type(fields):
            compression = dict.get(fields, b"Content-Encoding")
            cls = self.from_content_type(label, compression[-1] if compression else None)
        if cls is Response and (disposition := fields.get(b"Content-Disposition")):
            return self.from_content_disposition(disposition)
        return cls

    def from_filename(self, filename: str) -> type[Response]:
        """By the extension of a file name or URL."""
        mimetype, compression = self.mimetypes.guess_type(filename)
        return Response if compression else self.from_mimetype(mimetype)

    def from_body(self, body: bytes) -> type[Response]:
        """By the start of the body."""
        start = to_bytes(body[:_SNIFFED_BYTES]).lower()
        if not binary_is_text(start):
            return self.from_mimetype("application/octet-stream")
        if b"<?xml" in start and b"<html>" not in start:
            return self.from_mimetype("text/xml")
        if any(mark in start for mark in (b"<html>", b"<html ", b"<!doctype html")):
            return self.from_mimetype("text/html")
        return self.from_mimetype("text/plain")

    def from_args(
        self,
        headers: Mapping[Any, Any] | None = None,
        url: str | None = None,
        filename: str | None = None,
        body: bytes | None = None,
    ) -> type[Response]:
        """By the first of the arguments that says anything."""
        cls = Response if headers is None else self.from_headers(headers)
        if cls is Response:
            for name in (url, filename):
                if name is not None and (cls := self.from_filename(name)) is not Response:
                    return cls
            if body is not None:
                return self.from_body(body)
        return cls


responsetypes = ResponseTypes()
