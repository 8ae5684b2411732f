"""A job's seen set, in the shape that a duplicate filter expects."""

from __future__ import annotations

from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

from crawlkit.frontier.store import KEY_SIZE, Store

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
