"""A job in one SQLite file.

Statements run on the caller's thread: beside a busy reactor, a second thread would wait for
the interpreter lock at every row. What can take long is kept off it. A commit only appends to
the write-ahead log, a thread of its own flushes that to disk, and a taken lock is `StoreBusy`.
"""

from __future__ import annotations

import heapq
import json
import math
import sqlite3
import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import islice, starmap
from pathlib import Path

from crawlkit.frontier.stores import folder
from crawlkit.frontier.stores.base import (
    SUSPECT_AT,
    WHOLE_SLOT,
    Batch,
    Choice,
    Entry,
    LeaseQuery,
    Reply,
    SessionLost,
    Status,
    Store,
    StoreBusy,
    StoredRequest,
    any_reason,
)
from crawlkit.settings import BaseSettings
from crawlkit.utils.job import job_dir

# `holder` is a worker's number, or one of these.
QUEUED, FAILED = 0, -1

RETRY_PAGE = 5_000

# Rows of `named` with version 0 are sent to no worker: the notes, and this count.
_NOTE, _REPLACED = "note ", "replaced"
_UPSERT = "INSERT INTO named VALUES (?, 0, ?) ON CONFLICT (name) DO UPDATE SET data ="


@dataclass
class _Counts:
    last_id: int
    queued: int
    done: int
    failed: int
    version: int


