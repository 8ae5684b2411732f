"""The text of a feed, however it was handed over."""

from __future__ import annotations

from crawlkit.http import Response, TextResponse

Source = Response | str | bytes


def text_of(source: Source, encoding: str | None = None) -> str:
    """Return `source` as text. `encoding` is for bytes, and for a response that is not text."""
    if isinstance(source, str):
        return source.removeprefix("\ufeff")
    if isinstance(source, TextResponse):
        return source.text
    if isinstance(source, bytes):
        return TextResponse("about:blank", body=source, encoding=encoding).text
    if isinstance(source, Response):
        return source.replace(cls=TextResponse, encoding=encoding).text
    raise TypeError(f"A feed must be a Response, str or bytes, not {type(source).__name__}")
