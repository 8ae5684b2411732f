"""JSON for the values that spiders put in items."""

from __future__ import annotations

import json
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any

from twisted.internet.defer import Deferred

from crawlkit.http import Request, Response
from crawlkit.http.urls import mask_url
from crawlkit.itemfields import is_record, serialized_fields


def bytes_as_text(data: bytes | bytearray) -> str:
    """`data` read as UTF-8. Any other byte is spelled out, as in `\\xff`, so none is lost."""
    return data.decode("utf-8", "backslashreplace")


class Described:
    """Stands for a value that could not be stored, and is written just as that would have been."""

    def __init__(self, type_name: str, text: str, representation: str, *json_form: Any) -> None:
        self._type_name = type_name
        self._text = text
        self._representation = representation
        self._json_form = json_form

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return self._representation

    def as_json(self) -> Any:
        if not self._json_form:
            raise TypeError(f"Object of type {self._type_name} is not JSON serializable")
        return self._json_form[0]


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
                return f"<{type(o).__name__} {o.method} {mask_url(o.url)}>"
            case Response():
                return f"<{type(o).__name__} {o.status} {mask_url(o.url)}>"
            case Described():
                return o.as_json()

        from uuid import UUID

        if isinstance(o, UUID):
            return str(o)
        return serialized_fields(o) if is_record(o) else super().default(o)

    def _moment(self, moment: date | time) -> str:
        formats = self.DATE_FORMAT, self.TIME_FORMAT
        if formats == (ScrapyJSONEncoder.DATE_FORMAT, ScrapyJSONEncoder.TIME_FORMAT):
            return moment.isoformat()
        if isinstance(moment, datetime):
            return moment.strftime(" ".join(formats))
        return moment.strftime(formats[isinstance(moment, time)])


def compiled_encode(encoder: json.JSONEncoder) -> Callable[[Any], str]:
    """`encoder.encode` with the options that it has now, less the set-up that each call repeats."""
    make = getattr(json.encoder, "c_make_encoder", None)  # Only CPython has it.
    if make is None or type(encoder) is not ScrapyJSONEncoder or encoder.indent is not None:
        return encoder.encode
    module = json.encoder
    pieces = make(
        None,  # No watch for cycles, since it would keep state between calls.
        encoder.default,
        module.encode_basestring_ascii if encoder.ensure_ascii else module.encode_basestring,
        None,
        encoder.key_separator,
        encoder.item_separator,
        encoder.sort_keys,
        encoder.skipkeys,
        encoder.allow_nan,
    )

    def encode(value: Any) -> str:
        try:
            return "".join(pieces(value, 0))
        except RecursionError:
            return encoder.encode(value)

    return encode


class ScrapyJSONDecoder(json.JSONDecoder):
    """The plain decoder, under the name that scrapy-redis and others import."""
