"""Keep requests that wait for a browser out of the way of plain ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Admission:
    """The downloader's `Lane` for pages that are downloaded and not yet rendered."""

    def __init__(self, downloader: Any, wake: Callable[[str], None]) -> None:
        self._downloader = downloader
        self._wake = wake
        # A page for each browser, and the next one ready.
        self._size = 2 * downloader.settings.getint("BROWSER_POOL_SIZE")
        self._pages = 0
        #: The slots whose browser requests were told to wait.
        self._refused: set[str] = set()

    def has_room(self, slot_key: str) -> bool:
        if self._pages < self._size and self._downloader.has_room(slot_key):
            return True
        self._refused.add(slot_key)
        return False

    def enter(self) -> bool:
        # Those already under way are let in. A scheduler that never asks for room sends more.
        if self._pages >= self._size + self._downloader.total_concurrency:
            return False
        self._pages += 1
        return True

    def leave(self) -> None:
        self._pages -= 1
        for slot_key in list(self._refused):
            self.slot_freed(slot_key)

    def slot_freed(self, slot_key: str) -> None:
        if slot_key in self._refused and self._pages < self._size:
            self._refused.remove(slot_key)
            self._wake(slot_key)
