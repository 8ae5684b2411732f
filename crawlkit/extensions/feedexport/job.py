"""Write a feed from a job's item log, so that a kill neither loses nor doubles an item."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import re
import time
import zlib
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from twisted.internet.defer import Deferred, succeed
from twisted.internet.task import deferLater

from crawlkit.core.outcomes import ITEM, Loss
from crawlkit.exceptions import SetupError
from crawlkit.extensions.feedexport.feed import Feed
from crawlkit.extensions.feedexport.files import LocalFile, move_into_place, try_lock
from crawlkit.extensions.feedexport.options import parameters_in, scheme_of
from crawlkit.extensions.feedexport.outputs import InPlaceOutput
from crawlkit.extensions.feedexport.slot import FeedSlot
from crawlkit.extensions.feedexport.storages import local_path
from crawlkit.frontier.items import unpack_item
from crawlkit.frontier.job.failures import Unwritten, add_loss
from crawlkit.utils.defer import in_thread
from crawlkit.utils.job import open_private

if TYPE_CHECKING:
    from crawlkit.extensions.feedexport.held import HeldItems
    from crawlkit.frontier.stores import ItemLog

logger = logging.getLogger(__name__)

_NO_LOGIN = "://***@"
_VERSION = 2  # 1 lacked `missing` and `owed`.
_BYTES_CHECKED = 4096


@dataclass(frozen=True)
class Cursor:
    """A promise about the file of the current batch, saved before anything could break it."""

    batch_id: int = 1
    #: The log's position when the batch began.
    first: int = 0
    #: The items up to this position are in the file, and there are `count` of them.
    position: int = 0
    count: int = 0
    #: None until the file has been opened.
    uri: str | None = None
    path: str | None = None
    #: How many of the file's bytes a new run keeps. None: it is a whole document, keep it all.
    keep: int | None = None
    checksum: int = 0
    exporter_state: Any = None
    finished: bool = False
    finished_size: int = 0
    #: The finished content may still be in the part file.
    has_part: bool = False
    #: The items up to `position` that could not be written. Each run tries them again.
    missing: list[int] = field(default_factory=list)
    #: Those that were missing when the batch began.
    owed: list[int] = field(default_factory=list)

    def fits_file(self) -> bool:
        """Whether the file is still the one that this cursor describes."""
        if self.finished and os.path.getsize(self.path or "") != self.finished_size:
            return False
        return checksum_at(self.path, self.keep) == self.checksum

    def renamed(self, rename: Callable[[str], str]) -> Cursor:
        """The same, with its local file spelled another way."""
        if not self.path:
            return self
        path = rename(self.path)
        return replace(self, path=path, uri=path if self.uri == self.path else self.uri)

    def next_batch(self) -> Cursor:
        return Cursor.at(self.batch_id + 1, self.position, self.missing)

    @classmethod
    def at(cls, batch_id: int, position: int, missing: list[int]) -> Cursor:
        """The start of a batch."""
        return cls(batch_id, position, position, missing=missing, owed=missing)


class CursorFile:
    """Where one feed's cursor is kept. Only the process that has claimed it writes the feed."""

    def __init__(self, folder: Path, *identity: str, login: str = "") -> None:
        """`login` is the `://user:password@` of the feed's URI, which is not written down."""
        self._login = login or _NO_LOGIN
        self.name = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:20]
        self._path = folder / f"{self.name}.json"
        self._lock: IO[bytes] | None = None

    def claim(self) -> Cursor | None:
        """The saved cursor; None while another process has it."""
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._lock = open(self._path.with_suffix(".lock"), "wb", opener=open_private)  # noqa: SIM115
        if not try_lock(self._lock):
            self.release()
            return None
        try:
            saved = json.loads(self._path.read_bytes())
            if saved["version"] not in (1, _VERSION):
                raise ValueError("another version of crawlkit wrote it")
            cursor = Cursor(**saved["cursor"]).renamed(self._from_folder)
            return replace(cursor, uri=cursor.uri and cursor.uri.replace(_NO_LOGIN, self._login))
        except FileNotFoundError:
            return Cursor()
        except (KeyError, TypeError, ValueError) as error:
            raise SetupError(
                f"Cannot read {self._path}, which says how much of a feed is written: {error}. "
                "Delete it and the feed, and the feed is written again from the job."
            ) from error

    def save(self, cursor: Cursor) -> None:
        cursor = cursor.renamed(self._to_folder)
        cursor = replace(cursor, uri=cursor.uri and cursor.uri.replace(self._login, _NO_LOGIN))
        draft = self._path.with_suffix(".new")
        with open(draft, "wb", opener=open_private) as file:
            file.write(json.dumps({"version": _VERSION, "cursor": asdict(cursor)}).encode())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)

    def release(self) -> None:
        if self._lock:
            self._lock.close()
            self._lock = None

    # A path is kept relative to the cursor, since the next run may have another working folder.

    def _to_folder(self, path: str) -> str:
        parent, name = os.path.split(path)
        return os.path.relpath(Path(parent).resolve() / name, self._path.parent.resolve())

    def _from_folder(self, path: str) -> str:
        return os.path.normpath(self._path.parent.resolve() / path)


