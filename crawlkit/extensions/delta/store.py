"""The SQLite file that says what earlier crawls downloaded and delivered. Every call blocks.

A page is only a copy to revalidate, and is saved at once. An item is `pending` until its crawl is
known to have put it in the feeds, and only what is `delivered` holds a later item back.
"""

from __future__ import annotations

import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from crawlkit.extensions.feedexport.files import move_into_place, try_lock
from crawlkit.utils.job import open_private

FORMAT = 1
_APPLICATION = int.from_bytes(b"ckdl", "big")
_TABLES = (
    "crawl (spider TEXT, fields TEXT, id TEXT, number INT, saw_start INT, is_listed INT)",
    "pages (request BLOB PRIMARY KEY, seen INT, variant BLOB, head TEXT, body BLOB)",
    "visits (request BLOB PRIMARY KEY, seen INT, was_answered INT, refusal TEXT) WITHOUT ROWID",
    "delivered (content BLOB PRIMARY KEY, key TEXT, url TEXT, seen INT, filled TEXT, given BLOB)"
    " WITHOUT ROWID",
    "pending (exact BLOB, url TEXT, in_feed INT, content BLOB, key TEXT, filled TEXT, given BLOB,"
    " PRIMARY KEY (exact, url, content)) WITHOUT ROWID",
)
_GONE = """
    SELECT key FROM delivered WHERE key IS NOT NULL GROUP BY key HAVING max(seen) < ?
    EXCEPT SELECT key FROM pending
"""
# A page that was refused before, and never answered, has no items behind it.
_REFUSE = """
    INSERT INTO visits VALUES (?1, ?2, 0, ?3) ON CONFLICT (request) DO UPDATE
    SET refusal = CASE WHEN was_answered THEN ?3 WHEN seen = ?2 THEN refusal END, seen = ?2
"""
_REFUSAL = """
    SELECT refusal FROM visits
    WHERE seen = ? AND refusal IS NOT NULL AND EXISTS (SELECT 1 FROM delivered)
"""
# An item with no key can only have been replaced by what its page gives now.
_FORGET_REPLACED = """
    DELETE FROM delivered WHERE seen < ? AND (
        key IN (SELECT key FROM pending WHERE in_feed)
        OR key IS NULL AND url IN (SELECT url FROM pending)
    )
"""


class Page(NamedTuple):
    #: A digest of the request's headers that the page varies by.
    variant: bytes
    #: Its headers, as JSON.
    head: str
    body: bytes


class Version(NamedTuple):
    """One state of an item."""

    #: A digest of what counts as a change.
    content: bytes
    #: The fields that DELTA_KEY names, as JSON.
    key: str | None
    #: The names of the fields that have a value, as JSON.
    filled: str
    #: A digest of it as it was before the pipelines, if there are any.
    given: bytes = b""


