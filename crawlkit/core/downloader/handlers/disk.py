"""`meta["download_to"]`: stream a body to a file, and continue it after a break.

A body is received into a draft. It goes through the downloader chain like any other, and only
what comes out of the chain is put at the path.
"""

from __future__ import annotations

import filecmp
import os
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from twisted.internet.defer import Deferred, DeferredLock, succeed
from twisted.python.failure import Failure

from crawlkit.core.downloader.handlers.draft import resolve_target
from crawlkit.core.downloader.handlers.transfer import (
    Transfer,
    brings_file,
    cannot_write,
    source_of,
)
from crawlkit.exceptions import DownloadWriteError
from crawlkit.http import Request, Response
from crawlkit.http.meta import STAGED
from crawlkit.http.response.stored import START_SIZE, StoredBody
from crawlkit.utils.defer import Event, in_thread
from crawlkit.utils.files import name_beside, remove

T = TypeVar("T")

REMEMBERED_PATHS = 10_000
#: The extended attribute that tells a job's other workers, and its next run, whose a file is.
_MARK = "user.crawlkit.source"
_TAKEN = "this crawl has put another request's file there"


class Disk:
    """One crawl's downloads to files."""

    def __init__(self, crawler: Any) -> None:
        self.crawler = crawler
        #: What is under way.
        self.transfers: set[Transfer] = set()
        # Whole drafts, by the request whose response is on its way through the chain.
        self._drafts: dict[Request, list[Path]] = {}
        self._claims: OrderedDict[Any, _Claim] = OrderedDict()
        self._jobs = 0
        self._idle: Event | None = None

    def path_for(self, request: Request) -> Any:
        path, folder = request.meta["download_to"], self.crawler.settings["DOWNLOAD_FILE_DIR"]
        if not isinstance(path, str | os.PathLike):
            raise DownloadWriteError(f"meta['download_to'] must be a path, not {path!r}")
        if not folder and not os.fspath(path).startswith("~"):
            return path
        whole = os.path.join(os.path.expanduser(folder or ""), os.path.expanduser(path))
        return whole if isinstance(path, str) else Path(whole)

    def download(self, request: Request, call: Callable[[], Any]) -> Deferred[Any]:
        """Have `call`, a handler, bring the reply to `request`."""
        transfer = Transfer(self.crawler, request, self.path_for(request), self.run)
        self.transfers.add(transfer)
        running = Deferred.fromCoroutine(transfer.run(call))
        # Whoever cancels is not kept waiting while the draft is closed.
        result: Deferred[Any] = Deferred(lambda _: running.cancel())

        def ended(outcome: Any) -> None:
            self.transfers.remove(transfer)
            if transfer.whole_draft:
                self._drafts.setdefault(request, []).append(transfer.whole_draft)
            if not result.called:
                result.callback(outcome)

        running.addBoth(ended)
        return result

    def deliver(self, result: Any, request: Request) -> Deferred[Any]:
        """`result` has left the chain. If it is the file, put that at its path."""
        drafts = self._drafts.pop(request, [])
        staged = request.meta.get(STAGED)
        if not (
            isinstance(result, Response)
            and request.meta.get("download_to")
            and brings_file(request, result.status)
            and "download_stopped" not in result.flags
            and (not staged or result.stored or result.body_size > staged.largest_in_memory)
        ):
            cleared = self.run(remove, *drafts) if drafts else succeed(None)
            return cleared.addCallback(lambda _: result)
        path = self.path_for(request)
        if staged:
            staged.may_be_on_disk = True
        source = source_of(request)
        claim = _Claim(source, DeferredLock()) if staged else self._claim(path, source)

        job = None if staged else self._job()

        def place() -> StoredBody:
            try:
                if claim.source != source and os.path.exists(path):
                    raise FileExistsError(_TAKEN)
                stored = _place(result, path, drafts, job, source)
                claim.source = source
                return stored
            finally:
                remove(*drafts)

        def placed(stored: StoredBody) -> Response:
            self.crawler.stats.inc_value("downloader/file_count")
            self.crawler.stats.inc_value("downloader/file_bytes", stored.size)
            response: Response = copy(result)  # Its maker may give it out again.
            response.stored = stored
            return response

        def failed(failure: Failure) -> None:
            raise cannot_write(path, failure.value)

        return self.run(place, queue=claim.queue).addCallbacks(placed, failed)

    def run(
        self, job: Callable[..., T], *args: Any, queue: DeferredLock | None = None
    ) -> Deferred[T]:
        """Do `job` in a thread, after those in `queue`. It is done even if nobody waits for it."""
        result: Deferred[T] = Deferred()

        def done(outcome: Any) -> None:
            result.callback(outcome)
            self._jobs -= 1
            if self._idle and not self._jobs:
                self._idle.fire()

        self._jobs += 1
        (queue or DeferredLock()).run(in_thread, self.crawler.reactor, job, *args).addBoth(done)
        return result

    def close(self) -> Deferred[Any]:
        """Wait until what was received is written, so that a resumed job need not fetch it."""
        drafts, self._drafts = self._drafts, {}
        self._idle = Event()
        idle = self._idle.wait()
        self.run(remove, *(path for paths in drafts.values() for path in paths))
        return idle

    def _job(self) -> str | None:
        """Tells this job from others, and from itself when it is crawled anew."""
        job = getattr(getattr(self.crawler.engine, "scheduler", None), "job_frontier", None)
        return None if job is None else f"{job.item_log.job_id}.{job.seen.round}"

    def _claim(self, path: Any, source: str) -> _Claim:
        key = os.path.abspath(path)
        claim = self._claims.setdefault(key, _Claim(source, DeferredLock()))
        self._claims.move_to_end(key)
        if len(self._claims) > REMEMBERED_PATHS:
            self._claims.popitem(last=False)
        return claim


@dataclass
class _Claim:
    """Whose file this crawl has put at a path. `queue` orders those that would follow it."""

    source: str
    queue: DeferredLock


def _place(
    response: Response, path: Any, drafts: list[Path], job: str | None, source: str
) -> StoredBody:
    target, stored = resolve_target(path), response.stored
    if stored is not None and stored.path in drafts:
        draft = stored.path
    elif stored is not None and stored.path == path:  # A middleware's own download of it.
        return stored
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        drafts.append(draft := name_beside(target))
        draft.write_bytes(response.body)
    with _claim_in_job(draft, target, job, source):
        identity = os.stat(draft)
        os.replace(draft, target)
    return StoredBody(path, response.body_size, response.body_start[:START_SIZE], identity)


@contextmanager
def _claim_in_job(draft: Path, target: Path, job: str | None, source: str) -> Iterator[None]:
    """Mark `draft` as the job's, and raise if it would replace another of the job's files."""
    with ExitStack() as locked:
        if job and sys.platform == "linux":
            import fcntl

            owner = b""
            with suppress(OSError):  # There is no such file yet, or the disk keeps no marks.
                os.setxattr(draft, _MARK, f"{job} {source}".encode())
                locked.callback(os.close, folder := os.open(target.parent, os.O_RDONLY))
                fcntl.flock(folder, fcntl.LOCK_EX)
                owner = os.getxattr(target, _MARK)
            its_job, _, its_source = owner.decode("latin-1").partition(" ")
            # After a crash, a page may link to the same file by a newly signed URL.
            if its_job == job and its_source != source and not filecmp.cmp(draft, target, False):
                raise FileExistsError(_TAKEN)
        yield