def checksum_at(path: str | None, end: int | None) -> int:
    """A check on what comes just before the offset `end`, to notice that a file was replaced."""
    if not path or not end:
        return 0
    with open(path, "rb") as file:
        return zlib.crc32(file.read(end - file.seek(max(0, end - _BYTES_CHECKED))))


_POLL_SECONDS = 0.5
_SAVE_SECONDS = 5.0
_TURN_SECONDS = 0.01
_RECORDS_READ = 200
_ITEMS_LISTED = 100


class JobWriter:
    """Follows the log, and now and then saves a cursor that a later run goes on from.

    A built-in format in a plain file goes on from its last saved byte. A compressed file is
    replaced in one step when a run ends, and goes on from there. What cannot be continued (a
    user's exporter, plugin or storage, S3) is written again from the start of its batch.
    """

    def __init__(
        self,
        feed: Feed,
        new_slot: Callable[[Feed, str | None], FeedSlot],
        log: ItemLog,
        lost: set[int],
    ) -> None:
        """`lost` is shared by a crawl's feeds, so that an item that several lack counts once."""
        feed.in_job = True
        self.feed = feed
        self.slot: FeedSlot | None = None
        self._new_slot = new_slot
        self._log = log
        self._reactor = feed.crawler.reactor
        self._cursor_file = _cursor_file(feed, log)
        self._claimed = False
        self._saved = Cursor()
        self._saved_at = 0.0
        self._position = self._end_at_start = 0
        self._lost = lost
        self._missing: set[int] = set()
        #: Those of them that this run has yet to try, the last first.
        self._due: list[int] = []
        #: Why this run could not write them, and what it last told the job of that.
        self._reason = ""
        self._listed: Unwritten | None = None
        self._timer: Any = None
        self._polling: Deferred[None] = succeed(None)
        self._closing = False

    async def open(self) -> None:
        try:
            await self._claim()
        except BaseException:
            self.discard()
            raise
        if not self._claimed:
            logger.info("Another worker on this machine is writing %s.", self.feed.name)
        self._timer = self._reactor.callLater(_POLL_SECONDS, self._poll)

    async def close(self) -> None:
        self._closing = True
        self._stop_timer()
        await self._polling
        await self._catch_up(finish=True)
        self.discard()

    def discard(self) -> None:
        self._stop_timer()
        if self.slot:
            self.slot.output.discard()
            self.slot = None
        self._cursor_file.release()

    def _stop_timer(self) -> None:
        if self._timer and self._timer.active():
            self._timer.cancel()

    def _poll(self) -> None:
        async def poll() -> None:
            await self._catch_up(finish=False)
            if not self._closing:
                self._timer = self._reactor.callLater(_POLL_SECONDS, self._poll)

        self._polling = Deferred.fromCoroutine(poll())

    async def _catch_up(self, finish: bool) -> None:
        try:
            if not self._claimed:
                await self._claim()
            if self._claimed:
                await self._copy_items()
            if self.slot:
                await (self._finish(self.slot) if finish else self._mark(self.slot))
            if self._claimed and not self.feed.broken:
                await self._list_unwritten()
        except Exception as error:
            slot, self.slot = self.slot, None
            if slot:
                await slot.fail(error)
            elif not self.feed.broken:
                self.feed.give_up(self.feed.template, error)

    async def _list_unwritten(self) -> None:
        unwritten = Unwritten(self.feed.name, len(self._missing), self._reason)
        if unwritten != self._listed:
            self._listed = unwritten
            await self._log.write_note(*unwritten.as_note(self._cursor_file.name))

    async def _claim(self) -> None:
        cursor = None if self.feed.broken else self._cursor_file.claim()
        if cursor is None:
            return
        if cursor.has_part and cursor.path:
            path = Path(os.path.realpath(cursor.path))
            if LocalFile.part_of(path).exists():
                move_into_place(LocalFile.part_of(path), path)
        end = self._end_at_start = await self._log.end()
        if end < cursor.position:
            logger.warning(
                "The job has lost its last commits, as after a power cut. Their items will be "
                "scraped again, so %s may hold them twice. To avoid that, delete it.",
                self.feed.name,
            )
            cursor = replace(cursor, position=end, first=min(cursor.first, end))
            missing, owed = (
                [n for n in each if n <= end] for each in (cursor.missing, cursor.owed)
            )
            cursor = replace(cursor, missing=missing, owed=owed)
        if cursor.finished and self.feed.batch_size > 0:
            cursor = cursor.next_batch()
        elif cursor.path and not (os.path.exists(cursor.path) and os.path.getsize(cursor.path)):
            cursor = replace(Cursor.at(cursor.batch_id, cursor.first, cursor.owed), uri=cursor.uri)
        await self._save(replace(cursor, has_part=False))
        self._claimed, self._position = True, cursor.position
        self.feed.batch_id = cursor.batch_id - 1
        self._missing = set(cursor.missing)
        self._due = sorted(self._missing, reverse=True)
        if not cursor.finished and (cursor.uri or cursor.batch_id == 1):
            await self._open_slot()

    async def _open_slot(self) -> None:
        cursor, feed = self._saved, self.feed
        feed.batch_id = cursor.batch_id - 1
        slot = self._new_slot(feed, cursor.uri if parameters_in(feed.template) else None)
        continued = slot.path and feed.can_continue
        if not cursor.path:
            if slot.uri != feed.template:  # The name may hold the time: settle it first.
                await self._save(replace(cursor, uri=slot.uri))
            cursor = replace(cursor, keep=0 if slot.overwrites else None)
        elif continued and cursor.finished:
            cursor = replace(cursor, keep=None, exporter_state=None)
        elif not cursor.fits_file():
            raise SetupError(
                f"{slot.uri} has been changed since this job wrote to it. Move it away, and it "
                "is written again from the job."
            )
        if not continued:
            if cursor.path or cursor.position != cursor.first:  # The batch begins again.
                self._missing, self._due = set(cursor.owed), cursor.owed[::-1]
            cursor = replace(cursor, position=cursor.first, count=0)
        await slot.open_patiently(cursor.keep, cursor.exporter_state)
        if not cursor.path:  # Later on, the file is the job's own.
            await slot.keep_previous_patiently()
        self.slot, slot.itemcount, self._position = slot, cursor.count, cursor.position
        if not continued and cursor.keep is None and slot.output.local:
            await self._save_progress(slot, slot.output.local.old_size)
        else:
            await self._save_progress(slot, cursor.keep)

    async def _copy_items(self) -> None:
        limit = min(_RECORDS_READ, max(self.feed.batch_size, 0) or _RECORDS_READ)
        pacer = Pacer(self._reactor)
        while not self.feed.broken and (records := await self._read(limit)):
            if self.slot is None:
                await self._open_slot()
                continue  # That may have moved the position back.
            slot = self.slot
            for position, record in records:
                self._write(slot, position, record)
                if slot.is_full():
                    await self._finish(slot)
                    break
                if pacer.is_due():
                    await pacer.pause()

    def _read(self, limit: int) -> Deferred[list[tuple[int, bytes]]]:
        if self._due:
            return self._log.read(self._due[-1] - 1, 1)
        return self._log.read(self._position, limit)

    def _write(self, slot: FeedSlot, position: int, record: bytes) -> None:
        if self._due:
            self._missing.discard(self._due.pop())
        else:
            self._position = position
        left_out: Exception | None
        try:
            item = unpack_item(record, self._log.trusted)
        except Exception as error:
            self.feed.log_left_out(f"number {position} in the job", left_out := error)
        else:
            left_out = slot.write(item)
        if left_out is None:
            return
        self._missing.add(position)
        loss = Loss.of(ITEM, "", left_out)
        if len(self._missing) <= _ITEMS_LISTED:
            numbered = replace(loss, message=f"{loss.message} (item {position} of the job)")
            self._reason = add_loss(self._reason, numbered)
        if position not in self._lost:
            self._lost.add(position)
            is_new = position > self._end_at_start
            self.feed.crawler.outcomes.lose(loss, was_done=is_new)

    async def _mark(self, slot: FeedSlot) -> None:
        if not slot.itemcount:
            return
        slot.output.flush()
        due = self._reactor.seconds() >= self._saved_at + _SAVE_SECONDS
        if due and isinstance(slot.output, InPlaceOutput) and self._position > self._saved.position:
            await self._save_progress(slot, None)

    async def _save_progress(self, slot: FeedSlot, keep: int | None) -> None:
        state = None
        if isinstance(slot.output, InPlaceOutput):
            keep, state = slot.output.end, slot.exporter.resume_state()
        cursor = replace(
            self._saved,
            uri=slot.uri,
            path=slot.path,
            position=self._position,
            count=slot.itemcount,
            keep=keep,
            checksum=checksum_at(slot.path, keep),
            exporter_state=state,
            finished=False,
            missing=sorted(self._missing),
        )
        await self._save(cursor, after=slot.path)

    async def _finish(self, slot: FeedSlot) -> None:
        missing = sorted(self._missing)
        if not slot.is_worth_storing():
            await self._save(Cursor.at(slot.batch_id, self._position, missing))
            return
        self.slot = None
        done = replace(self._saved, position=self._position, count=slot.itemcount)
        done = replace(done, finished=True, missing=missing)

        def promise() -> None:
            nonlocal done
            local, has_part = slot.output.local, slot.output.has_part
            assert local
            content = str(local.part if has_part else local.path)
            done = replace(done, finished_size=os.path.getsize(content))
            self._write_cursor(replace(done, has_part=has_part), content)

        if await slot.store(before_replacing=promise):
            await self._save(done.next_batch() if self.feed.batch_size > 0 else done)
        elif not self.feed.broken:
            self.feed.give_up(slot.uri, OSError("its storage failed"))

    async def _save(self, cursor: Cursor, after: str | None = None) -> None:
        if cursor != self._saved:
            await in_thread(self._reactor, self._write_cursor, cursor, after)
        self._saved, self._saved_at = cursor, self._reactor.seconds()

    def _write_cursor(self, cursor: Cursor, after: str | None) -> None:
        """Save `cursor`, once the file that it speaks of is on the disk."""
        if after:
            with open(after, "ab") as file:
                os.fsync(file.fileno())
        self._cursor_file.save(cursor)


