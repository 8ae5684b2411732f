"""Build a multipart/form-data body."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from hashlib import sha256
from io import BytesIO
from mimetypes import guess_type
from typing import TYPE_CHECKING, Any

from treq.multipart import MultiPartProducer
from twisted.internet.task import Clock, Cooperator
from twisted.web.client import FileBodyProducer

from crawlkit.http.coerce import to_bytes

if TYPE_CHECKING:
    from crawlkit.http.request.form import Upload


def encode_multipart(fields: Sequence[tuple[str, bytes | Upload]]) -> tuple[bytes, bytes]:
    """The Content-Type and the body for these fields. Equal fields give equal bytes."""
    # treq streams through a cooperator. On a clock of its own, that finishes at once.
    clock = Clock()
    cooperator: Any = Cooperator(scheduler=partial(clock.callLater, 0))
    # A digest of the content cannot occur in it, and keeps the fingerprint steady.
    digest = sha256()
    parts: list[Any] = []
    for name, value in fields:
        if isinstance(value, bytes):
            digest.update(value)
            parts.append((name, value))
            continue
        content = to_bytes(value.content)
        digest.update(content)
        kind = value.content_type or guess_type(value.filename)[0] or "application/octet-stream"
        producer = FileBodyProducer(BytesIO(content), cooperator)
        parts.append((name, (value.filename, kind, producer)))

    boundary = digest.hexdigest()[:40].encode()
    body: Any = BytesIO()
    outcome: list[Any] = []
    MultiPartProducer(parts, boundary, cooperator).startProducing(body).addErrback(outcome.append)
    clock.advance(0)
    for failure in outcome:
        failure.raiseException()
    return b"multipart/form-data; boundary=" + boundary, body.getvalue()
