"""Requests and values as bytes: pickled in a job folder, and JSON in Redis."""

from __future__ import annotations

import pickle
from asyncio import Future
from io import BytesIO
from typing import Any

from twisted.internet.defer import Deferred

from crawlkit.frontier import tagged
from crawlkit.frontier.store import Unstorable
from crawlkit.http import Headers, Request
from crawlkit.http.urls import mask_url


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
        if headers:
            request.headers = Headers.from_normalized(headers)
        return request, bytes.fromhex(origin.decode())

    def _fields(self, request: Request) -> dict[str, Any]:
        cls = type(request)
        for name in ("callback", "errback"):
            function = getattr(request, name)
            if function is not None and getattr(function, "__self__", None) is not self._spider:
                raise Unstorable("is not a method of the spider", name)
        if cls is Request and not (request._body or request.errback):
            fields = self._plain_fields(request)
        else:
            fields = self._all_fields(request)
        if cls is not Request:
            path = tagged.class_name(cls)
            fields["_class"] = cls if self._trusted else path
        if request.led_from:
            fields["_led_from"] = request.led_from
        return fields

    def _all_fields(self, request: Request) -> dict[str, Any]:
        try:
            return request.to_dict(spider=self._spider)
        except ValueError:
            raise Unstorable("has no name in the spider", "callback or errback") from None

    def _plain_fields(self, request: Request) -> dict[str, Any]:
        """`_all_fields` of the usual request, less those that have their default."""
        name = getattr(request.callback, "__name__", None)
        is_usual = request.method == "GET" and request.encoding == "utf-8"
        if not is_usual or request.callback != getattr(self._spider, name or "", None):
            return self._all_fields(request)
        fields = {
            "url": request.url,
            "callback": name,
            "headers": request._headers and dict(dict.items(request._headers)),
            "cookies": request._cookies,
            "meta": request._meta,
            "cb_kwargs": request._cb_kwargs,
            "flags": request._flags,
            "priority": request.priority,
            "dont_filter": request.dont_filter,
        }
        return {name: value for name, value in fields.items() if value}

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
