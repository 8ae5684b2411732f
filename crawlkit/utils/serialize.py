"""JSON for the values that spiders put in items."""

from __future__ import annotations

import json
from collections.abc import Mapping
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any

from twisted.internet.defer import Deferred

from crawlkit.http import Request, Response


def bytes_as_text(data: bytes | bytearray) -> str:
    """`data` read as UTF-8. Any other byte is spelled out, as in `\\xff`, so none is lost."""
    return data.decode("utf-8", "backslashreplace")


class ScrapyJSONEncoder(json.JSONEncoder):
    """Also encodes items, sets, bytes, dates, decimals, enums, paths, UUIDs and requests.

    Dates and times are ISO 8601, unless a subclass changes DATE_FORMAT or TIME_FORMAT.
    """

    DATE_FORMAT = "%Y-%m-%d"
    TIME_FORMAT = "%H:%M:%S"

    def default(self, o: Any) -> Any:
        match o:
            case date() | time():
                return self._moment(o)
            case Decimal() | PurePath() | Deferred():
                return str(o)
            case set() | frozenset():
                return list(o)
            case bytes() | bytearray():
                return bytes_as_text(o)
            case Enum():
                return o.value
            case Request():
                return f"<{type(o).__name__} {o.method} {o.url}>"
            case Response():
                return f"<{type(o).__name__} {o.status} {o.url}>"

        from uuid import UUID

        from itemadapter import ItemAdapter

        if ItemAdapter.is_item(o):
            return dict(ItemAdapter(o))
        if isinstance(o, Mapping):
            return dict(o)
        return str(o) if isinstance(o, UUID) else super().default(o)

    def _moment(self, moment: date | time) -> str:
        formats = self.DATE_FORMAT, self.TIME_FORMAT
        if formats == (ScrapyJSONEncoder.DATE_FORMAT, ScrapyJSONEncoder.TIME_FORMAT):
            return moment.isoformat()
        if isinstance(moment, datetime):
            return moment.strftime(" ".join(formats))
        return moment.strftime(formats[isinstance(moment, time)])


class ScrapyJSONDecoder(json.JSONDecoder):
    """The plain decoder, under the name that scrapy-redis and others import."""
