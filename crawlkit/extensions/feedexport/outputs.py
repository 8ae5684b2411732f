"""The two ways from an exporter to a storage: in place in a local file, or down a pipe."""

from __future__ import annotations

import io
import os
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
from typing import IO, TYPE_CHECKING, Any

from crawlkit.exporters import CsvItemExporter, JsonItemExporter, XmlItemExporter
from crawlkit.extensions.feedexport.files import LocalFile, write_all
from crawlkit.extensions.postprocessing import PostProcessingManager
from crawlkit.utils.overrides import is_overridden

if TYPE_CHECKING:
    from crawlkit.extensions.feedexport.slot import FeedSlot

_CHUNK = 64 * 1024
_BRACKETED = JsonItemExporter, XmlItemExporter


class Output(ABC):
    """Takes one slot's items. Until the first, the destination keeps what it had."""

    exporter: Any = None
    file: Any = None
    local: LocalFile | None = None
    has_part = False

    @abstractmethod
    def write(self, item: Any) -> None:
        """Export one item."""

    @abstractmethod
    def is_broken_by(self, error: OSError) -> bool:
        """Whether an error from `write` is the destination's, and not the item's alone."""

    @abstractmethod
    def flush(self) -> None:
        """Let the items so far be seen, where that is possible."""

    @abstractmethod
    def end_items(self) -> None:
        """The part of finishing that runs a user's exporter, on the reactor's thread."""

    @abstractmethod
    def complete(self) -> None:
        """The rest of finishing, which may take long. It may leave a part file to put in place."""

    @abstractmethod
    def is_slow(self) -> bool:
        """Whether `complete` has to go through the whole feed."""

    def discard(self) -> None:
        """Let go of everything, storing nothing more."""
        if self.local:
            self.local.discard()


class _Buffer(io.BytesIO):
    name = ""


class InPlaceOutput(Output):
    """A built-in format in a local file, which is a whole document after every flush."""

    local: LocalFile
    _has_failed = False

    def __init__(self, slot: FeedSlot, path: str, keep: int | None, state: Any) -> None:
        """Follow the first `keep` bytes of the file, or if None, the items that it holds."""
        self.file = _Buffer()
        self.file.name = path
        self.exporter = slot.build_exporter(self.file)
        self._closing: bytes = self.exporter.closing_bytes()
        # Whole lines from several crawls can share a file. A header or brackets cannot.
        self._shared = keep is None and not slot.feed.in_job and not _has_frame(slot)
        self.local = LocalFile(path, at_end=self._shared, shared=self._shared)
        self._trimmed = self._shared
        try:
            self.end: int = self.exporter.find_end(self.local.file) if keep is None else keep
            if self.end:
                self.file.truncate(self.file.seek(0))
                self.exporter.resume_at(self.local.file, self.end, state)
            else:
                self.exporter.start_exporting()
        except BaseException:
            self.local.discard()
            raise

    def write(self, item: Any) -> None:
        self.exporter.export_item(item)
        if self.file.tell() >= _CHUNK:
            self.flush()

    def is_broken_by(self, error: OSError) -> bool:
        return self._has_failed  # The exporter itself writes only to memory.

    def flush(self) -> None:
        data, target = self.file.getvalue(), self.local.file
        if self._trimmed and not data:
            return
        self.file.truncate(self.file.seek(0))
        start = target.seek(0, os.SEEK_END) if self._shared else target.seek(self.end)
        try:
            write_all(target, data + self._closing)
        except OSError:
            self._has_failed = True
            # The bytes of the old ending had room, so they have room again.
            with suppress(OSError):
                target.truncate(target.seek(start))
                write_all(target, self._closing if start else b"")
            raise
        self.end = start + len(data)
        if not self._trimmed:
            target.truncate()
            self._trimmed = True

    def end_items(self) -> None:
        self.flush()

    def is_slow(self) -> bool:
        return isinstance(self.exporter, CsvItemExporter) and bool(self.exporter.late_headings())

    def complete(self) -> None:
        if not self.is_slow():
            return
        try:
            with self.local.path.open("rb") as source, self.local.part.open("wb") as target:
                self.exporter.copy_widened(source, target)
        except BaseException as error:
            self.local.part.unlink(missing_ok=True)
            late = ", ".join(self.exporter.late_headings())
            raise OSError(f"{error}. Its header lacks the last columns: {late}") from error
        self.has_part = True