class DeltaStore:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.gone_path = path.with_suffix(".gone.jsonl")
        self._opened = ExitStack()

    def open(self, spider: str, fields: str, crawl: str, is_job: bool, is_resumed: bool) -> bool:
        """Begin or join `crawl`. True if the key has changed, and so the items are forgotten."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not self.path.exists():
            os.close(open_private(str(self.path), os.O_CREAT | os.O_WRONLY))
        db = sqlite3.connect(self.path, timeout=60, isolation_level=None, check_same_thread=False)
        self._db = db
        self._opened.callback(db.close)
        self._is_new()  # Before anything is made beside a file of another kind.
        self.path.chmod(0o600)
        lock = open(f"{self.path}.lock", "ab", opener=open_private)  # noqa: SIM115
        if not try_lock(self._opened.enter_context(lock), shared=is_job):
            raise ValueError("another crawl is using it")
        with self._transaction():
            if self._is_new():
                for table in _TABLES:
                    db.execute(f"CREATE TABLE {table}")
                db.execute("CREATE INDEX pending_by_url ON pending (url)")
                db.execute("CREATE INDEX delivered_by_given ON delivered (given)")
                db.execute("INSERT INTO crawl VALUES (?, ?, '', 0, 0, 0)", (spider, fields))
                db.execute(f"PRAGMA application_id = {_APPLICATION}")
                db.execute(f"PRAGMA user_version = {FORMAT}")
            owner, known, last = db.execute("SELECT spider, fields, id FROM crawl").fetchone()
            if owner != spider:
                raise ValueError(f"it belongs to the spider {owner!r}. Give each spider its own")
            if known != fields:
                db.execute("DELETE FROM delivered")
            if (known, last) != (fields, crawl):
                self.gone_path.unlink(missing_ok=True)  # It would pass for this crawl's.
                db.execute("DELETE FROM pending")
                db.execute(
                    "UPDATE crawl SET fields=?, id=?, number=number + 1, saw_start=?, is_listed=0",
                    (fields, crawl, not is_resumed),
                )
            (self._number,) = db.execute("SELECT number FROM crawl").fetchone()
        self._use_wal()
        return bool(known != fields)

    def _use_wal(self) -> None:
        try:
            self._db.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if "locked" not in str(error):  # Else another worker is opening it, and will do this.
                raise
        self._db.execute("PRAGMA synchronous = NORMAL")

    def _is_new(self) -> bool:
        kind, version, tables = self._db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and kind != _APPLICATION:
            raise ValueError("it is a database of another kind")
        if version > FORMAT:
            raise ValueError(f"a newer crawlkit wrote it (format {version}; this reads {FORMAT})")
        return not tables

    def close(self) -> None:
        self._opened.close()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._transaction():
            if self._db.execute("SELECT number FROM crawl").fetchone() != (self._number,):
                raise ValueError("another job has begun to use it")
            yield self._db

    # Pages

    def page(self, request: bytes) -> Page | None:
        query = "SELECT variant, head, body FROM pages WHERE request = ?"
        row = self._db.execute(query, (request,)).fetchone()
        return Page(row[0], row[1], zlib.decompress(row[2])) if row else None

    def save_page(self, request: bytes, page: Page) -> None:
        row = (request, self._number, page.variant, page.head, zlib.compress(page.body, 1))
        with self._writing() as db:
            db.execute("REPLACE INTO pages VALUES (?, ?, ?, ?, ?)", row)

    def keep_page(self, request: bytes) -> None:
        with self._writing() as db:
            db.execute("UPDATE pages SET seen = ? WHERE request = ?", (self._number, request))

    def forget_page(self, request: bytes) -> None:
        with self._writing() as db:
            db.execute("DELETE FROM pages WHERE request = ?", (request,))

    # Visits. A page that is refused says nothing of its items, or of those that it led to.

    def note_answer(self, request: bytes, exists: bool) -> None:
        with self._writing() as db:
            db.execute(
                "REPLACE INTO visits VALUES (?, ?, ?, NULL)", (request, self._number, exists)
            )

    def note_refusal(self, request: bytes, why: str, only_if_known: bool) -> None:
        known = "SELECT 1 FROM visits WHERE request = ?"
        if not only_if_known or self._db.execute(known, (request,)).fetchone():
            with self._writing() as db:
                db.execute(_REFUSE, (request, self._number, why))

    def refusal(self) -> str | None:
        """One of this crawl's refusals that may have hidden delivered items from it."""
        row = self._db.execute(_REFUSAL, (self._number,)).fetchone()
        return row[0] if row else None

    # Items

    def see_given(self, given: bytes) -> list[str] | None:
        """The filled fields of what an earlier crawl made of this item, if that was delivered."""
        with self._writing() as db:
            db.execute("UPDATE delivered SET seen = ? WHERE given = ?", (self._number, given))
            row = db.execute("SELECT filled FROM delivered WHERE given = ?", (given,)).fetchone()
        return json.loads(row[0]) if row else None

    def see_again(self, version: Version) -> list[str] | None:
        """The filled fields, if an earlier crawl delivered this very content."""
        with self._writing() as db:
            update = "UPDATE delivered SET seen = ?, given = ? WHERE content = ?"
            found = db.execute(update, (self._number, version.given, version.content)).rowcount
        return json.loads(version.filled) if found else None

    def add_pending(self, exact: bytes, url: str, in_feed: bool, version: Version) -> None:
        """`exact` is a digest of all of the item, by which it is found in a job's log."""
        row = (exact, url, in_feed, *version)
        with self._writing() as db:
            db.execute("REPLACE INTO pending VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def confirm(self, exact: Iterable[bytes]) -> None:
        """These are in the job's log."""
        with self._writing() as db:
            db.executemany("UPDATE pending SET in_feed = 1 WHERE exact = ?", zip(exact))

    def doubt(self, url: str) -> None:
        """An item of this page has not reached a feed."""
        with self._writing() as db:
            db.execute("UPDATE pending SET in_feed = 0 WHERE url = ?", (url,))

    def settle(self, is_delivered: bool, is_whole: bool) -> int | None:
        """End a run. Give the number of items that have gone, if it has listed them."""
        self._db.execute("PRAGMA synchronous = FULL")
        with self._writing() as db:
            now, gone = (self._number,), None
            saw_start, is_listed = db.execute("SELECT saw_start, is_listed FROM crawl").fetchone()
            if is_whole and saw_start and not is_listed:
                gone = self._list_gone()
                for table in ("pages", "visits", "delivered"):
                    db.execute(f"DELETE FROM {table} WHERE seen < ?", now)
                db.execute("UPDATE crawl SET is_listed = 1")
            if is_delivered:
                db.execute(_FORGET_REPLACED, now)
                promote = "SELECT content, key, url, ?, filled, given FROM pending WHERE in_feed"
                db.execute(f"REPLACE INTO delivered {promote}", now)
                db.execute("DELETE FROM pending WHERE in_feed")
            return gone

    def _list_gone(self) -> int | None:
        if self._db.execute("SELECT fields FROM crawl").fetchone() == ("[]",):
            return None
        count, draft = 0, self.gone_path.with_suffix(".part")
        with open(draft, "w", encoding="utf-8", opener=open_private) as file:
            for (key,) in self._db.execute(_GONE, (self._number,)):
                file.write(f"{key}\n")
                count += 1
            file.flush()
            os.fsync(file.fileno())
        move_into_place(draft, self.gone_path)
        return count
