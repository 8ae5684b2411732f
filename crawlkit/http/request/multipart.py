"""Build a multipart/form-data body, as the HTML standard has it."""

from __future__ import annotations

from collections.abc import Iterable
from hashlib import sha256
from mimetypes import guess_type
from typing import TYPE_CHECKING

from crawlkit.http.coerce import to_bytes
from crawlkit.http.encoding import encode_text

if TYPE_CHECKING:
    from crawlkit.http.request.form import Upload


def _escape(name: bytes) -> bytes:
    return name.replace(b"\n", b"%0A").replace(b"\r", b"%0D").replace(b'"', b"%22")


def _part(name: bytes, value: bytes | Upload, encoding: str) -> bytes:
    head = b'Content-Disposition: form-data; name="%s"' % _escape(name)
    if isinstance(value, bytes):
        return b"%s\r\n\r\n%s" % (head, value)
    kind = value.content_type or guess_type(value.filename)[0] or "application/octet-stream"
    if not kind.isprintable():
        raise ValueError(f"The content type of {value.filename!r} is not one line: {kind!r}")
    head += b'; filename="%s"' % _escape(encode_text(value.filename, encoding))
    return b"%s\r\nContent-Type: %s\r\n\r\n%s" % (head, kind.encode(), to_bytes(value.content))


def encode_multipart(
    fields: Iterable[tuple[bytes, bytes | Upload]], encoding: str
) -> tuple[bytes, bytes]:
    """The Content-Type and the body for these fields, in order. Equal fields give equal bytes."""
    parts = [_part(name, value, encoding) for name, value in fields]
    # A digest of the content cannot occur in it, and keeps the fingerprint steady.
    boundary = sha256(b"".join(parts)).hexdigest()[:40].encode()
    body = b"".join(b"--%s\r\n%s\r\n" % (boundary, part) for part in parts)
    return b"multipart/form-data; boundary=" + boundary, b"%s--%s--\r\n" % (body, boundary)
