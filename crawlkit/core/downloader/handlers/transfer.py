"""Receive one body into its draft: ask for what is missing, check what comes, and write it."""

from __future__ import annotations

import logging
import re
from collections import deque
from collections.abc import Callable
from copy import copy
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

from twisted.internet.defer import Deferred, DeferredLock, maybeDeferred
from twisted.internet.task import deferLater
from twisted.python.failure import Failure

from crawlkit.core.downloader.handlers.download import (
    Download,
    Rules,
    max_file_size,
    sinks,
    too_large,
)
from crawlkit.core.downloader.handlers.draft import OVERLAP, Draft, Staged, Version
from crawlkit.exceptions import DownloadWriteError, StopDownload
from crawlkit.http import Headers, Request, Response
from crawlkit.http.meta import SINK, STAGED
from crawlkit.http.response.stored import START_SIZE, StoredBody
from crawlkit.http.urls import mask_url
from crawlkit.net import errors
from crawlkit.net.client import Producer
from crawlkit.net.reader import Head
from crawlkit.utils.request import jar_suffix

logger = logging.getLogger(__name__)

#: What has come is written when it reaches this size or this age.
BLOCK_SIZE = 1024 * 1024
BLOCK_SECONDS = 0.25
#: With so many blocks waiting for the disk, the sender waits too.
MOST_BLOCKS = 4
#: Bytes a second. A download that stays below it for a whole DOWNLOAD_TIMEOUT has stalled.
LEAST_RATE = 256

#: What servers answer to a range that they will not serve.
_RANGE_REFUSALS = (400, 412, 416, 501)
_CONTENT_RANGE = re.compile(r"bytes[\s=]*(\d{1,20})-(\d{1,20})/(?:(\d{1,20})|\*)", re.IGNORECASE)


def brings_file(request: Request, status: int) -> bool:
    return status in (200, 201, 203, 206) and request.method != "HEAD"


def source_of(request: Request) -> str:
    """Equal for requests for the same file. A redirect often leads to a newly signed URL."""
    first = (request.meta.get("redirect_urls") or [request.url])[0]
    text = f"{first} {request.url.partition('?')[0]}{jar_suffix(request)} "
    return sha256(text.encode() + request.body).hexdigest()


def cannot_write(path: object, error: BaseException | None) -> DownloadWriteError:
    named = DownloadWriteError(f"Cannot write {path}: {getattr(error, 'strerror', None) or error}")
    named.errno, named.__cause__ = getattr(error, "errno", None), error
    return named


class _Mismatch(Exception):
    """The reply does not continue the draft, for the reason in the message."""


class _Unfinished(Exception):
    """The reply was a whole range, and the file goes on after it."""


