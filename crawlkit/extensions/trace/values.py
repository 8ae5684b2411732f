"""Describe requests, responses, items and errors, and how they differ from one step to the next."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from datetime import date, time, timedelta
from enum import Enum
from http.client import responses as reason_phrases
from numbers import Number
from pathlib import PurePath
from typing import Any
from uuid import UUID

from itemadapter import ItemAdapter
from twisted.python.failure import Failure

from crawlkit.core.output import is_item
from crawlkit.extensions.masking import Secrets
from crawlkit.extensions.trace.records import MAX_TEXT, Change, Value
from crawlkit.extensions.wording import error_place, error_text
from crawlkit.http import Request, Response

#: How deep a value is read, and how many of its parts.
MAX_DEPTH = 6
MAX_PARTS = 500
# Far more than is shown, so that a secret is recognised whole before the text is cut.
MAX_READ = 4 * MAX_TEXT

#: What can change about a value, by part and name.
State = dict[tuple[str, str], Any]


def kind_of(value: Any) -> str:
    if value is None:
        return "none"
    if isinstance(value, Request | Response):
        return "request" if isinstance(value, Request) else "response"
    if isinstance(value, Failure | BaseException):
        return "error"
    return "item" if is_item(value) else "other"


def plain(value: Any) -> Any:
    """A bounded copy in JSON's types."""
    return _copy(value, MAX_DEPTH, iter(range(MAX_PARTS)))


def _copy(value: Any, depth: int, allowance: Iterator[int]) -> Any:
    if depth and isinstance(value, list | tuple | set | frozenset):
        within = zip(allowance, value, strict=False)
        listed = [_copy(inner, depth - 1, allowance) for _, inner in within]
        return listed if len(listed) == len(value) else [*listed, f"... {len(value)} in all"]
    if depth and is_item(value):
        return {
            str(_single(name)): _copy(inner, depth - 1, allowance)
            for _, (name, inner) in zip(allowance, ItemAdapter(value).items(), strict=False)
        }
    return _single(value)


def _single(value: Any) -> Any:
    """No unknown object is asked for its repr, which may run a query or give a secret away."""
    if isinstance(value, bytes):
        return value[:MAX_READ].decode("utf-8", "backslashreplace")
    if isinstance(value, str):
        return value[:MAX_READ]
    if value is None or type(value) in (bool, int):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    if isinstance(value, Number | date | time | timedelta | Enum | PurePath | UUID):
        return str(value)
    if isinstance(value, Request | Response):
        return f"<{type(value).__name__} {_single(value.url)}>"
    return f"<{type(value).__name__}>"


def state_of(value: Any) -> State:
    parts: dict[str, Mapping[Any, Any]] = {}
    if isinstance(value, Request):
        parts["request"] = {
            name: getattr(value, name) for name in ("method", "url", "priority", "dont_filter")
        }
        parts |= {"header": _headers(value), "meta": value.meta, "cookie": _cookies(value)}
    elif isinstance(value, Response):
        parts["response"] = {
            "class": type(value).__name__,
            "status": value.status,
            "url": value.url,
            "bytes": value.body_size,
            "flags": value.flags,
        }
        parts["response header"] = _headers(value)
    elif is_item(value):
        parts["field"] = ItemAdapter(value)
    return {
        (part, str(_single(name))): plain(inner)
        for part, members in parts.items()
        for name, inner in members.items()
    }


def _headers(message: Request | Response) -> dict[str, Any]:
    return {
        plain(name): plain(values[0] if len(values) == 1 else values)
        for name, values in message.headers.items()
        if values
    }


def _cookies(request: Request) -> Mapping[Any, Any]:
    cookies = request.cookies
    if isinstance(cookies, Mapping):
        return cookies
    return {each.get("name"): each.get("value") for each in cookies if isinstance(each, Mapping)}


def changes(old: State, new: State, secrets: Secrets) -> Iterator[Change]:
    for key in {**old, **new}:
        if key not in old or key not in new or old[key] != new[key]:
            action = "added" if key not in old else "changed" if key in new else "removed"
            part, name = key
            named = "cookies" if part == "cookie" else name
            before, after = (secrets.hide(state.get(key), named) for state in (old, new))
            yield Change(part, name, action, before, after)


def describe(value: Any, secrets: Secrets) -> Value:
    kind = kind_of(value)
    details: dict[str, Any] = {}
    if kind == "request":
        secrets.hide(plain(value.body))  # It is not shown, but a page may echo what it held.
        details = {"method": value.method, "url": plain(value.url), "headers": _headers(value)}
        details |= {"meta": plain(value.meta), "cookies": plain(dict(_cookies(value)))}
        text = f"{value.method} {plain(value.url)}"
    elif kind == "response":
        details = {"status": value.status, "url": plain(value.url), "headers": _headers(value)}
        details["bytes"] = value.body_size
        status = f"{value.status} {reason_phrases.get(value.status, '')}".strip()
        text = f"{status}, {value.body_size:,} bytes"
    elif kind == "error":
        error: Any = value.value if isinstance(value, Failure) else value
        details = {"type": type(error).__name__, "place": error_place(error)}
        text = plain(error_text(error))
    elif kind == "item":
        fields = secrets.hide(plain(value))
        return Value(kind, as_text(fields), {"type": type(value).__name__, "fields": fields})
    else:
        text = as_text(secrets.hide(plain(value)))
    return Value(kind, secrets.hide(text), secrets.hide(details))


def as_text(value: Any) -> str:
    """A plain value as a person would write it."""
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    return str(round(value, 6) if isinstance(value, float) else value)
