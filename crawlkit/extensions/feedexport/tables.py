"""A Parquet or SQLite feed in a local file, which is replaced in one step at the end."""

from __future__ import annotations

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crawlkit.extensions.feedexport.files import LocalFile, beside
from crawlkit.extensions.feedexport.outputs import Output, is_refused_write

if TYPE_CHECKING:
    from crawlkit.extensions.feedexport.slot import FeedSlot


class TableOutput(Output):
    local: LocalFile

    def __init__(self, slot: FeedSlot, path: str, append: bool) -> None:
        self._append = append
        self._in_job = slot.feed.in_job
        self.file = io.BytesIO()
        self.exporter = slot.build_exporter(self.file)
        self.local = LocalFile(path)
        self.exporter.folder = self.exporter.folder or self.local.path.parent
        try:
            if self.local.old_size:
                self.exporter.check_file(self.local.path, append)
        except BaseException:
            self.discard()
            raise

    def write(self, item: Any) -> None:
        self.exporter.export_item(item)

    def is_broken_by(self, error: OSError) -> bool:
        return is_refused_write(error)

    def flush(self) -> None:
        pass

    def end_items(self) -> None:
        pass

    def is_slow(self) -> bool:
        return True

    def complete(self) -> None:
        old = self.local.path if self.local.old_size else None
        try:
            self._write_part(old)
        except Exception as error:
            if self._in_job or not old:
                raise
            # The old file may be the trouble, and these rows are nowhere else.
            self._write_part(None)
            self.local.part.replace(kept := beside(str(old), "rejected"))
            raise OSError(f"{error}. It is unchanged, and the new rows are in {kept}") from error
        self.exporter.drop_rows()
        self.has_part = True

    def _write_part(self, old: Path | None) -> None:
        part = self.local.part
        part.unlink(missing_ok=True)
        # It is no more open to others than the file that it copies.
        part.touch(self.local.path.stat().st_mode & 0o777)
        try:
            self.exporter.write_file(part, old, self._append)
            with part.open("ab") as file:
                os.fsync(file.fileno())
        except BaseException:
            part.unlink(missing_ok=True)
            raise

    def discard(self) -> None:
        with suppress(OSError):  # The failure that led here has been reported.
            self.exporter.drop_rows()
        super().discard()
