"""Where the items of a crawl with no job wait for the verdict of its checks."""

from __future__ import annotations

import os
from collections.abc import Callable
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred, succeed

from crawlkit.extensions.feedexport.files import write_all
from crawlkit.extensions.feedexport.options import scheme_of
from crawlkit.extensions.feedexport.storages import local_path
from crawlkit.frontier.items import pack_item

if TYPE_CHECKING:
    from crawlkit.extensions.feedexport.feed import Feed

_LENGTH = 8
_BYTES_READ = 2**20


class HeldItems:
    """A temporary file that is read like a job's item log. A position is an offset in it."""

    trusted = True

    def __init__(self, feeds: list[Feed]) -> None:
        self._feed = feeds[0]
        self._checks: list[Callable[[Any], None]] = [feed.check_item for feed in feeds]
        folder = self._feed.crawler.settings["FEED_TEMPDIR"] or _folder_near(self._feed.template)
        self._file = TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._end = 0

    def write(self, item: Any) -> Exception | None:
        """Keep the item, or return why it is left out."""
        try:
            for check in self._checks:
                check(item)
            record = pack_item(item, self.trusted)
        except Exception as error:
            return error
        try:
            self._file.seek(self._end)
            write_all(self._file, len(record).to_bytes(_LENGTH, "big") + record)
        except OSError as error:
            if not self._feed.broken:
                self._feed.give_up(self._feed.template, error)
            return error
        self._end += _LENGTH + len(record)
        return None

    def read(self, after: int, limit: int) -> Deferred[list[tuple[int, bytes]]]:
        records: list[tuple[int, bytes]] = []
        position, end = self._file.seek(after), min(self._end, after + _BYTES_READ)
        while position < end and len(records) < limit:
            record = self._file.read(int.from_bytes(self._file.read(_LENGTH), "big"))
            position += _LENGTH + len(record)
            records.append((position, record))
        return succeed(records)

    def close(self) -> None:
        self._file.close()


def _folder_near(template: str) -> str | None:
    """The feed's own disk has room for it, while the system's temporary folder may be memory."""
    if scheme_of(template) not in ("", "file"):
        return None
    folder = os.path.dirname(local_path(template).partition("%(")[0]) or "."
    return folder if os.access(folder, os.W_OK) else None
