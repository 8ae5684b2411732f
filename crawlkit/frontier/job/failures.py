"""What a job keeps of its losses, so that each can be listed and made good."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from crawlkit.frontier.items import ItemContent
from crawlkit.frontier.job.dedupe import digest

if TYPE_CHECKING:
    from crawlkit.core.outcomes import Loss

#: The most losses that are listed for one request, and for all that have no request.
MAX_LISTED = 1_000

# A stored reason is one or more of `str(loss)`, each with its URL if that is not the request's.
_NEXT_LOSS, _URL = "\x1e", "\x1f"
_UNWRITTEN = "unwritten "


class ListedLoss(NamedTuple):
    """A loss, as read from a stored reason."""

    url: str
    text: str

    @property
    def cause(self) -> str:
        return self.text.partition(": ")[0]

    @property
    def status(self) -> str:
        """The HTTP status, or nothing."""
        found = re.fullmatch(r"HTTP (\d+)", self.cause)
        return found[1] if found else ""


def add_loss(reason: str | None, loss: Loss, url: str = "") -> str:
    """A stored reason with one more loss. `url` is that of the request that it is listed under."""
    parts = [str(loss), loss.url] if loss.url and loss.url != url else [str(loss)]
    record = _URL.join(" ".join(part[:500].split()) for part in parts)
    record = record.encode(errors="replace").decode()
    records = reason.split(_NEXT_LOSS) if reason else []
    if record not in records and len(records) < MAX_LISTED:
        records.append(record)
    return _NEXT_LOSS.join(records)


def losses_in(reason: str, url: str = "") -> list[ListedLoss]:
    """The reverse of `add_loss`."""
    records = (record.partition(_URL) for record in reason.split(_NEXT_LOSS))
    return [ListedLoss(own or url, text) for text, _, own in records]


class Unwritten(NamedTuple):
    """The items that are in the job, and that a feed could not write. It is kept in a note."""

    feed: str
    total: int
    reason: str

    def as_note(self, name: str) -> tuple[str, bytes]:
        return _UNWRITTEN + name, json.dumps(self).encode() if self.total else b""

    @classmethod
    def among(cls, notes: Mapping[str, bytes]) -> list[Unwritten]:
        own = (note for name, note in notes.items() if note and name.startswith(_UNWRITTEN))
        return [cls(*json.loads(note)) for note in own]


class _Values:
    """Named values that commit as a part of `JobState`. An empty one marks a deletion."""

    prefix: str

    def __init__(self) -> None:
        self.stored: dict[str, bytes] = {}
        self._unsent: dict[str, bytes] = {}

    def changes(self) -> dict[str, bytes]:
        changes, self._unsent = self._unsent, {}
        return changes

    def restore(self, values: dict[str, bytes]) -> None:
        for name, data in values.items():
            if data:
                self.stored[name] = data
            else:
                self.stored.pop(name, None)

    def _put(self, name: str, data: bytes) -> None:
        if data != self.stored.get(name, b""):
            self._unsent[name] = data
            self.restore({name: data})


class StartLosses(_Values):
    """The losses that no stored request led to. Every run tries them again, as it starts anew."""

    prefix = "lost "

    def __init__(self) -> None:
        super().__init__()
        self._of_this_run: set[str] = set()

    def add(self, loss: Loss) -> None:
        if len(self._of_this_run) < MAX_LISTED:
            reason = add_loss(None, loss).encode()
            self._of_this_run.add(name := self.prefix + digest(reason).hex())
            self._put(name, reason)

    def start_ended(self) -> None:
        """What an earlier run lost, and this one did not, has been made good."""
        for name in self.stored.keys() - self._of_this_run:
            self._put(name, b"")


class LostItems(_Values):
    """The pipelines that each lost item had passed, by the identity of its lease.

    One that remembers what it has seen would drop the item when its page is retried. The item
    is then known by its fields, of which later pipelines may have added or removed some.
    """

    prefix = "passed "

    def __init__(self, content: ItemContent) -> None:
        super().__init__()
        self._content = content
        self._earlier: dict[bytes, list[Any]] = {}
        self._lost: dict[bytes, list[Any]] = {}
        self._changed: set[bytes] = set()

    def add(self, identity: bytes, item: Any, pipelines: Sequence[str]) -> None:
        lost = self._lost.setdefault(identity, [])
        if len(lost) < MAX_LISTED:
            lost.append([self._fields(item), pipelines])
            self._changed.add(identity)

    def had_passed(self, identity: bytes, item: Any, pipeline: str) -> bool:
        """True once for each item that an earlier try lost after this pipeline."""
        for passed in self._matches(identity, item):
            if pipeline in passed:
                passed.remove(pipeline)
                return True
        return False

    def delivered(self, identity: bytes, item: Any) -> None:
        """From now on, one that is like this item is a real duplicate."""
        for passed in self._matches(identity, item)[:1]:
            passed.clear()

    def end_try(self, identity: bytes, is_whole: bool) -> None:
        """Unless the try was whole, what earlier ones lost and it did not bring still stands."""
        if is_whole:
            self._earlier[identity] = []
        self._store(identity)
        self._changed.discard(identity)
        self._lost.pop(identity, None)
        del self._earlier[identity]

    def changes(self) -> dict[str, bytes]:
        while self._changed:  # A start may never end.
            self._store(self._changed.pop())
        return super().changes()

    def _store(self, identity: bytes) -> None:
        lost = self._lost.get(identity, [])
        lost = lost + [each for each in self._of_earlier(identity) if each[1] and each not in lost]
        data = json.dumps(lost[:MAX_LISTED]).encode() if lost else b""
        self._put(self.prefix + identity.hex(), data)

    def _of_earlier(self, identity: bytes) -> list[Any]:
        """The fields of each item that was lost before, and the pipelines yet to be overruled."""
        if identity not in self._earlier:
            data = self.stored.get(self.prefix + identity.hex(), b"[]")
            self._earlier[identity] = json.loads(data)
        return self._earlier[identity]

    def _matches(self, identity: bytes, item: Any) -> list[list[str]]:
        earlier = self._of_earlier(identity)
        fields = self._fields(item) if earlier else {}
        return [
            passed
            for lost, passed in earlier
            if passed and {lost[name] == fields[name] for name in lost.keys() & fields} == {True}
        ]

    def _fields(self, item: Any) -> dict[str, str]:
        fields = {}
        with suppress(Exception):  # An item may hold anything, such as itself.
            for name, value in self._content.fields(item).items():
                with suppress(TypeError):
                    if value not in (None, "", []):  # A later pipeline may fill it in.
                        fields[str(name)] = digest(json.dumps(value).encode())[:6].hex()
        return fields
