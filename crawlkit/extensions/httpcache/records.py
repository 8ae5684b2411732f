"""Turn responses into plain data for the cache and back, trusting nothing that is read."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterator
from typing import Any

from crawlkit.http import Headers, Response, TextResponse
from crawlkit.responsetypes import responsetypes
from crawlkit.utils.misc import class_path, own_path

#: Entries that Scrapy wrote carry no number, and have the layout of format 1.
FORMAT = 1

_LEFT_OUT = ("url", "status", "headers", "body", "encoding", "request", "certificate")
_HARMLESS_GLOBALS = {
    ("ipaddress", "IPv4Address"),
    ("ipaddress", "IPv6Address"),
    ("_codecs", "encode"),  # How pickle protocol 2, in old caches, spells bytes.
}


class UnreadableEntry(Exception):
    """A cache entry is damaged, holds more than plain data, or has a newer format."""


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("__builtin__", "bytes"):
            return lambda: b""
        if (module, name) not in _HARMLESS_GLOBALS:
            raise UnreadableEntry(f"it refers to {module}.{name}, and only plain data is read")
        return super().find_class(module, name)


def pack(record: dict[str, Any]) -> bytes:
    return pickle.dumps(record, protocol=4)


def unpack(data: bytes) -> dict[str, Any]:
    """Read a pickled dict without running any code that it names."""
    return dict(_PlainUnpickler(io.BytesIO(data), encoding="latin-1").load())


def check_format(number: int) -> None:
    if number > FORMAT:
        raise UnreadableEntry(f"it has format {number}, from a newer crawlkit")


def details_of(response: Response) -> dict[str, Any]:
    """What it takes to rebuild `response`, beside its URL, status, headers and body."""
    values = {
        name: getattr(response, name) for name in response.attributes if name not in _LEFT_OUT
    }
    details = {name: value for name, value in values.items() if _is_plain(value)}
    if isinstance(response, TextResponse):
        details["encoding"] = response._encoding  # Not a guess: the body may still be compressed.
    details["flags"] = [flag for flag in response.flags if flag != "cached"]
    if type(response) is not Response:  # For a plain one, its headers and body decide.
        details["_class"] = class_path(type(response))
    return details


def rebuild(record: dict[str, Any]) -> Response:
    """The response that a record of URL, status, headers, body and details describes."""
    record = {**record, "headers": Headers(record["headers"])}
    # Only a class that is already loaded: a path from disk must not cause an import.
    wanted = own_path(record.get("_class", ""))
    cls = next((known for known in _family(Response) if class_path(known) == wanted), None)
    cls = cls or responsetypes.from_args(record["headers"], record["url"], body=record["body"])
    return cls(**{name: record[name] for name in cls.attributes if name in record})


def _family(cls: type[Response]) -> Iterator[type[Response]]:
    yield cls
    for child in cls.__subclasses__():
        yield from _family(child)


def _is_plain(value: Any) -> bool:
    try:
        unpack(pack({"value": value}))
    except (UnreadableEntry, pickle.PickleError, TypeError, AttributeError):
        return False
    return True
