"""Keep requests that wait for a browser out of the way of plain ones."""

from __future__ import annotations

from collections.abc import Callable

from crawlkit.core.downloader.slot import Fetch

#: In front of a slot's key, it names the scheduler's queue for that slot's browser requests.
LANE = "browser "


class BrowserLane:
    """Holds downloaded pages until they are rendered. While it is full, its queues wait."""

    def __init__(self, size: int, overflow: int, on_room: Callable[[str], None]) -> None:
        self.fetches: set[Fetch] = set()
        self._size = size
        self._most = size + overflow
        self._on_room = on_room
        #: The slots whose browser queue was told to wait.
        self._refused: set[str] = set()

    def admits(self, slot_key: str, slot_has_room: bool) -> bool:
        if slot_has_room and len(self.fetches) < self._size:
            return True
        self._refused.add(slot_key)
        return False

    def enter(self, fetch: Fetch) -> bool:
        """False if it overflows, as under a scheduler that does not ask for room."""
        if len(self.fetches) < self._most:
            self.fetches.add(fetch)
        return fetch in self.fetches

    def leave(self, fetch: Fetch) -> None:
        self.fetches.remove(fetch)
        for slot_key in list(self._refused):
            self.slot_freed(slot_key)

    def slot_freed(self, slot_key: str) -> None:
        if slot_key in self._refused and len(self.fetches) < self._size:
            self._refused.remove(slot_key)
            self._on_room(LANE + slot_key)
