"""The text of a feed, however it was handed over."""

from __future__ import annotations

from crawlkit.http import Response, TextResponse
from crawlkit.utils.python import to_unicode

Source = Response | str | bytes


def text_of(source: Source, encoding: str | None = None) -> str:
    """Return `source` as text. `encoding` is for bytes, and for a response that is not text."""
    if isinstance(source, TextResponse):
        return source.text
    data = source.body if isinstance(source, Response) else source
    if not isinstance(data, (str, bytes)):
        raise TypeError(f"A feed must be a Response, str or bytes, not {type(data).__name__}")
    if isinstance(data, bytes) and not encoding:
        headers = source.headers if isinstance(source, Response) else None
        return TextResponse("about:blank", headers=headers, body=data).text
    return to_unicode(data, encoding).removeprefix("\ufeff")
