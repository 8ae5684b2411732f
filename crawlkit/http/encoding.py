"""Turn a page's bytes into text, and text into bytes for its server, by the Encoding standard."""

from __future__ import annotations

import codecs
import re
from functools import lru_cache

from frostwork.encoding import bom_encoding, codec_name, decode, detect_encoding, resolve_label

from crawlkit.panics import catch_panics

# These have letters where windows-1252 has signs such as £, and the detector prefers a letter.
_EASTERN_LATIN = {"windows-1250", "windows-1257", "ISO-8859-2", "ISO-8859-4", "ISO-8859-13"}
_OUTSIDE_WORDS = re.compile(
    rb"\xa3(?=[0-9])|(?<![A-Za-z\x80-\x9f\xa1-\xff])[\xa1-\xbf]+(?![A-Za-z\x80-\x9f\xa1-\xff])"
)


@catch_panics
def page_encoding(body: bytes, label: str | None, url: str) -> str:
    """Python's name for the encoding of a page whose Content-Type gave the charset `label`."""
    name = detect_encoding(body, label, url=url)
    if name in _EASTERN_LATIN:
        name = detect_encoding(_OUTSIDE_WORDS.sub(b"\xa0", body), label, url=url)
    return codec_name(name) or name


@catch_panics
def decode_page(body: bytes, encoding: str) -> str:
    """The text of `body`. A byte order mark overrules `encoding`."""
    encoding, start = bom_encoding(body) or (encoding, 0)
    if resolve_label(encoding) is None:  # No browser knows it, but the spider may name it.
        return body.decode(encoding, "replace")
    return decode(body[start:], encoding)


@lru_cache(maxsize=64)
def query_encoding(encoding: str) -> str:
    """The encoding for queries and forms on a page in `encoding`. Browsers never use UTF-16."""
    return encoding if "a=b".encode(encoding) == b"a=b" else "utf-8"


@lru_cache(maxsize=8)
def _error_handler(encoding: str, reference: str) -> str:
    """Register a handler for the characters that Python's codec lacks, and return its name."""
    sequences = [bytes([lead]) for lead in range(0x80, 0x100)] if resolve_label(encoding) else []
    sequences += [lead + bytes([trail]) for lead in sequences for trail in range(0x40, 0xFF)]
    decoded = ((decode(sequence, encoding), sequence) for sequence in reversed(sequences))
    known = {text: sequence for text, sequence in decoded if len(text) == 1 and text != "\ufffd"}

    def handle(error: UnicodeError) -> tuple[bytes | str, int]:
        assert isinstance(error, UnicodeEncodeError)
        character = error.object[error.start]
        return known.get(character) or reference.format(ord(character)), error.start + 1

    name = f"crawlkit {encoding} {reference}"
    codecs.register_error(name, handle)
    return name


def encode_text(text: str, encoding: str, reference: str = "&#{};") -> bytes:
    """`text` as a browser sends it: a character that `encoding` lacks goes as a `reference`."""
    try:
        return text.encode(encoding)
    except UnicodeEncodeError:
        # Python's codecs lack some characters that pages hold, such as € in GBK and ① in EUC-JP.
        return text.encode(encoding, _error_handler(encoding, reference))