class Transfer:
    """One call of a handler for a file, and any more that ranges make necessary.

    `in_thread` is `Disk.run`.
    """

    def __init__(
        self, crawler: Any, request: Request, path: Any, in_thread: Callable[..., Deferred[Any]]
    ) -> None:
        self._crawler = crawler
        self._clock = crawler.reactor
        self._request = request
        self._path = path
        self._in_thread = in_thread
        self._queue = DeferredLock()
        self._limit, self._limit_name = max_file_size(request, crawler.settings)
        self._has_own_range = bool(request.headers.get(b"Range"))
        self._may_ask_range = request.method == "GET" and not self._has_own_range
        self._staged: Staged | None = request.meta.get(STAGED)
        self._draft = Draft(path, self._staged.name if self._staged else None, source_of(request))
        self.started = self._clock.seconds()
        #: Where the body is in the end, unless it was small enough to stay in memory.
        self.whole_draft: Path | None = None

        # The file so far. Its bytes are in the draft, then in `_blocks`, then in `_pending`.
        self.version: Version | None = None
        self.size = 0
        self._start = self._end = b""
        self._blocks: deque[bytes] = deque()
        self._pending = bytearray()
        self._has_begun_draft = self._has_dropped_draft = False
        self._flush_timer: Any = None
        self._stored: _Arriving | None = None

        # The reply under way.
        self._reply: Deferred[Any] | None = None
        self._sink: _Sink | None = None
        self._asked_from: int | None = None
        self._range_end: int | None = None
        self._repeated = 0
        self._error: Exception | None = None

    # Asking

    async def run(self, call: Callable[[], Any]) -> Any:
        """What `call`, a handler, gives, with any file in it whole."""
        try:
            may_have_draft = self._staged is None or self._staged.may_be_on_disk
            found = await self._on_disk(self._draft.find) if may_have_draft else None
            if found and self._may_ask_range:
                self.version, self.size, self._start, self._end = found
            response = await self._fetch_all(call)
            if self._stored is not None:
                self._flush()
                self.whole_draft = await self._on_disk(self._draft.finish)
                self._stored.path, self._stored.reader = self.whole_draft, None
            return response
        finally:
            if self.whole_draft is None:
                await self._suspend()

    async def _fetch_all(self, call: Callable[[], Any]) -> Any:
        may_restart = True
        while True:
            size_before = self.size
            try:
                return await self._fetch(call)
            except _Unfinished:
                if self.size <= size_before or not self._can_resume():
                    raise errors.data_loss("The server sent only a part of the file") from None
            except _Mismatch as error:
                self.forget()
                if self._asked_from is None or not may_restart:
                    raise errors.data_loss(f"The server sent a wrong range: {error}") from None
                may_restart = False
                self._note_restart(str(error))
            await deferLater(self._clock, self._slot_delay())

    async def _fetch(self, call: Callable[[], Any]) -> Any:
        """Only the handler sees the range: a retry or a redirect must choose its own."""
        request, token = self._request, uuid4().hex
        self._sink, self._asked_from, added = None, None, {}
        if self.version and self._can_resume():
            self._asked_from = self.size - OVERLAP
            validator = self.version.validator.encode("latin-1")
            added = {b"Range": b"bytes=%d-" % self._asked_from, b"If-Range": validator}
        request.headers.update(added)
        request.meta[SINK], sinks[token] = token, self._make_sink
        try:
            self._reply = maybeDeferred(call)
            response = await self._reply
        except Exception:
            if self._error is None:
                raise
        finally:
            self._reply = None
            del sinks[token]
            request.meta.pop(SINK, None)
            for name in added:
                request.headers.pop(name, None)
            if self._sink:
                self._sink.stop_timer()
        if self._error is not None:
            raise self._error
        if self._sink is None and isinstance(response, Response):
            return self._take_whole(response)
        return response

    def _can_resume(self) -> bool:
        return bool(self.version and self.version.validator and self.size > OVERLAP)

    def _slot_delay(self) -> float:
        slots = getattr(getattr(self._crawler.engine, "downloader", None), "slots", {})
        slot = slots.get(self._request.meta.get("download_slot"))
        return float(max(slot.delay, slot.min_delay)) if slot else 0

    def _make_sink(self, rules: Rules, request: Request, spider: Any) -> Download:
        if self._sink:
            self._sink.stop_timer()
        self._sink = _Sink(rules, request, spider, self)
        return self._sink

    def abort(self, error: Exception) -> None:
        """End the reply under way, if any, and the transfer with `error`."""
        self._error = self._error or error
        if self._reply is not None:
            self._reply.cancel()

    # Receiving

    def _take_whole(self, response: Response) -> Response:
        """A handler that has no use for our sink has brought the body in memory."""
        if "download_stopped" in response.flags:
            return response
        if not self.head_received(response.status, response.headers, response.body_size):
            return response
        if "dataloss" in response.flags:
            self.forget()
            raise errors.data_loss("The body was cut short")
        self.body_received(response.body)
        self.check_end()
        response = copy(response)  # Its maker may give it out again.
        response.headers = response.headers.copy()
        return self.complete(response)

    def head_received(self, status: int, headers: Headers, length: int | None) -> bool:
        """Whether the body that follows is for the file."""
        if self._asked_from is not None and status in _RANGE_REFUSALS:
            raise _Mismatch(f"the range was refused with {status}")
        if not brings_file(self._request, status):
            return False
        etag, modified, coding, span = (
            (headers.get(name) or b"").decode("latin-1").strip()
            for name in (b"Etag", b"Last-Modified", b"Content-Encoding", b"Content-Range")
        )
        if not self._may_ask_range:
            etag = modified = ""
        version = Version(etag, modified, "" if coding == "identity" else coding, length)
        given = _CONTENT_RANGE.fullmatch(span)
        self._range_end, self._repeated = None, 0
        if self._has_own_range or (status != 206 and not (given and int(given[1]))):
            self._begin_whole(version)
        elif given:
            total = None if given[3] is None else int(given[3])
            self._begin_range(
                version._replace(size=total), int(given[1]), int(given[2]) + 1, length
            )
        else:
            raise _Mismatch("a 206 reply has no valid Content-Range")
        assert self.version is not None
        self._check_size(self.version.size or 0)
        return True

    def _begin_whole(self, version: Version) -> None:
        known = self.version
        if known and self._asked_from is not None:
            is_same = version.validator and not known.contradicts(version._replace(size=None))
            if is_same and known.contradicts(version):
                raise _Mismatch("the same version came with another size")
            if is_same:  # So that only the rest, labelled as the whole, is found out.
                version = version._replace(size=version.size or known.size)
            self._note_restart("the server ignored the range" if is_same else "it has changed")
        self.forget()
        self.version = version

    def _begin_range(self, version: Version, first: int, end: int, length: int | None) -> None:
        if length not in (None, end - first) or not first < end <= (version.size or end):
            raise _Mismatch("its Content-Range and its length disagree")
        if first == 0:
            self.forget()
            self.version = version
        elif self.version is None or self._asked_from is None or first > self.size:
            raise _Mismatch(f"it starts at byte {first}")
        elif self.version.contradicts(version):
            raise _Mismatch("it is of another version of the file")
        else:
            self.version = self.version._replace(size=self.version.size or version.size)
            self._repeated = self.size - first
            self._crawler.stats.inc_value("downloader/file_resumed")
        self._range_end = end

    def body_received(self, data: bytes) -> None:
        if self._repeated:
            data = self._drop_repeated(data)
        self.size += len(data)
        self._check_size(self.size)
        if self._range_end is not None and self.size > self._range_end:
            raise _Mismatch("it is longer than its Content-Range")
        if len(self._start) < START_SIZE:
            self._start += data[: START_SIZE - len(self._start)]
        self._end = (self._end + data[-OVERLAP:])[-OVERLAP:]
        self._pending += data
        if len(self._pending) >= BLOCK_SIZE:
            self._flush()
        elif self._flush_timer is None:
            self._flush_timer = self._clock.callLater(BLOCK_SECONDS, self._flush)

    def _drop_repeated(self, data: bytes) -> bytes:
        """Leave out what the draft has already. Its last bytes must come again as they are."""
        count = min(self._repeated, len(data))
        self._repeated -= count
        known = self._end[: max(0, len(self._end) - self._repeated)][-count:] if count else b""
        if not data.endswith(known, 0, count):
            raise _Mismatch("its bytes do not continue those that came before")
        return data[count:]

    def _check_size(self, size: int) -> None:
        if size > self._limit > 0:
            self.forget()
            error = too_large(self._request, self._limit, self._limit_name)
            logger.warning("%s", error, extra={"spider": self._crawler.spider})
            raise error

    def check_end(self) -> None:
        """The reply has ended as it should. Raise unless that leaves the file whole."""
        assert self.version is not None
        total = self.version.size
        if self._range_end is not None:
            if self._repeated or self.size < self._range_end:
                raise errors.data_loss("The body ended before its Content-Range did")
            if total is not None and self.size < total:
                raise _Unfinished
        if total not in (None, self.size):
            raise _Mismatch(f"it has {self.size} bytes, where the file has {total}")

    @property
    def is_in_memory(self) -> bool:
        """Whether the whole body is small enough to pass through the chain as any other does."""
        return len(self._pending) == self.size <= BLOCK_SIZE

    def body_start(self) -> bytes:
        return bytes(self._pending) if self.is_in_memory else self._start

    def complete(self, response: Response) -> Response:
        """Make `response` that of the whole file."""
        assert self.version is not None
        if self._range_end is not None:
            response.status = 200
            response.headers.pop(b"Content-Range", None)
            response.headers[b"Content-Length"] = b"%d" % self.size
        if self.is_in_memory and not self.version.coding:  # What is packed may unpack to any size.
            self.forget()
        else:
            self._stored = response.stored = _Arriving(self._path, self.size, self._start)
            self._stored.reader = self._read
        return response

    def forget(self) -> None:
        """Give up what has come so far."""
        self.version, self.size, self._start, self._end = None, 0, b"", b""
        self._pending.clear()
        self._has_begun_draft, self._has_dropped_draft = False, True

    def _note_restart(self, reason: str) -> None:
        self._crawler.stats.inc_value("downloader/file_restarted")
        logger.info(
            "Downloading %s from the start: %s",
            *(mask_url(self._request.url), reason),
            extra={"spider": self._crawler.spider},
        )

    # Writing

    def _flush(self) -> None:
        if self._flush_timer is not None and self._flush_timer.active():
            self._flush_timer.cancel()
        self._flush_timer = None
        if self.version is None:
            return
        block = bytes(self._pending)
        self._pending.clear()
        begin = None if self._has_begun_draft else (self.version, self.size - len(block))
        self._has_begun_draft = True
        if self._staged:
            self._staged.may_be_on_disk = True
        self._blocks.append(block)
        if len(self._blocks) >= MOST_BLOCKS and self._sink:
            self._sink.pause()
        self._on_disk(self._write, begin, block).addBoth(self._written)

    def _write(self, begin: tuple[Version, int] | None, block: bytes) -> None:
        if begin:
            self._draft.begin(*begin)
        self._draft.write(block)

    def _written(self, result: Any) -> None:
        self._blocks.popleft()
        if isinstance(result, Failure):
            assert isinstance(result.value, Exception)
            self.abort(result.value)
        elif len(self._blocks) < MOST_BLOCKS // 2 and self._sink:
            self._sink.resume()

    def _read(self) -> bytes:
        """The body, for a handler's subclass that wants it before all of it is written."""
        rest = b"".join([*self._blocks, self._pending])[-self.size :]
        if len(rest) == self.size:
            return rest
        with self._draft.path.open("rb") as file:
            return file.read(self.size - len(rest)) + rest

    async def _suspend(self) -> None:
        """Leave a draft that a later download can continue, or none."""
        if not self._can_resume() and self.version:
            self.forget()
        if self._pending or self._flush_timer:
            self._flush()
        if self._queue.locked or self._draft.is_open:
            keep = self._can_resume() or not self._has_dropped_draft
            await self._on_disk(self._draft.close, keep)

    def _on_disk(self, job: Callable[..., Any], *args: Any) -> Deferred[Any]:
        def failed(failure: Failure) -> None:
            failure.trap(OSError, ValueError)
            raise self._error or cannot_write(self._path, failure.value)

        return self._in_thread(job, *args, queue=self._queue).addErrback(failed)


