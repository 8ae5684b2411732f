"""The pages that a `SiteSpider` has given, shared by a job's runs and workers, and their files."""

from __future__ import annotations

import os
import re
import sqlite3
import time
import unicodedata
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from urllib.parse import unquote

from crawlkit.exceptions import SetupError
from crawlkit.utils.job import open_private

FORMAT = 1
#: Bytes in one part of a file's name, and how many folders deep it may lie.
MAX_NAME, MAX_FOLDERS = 100, 8

_TABLES = f"""
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS pages (
    request TEXT UNIQUE, url TEXT UNIQUE, content BLOB UNIQUE, name TEXT, name_key TEXT UNIQUE
);
CREATE TABLE IF NOT EXISTS depths (url TEXT PRIMARY KEY, depth INTEGER, source TEXT) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
"""
_EARLIER_TABLES = f"""
PRAGMA earlier.journal_mode = WAL;
PRAGMA earlier.synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS earlier.urls (url TEXT PRIMARY KEY, content BLOB, given_as TEXT);
CREATE INDEX IF NOT EXISTS earlier.by_content ON urls (content);
PRAGMA earlier.user_version = {FORMAT};
"""
_GIVEN_AS = """
    SELECT given_as FROM (
        SELECT given_as FROM urls WHERE url = ?1 OR content = ?2 ORDER BY url != ?1 LIMIT 1
    ) WHERE given_as != ?1 AND NOT EXISTS (SELECT 1 FROM pages WHERE url = given_as)
"""
_UNSAFE = re.compile(r"[^\w.,+=@-]|^[.-]|\.$|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$))", re.I)
_PAGE_SUFFIX = re.compile(r"\.(?:[sx]?html?|php|aspx?|jsp)$", re.I)


class LimitReached(Exception):
    """As many pages have been claimed as were asked for."""


class GivenAs(Exception):
    """An earlier crawl gave the page under another URL, which should have the first claim."""

    def __init__(self, url: str) -> None:
        self.url = url


class Pages:
    """A claim belongs to a request, so one that runs again after a crash gets the same answer."""

    def __init__(self, job_folder: str | None) -> None:
        path = os.path.join(job_folder, "site.sqlite") if job_folder else ":memory:"
        self._remembers = False
        if job_folder:
            os.close(open_private(path, os.O_CREAT))
        try:
            self._db = sqlite3.connect(path, timeout=30, isolation_level=None)
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT:
                self._db.close()
                raise SetupError(f"{path} has format {version}, from a newer crawlkit")
            if not version:
                self._create(_TABLES)
            self._db.execute("PRAGMA synchronous = NORMAL")
        except sqlite3.Error as error:
            raise SetupError(f"{path} cannot be read: {error}") from None

    def remember_in(self, path: Path) -> None:
        """Keep there which URL each page is given under, for later crawls."""
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            os.close(open_private(str(path), os.O_CREAT))
            self._db.execute("ATTACH ? AS earlier", [str(path)])
            if (version := self._db.execute("PRAGMA earlier.user_version").fetchone()[0]) > FORMAT:
                raise SetupError(f"{path} has format {version}, from a newer crawlkit")
            self._create(_EARLIER_TABLES)
        except (OSError, sqlite3.Error) as error:
            raise SetupError(f"{path} cannot be used: {error}") from None
        self._remembers = True

    def _create(self, tables: str) -> None:
        # SQLite does not wait for a worker that is changing the journal's mode at the same moment.
        for _ in range(100):
            with suppress(sqlite3.OperationalError):
                self._db.executescript(tables)
                return
            time.sleep(0.01)
        self._db.executescript(tables)

    def close(self) -> None:
        self._db.close()

    def claim(
        self, request: str, url: str, content: str, name: str, limit: int, may_yield: bool = False
    ) -> str | None:
        """The name of the page's file, or None if another request has given this URL or content."""
        digest, run = _digest(content), self._db.execute
        with self._db:
            run("BEGIN IMMEDIATE")
            if own := run("SELECT name FROM pages WHERE request = ?", [request]).fetchone():
                return str(own[0])
            query = "SELECT url FROM pages WHERE url = ?1 OR content = ?2 ORDER BY url != ?1"
            given = run(query, [url, digest]).fetchone()
            if self._remembers:
                if may_yield and not given and (first := run(_GIVEN_AS, [url, digest]).fetchone()):
                    raise GivenAs(first[0])
                run("REPLACE INTO urls VALUES (?, ?, ?)", [url, digest, given[0] if given else url])
            if given:
                return None
            if limit and run("SELECT 1 FROM pages WHERE rowid >= ?", [limit]).fetchone():
                raise LimitReached
            if run("SELECT 1 FROM pages WHERE name_key = ?", [_key(name)]).fetchone():
                name = f"{name.removesuffix('.md')}~{_digest(url).hex()[:12]}.md"
            row = request, url, digest, name, _key(name)
            run("INSERT INTO pages VALUES (?, ?, ?, ?, ?)", row)
        return name

    def is_nearest(self, url: str, depth: int, source: str) -> bool:
        """Whether the link from `source` is the first of the shortest ways to `url` so far."""
        return bool(
            self._db.execute(
                "INSERT INTO depths VALUES (?1, ?2, ?3) ON CONFLICT (url) DO UPDATE "
                "SET depth = ?2, source = ?3 WHERE depth > ?2 OR (depth = ?2 AND source = ?3)",
                [url, depth, source],
            ).rowcount
        )


def file_name(target: str) -> str:
    """A relative name that any file system takes, for a path and query below the crawl's folder."""
    path, _, query = target.partition("?")
    *folders, last = path.split("/", MAX_FOLDERS)
    stem = (_PAGE_SUFFIX.sub("", last) or "index") + (f"@{query}" if query else "")
    # No folder may have a name that a file could need.
    names = [re.sub(r"(?i)\.(?=md$)", "_", _safe(folder)) for folder in folders if folder]
    return "/".join([*names, f"{_safe(stem)}.md"])


def write_file(folder: Path, name: str, text: str) -> None:
    """Write the file whole or not at all, and through no link that leads out of `folder`."""
    file = folder / name
    if not file.parent.resolve().is_relative_to(folder):
        raise OSError(f"{file.parent} leads out of {folder}")
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}.part")
    draft.unlink(missing_ok=True)
    with draft.open("xb") as output:
        output.write(text.encode())
    draft.replace(file)


def _safe(part: str) -> str:
    return _UNSAFE.sub("_", unquote(part).encode()[:MAX_NAME].decode(errors="ignore")) or "_"


def _key(name: str) -> str:
    """Equal for names that some file system takes to be the same."""
    return unicodedata.normalize("NFKC", name).casefold()


def _digest(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=16).digest()