class SqliteStore(Store):
    """The store of a `JOBDIR`. Any number of processes may have it open."""

    local = True

    def __init__(
        self, settings: BaseSettings, spider: str | None, create: bool = False, lock: bool = False
    ) -> None:
        self.folder = directory = Path(job_dir(settings, create) or "")
        self.label = f"JOBDIR {directory}"
        self._path = directory / folder.DATABASE
        self._flusher = folder.Flusher(self._path)
        self._leases: dict[str, float] = {}
        self._touched: set[str] = set()  # Slots whose best request may have changed.
        with ExitStack() as held:
            # The log's index is shared memory, so all who have it open must be on one machine.
            is_guest = not (lock or settings["FRONTIER_WORKER"])
            self._keeps_crawls_out = is_guest and folder.is_on_network(directory)
            if lock or self._keeps_crawls_out:
                held.enter_context(folder.locked(directory))
            self.job_id, self.spider = folder.identify(directory, spider, create)
            self._db = folder.connect(self._path)
            self._lock = held.pop_all()

    @classmethod
    def start_run(cls, settings: BaseSettings, spider: str) -> SqliteStore:
        """Also lock the folder until `close`, and queue whatever earlier runs left leased."""
        store = cls(settings, spider, create=True, lock=True)
        try:
            store._evict_all()
        except BaseException:
            store.close()
            raise
        return store

    def join(self, worker: str, lease: float) -> None:
        with self._writing():
            self._db.execute(
                "INSERT INTO workers (name, deadline) VALUES (?, ?)", (worker, time.time() + lease)
            )
        self._leases[worker] = lease
        # From now on the caller is a reactor, and must not wait for a lock.
        self._db.execute("PRAGMA busy_timeout = 0")
        if self._flusher.ident is None:
            self._flusher.start()

    def exchange(self, worker: str, batch: Batch) -> Reply:
        with self._writing() as counts:
            holder, others = self._check_workers(worker, counts)
            refused = self._add(batch.entries, counts)
            self._end_leases(holder, batch, counts)
            values = self._sync_values(batch, counts)
            self._put_notes(batch.notes)
            claims = Counter(batch.claims)
            leased = self._lease(holder, batch.query, claims, others)
            counts.queued -= len(leased)
            self._db.execute(
                "UPDATE workers SET deadline = ?, suspect = ?, seats = ? WHERE id = ?",
                (time.time() + self._leases[worker], batch.suspect, json.dumps(claims), holder),
            )
        unfinished = counts.last_id - counts.done - counts.failed
        return Reply(
            refused, leased, values, counts.version, counts.queued, unfinished, counts.last_id
        )

    def leave(self, worker: str, crashed: bool = False, linger: float = 0) -> None:
        with self._writing() as counts:
            rows = self._db.execute("SELECT id, suspect FROM workers WHERE name = ?", (worker,))
            for holder, suspect in rows.fetchall():
                self._evict(holder, suspect if crashed else None, linger, counts)

    def _evict_all(self) -> None:
        with self._writing() as counts:
            for (holder,) in self._db.execute("SELECT id FROM workers").fetchall():
                self._evict(holder, None, 0, counts)

    def has_seen(self, key: bytes) -> bool:
        try:
            return bool(self._db.execute("SELECT 1 FROM seen WHERE key = ?", (key,)).fetchall())
        except sqlite3.Error:
            return False  # The next exchange decides, and reports a lasting error.

    def items(self, after: int, limit: int) -> list[tuple[int, bytes]]:
        query = "SELECT position, data FROM items WHERE position > ? ORDER BY position LIMIT ?"
        with folder.translate_errors(self._path):
            return self._db.execute(query, (after, limit)).fetchall()

    def status(self) -> Status:
        with folder.translate_errors(self._path):
            row = self._db.execute(
                "SELECT queued, last_id - queued - done - failed,"
                " done - coalesce((SELECT data FROM named WHERE name = ?), 0), failed,"
                " (SELECT coalesce(max(position), 0) FROM items),"
                " (SELECT count(*) FROM workers WHERE deadline >= ?) FROM counts",
                (_REPLACED, time.time()),
            ).fetchone()
        return Status(*row)

    def values(self, prefix: str) -> list[bytes]:
        query = "SELECT data FROM named WHERE name GLOB ? AND length(data) ORDER BY version"
        with folder.translate_errors(self._path):
            return [data for (data,) in self._db.execute(query, (prefix + "*",))]

    def failures(self, limit: int, choose: Choice = any_reason) -> list[tuple[bytes, str]]:
        query = f"SELECT data, reason FROM requests WHERE holder = {FAILED}"
        with folder.translate_errors(self._path), closing(self._db.execute(query)) as rows:
            return list(islice((row for row in rows if choose(row[1])), limit))

    def retry(self, choose: Choice = any_reason) -> int:
        query = f"SELECT id, reason FROM requests WHERE holder = {FAILED}"
        reset = (
            f"UPDATE requests SET crashes = 0, reason = NULL WHERE id = ? AND +holder = {FAILED}"
        )
        with folder.translate_errors(self._path):
            chosen = [number for number, reason in self._db.execute(query) if choose(reason)]
        retried = 0
        for first in range(0, len(chosen), RETRY_PAGE):  # A running crawl commits in between.
            with self._writing() as counts:
                for number in chosen[first : first + RETRY_PAGE]:
                    self._db.execute(reset, (number,))
                    moved = self._requeue(FAILED, counts, number)
                    counts.failed -= moved
                    retried += moved
        return retried

    def add(self, entries: list[Entry]) -> int:
        with self._writing() as counts:
            return len(entries) - len(self._add(entries, counts))

    def live_workers(self) -> list[str] | None:
        if self._keeps_crawls_out or not folder.is_locked(self._path.parent):
            return None
        query = "SELECT name FROM workers WHERE deadline >= ? ORDER BY id"
        with folder.translate_errors(self._path):
            return [name for (name,) in self._db.execute(query, (time.time(),))]

    def note(self, name: str) -> bytes:
        with folder.translate_errors(self._path):
            rows = self._db.execute("SELECT data FROM named WHERE name = ?", (_NOTE + name,))
            return b"".join(data for (data,) in rows)

    def notes(self) -> dict[str, bytes]:
        with folder.translate_errors(self._path):
            rows = self._db.execute(
                "SELECT name, data FROM named WHERE name GLOB ?", (_NOTE + "*",)
            )
            return {name.removeprefix(_NOTE): data for name, data in rows}

    def write_notes(self, notes: Mapping[str, bytes], expected: Mapping[str, bytes]) -> bool:
        with self._writing():
            if any(self.note(name) != data for name, data in expected.items()):
                return False
            self._put_notes(notes)
        return True

    def close(self) -> None:
        with self._lock:
            self._flusher.stop()
            self._db.close()

    @contextmanager
    def _writing(self) -> Iterator[_Counts]:
        db = self._db
        folder.refuse_inherited(db)
        with folder.translate_errors(self._path):
            try:
                db.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError as error:
                if "locked" in str(error):
                    raise StoreBusy(f"{self.label} is locked by another process") from None
                raise
            with db:
                counts = _Counts(*db.execute("SELECT * FROM counts").fetchone())
                yield counts
                self._update_heads()
                db.execute(
                    "UPDATE counts SET (last_id, queued, done, failed, version) = (?, ?, ?, ?, ?)",
                    tuple(vars(counts).values()),
                )

    def _check_workers(self, worker: str, counts: _Counts) -> tuple[int, list[dict[str, int]]]:
        """Evict the dead. Return this worker's number, and the slot claims of each other one."""
        rows = self._db.execute("SELECT id, name, deadline, suspect, seats FROM workers")
        own, others, now = None, [], time.time()
        for holder, name, deadline, suspect, claims in rows.fetchall():
            if name == worker:
                own = holder
            elif deadline < now:
                self._evict(holder, suspect, 0, counts)
            else:
                others.append(json.loads(claims))
        if own is None:
            raise SessionLost("its leases ran out")
        return own, others

    def _evict(self, holder: int, suspect: int | None, linger: float, counts: _Counts) -> None:
        if suspect is not None:
            self._db.execute(
                "UPDATE requests SET crashes = crashes + 1"
                " WHERE holder = ? AND (crashes < ? OR id = ?)",
                (holder, SUSPECT_AT, suspect),
            )
        self._requeue(holder, counts)
        if linger:
            until = time.time() + linger
            self._db.execute("UPDATE workers SET deadline = ? WHERE id = ?", (until, holder))
        else:
            self._db.execute("DELETE FROM workers WHERE id = ?", (holder,))

    def _requeue(self, holder: int, counts: _Counts, only: int | None = None) -> int:
        where, values = "holder = ?", [holder]
        if only is not None:
            where, values = "id = ? AND +holder = ?", [only, holder]
        slots = self._db.execute(f"SELECT DISTINCT slot FROM requests WHERE {where}", values)
        self._touched.update(slot for (slot,) in slots)
        update = f"UPDATE requests SET holder = {QUEUED}, replayed = 1 WHERE {where}"
        moved = self._db.execute(update, values).rowcount
        counts.queued += moved
        return moved

    def _add(self, entries: list[Entry], counts: _Counts) -> dict[int, int]:
        refused, items = {}, []
        requests: list[object] = []
        all_new = self._mark_all_seen([key for entry in entries for key in entry.keys])
        for index, (data, keys, slot, rank) in enumerate(entries):
            if keys and not all_new and (seen := self._mark_seen(keys)):
                refused[index] = seen
            elif slot is None:
                items.append(data)
            else:
                counts.last_id += 1
                counts.queued += 1
                requests += counts.last_id, slot, rank, data
                self._touched.add(slot)
        _insert_rows(self._db, "items", ("data",), items)
        _insert_rows(self._db, "requests", ("id", "slot", "rank", "data"), requests)
        return refused

    def _mark_all_seen(self, keys: list[bytes]) -> bool:
        """Add the keys to the seen set if every one is new, as is usual."""
        self._db.execute("SAVEPOINT unseen")
        all_new = _insert_rows(self._db, "seen", ("key",), keys) == len(keys)
        if not all_new:
            self._db.execute("ROLLBACK TO unseen")
        self._db.execute("RELEASE unseen")
        return all_new

    def _mark_seen(self, keys: tuple[bytes, ...]) -> int:
        """Add all the keys to the seen set or none; return a bit for each that was there."""
        seen = 0
        for bit, key in enumerate(keys):
            if not self._db.execute("INSERT OR IGNORE INTO seen VALUES (?)", (key,)).rowcount:
                seen |= 1 << bit
        if seen:
            for bit, key in enumerate(keys):
                if not seen >> bit & 1:
                    self._db.execute("DELETE FROM seen WHERE key = ?", (key,))
        return seen

    def _end_leases(self, holder: int, batch: Batch, counts: _Counts) -> None:
        for ids in _chunks(batch.finished):
            delete = f"DELETE FROM requests WHERE id IN {_placeholders(len(ids))} AND +holder = ?"
            counts.done += self._db.execute(delete, (*ids, holder)).rowcount
        if batch.replaced:
            self._db.execute(f"{_UPSERT} data + excluded.data", (_REPLACED, batch.replaced))
        for number, reason in batch.failed:
            counts.failed += self._db.execute(
                "UPDATE requests SET holder = ?, reason = ? WHERE id = ? AND holder = ?",
                (FAILED, reason, number, holder),
            ).rowcount
        for number in batch.released:
            self._requeue(holder, counts, number)

    def _sync_values(self, batch: Batch, counts: _Counts) -> dict[str, bytes]:
        newer = {}
        if counts.version > batch.version:
            rows = self._db.execute(
                "SELECT name, data FROM named WHERE version > ?", (batch.version,)
            )
            newer = {name: data for name, data in rows if name not in batch.values}
        if batch.values:
            counts.version += 1
            self._db.executemany(
                "REPLACE INTO named VALUES (?, ?, ?)",
                [(name, counts.version, data) for name, data in batch.values.items()],
            )
        return newer

    def _put_notes(self, notes: Mapping[str, bytes]) -> None:
        for name, data in notes.items():
            if not data:
                self._db.execute("DELETE FROM named WHERE name = ?", (_NOTE + name,))
            else:
                self._db.execute(f"{_UPSERT} excluded.data", (_NOTE + name, data))

    def _heads(self, slots: Iterable[str]) -> list[tuple[bytes | None, str]]:
        best = f"SELECT min(rank) FROM requests WHERE holder = {QUEUED} AND slot = ?"
        return [(self._db.execute(best, (slot,)).fetchone()[0], slot) for slot in slots]

    def _update_heads(self) -> None:
        for head, slot in self._heads(self._touched):
            if head is None:
                self._db.execute("DELETE FROM slots WHERE slot = ?", (slot,))
            else:
                self._db.execute("REPLACE INTO slots VALUES (?, ?)", (slot, head))
        self._touched.clear()

    def _slots_in_order(self) -> Generator[str, None, None]:
        """Every slot with a queue, best first. Many are emptied before their row is written."""
        touched = set(self._touched)
        fresh = sorted(pair for pair in self._heads(touched) if pair[0] is not None)
        with closing(self._db.execute("SELECT head, slot FROM slots ORDER BY head")) as rows:
            for _, slot in heapq.merge(fresh, (row for row in rows if row[1] not in touched)):
                yield slot

    def _choose_slots(
        self, query: LeaseQuery, claims: Counter[str], others: list[dict[str, int]]
    ) -> list[tuple[str, int, bool]]:
        """The slots to lease from, the most that each may give, and whether it is vacant."""
        chosen = []
        with closing(self._slots_in_order()) as slots:
            for slot in slots:
                most, taken = query.overrides.get(slot, query.per_slot), 0
                if most and query.limit:
                    taken = sum(held.get(slot, 0) for held in others)
                    limit = query.limits.get(slot, query.limit)
                    most = min(most, _unclaimed(limit, claims[slot], taken, len(others) + 1))
                if most > 0:
                    chosen.append((slot, most, not (claims[slot] or taken)))
                    if len(chosen) == min(query.total, query.slots):
                        break
        return chosen

    def _lease(
        self, holder: int, query: LeaseQuery, claims: Counter[str], others: list[dict[str, int]]
    ) -> list[StoredRequest]:
        if not query.total:
            return []
        leased: list[StoredRequest] = []
        chosen = self._choose_slots(query, claims, others)
        for index, (slot, most, is_vacant) in enumerate(chosen):
            share = math.ceil((query.total - len(leased)) / (len(chosen) - index))
            rows = self._db.execute(
                "SELECT id, rank, data, replayed, crashes FROM requests"
                f" WHERE holder = {QUEUED} AND slot = ? ORDER BY rank, id LIMIT ?",
                (slot, min(most, share)),
            ).fetchall()
            if rows:
                leased += starmap(StoredRequest, rows)
                self._db.execute(
                    "UPDATE OR FAIL requests SET holder = ?"
                    f" WHERE holder = {QUEUED} AND slot = ? AND (rank, id) <= (?, ?)",
                    (holder, slot, leased[-1].rank, leased[-1].id),
                )
            self._touched.add(slot)
            if query.limit:
                claims[slot] += WHOLE_SLOT if is_vacant else len(rows)
        return leased


