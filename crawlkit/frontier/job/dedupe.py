"""Keys that keep a callback's unfiltered output from being stored twice when it runs again.

Output is grouped in families: the requests for one method, URL and body, or all the items.
Each member gets two keys, and is stored only if the seen set has neither:

- its place, "the third of this family", which matches even if it holds a timestamp;
- its content, "the first with these bytes", which matches even if the order has changed.

If the order has changed and only part of a family was stored, a new member may find its place
taken, while an old one, known by its content, leaves a place vacant. The new one then gets it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any, Generic, TypeVar
from zlib import crc32

from crawlkit.frontier.stores.base import KEY_SIZE, Store

T = TypeVar("T")

PLACE_TAKEN, CONTENT_SEEN = 1, 2

#: How many displaced members, and how many vacant places, wait for a match.
PATIENCE = 10_000


class Tally:
    """Counts digests in 8 bytes each, since a spider's start may yield millions."""

    def __init__(self) -> None:
        self._once: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._again: dict[bytes, int] = {}

    def next_key(self, mark: bytes) -> bytes:
        """Count a digest, and return a key that stands for this occurrence of it."""
        bucket = self._once[mark[6] << 4 | mark[7] >> 4]
        if mark[8:] not in bucket:
            bucket += mark[8:]
            return mark
        self._again[mark] = count = self._again.get(mark, 1) + 1
        return digest(b"%b%d" % (mark, count))


class _Waiting(Generic[T]):
    """Values by family. Beyond `PATIENCE` of them, those of the oldest family are dropped."""

    def __init__(self) -> None:
        self._families: dict[bytes, list[T]] = {}
        self._size = 0

    def put(self, family: bytes, value: T) -> None:
        self._families.setdefault(family, []).append(value)
        self._size += 1
        if self._size > PATIENCE:
            self.take(next(iter(self._families)))

    def take(self, family: bytes) -> T | None:
        values = self._families.get(family)
        if values is None:
            return None
        if len(values) == 1:
            del self._families[family]
        self._size -= 1
        return values.pop(0)


class Marker(Generic[T]):
    """Makes the keys for the output of one request, in one run of its callback."""

    def __init__(self, identity: bytes) -> None:
        self.identity = identity
        self._tally = Tally()
        self._displaced: _Waiting[T] = _Waiting()
        self._vacant: _Waiting[bytes] = _Waiting()
        self._branches: dict[bytes, Marker[T]] = {}

    def family(self, name: bytes) -> bytes:
        # Listed URLs often differ only at their end. Keys that start alike share a page of the
        # B-tree, so a commit writes a few pages instead of one for each request.
        neighbourhood = (crc32(self.identity + name[:-3]) >> 8).to_bytes(3, "big")
        return neighbourhood + digest(b"family" + self.identity + name)[3:]

    def place_key(self, family: bytes) -> bytes:
        return self._tally.next_key(family)

    def content_key(self, family: bytes, data: bytes) -> bytes:
        # Starting like the family puts both of a request's keys on one page of a B-tree.
        return self._tally.next_key(family[:3] + digest(family + data)[3:])

    def branch(self, family: bytes) -> Marker[T]:
        """The marker for the output of a family of requests that cannot be stored."""
        if family not in self._branches:
            self._branches[family] = Marker(family)
        return self._branches[family]

    def rematch(self, family: bytes, member: T, place: bytes, seen: int) -> tuple[T, bytes] | None:
        """Note why a member was refused. Return a member to offer again, and its new place."""
        if seen == PLACE_TAKEN:
            if vacant := self._vacant.take(family):
                return member, vacant
            self._displaced.put(family, member)
        elif seen == CONTENT_SEEN:
            if displaced := self._displaced.take(family):
                return displaced, place
            self._vacant.put(family, place)
        return None


#: Fingerprints in each of the cache's two generations.
CACHE_SIZE = 12_000


def digest(data: bytes) -> bytes:
    """A key for the seen set."""
    return blake2b(data, digest_size=KEY_SIZE).digest()


def _key(fingerprint: Any) -> bytes:
    return digest(ascii(fingerprint).encode())


class SeenSet:
    """Answers `in` from a bounded cache, and from the store if that takes no wait.

    So a no is provisional. `add` stores nothing: the key commits with the request being queued,
    and the store refuses that request if it has the key. No request is seen but never queued.
    """

    def __init__(self, store: Store, is_empty: bool) -> None:
        #: Fingerprints that belong to no stored request, and last for this run.
        self.unstored: set[Any] = set()
        self._store = store
        self._recent: set[Any] = set()
        self._older: set[Any] = set()
        self._cache_is_whole = is_empty
        self._added: list[Any] = []
        self._forgotten: set[Any] = set()

    def __contains__(self, fingerprint: Any) -> bool:
        if fingerprint in self._recent or fingerprint in self.unstored:
            return True
        if fingerprint in self._forgotten:
            return False
        known = fingerprint in self._older or (
            not self._cache_is_whole and self._store.knows(_key(fingerprint))
        )
        if known:
            self._cache(fingerprint)
        return known

    def __len__(self) -> int:
        """How many fingerprints are at hand. The store may have many more."""
        return len(self._recent | self._older | self.unstored)

    def add(self, fingerprint: Any) -> None:
        self._cache(fingerprint)
        if fingerprint in self._forgotten:
            self._forgotten.remove(fingerprint)  # The store has the key, and would refuse it.
        else:
            self._added.append(fingerprint)

    def update(self, fingerprints: Iterable[Any]) -> None:
        self.unstored.update(fingerprints)

    def discard(self, fingerprint: Any) -> None:
        """Let the next request with this fingerprint through."""
        for part in (self._recent, self._older, self.unstored):
            part.discard(fingerprint)
        self._forgotten.add(fingerprint)

    remove = discard

    def start_request(self) -> None:
        """What was added before now has nothing to do with the request about to be filtered."""
        if self._added:
            self.unstored.update(self._added)
            self._added.clear()

    def take_keys(self, stored: bool) -> tuple[bytes, ...]:
        """The keys of what the filter added for the request that it has just let through."""
        if not self._added:
            return ()
        keys = tuple(dict.fromkeys(map(_key, self._added)))
        if not stored:
            self.unstored.update(self._added)
        self._added.clear()
        return keys

    def clear_cache(self) -> None:
        """Forget what may never have reached the store."""
        self._recent, self._older, self._cache_is_whole = set(), set(), False

    def _cache(self, fingerprint: Any) -> None:
        if len(self._recent) >= CACHE_SIZE:
            self._cache_is_whole &= not self._older
            self._recent, self._older = set(), self._recent
        self._recent.add(fingerprint)
