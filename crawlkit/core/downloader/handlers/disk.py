"""`meta["download_to"]`: stream a body to a file, and continue it after a break.

A body is received into a draft. It goes through the downloader chain like any other, and only
what comes out of the chain is put at the path.
"""

from __future__ import annotations

import logging
import os
from collections import OrderedDict
from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import Any, TypeVar

from twisted.internet.defer import Deferred, DeferredLock, succeed
from twisted.python.failure import Failure

from crawlkit.core.downloader.handlers.draft import resolve_target
from crawlkit.core.downloader.handlers.transfer import (
    Transfer,
    brings_file,
    cannot_write,
    first_url,
)
from crawlkit.exceptions import DownloadWriteError
from crawlkit.http import Request, Response
from crawlkit.http.meta import STAGED
from crawlkit.http.response.stored import START_SIZE, StoredBody
from crawlkit.http.urls import mask_url
from crawlkit.utils.defer import Event, in_thread
from crawlkit.utils.files import remove, replacing

logger = logging.getLogger(__name__)

T = TypeVar("T")

REMEMBERED_PATHS = 10_000


class Disk:
    """One crawl's downloads to files."""

    def __init__(self, crawler: Any) -> None:
        self.crawler = crawler
        #: What is under way.
        self.transfers: set[Transfer] = set()
        # Whole drafts, by the request whose response is on its way through the chain.
        self._drafts: dict[Request, list[Path]] = {}
        self._sources: OrderedDict[Any, str] = OrderedDict()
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

        def placed(stored: StoredBody) -> Response:
            self._note_path(path, request, stored)
            response: Response = copy(result)  # Its maker may give it out again.
            response.stored = stored
            return response

        def failed(failure: Failure) -> None:
            raise cannot_write(path, failure.value)

        return self.run(_place, result, path, drafts).addCallbacks(placed, failed)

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

    def _note_path(self, path: Any, request: Request, stored: StoredBody) -> None:
        count = self.crawler.stats.inc_value
        count("downloader/file_count")
        count("downloader/file_bytes", stored.size)
        if STAGED in request.meta:
            return
        url, key = first_url(request), os.path.abspath(path)
        if (earlier := self._sources.pop(key, url)) != url:
            count("downloader/file_path_reused")
            logger.warning(
                "%s was the download_to of %s, and now holds %s instead",
                *(path, mask_url(earlier), mask_url(url)),
                extra={"spider": self.crawler.spider},
            )
        self._sources[key] = url
        if len(self._sources) > REMEMBERED_PATHS:
            self._sources.popitem(last=False)


def _place(response: Response, path: Any, drafts: list[Path]) -> StoredBody:
    try:
        target, stored = resolve_target(path), response.stored
        if stored is not None and stored.path in drafts:
            identity = os.stat(stored.path)
            os.replace(stored.path, target)
        elif stored is not None and stored.path == path:  # A middleware's own download of it.
            return stored
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            with replacing(target) as draft:
                draft.write_bytes(response.body)
                identity = draft.stat()
        return StoredBody(path, response.body_size, response.body_start[:START_SIZE], identity)
    finally:
        remove(*drafts)