def _unclaimed(limit: int, own: int, taken: int, workers: int) -> int:
    if own >= WHOLE_SLOT:
        return 0 if taken else limit
    return min(math.ceil(limit / workers) - own, limit - own - taken)


def _placeholders(count: int) -> str:
    """Placeholders for so many values, in brackets."""
    return f"({', '.join('?' * count)})"


def _chunks(values: Sequence[object], width: int = 1) -> Iterator[Sequence[object]]:
    """Runs of whole rows. They have only a few lengths, so every statement stays compiled."""
    done = 0
    for rows in (64, 8, 1):
        while len(values) - done >= rows * width:
            yield values[done : done + rows * width]
            done += rows * width


def _insert_rows(
    db: sqlite3.Connection, table: str, columns: tuple[str, ...], values: Sequence[object]
) -> int:
    """Add the rows that `values` holds end to end, and return how many of them were new.

    Many rows to one statement cost about half as much as `executemany`.
    """
    # sqlite3 looks for an adapter for each `bytes`, which takes longer than this copy.
    values = [bytearray(value) if type(value) is bytes else value for value in values]
    insert = f"INSERT OR IGNORE INTO {table} ({', '.join(columns)}) VALUES "
    width = len(columns)
    return sum(
        db.execute(
            insert + ", ".join([_placeholders(width)] * (len(chunk) // width)), chunk
        ).rowcount
        for chunk in _chunks(values, width)
    )
