"""What keeps a job from storing anything twice: the seen set, and keys against a replay."""

from __future__ import annotations

import inspect
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from zlib import crc32

from crawlkit.frontier.stores.base import KEY_SIZE, LookupKey, Store
from crawlkit.http.memo import memoize
from crawlkit.utils.request import JAR_MARK

if TYPE_CHECKING:
    from crawlkit.frontier.items import ItemContent
    from crawlkit.http import Request

T = TypeVar("T")

#: Fingerprints in each of the cache's two generations.
CACHE_SIZE = 12_000

POSITION_TAKEN, CONTENT_SEEN = 1, 2

#: How many displaced members, and how many vacant positions, wait for a match.
MAX_UNMATCHED = 10_000

# Headers and meta keys that say how to fetch a page, which spiders often draw by lot.
_MANNER = re.compile(
    r"_|is_start_request$|depth$|download_|dont_|.*proxy|user.?agent$|referer$|sec-|dnt$"
    r"|accept(-encoding)?$|upgrade-insecure-requests$|connection$|cache-control$|x-forwarded-for$",
    re.IGNORECASE,
)
# A random fraction, an object's address, or a UUID, digest or token.
_RANDOM = re.compile(r"\d+\.\d{9,}|0x[\da-f]{6,}|(?<![\w-])(?=[\w-]*\d)[\w-]{20,}|\b[\da-f]{16,}\b")


def digest(data: bytes) -> bytes:
    """A key for the seen set."""
    return blake2b(data, digest_size=KEY_SIZE).digest()


def spider_version(spider: Any) -> bytes:
    """Changes with the source of the spider's class, and with arguments such as `-a` gives."""
    parts = sorted(each for each in getattr(spider, "__dict__", {}).items() if type(each[1]) is str)
    with suppress(OSError, TypeError, SyntaxError):
        parts.append(("", inspect.getsource(type(spider))))
    return b"%x" % crc32(ascii(parts).encode())


def purpose_of(request: Request, content: ItemContent) -> bytes:
    """What sets a start request apart from others for its URL, less what changes in every run.

    It is empty for a request that has nothing of the kind.
    """
    parts = [
        _without_manner(request.meta),
        _without_manner(request.headers.to_unicode_dict()) if request._headers else {},
        request._cb_kwargs or {},
        {"cookies": request._cookies} if request._cookies else {},
    ]
    if not any(parts):
        return b""
    try:
        text = ascii([sorted(map(ascii, content.fields(each).items())) for each in parts])
    except Exception:  # A value may hold itself, or have a repr that raises.
        return b""
    return b"purpose" + _RANDOM.sub("", text).encode()


def _without_manner(values: Mapping[Any, Any]) -> dict[Any, Any]:
    return {name: value for name, value in values.items() if not _is_manner(str(name))}


_is_manner = memoize(_MANNER.match)


class SeenSet:
    """Answers `in` from a bounded cache, and from the store if that takes no wait.

    So a no is provisional. `add` stores nothing: the key commits with the request being queued,
    and the store refuses that request if it has the key. No request is seen but never queued.
    """

    def __init__(self, store: Store, is_empty: bool) -> None:
        #: Fingerprints that belong to no stored request, and last for this run.
        self.unstored: set[Any] = set()
        #: What was seen in another round counts as unseen.
        self.round = 0
        #: The store holds keys that stand for every cookie jar. New keys are then told from those.
        self.has_jarless_keys = False
        self._store = store
        self._recent: set[Any] = set()
        self._older: set[Any] = set()
        self._cache_is_complete = is_empty
        self._added: list[Any] = []
        self._forgotten: set[Any] = set()

    def __contains__(self, fingerprint: Any) -> bool:
        if fingerprint in self._recent or fingerprint in self.unstored:
            return True
        if fingerprint in self._forgotten:
            return False
        known = fingerprint in self._older or (
            not self._cache_is_complete and any(map(self._store.has_seen, self._keys(fingerprint)))
        )
        if known:
            self._cache(fingerprint)
        return known

    def __len__(self) -> int:
        """How many fingerprints are in memory. The store may have many more."""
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
        if stored and self.has_jarless_keys:
            added, jarless = zip(*map(self._keys, dict.fromkeys(self._added)), strict=True)
            keys = added if self._store.local else (*added, *map(LookupKey, jarless))
        else:
            keys = tuple(dict.fromkeys(map(self._key, self._added)))
        if not stored:
            self.unstored.update(self._added)
        self._added.clear()
        return keys

    def clear_cache(self) -> None:
        """Forget what may never have reached the store."""
        self._recent, self._older, self._cache_is_complete = set(), set(), False

    def _key(self, fingerprint: Any) -> bytes:
        return digest(ascii((self.round, fingerprint) if self.round else fingerprint).encode())

    def _keys(self, fingerprint: Any) -> tuple[bytes, ...]:
        """The fingerprint's own key, and then any that would also stand for it."""
        if not self.has_jarless_keys:
            return (self._key(fingerprint),)
        jarless = fingerprint.partition(JAR_MARK)[0] if type(fingerprint) is str else fingerprint
        return digest(self._key(fingerprint)), self._key(jarless)

    def _cache(self, fingerprint: Any) -> None:
        if len(self._recent) >= CACHE_SIZE:
            self._cache_is_complete &= not self._older
            self._recent, self._older = set(), self._recent
        self._recent.add(fingerprint)


