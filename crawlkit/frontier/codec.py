"""Requests and values as bytes: pickled in a job folder, and JSON in Redis."""

from __future__ import annotations

import pickle
from asyncio import Future
from io import BytesIO
from typing import Any

from twisted.internet.defer import Deferred

from crawlkit.frontier import tagged
from crawlkit.frontier.base import Unstorable
from crawlkit.http import Headers, Request
from crawlkit.http.urls import mask_url


class _Pickler(pickle.Pickler):
    """Is used again and again, since making one costs more than pickling a request."""

    def __init__(self, live: tuple[type, ...]) -> None:
        self._live = live
        self._file = BytesIO()
        super().__init__(self._file, protocol=5)

    def dumps(self, value: Any) -> bytes:
        try:
            self.dump(value)
            return self._file.getvalue()
        finally:
            self.memo = {}  # `clear_memo` would keep, and wipe each time, the largest table.
            self._file.seek(0)
            self._file.truncate()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, self._live):
            raise pickle.PicklingError(f"a copy of a {type(value).__qualname__} would be useless")
        return NotImplemented


class Codec:
    """A stored request is three lines: its URL for people to read, its origin, and its fields."""

    def __init__(self, spider: Any, trusted: bool) -> None:
        self._spider = spider
        self._trusted = trusted
        self._pickler = _Pickler(live=(Deferred, Future, type(spider)))

    def dumps(self, value: Any) -> bytes:
        """The stored form of a value. Raises `Unstorable`."""
        if not self._trusted:
            return tagged.dumps(value)
        try:
            return self._pickler.dumps(value)
        except Exception as error:  # A user's __reduce__ may raise anything.
            raise Unstorable(f"cannot be pickled ({error})") from None

    def loads(self, data: bytes) -> Any:
        return pickle.loads(data) if self._trusted else tagged.loads(data)

    def encode(self, request: Request, origin: bytes = b"") -> bytes:
        """The stored form of a request. Raises `Unstorable`, with the field as its `path`."""
        fields = self._fields(request)
        try:
            body = self.dumps(fields)
        except Unstorable:
            self._raise_for_field(fields)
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
            is_normalized = all(map(bytes.istitle, headers))
            request.headers = Headers.from_normalized(headers) if is_normalized else headers
        return request, bytes.fromhex(origin.decode())

    def _fields(self, request: Request) -> dict[str, Any]:
        cls = type(request)
        fields = (cls is Request and self._plain_fields(request)) or self._all_fields(request)
        if cls is not Request:
            path = tagged.class_name(cls)
            fields["_class"] = cls if self._trusted else path
        if request.led_from:
            fields["_led_from"] = request.led_from
        return fields

    def _all_fields(self, request: Request) -> dict[str, Any]:
        for name in ("callback", "errback"):
            function = getattr(request, name)
            if function is not None and getattr(function, "__self__", None) is not self._spider:
                raise Unstorable("is not a method of the spider", name)
        try:
            return request.to_dict(spider=self._spider)
        except ValueError:
            raise Unstorable("has no name in the spider", "callback or errback") from None

    def _plain_fields(self, request: Request) -> dict[str, Any] | None:
        """`_all_fields` less those that have their default; None unless it is a plain GET."""
        if request._body or request.method != "GET":
            return None
        if request._encoding != "utf-8" or request._cookies or request._flags:
            return None
        fields: dict[str, Any] = {"url": request._url}
        for role, method in (("callback", request.callback), ("errback", request.errback)):
            if method is not None:
                name = fields[role] = getattr(method, "__name__", "")
                is_own = getattr(method, "__self__", None) is self._spider
                if not is_own or method != getattr(self._spider, name, None):
                    return None
        if headers := request._headers:
            fields["headers"] = dict(
                headers.as_written() if isinstance(headers, Headers) else headers
            )
        if request._meta:
            fields["meta"] = request._meta
        if request._cb_kwargs:
            fields["cb_kwargs"] = request._cb_kwargs
        if request.priority:
            fields["priority"] = request.priority
        if request.dont_filter:
            fields["dont_filter"] = request.dont_filter
        return fields

    def _raise_for_field(self, fields: dict[str, Any]) -> None:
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