class PipedOutput(Output):
    """Exporter, then a spool file if the exporter must look back, then plugins, then storage."""

    def __init__(self, slot: FeedSlot, path: str | None, keep: int | None) -> None:
        """Of a local file, keep the first `keep` bytes, or if None, all of its items."""
        self._slot = slot
        self._plugins = slot.feed.plugins
        self._open_files = ExitStack()
        self._spool: IO[bytes] | None = None
        self._destination: Any = None
        self._head: Any = None
        self._keep = keep
        try:
            if path is None:
                self._open_storage_early()
            else:
                self._open_local(path)
        except BaseException:
            self.discard()
            raise

    def _open_storage_early(self) -> None:
        # So that a storage that cannot be opened stops the start.
        if self._slot.store_empty and self._slot.batch_id == 1:
            self._destination = self._slot.storage.open(self._slot.spider)

    def _open_local(self, path: str) -> None:
        from shutil import copyfile

        shared = self._keep is None and not (self._slot.feed.in_job or self._plugins)
        local = self.local = LocalFile(path, shared=shared)
        if self._keep != 0 and local.old_size and self._slot.feed.is_table:
            raise ValueError("a compressed or customised table cannot be added to. Use -O")
        if self._keep is None and local.old_size and self._slot.feed.can_continue:
            self._read_old_items(local)
        if self._plugins:
            self.has_part = True
            local.part.write_bytes(b"")
            if self._keep != 0:
                copyfile(local.path, local.part)

    def _read_old_items(self, local: LocalFile) -> None:
        options = self._slot.feed_options
        with local.path.open("rb") as packed:
            old: Any = packed
            for plugin in reversed(self._plugins):
                old = plugin.reader(old, options)
            has_byte_order_mark = "".encode(options["encoding"] or "utf-8")
            if _has_frame(self._slot) or has_byte_order_mark:
                self._unpack(old)
            else:
                old.read(1)  # Another compressed stream can follow it, if it is one itself.

    def _unpack(self, old: IO[bytes]) -> None:
        """Put the old items in the spool, and the exporter after them."""
        from shutil import copyfileobj

        spool = self.file = self._new_spool()
        self.exporter = self._slot.build_exporter(spool)
        spool.truncate(spool.seek(0))
        copyfileobj(old, spool)
        end = self.exporter.find_end(spool)
        spool.truncate(spool.seek(end))
        if end:
            self.exporter.resume_at(spool, end)
            spool.seek(0, os.SEEK_END)
        else:
            self.exporter.start_exporting()
        self._keep = 0

    def _new_spool(self) -> IO[bytes]:
        from tempfile import TemporaryFile

        folder = self._slot.settings["FEED_TEMPDIR"] or (self.local and self.local.path.parent)
        spool = TemporaryFile(dir=folder or None)  # noqa: SIM115
        self._spool = self._open_files.enter_context(spool)
        return self._spool

    def _start(self) -> None:
        slot = self._slot
        csv = slot.feed.exports_with(CsvItemExporter)
        rewritable = self.local and not self._plugins
        spooled = csv and not rewritable and not slot.feed.exporter_options["fields_to_export"]
        try:
            self.file = self._new_spool() if spooled else self._open_pipe()
            exporter = slot.build_exporter(self.file)
            exporter.start_exporting()
        except Exception as error:
            raise OSError(f"{type(error).__name__}: {error}") from error
        self.exporter = exporter

    def _open_pipe(self) -> Any:
        if self.local:
            self._destination = self._open_files.enter_context(self._open_target(self.local))
        elif self._destination is None:
            self._destination = self._slot.storage.open(self._slot.spider)
        if not self._plugins:
            return self._destination
        options = self._slot.feed_options
        self._head = PostProcessingManager(self._plugins, self._destination, options)
        return self._head

    def _open_target(self, local: LocalFile) -> IO[bytes]:
        path = local.part if self.has_part else local.path
        if self._keep:
            os.truncate(path, self._keep)
        return path.open("wb" if self._keep == 0 else "ab")

    def write(self, item: Any) -> None:
        if self.exporter is None:
            self._start()
        self.exporter.export_item(item)

    def is_broken_by(self, error: OSError) -> bool:
        return self.exporter is None or is_refused_write(error)

    def flush(self) -> None:
        if self.file is self._destination and isinstance(self.file, io.BufferedWriter):
            self.file.flush()

    def end_items(self) -> None:
        if self.exporter is None:
            self._start()
        if is_overridden(self.exporter, "finish_exporting"):
            self.exporter.finish_exporting()

    def is_slow(self) -> bool:
        feed = self._slot.feed
        return bool(self._spool or feed.is_table or (self._plugins and feed.can_continue))

    def complete(self) -> None:
        from shutil import copyfileobj

        if not is_overridden(self.exporter, "finish_exporting"):
            self.exporter.finish_exporting()
        if self._spool:
            self._spool.seek(0)
            copyfileobj(self._spool, self._open_pipe())
        if self._head is not None:
            self._head.close()
        self._open_files.close()
        self.file = self._destination

    def discard(self) -> None:
        with suppress(Exception):  # The failure that led here has been reported.
            if self._head is not None:
                self._head.close()
        with suppress(OSError):
            self._open_files.close()
        if self.exporter and self._slot.feed.is_table:
            with suppress(OSError):
                self.exporter.drop_rows()
        if self._destination is not None and self._slot.is_collected_first:
            with suppress(OSError):
                self._destination.close()
        # Outside a job, what reached the part file is the only copy of those items.
        if self.local and self.has_part and (self._slot.feed.in_job or self._destination is None):
            self.local.part.unlink(missing_ok=True)
        super().discard()


def is_refused_write(error: OSError) -> bool:
    """A write that the system refused has an error number, and names no file."""
    return error.errno is not None and error.filename is None


def _has_frame(slot: FeedSlot) -> bool:
    """Whether the format has anything before or after its items."""
    return slot.feed.exports_with((CsvItemExporter, *_BRACKETED))
