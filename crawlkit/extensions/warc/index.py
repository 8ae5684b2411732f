"""Check the records of an archive, and find the one that answers a request. Every call blocks."""

from __future__ import annotations

import hashlib
import re
import sqlite3
from base64 import b32encode, b64encode
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from crawlkit.extensions.masking import printable
from crawlkit.extensions.warc.archiver import ACCOUNT
from crawlkit.extensions.warc.files import BLOCK_SIZE, unfinished_from
from crawlkit.extensions.warc.redaction import page_key, request_key

_SCHEMA = """
    CREATE TABLE replies (
        url, request, account, crawl, date, status, file, offset, id, partner, digest, used,
        head
    );
    CREATE TABLE requests (request, id, partner);
"""
# Some writers have the reply name its request, and others the reverse. A revisit has no file.
_JOIN = """
    CREATE INDEX by_id ON requests (id);
    CREATE INDEX by_partner ON requests (partner);
    CREATE INDEX by_digest ON replies (digest, status != 200) WHERE file IS NOT NULL;
    UPDATE replies SET request = coalesce(
        (SELECT request FROM requests WHERE id = replies.partner),
        (SELECT request FROM requests WHERE partner = replies.id),
        'GET'
    );
    UPDATE replies SET (status, file, offset) = (
        SELECT coalesce(replies.status, status), file, offset FROM replies AS first
        WHERE digest = replies.digest AND file IS NOT NULL ORDER BY status != 200 LIMIT 1
    ) WHERE file IS NULL;
    DELETE FROM replies WHERE file IS NULL;
    CREATE TABLE crawls AS SELECT crawl, max(date) AS ended FROM replies GROUP BY crawl;
    CREATE INDEX by_crawl ON crawls (crawl);
    UPDATE replies SET crawl = (SELECT ended FROM crawls WHERE crawl = replies.crawl);
    CREATE INDEX by_url ON replies (url, request);
"""
# The latest crawl's answers in their order, and then its last one for ever. What was retried
# comes only if nothing better did.
_FIND = """
    SELECT rowid, file, offset, head FROM replies WHERE url = ? AND request = ?
    ORDER BY account != ?, status IN (408, 429) OR status >= 500, crawl DESC,
        used > 0, used DESC, date, rowid
    LIMIT 1
"""
_STATUS = re.compile(rb"HTTP/\S+ +(\d{3})")
_END_OF_HEAD = re.compile(rb"\r?\n\r?\n")
_OF_THE_BODY = (b"content-length:", b"content-encoding:", b"transfer-encoding:")
_CRAWL = re.compile(rb"^isPartOf: *(.*)", re.MULTILINE)