class Occurrences:
    """Counts digests in 8 bytes each, since a spider's start may yield millions."""

    def __init__(self) -> None:
        self._once: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._again: dict[bytes, int] = {}

    def next_key(self, key: bytes) -> bytes:
        """Count a digest, and return a key that stands for this occurrence of it."""
        bucket = self._once[key[6] << 4 | key[7] >> 4]
        if key[8:] not in bucket:
            bucket += key[8:]
            return key
        self._again[key] = count = self._again.get(key, 1) + 1
        return digest(b"%b%d" % (key, count))


class _Unmatched(Generic[T]):
    """Values by group. Beyond `MAX_UNMATCHED` of them, those of the oldest group are dropped."""

    def __init__(self) -> None:
        self._groups: dict[bytes, list[T]] = {}
        self._size = 0

    def put(self, group: bytes, value: T) -> None:
        self._groups.setdefault(group, []).append(value)
        self._size += 1
        if self._size > MAX_UNMATCHED:
            self.take(next(iter(self._groups)))

    def take(self, group: bytes) -> T | None:
        values = self._groups.get(group)
        if values is None:
            return None
        if len(values) == 1:
            del self._groups[group]
        self._size -= 1
        return values.pop(0)


class ReplayKeys(Generic[T]):
    """Keys that keep a callback's unfiltered output from being stored twice when it runs again.

    Output falls into groups: the requests for one method, URL and body, or all the items. Each
    member gets two keys, and is stored only if the seen set has neither:

    - its position, "the third of this group", which matches even if it holds a timestamp;
    - its content, "the first with these bytes", which matches even if the order has changed.

    If the order has changed and only part of a group was stored, a new member may find its
    position taken, while an old one, known by its content, leaves a position vacant. The new one
    then gets it.
    """

    def __init__(self, identity: bytes) -> None:
        self.identity = identity
        self._occurrences = Occurrences()
        self._displaced: _Unmatched[T] = _Unmatched()
        self._vacant: _Unmatched[bytes] = _Unmatched()
        self._children: dict[bytes, ReplayKeys[T]] = {}

    def group(self, name: bytes) -> bytes:
        # Listed URLs often differ only at their end. Keys that start alike share a page of the
        # B-tree, so a commit writes a few pages instead of one for each request.
        prefix = (crc32(self.identity + name[:-3]) >> 8).to_bytes(3, "big")
        return prefix + digest(b"family" + self.identity + name)[3:]

    def position_key(self, group: bytes) -> bytes:
        return self._occurrences.next_key(group)

    def content_key(self, group: bytes, data: bytes) -> bytes:
        # Starting like the group puts both of a request's keys on one page of a B-tree.
        return self._occurrences.next_key(group[:3] + digest(group + data)[3:])

    def item_key(self, data: bytes) -> bytes:
        """An item's content key, for when it must take no position."""
        return self.content_key(self.group(b""), data)

    def child(self, group: bytes) -> ReplayKeys[T]:
        """The keys for the output of a group of requests that cannot be stored."""
        if group not in self._children:
            self._children[group] = ReplayKeys(group)
        return self._children[group]

    def rematch(
        self, group: bytes, member: T, position: bytes, seen: int
    ) -> tuple[T, bytes] | None:
        """Note why a member was refused. Return a member to offer again, and its new position."""
        if seen == POSITION_TAKEN:
            if vacant := self._vacant.take(group):
                return member, vacant
            self._displaced.put(group, member)
        elif seen == CONTENT_SEEN:
            if displaced := self._displaced.take(group):
                return displaced, position
            self._vacant.put(group, position)
        return None
