"""A job's committed items, for feeds and exports to read."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from twisted.internet.defer import Deferred

from crawlkit.frontier.opening import call_store
from crawlkit.frontier.store import SessionLost, Store, StoreError

T = TypeVar("T")

#: Seconds for which a read waits for Redis to come back.
PATIENCE = 20.0


class ItemLog:
    """Items in the order of their commits. None is ever changed or removed."""

    def __init__(self, store: Store, folder: Path | None, reactor: Any) -> None:
        self.job_id = store.job_id
        #: Whether only the job's owner can have written the items.
        self.trusted = store.local
        self.folder = folder
        self._store = store
        self._reactor = reactor

    def read(self, after: int, limit: int) -> Deferred[list[tuple[int, bytes]]]:
        """Up to `limit` items past a position, each with its own. Positions count from 1."""
        return self._call(lambda: self._store.items(after, limit))

    def end(self) -> Deferred[int]:
        """The position of the last item."""
        return self._call(lambda: self._store.status().items)

    def _call(self, read: Callable[[], T]) -> Deferred[T]:
        def patiently() -> T:
            give_up = time.monotonic() + PATIENCE
            while True:
                try:
                    return read()
                except SessionLost as error:
                    if time.monotonic() > give_up:
                        raise StoreError(f"Cannot read {self._store.label}: {error}") from None
                    time.sleep(0.25)

        return call_store(self._reactor, self._store, patiently)