class ArchiveIndex:
    """It is kept in a temporary database, so that memory does not grow with the archive."""

    def __init__(self, warcio: Any) -> None:
        self._warcio = warcio
        self._files: list[Path] = []
        self._uses = 0

    def load(self, files: list[Path]) -> list[str]:
        """Say where files are damaged. The records before that place are used."""
        self._files = files
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_SCHEMA)
        damage = [found for number in range(len(files)) if (found := self._load_file(number))]
        self._db.executescript(_JOIN)
        return damage

    def _records(self, file: IO[bytes]) -> Any:
        # It inflates a block at a time, to as much as a thousand times the size.
        return self._warcio.ArchiveIterator(file, no_record_parse=True, block_size=4096)

    def _load_file(self, number: int) -> str | None:
        path = self._files[number]
        crawl, sound, unfinished = str(path), 0, unfinished_from(path)
        try:
            with open(path, "rb") as file:
                records = self._records(file)
                for record in records:
                    start = _check(record)
                    offset = records.get_record_offset()
                    if records.offset <= offset:
                        raise ValueError("it is gzipped as a whole; `warcio recompress` mends that")
                    if record.rec_type == "warcinfo" and (named := _CRAWL.search(start)):
                        crawl = named[1].decode("latin-1")
                    self._add(record, start, crawl, number, offset)
                    sound = records.offset
                if sound < file.seek(0, 2):
                    raise ValueError("a record is cut short")
        except Exception as error:
            if unfinished is None or sound < unfinished:  # Else no spider has seen what is cut.
                why = printable(" ".join(str(error).split()))
                return f"{path} is damaged from byte {sound} on: {why:.200}"
        return None

    def _add(self, record: Any, start: bytes, crawl: str, number: int, offset: int) -> None:
        field, kind = record.rec_headers.get_header, record.rec_type
        ids = field("WARC-Record-ID"), field("WARC-Concurrent-To")
        if kind == "request":
            method, body = start.partition(b" ")[0], start.partition(b"\r\n\r\n")[2]
            row = (request_key(method.decode("latin-1"), body), *ids)
            self._db.execute("INSERT INTO requests VALUES (?, ?, ?)", row)
        elif kind in ("response", "resource", "revisit"):
            given = _STATUS.match(start) if kind != "resource" else None
            status = int(given[1]) if given else None if kind == "revisit" else 200
            if status == 304:  # It answers only a request that had the page already.
                if kind != "revisit":
                    return
                given = status = None
            head = _END_OF_HEAD.split(start, 1)[0] if given and kind == "revisit" else None
            try:
                url = page_key(field("WARC-Target-URI", ""))
            except ValueError:
                return  # No request can have it.
            about = (url, field(ACCOUNT, ""), crawl, field("WARC-Date"), status)
            place = (None if kind == "revisit" else number, offset)
            self._db.execute(
                "INSERT INTO replies VALUES (?, NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, ?)",
                (*about, *place, *ids, field("WARC-Payload-Digest"), head),
            )

    def find(self, url: str, method: str, body: bytes, account: str) -> Iterator[bytes] | None:
        """The blocks of the HTTP reply, which are read as they are asked for."""
        found = self._db.execute(_FIND, (page_key(url), request_key(method, body), account))
        if (row := found.fetchone()) is None:
            return None
        self._uses += 1
        self._db.execute("UPDATE replies SET used = ? WHERE rowid = ?", (self._uses, row[0]))
        blocks = self._read(self._files[row[1]], row[2])
        return _with_head(row[3], blocks) if row[3] else blocks

    def _read(self, path: Path, offset: int) -> Iterator[bytes]:
        with open(path, "rb") as file:
            file.seek(offset)
            record = next(self._records(file))
            if record.rec_type == "resource":
                kind = f"Content-Type: {record.content_type}\r\n"
                kind = "" if record.content_type in (None, "application/octet-stream") else kind
                yield f"HTTP/1.1 200 OK\r\n{kind}Content-Length: {record.length}\r\n\r\n".encode()
            while block := record.raw_stream.read(BLOCK_SIZE):
                yield block

    def close(self) -> None:
        if self._files:
            self._db.close()


def _with_head(head: bytes, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """A revisit has its own status and fields, but for those that say how the body is stored."""
    first, *body = _END_OF_HEAD.split(next(blocks, b""), 1)
    lines = [line for line in head.splitlines() if not line.lower().startswith(_OF_THE_BODY)]
    lines += [line for line in first.splitlines() if line.lower().startswith(_OF_THE_BODY)]
    yield b"\r\n".join([*lines, b"", b"".join(body)])
    yield from blocks


def _check(record: Any) -> bytes:
    """Read a record to its end. Give the whole of a request, and the start of any other."""
    if record.format != "warc" or record.length is None:
        raise ValueError("what is there is no WARC record")
    name, _, expected = record.rec_headers.get_header("WARC-Block-Digest", "").partition(":")
    is_checked = name.lower() in ("md5", "sha1", "sha256", "sha512")
    digest = hashlib.new(name.lower() if is_checked else "sha1", usedforsecurity=False)
    kept, size = [], 0
    while block := record.raw_stream.read(BLOCK_SIZE):
        if not size or record.rec_type == "request":
            kept.append(block)
        digest.update(block)
        size += len(block)
    if size < record.length:
        raise ValueError("a record is cut short")
    found = digest.digest()
    spellings = (b32encode(found).decode(), b64encode(found).decode(), found.hex())
    if is_checked and expected.rstrip("=").lower() not in (
        s.rstrip("=").lower() for s in spellings
    ):
        raise ValueError("a record does not match its digest")
    return b"".join(kept)
