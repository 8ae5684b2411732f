"""Read the dates in HTTP headers."""

from __future__ import annotations

from calendar import timegm
from email.utils import parsedate_to_datetime


def rfc1123_to_epoch(date_str: str | bytes | None) -> int | None:
    """An HTTP date as seconds since 1970, or None if it is no date."""
    text = date_str.decode("latin-1") if isinstance(date_str, bytes) else date_str
    try:
        return timegm(parsedate_to_datetime(text or "").utctimetuple())
    except (ValueError, OverflowError, IndexError):
        return None