class Pacer:
    """Tells a long loop when to let the reactor have a turn."""

    def __init__(self, reactor: Any) -> None:
        self._reactor = reactor
        self._until = time.monotonic() + _TURN_SECONDS

    def is_due(self) -> bool:
        return time.monotonic() > self._until

    async def pause(self) -> None:
        await deferLater(self._reactor, 0)
        self._until = time.monotonic() + _TURN_SECONDS


async def records_of(log: ItemLog | HeldItems, reactor: Any) -> AsyncIterator[tuple[int, bytes]]:
    """Each record with its position, at a pace that lets the reactor have its turns."""
    position, pacer = 0, Pacer(reactor)
    while records := await log.read(position, _RECORDS_READ):
        for position, record in records:
            yield position, record
            if pacer.is_due():
                await pacer.pause()


def _cursor_file(feed: Feed, log: ItemLog) -> CursorFile:
    """In the job's folder; or for a job on a server, beside the feed."""
    name = feed.template
    is_local = scheme_of(name) in ("", "file")
    if log.folder:
        folder = log.folder / "feeds"
    else:
        fixed_part = local_path(name).partition("%(")[0] if is_local else ""
        folder = Path(os.path.dirname(fixed_part), ".crawlkit-feeds")
    if is_local:
        name = os.path.relpath(os.path.realpath(local_path(name)), folder.resolve())
    login = "".join(re.findall("://[^/]*@", name)[:1])
    return CursorFile(folder, log.job_id, name, feed.options["format"], login=login)
