"""Requests and values as bytes: pickled in a job folder, and JSON in Redis."""

from __future__ import annotations

import pickle
from asyncio import Future
from io import BytesIO
from typing import Any

from twisted.internet.defer import Deferred

from crawlkit.frontier import tagged
from crawlkit.frontier.tagged import Unstorable
from crawlkit.http import Headers, Request
from crawlkit.http.urls import mask_url

_DEFAULTS = {"method": "GET", "encoding": "utf-8"}


class _Pickler(pickle.Pickler):
    live: tuple[type, ...]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, self.live):
            raise pickle.PicklingError(f"a copy of a {type(value).__qualname__} would be useless")
        return NotImplemented


class Codec:
    """A stored request is three lines: its URL for people to read, its origin, and its fields."""

    def __init__(self, spider: Any, trusted: bool) -> None:
        self._spider = spider
        self._trusted = trusted
        self._live = (Deferred, Future, type(spider))

    def dumps(self, value: Any) -> bytes:
        """The stored form of a value. Raises `Unstorable`."""
        if not self._trusted:
            return tagged.dumps(value)
        buffer = BytesIO()
        pickler = _Pickler(buffer, protocol=5)
        pickler.live = self._live
        try:
            pickler.dump(value)
        except Exception as error:  # A user's __reduce__ may raise anything.
            raise Unstorable(f"cannot be pickled ({error})") from None
        return buffer.getvalue()

    def loads(self, data: bytes) -> Any:
        return pickle.loads(data) if self._trusted else tagged.loads(data)

    def encode(self, request: Request, origin: bytes = b"") -> bytes:
        """The stored form of a request. Raises `Unstorable`, with the field as its `path`."""
        fields = self._fields(request)
        try:
            body = self.dumps(fields)
        except Unstorable:
            self._blame(fields)
            raise
        label = " ".join(mask_url(request.url)[:500].splitlines()).encode(errors="replace")
        return b"\n".join((label, origin.hex().encode(), body))

    def decode(self, data: bytes) -> tuple[Request, bytes]:
        """The request, and the origin that was stored with it."""
        _, origin, body = data.split(b"\n", 2)
        fields = self.loads(body)
        cls: Any = Request
        if "_class" in fields:
            cls = fields.pop("_class")
            cls = cls if self._trusted else tagged.loaded_class(cls)
            if not issubclass(cls, Request):
                raise ValueError(f"{cls} is not a Request class")
        led_from = fields.pop("_led_from", None)
        headers = fields.pop("headers", None)
        for name in ("callback", "errback"):
            if fields.get(name):
                fields[name] = getattr(self._spider, fields[name])
        request: Request = cls(**fields)
        request.led_from = led_from
        if headers is not None:
            request.headers = Headers.from_normalized(headers)
        return request, bytes.fromhex(origin.decode())

    def _fields(self, request: Request) -> dict[str, Any]:
        try:
            fields = request.to_dict(spider=self._spider)
        except ValueError:
            callback = request.callback
            is_fine = callback is None or getattr(callback, "__self__", None) is self._spider
            path = "errback" if is_fine else "callback"
            raise Unstorable("is not a method of the spider", path) from None
        cls = type(request)
        if cls is Request:
            fields = {
                k: value for k, value in fields.items() if value and value != _DEFAULTS.get(k)
            }
        else:
            name = tagged.class_name(cls)
            fields["_class"] = cls if self._trusted else name
        if request.led_from:
            fields["_led_from"] = request.led_from
        return fields

    def _blame(self, fields: dict[str, Any]) -> None:
        """Raise for the first field, or key of a field, that cannot be stored by itself."""
        for name, field in fields.items():
            parts = field.items() if isinstance(field, dict) else [(None, field)]
            for key, value in parts:
                try:
                    self.dumps(key)
                    self.dumps(value)
                except Unstorable as error:
                    place = name if key is None else f"{name}[{key!r}]"
                    raise Unstorable(str(error), place + error.path) from None


def stored_url(data: bytes) -> str:
    """The URL of a stored request, with no password. Needs neither its spider nor its classes."""
    return data.partition(b"\n")[0].decode(errors="replace")
