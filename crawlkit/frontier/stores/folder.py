"""The job folder: its lock, its database file, and the checks made before either is touched."""

from __future__ import annotations

import os
import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from crawlkit.frontier.stores.base import FORMAT, StoreError, check_format
from crawlkit.utils.job import open_private

DATABASE = "job.sqlite"

#: Up to this size every page is checked before a crawl. Beyond it, damage shows when it is read.
CHECK_BYTES = 256 * 1024 * 1024

FLUSH_EVERY = 1.0
LOG_PAGES = 4000  # A longer write-ahead log is started afresh.

_APPLICATION_ID = int.from_bytes(b"crwl", "big")

# `workers.seats` holds a worker's slot claims, as JSON.
_SCHEMA = f"""
PRAGMA synchronous = OFF;
PRAGMA journal_mode = OFF;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE job (id TEXT, spider TEXT);
CREATE TABLE counts (last_id INT, queued INT, done INT, failed INT, version INT);
INSERT INTO counts VALUES (0, 0, 0, 0, 0);
CREATE TABLE workers (
    id INTEGER PRIMARY KEY, name TEXT, deadline REAL, suspect INT DEFAULT 0,
    seats TEXT DEFAULT '{{}}'
);
CREATE TABLE requests (
    id INTEGER PRIMARY KEY, holder INT DEFAULT 0, slot TEXT, rank BLOB, replayed INT DEFAULT 0,
    crashes INT DEFAULT 0, reason TEXT, data BLOB
);
CREATE INDEX queue ON requests (holder, slot, rank);
CREATE TABLE slots (slot TEXT PRIMARY KEY, head BLOB) WITHOUT ROWID;
CREATE INDEX heads ON slots (head);
CREATE TABLE seen (key BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE items (position INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE named (name TEXT PRIMARY KEY, version INT, data BLOB);
CREATE INDEX versions ON named (version);
"""


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Keep other crawls out of a folder. The system lifts the lock if its holder dies."""
    import fcntl

    with translate_errors(directory / DATABASE):
        descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(
                f"JOBDIR {directory} is in use by another crawl. Wait for it to end, or "
                "use --workers to run one job in several processes."
            ) from None
        yield
    finally:
        os.close(descriptor)


class Flusher(threading.Thread):
    """Moves the write-ahead log into the database and onto the disk, so that no commit must."""

    def __init__(self, path: Path) -> None:
        super().__init__(name="crawlkit-job", daemon=True)
        self._path = path
        self._stopping = threading.Event()

    def run(self) -> None:
        # A failure here loses nothing: the log keeps growing, and a commit reports the cause.
        with suppress(StoreError), closing(connect(self._path, timeout=0.2)) as db:
            while not self._stopping.wait(FLUSH_EVERY):
                with suppress(sqlite3.Error):
                    if db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()[1] > LOG_PAGES:
                        db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()

    def stop(self) -> None:
        self._stopping.set()
        if self.is_alive():
            self.join()


def connect(path: Path, mode: str = "rw", timeout: float = 30) -> sqlite3.Connection:
    """A connection with explicit transactions, whose commits do not wait for the disk."""
    with translate_errors(path):
        uri = f"{path.absolute().as_uri()}?mode={mode}"
        db = sqlite3.connect(
            uri, uri=True, timeout=timeout, isolation_level=None, check_same_thread=False
        )
        try:
            db.executescript("PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY")
        except sqlite3.Error:
            db.close()
            raise
    return db


@contextmanager
def translate_errors(path: Path) -> Iterator[None]:
    """Turn an error of SQLite or the system into one that says what to do."""
    try:
        yield
    except (sqlite3.DatabaseError, OSError) as error:
        if type(error) is sqlite3.DatabaseError or "no such" in str(error):
            raise _damaged(path.parent, str(error)) from None
        raise StoreError(
            f"JOBDIR {path.parent} cannot be written or read: {error}. Nothing committed is "
            "lost. Free some space or fix the cause, then run the same command to resume."
        ) from None


def identify(directory: Path, spider: str | None, create: bool) -> tuple[str, str]:
    """The id and the spider of the job in a folder. Changes nothing but a folder with no job."""
    path = directory / DATABASE
    log = directory / f"{DATABASE}-wal"
    with translate_errors(path):
        if not path.exists():
            _refuse_leftovers(directory, log)
            if not (create and spider is not None):
                raise StoreError(f"There is no job in JOBDIR {directory}")
            _create(path, spider)
        if not path.stat().st_size:  # SQLite would take it for new, and delete the log.
            raise _damaged(directory, f"{DATABASE} is empty")
        # Closing a writable connection would move a leftover log into a file not yet checked.
        with closing(connect(path, "ro" if log.exists() else "rw")) as db:
            if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise _damaged(directory, f"{DATABASE} is not a crawlkit job")
            check_format(db.execute("PRAGMA user_version").fetchone()[0], f"JOBDIR {directory}")
            if create and path.stat().st_size <= CHECK_BYTES:
                (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
                if verdict != "ok":
                    raise _damaged(directory, " ".join(verdict.split()))
            rows = db.execute("SELECT id, spider FROM job, counts").fetchall()
            if len(rows) != 1:
                raise _damaged(directory, "its name or its counts are missing")
            job_id, owner = rows[0]
    if spider not in (None, owner):
        raise StoreError(
            f"JOBDIR {directory} belongs to the spider {owner!r}, not to {spider!r}. "
            "Give each spider a folder of its own."
        )
    return job_id, owner


def _refuse_leftovers(directory: Path, log: Path) -> None:
    if log.exists() or (directory / "feeds").exists():
        raise _damaged(directory, f"{DATABASE} is missing")
    for name in ("requests.queue", "requests.seen", "spider.state"):
        found = directory / name
        if found.is_dir() or (found.exists() and found.stat().st_size):
            raise StoreError(
                f"JOBDIR {directory} was written by Scrapy (it has {name}), and crawlkit cannot "
                "resume it. Finish that job with Scrapy, or choose another folder."
            )


def _create(path: Path, spider: str) -> None:
    """Build the database under another name, so that one with the real name is always whole."""
    draft = path.with_suffix(".new")
    # SQLite gives its other files the same permissions.
    with open(draft, "wb", opener=open_private) as file:
        with closing(connect(draft)) as db:
            db.executescript(_SCHEMA)
            db.execute("INSERT INTO job VALUES (?, ?)", (secrets.token_hex(8), spider))
            db.execute("PRAGMA journal_mode = WAL")
        os.fsync(file.fileno())
    draft.replace(path)


def _damaged(directory: Path, symptom: str) -> StoreError:
    return StoreError(
        f"JOBDIR {directory} is damaged: {symptom}. "
        "Restore it from a copy, or choose another folder."
    )
