"""The text of a feed, however it was handed over."""

from __future__ import annotations

import logging

from crawlkit.http import Response, TextResponse
from crawlkit.utils.python import to_unicode

logger = logging.getLogger(__package__)

Source = Response | str | bytes


def text_of(source: Source, encoding: str | None = None) -> str:
    """Return `source` as text. `encoding` is for bytes, and for a response that is not text."""
    if isinstance(source, TextResponse):
        return source.text
    data = source.body if isinstance(source, Response) else source
    if not isinstance(data, (str, bytes)):
        raise TypeError(f"A feed must be a Response, str or bytes, not {type(data).__name__}")
    if isinstance(data, str) or encoding:
        return to_unicode(data, encoding).removeprefix("\ufeff")
    if isinstance(source, Response):
        return TextResponse(source.url, headers=source.headers, body=data).text
    return TextResponse("about:blank", body=data).text


def feed_text(source: Source, encoding: str | None = None) -> str:
    """Like `text_of`, but a blank feed, which is what a failed export leaves, is reported."""
    text = text_of(source, encoding)
    if text and not text.isspace():
        return text
    logger.warning("%s is empty", source if isinstance(source, Response) else "The feed")
    return ""
