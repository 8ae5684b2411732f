"""What a trace is made of. The fields' names are those of `crawlkit trace --json`."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from crawlkit.extensions.masking import Secrets

FORMAT_VERSION = 1
#: The most values that a step lists, and the most items that are followed through the pipelines.
MAX_LISTED = 100
MAX_TEXT = 2100

# These hold words of crawlkit's and names from the code, which no secret may rewrite.
_FIXED_FIELDS = frozenset({"action", "component", "hook", "kind", "part"})


@dataclass
class Value:
    """Something that a hook returned, yielded or raised."""

    #: none, request, response, item, error or other.
    kind: str
    text: str
    details: dict[str, Any] = field(default_factory=dict)


@dataclass
class Change:
    #: header, meta, cookie, request, response, response header or field.
    part: str
    name: str
    #: added, changed or removed.
    action: str
    old: Any
    new: Any
    #: On how many of the values that the hook yielded; 0 if it is what the hook was called for.
    outputs: int = 0


@dataclass
class Flow:
    """What went through a hook that works on a stream. Counts go by kind of value."""

    received: dict[str, int] = field(default_factory=dict)
    yielded: dict[str, int] = field(default_factory=dict)
    added: list[Value] = field(default_factory=list)
    dropped: list[Value] = field(default_factory=list)


@dataclass
class Step:
    """One call of a hook, the download handler, the callback or the errback."""

    hook: str
    component: str
    order: Any
    #: Seconds since the request entered the downloader.
    started: float
    seconds: float = 0.0
    #: False if the crawl ended, or the next hook stopped reading, before this one was done.
    finished: bool = False
    returned: Value | None = None
    raised: Value | None = None
    flow: Flow | None = None
    changes: list[Change] = field(default_factory=list)
    #: For a pipeline, which of the page's items it was given, counting from 1.
    item: int | None = None


@dataclass
class Leg:
    """One request's way. A retry or a redirect ends it, and begins another."""

    request: Value
    steps: list[Step] = field(default_factory=list)
    #: The request that a downloader middleware asked for in this one's place.
    successor: Value | None = None
    #: What no errback or exception hook dealt with.
    errors: list[Value] = field(default_factory=list)
    #: How many items were scraped, dropped and failed.
    items: dict[str, int] = field(default_factory=dict)
    #: True if the scheduler refused the request, so that it has no steps.
    refused: bool = False


def scrubbed(record: Any, secrets: Secrets) -> Any:
    """A copy of a record without the secrets that came to light at any point of the trace."""
    if is_dataclass(record) and not isinstance(record, type):
        values = {each.name: getattr(record, each.name) for each in fields(record)}
        for name in values.keys() - _FIXED_FIELDS:
            values[name] = scrubbed(values[name], secrets)
        return type(record)(**values)
    if isinstance(record, dict):
        return {key: scrubbed(value, secrets) for key, value in record.items()}
    if isinstance(record, list):
        return [scrubbed(value, secrets) for value in record]
    if isinstance(record, str):
        text = secrets.scrub(record)
        return text if len(text) <= MAX_TEXT else f"{text[:MAX_TEXT]}..."
    return record
