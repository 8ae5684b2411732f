"""The job folder: its lock, its database file, and the checks made before either is touched."""

from __future__ import annotations

import ctypes
import os
import re
import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from weakref import WeakSet

from crawlkit.frontier.stores.base import FORMAT, StoreError, check_format
from crawlkit.utils.job import open_private

DATABASE, LOG, LOCK = "job.sqlite", "job.sqlite-wal", "job.lock"

#: Up to this size every page is checked before a crawl. Beyond it, damage shows when it is read.
CHECK_BYTES = 256 * 1024 * 1024

#: Seconds for which a crawl waits for the lock, which `is_locked` takes for a moment.
LOCK_WAIT = 0.5

FLUSH_EVERY = 1.0
LOG_PAGES = 4000  # A longer write-ahead log is started afresh.

_APPLICATION_ID = int.from_bytes(b"crwl", "big")

_MOUNTS = Path("/proc/self/mountinfo")
_NETWORK_KINDS = {
    *("nfs", "nfs4", "cifs", "smb3", "afs", "ceph", "glusterfs", "lustre", "gpfs", "beegfs"),
    *("sshfs", "9p", "virtiofs", "vboxsf"),
}

# Only the flusher and the last connection to close may checkpoint: see `_checkpoint`.
# On macOS a plain fsync does not keep writes in order.
_OPTIONS = """
PRAGMA synchronous = NORMAL;
PRAGMA temp_store = MEMORY;
PRAGMA wal_autocheckpoint = 0;
PRAGMA checkpoint_fullfsync = ON;
"""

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
    """Keep other crawls out of a folder, by SQLite's lock on an empty file.

    That works on every system, is lifted if its holder dies, and passes to no forked child.
    """
    path = directory / LOCK
    with translate_errors(path):
        _refuse_leftovers(directory)
        with suppress(FileExistsError):  # To open and close it would lift this process's lock.
            open(path, "xb", opener=open_private).close()
    with closing(_open(path, "rw", timeout=LOCK_WAIT)) as db:
        with translate_errors(path):
            try:
                db.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                if "locked" not in str(error):
                    raise
                advice = "use --workers to run one job in several processes"
                if is_on_network(directory):
                    advice = "keep the job on a local disk, where it can be shared"
                raise StoreError(
                    f"JOBDIR {directory} is in use by another crawl. Wait for it to end, or "
                    f"{advice}."
                ) from None
        yield


def is_locked(directory: Path) -> bool:
    """Whether a crawl has the folder. Those who only ask do not see each other."""
    path = directory / LOCK
    if not path.exists():
        return False
    with closing(_open(path, "ro", timeout=0)) as db, translate_errors(path):
        try:
            db.execute("PRAGMA user_version")
        except sqlite3.OperationalError as error:
            if "locked" not in str(error):
                raise
            return True
    return False


def is_on_network(directory: Path) -> bool:
    """Whether other machines may open the folder. Only Linux and Windows say."""
    if directory.resolve().drive.startswith("\\\\"):
        return True
    try:
        mounts, device = _MOUNTS.read_text(errors="replace"), directory.stat().st_dev
    except OSError:
        return False
    number = f"{os.major(device)}:{os.minor(device)}"
    kinds = re.findall(rf"(?m)^\d+ \d+ {number} .*? - (?:fuse\.)?(\S+)", mounts)
    return not _NETWORK_KINDS.isdisjoint(kinds)


class Flusher(threading.Thread):
    """Moves the write-ahead log into the database and onto the disk, so that no commit must."""

    def __init__(self, path: Path) -> None:
        super().__init__(name="crawlkit-job", daemon=True)
        self._path = path
        self._stopping = threading.Event()

    def run(self) -> None:
        # A failure here loses nothing: the log keeps growing, and a commit reports the cause.
        with (
            suppress(StoreError),
            closing(connect(self._path, timeout=0.2)) as db,
            closing(connect(self._path, timeout=0.2)) as guard,
        ):
            while not self._stopping.wait(FLUSH_EVERY):
                with suppress(sqlite3.Error):
                    if _checkpoint(db, guard, "DEFERRED") > LOG_PAGES:
                        # With writers held back it catches up, and the next one starts afresh.
                        _checkpoint(db, guard, "IMMEDIATE")

    def stop(self) -> None:
        self._stopping.set()
        if self.is_alive():
            self.join()


def _checkpoint(db: sqlite3.Connection, guard: sqlite3.Connection, transaction: str) -> int:
    """Copy the log into the database, and return its length in pages.

    Before SQLite 3.51.3, commits are lost if one restarts the log as a checkpoint begins
    (sqlite.org/wal.html#walresetbug). A transaction on `guard` rules that out: if it reads from
    the log, that cannot restart, and if it reads the database alone, nothing can be copied.
    """
    with guard:
        guard.execute(f"BEGIN {transaction}")
        guard.execute("PRAGMA user_version").fetchall()
        return int(db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()[1])


class _Connection(sqlite3.Connection):
    """A connection that a forked child leaves alone.

    The child has none of its locks, so even closing it there could delete a log that is in use.
    """

    path: Path
    is_inherited = False

    def close(self) -> None:
        if not self.is_inherited:
            _connections.discard(self)
            super().close()


_connections: WeakSet[_Connection] = WeakSet()


def _disown_connections() -> None:
    for db in _connections:
        db.is_inherited = True
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(db))  # Or Python would close it at exit.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_connections)


def refuse_inherited(db: _Connection) -> None:
    """Keep a forked child out of a database that its parent had open."""
    if db.is_inherited:
        raise StoreError(
            f"JOBDIR {db.path.parent} was open when this process was forked, so it cannot be "
            "used here. Start the process with multiprocessing's 'spawn' method."
        )


def _open(path: Path, mode: str, timeout: float) -> _Connection:
    with translate_errors(path):
        path = path.resolve()
        for other in list(_connections):
            if other.path == path:  # SQLite would count on the parent's locks.
                refuse_inherited(other)
        # SQLite takes a Windows share as part of the path, not as a host.
        uri = re.sub("^file://(?!/)", "file:////", path.as_uri())
        db = _Connection(
            f"{uri}?mode={mode}",
            timeout=timeout,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
    db.path = path
    _connections.add(db)
    return db


def connect(path: Path, mode: str = "rw", timeout: float = 30) -> _Connection:
    """A connection with explicit transactions, whose commits do not wait for the disk."""
    db = _open(path, mode, timeout)
    with translate_errors(path):
        try:
            db.executescript(_OPTIONS)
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
    with translate_errors(path):
        _refuse_leftovers(directory)
        if not path.exists():
            if not (create and spider is not None):
                raise StoreError(f"There is no job in JOBDIR {directory}")
            _create(path, spider)
        if not path.stat().st_size:  # SQLite would take it for new, and delete the log.
            raise _damaged(directory, f"{DATABASE} is empty")
        # Closing a writable connection would move a leftover log into a file not yet checked.
        with closing(connect(path, "ro" if (directory / LOG).exists() else "rw")) as db:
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


def _refuse_leftovers(directory: Path) -> None:
    if (directory / DATABASE).exists():
        return
    if (directory / LOG).exists() or (directory / "feeds").exists():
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
