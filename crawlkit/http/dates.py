"""Read the dates in HTTP headers."""

from __future__ import annotations

import re
import time
from calendar import timegm
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache

_SHORT_YEAR = re.compile(r"(?<=-[A-Za-z]{3}-)[0-9]{2}(?= )")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_COOKIE_DELIMITER = re.compile(r"[\t -/;-@\[-`{-~]+")
#: The time, day, month and year, in the order in which a token is tried for each.
_COOKIE_FIELDS = (
    r"([0-9]{1,2}):([0-9]{1,2}):([0-9]{1,2})(?![0-9])",
    r"[0-9]{1,2}(?![0-9])",
    "|".join(_MONTHS),
    r"[0-9]{2,4}(?![0-9])",
)


def rfc1123_to_epoch(date_str: str | bytes | None) -> int | None:
    """An HTTP date as seconds since 1970, or None if it is no date."""
    text = date_str.decode("latin-1") if isinstance(date_str, bytes) else date_str
    try:
        return timegm(parsedate_to_datetime(_SHORT_YEAR.sub(_full_year, text or "")).utctimetuple())
    except (ValueError, OverflowError, IndexError):
        return None


def _full_year(digits: re.Match[str]) -> str:
    """The last such year that is at most 50 years ahead (RFC 9110, section 5.6.7)."""
    latest = time.gmtime().tm_year + 50
    return str(latest - (latest - int(digits[0])) % 100)


@lru_cache(maxsize=256)
def cookie_date_to_epoch(text: str) -> int | None:
    """The same for a cookie's Expires: in any order, and always UTC (RFC 6265, section 5.1.1)."""
    found: dict[str, re.Match[str]] = {}
    for token in _COOKIE_DELIMITER.split(text.lower()):
        for field in _COOKIE_FIELDS:
            if field not in found and (match := re.match(field, token)):
                found[field] = match
                break
    if len(found) < len(_COOKIE_FIELDS):
        return None
    clock, day, month, digits = (found[field] for field in _COOKIE_FIELDS)
    year = int(digits[0])
    if year < 100:
        year += 2000 if year < 70 else 1900
    hour, minute, second = map(int, clock.groups())
    try:
        moment = datetime(year, _MONTHS.index(month[0]) + 1, int(day[0]), hour, minute, second)
    except ValueError:
        return None
    return timegm(moment.timetuple()) if year > 1600 else None