class _Arriving(StoredBody):
    reader: Callable[[], bytes] | None = None

    def read(self) -> bytes:
        return self.reader() if self.reader else super().read()


class _Sink(Download):
    """Gives a file's body to the transfer, and keeps any other, such as an error page.

    A file may take any time so long as it keeps coming, so the deadline is kept here.
    """

    def __init__(self, rules: Rules, request: Request, spider: Any, transfer: Transfer) -> None:
        super().__init__(rules, request, spider)
        self._transfer = transfer
        self._clock = rules.crawler.reactor
        self._patience, self.timeout = self.timeout, 0
        self._producer: Producer | None = None
        self._is_file = self._is_paused = False
        self._received = 0
        self._timer: Any = None
        self._start_timer()

    def attach(self, producer: Producer) -> None:
        self._producer = producer

    def head_received(self, head: Head) -> None:
        if brings_file(self._request, head.status):
            self._max_size = 0
        super().head_received(head)
        self._is_file = self._transfer.head_received(head.status, self._headers, head.length)

    def body_received(self, data: bytes) -> None:
        if not self._is_file:
            super().body_received(data)
            return
        self._transfer.body_received(data)
        if self._rules.bytes_received.receivers:
            self._announce(self._rules.bytes_received, data=data)
        self._received += len(data)
        if self._timer and self._received >= self._patience * LEAST_RATE:
            self._received = 0
            self._timer.reset(self._patience)

    def finish(self, error: BaseException | None, ip_address: Any, certificate: Any) -> Response:
        self.stop_timer()
        self._producer = None
        if not self._is_file:
            return super().finish(error, ip_address, certificate)
        if error is None:
            self._transfer.check_end()
        elif not isinstance(error, StopDownload):
            raise error
        self._body.write(self._transfer.body_start())
        if error:
            self._transfer.forget()
        response = super().finish(error, ip_address, certificate)
        return response if error else self._transfer.complete(response)

    def pause(self) -> None:
        """Time spent waiting for the disk is not held against the server."""
        if self._producer and not self._is_paused:
            self._is_paused = True
            self.stop_timer()
            self._producer.pauseProducing()

    def resume(self) -> None:
        if self._producer and self._is_paused:
            self._is_paused = False
            self._start_timer()
            self._producer.resumeProducing()

    def _start_timer(self) -> None:
        if self._patience:
            self._timer = self._clock.callLater(self._patience, self._stalled)

    def stop_timer(self) -> None:
        timer, self._timer = self._timer, None
        if timer is not None and timer.active():
            timer.cancel()

    def _stalled(self) -> None:
        self._timer = None
        self._transfer.abort(
            errors.DownloadTimeoutError(
                f"Getting {mask_url(self._request.url)} made next to no progress for "
                f"{self._patience} seconds (DOWNLOAD_TIMEOUT or download_timeout)"
            )
        )
