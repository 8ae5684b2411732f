"""From settings to a store, and from a store's blocking calls to Deferreds."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from twisted.internet.defer import Deferred, execute

from crawlkit.frontier.stores.base import SessionLost, Store, StoreError
from crawlkit.utils.defer import in_thread
from crawlkit.utils.job import job_dir

if TYPE_CHECKING:
    from crawlkit.settings import BaseSettings

T = TypeVar("T")


def job_folder(settings: BaseSettings) -> Path | None:
    """Where the job is, unless it is in Redis. `FRONTIER_URL` wins over `JOBDIR`."""
    if settings["FRONTIER_URL"] or not settings["JOBDIR"]:
        return None
    return Path(os.path.expanduser(str(settings["JOBDIR"])))


def open_store(settings: BaseSettings, spider: str | None, create: bool = False) -> Store:
    """The store that the settings name. This blocks. A folder knows its own spider."""
    if folder := job_folder(settings):
        from crawlkit.frontier.stores.sqlite import SqliteStore

        return SqliteStore(folder, spider, create)
    if not settings["FRONTIER_URL"]:
        raise StoreError("Name the job with -s JOBDIR=FOLDER or -s FRONTIER_URL=redis://HOST")
    if spider is None:
        raise StoreError("Give the spider's name: one Redis database can hold many jobs")
    from crawlkit.frontier.stores.redis import RedisStore

    return RedisStore(str(settings["FRONTIER_URL"]), spider, create)


def open_job(
    settings: BaseSettings, spider: str, is_first: bool
) -> tuple[Store, Callable[[], None]]:
    """A store to crawl with, and a function that closes it. This blocks.

    The first process of a run creates the job, locks its folder, and queues again whatever the
    run before left leased there.
    """
    folder = job_folder(settings)
    with ExitStack() as opened:
        if folder and is_first:
            from crawlkit.frontier.stores.folder import FolderLock
            from crawlkit.frontier.stores.sqlite import SqliteStore

            job_dir(settings)
            opened.callback(FolderLock(folder).release)
            store = opened.enter_context(closing(SqliteStore(folder, spider, create=True)))
            store.evict_all()
            return store, opened.pop_all().close
    shared = open_store(settings, spider, create=is_first)
    return shared, shared.close


def call_store(reactor: Any, store: Store, function: Callable[..., T], *args: Any) -> Deferred[T]:
    """Make a call on a store, in a thread if it would wait for the network."""
    return execute(function, *args) if store.local else off_reactor(reactor, function, *args)


def off_reactor(reactor: Any, function: Callable[..., T], *args: Any) -> Deferred[T]:
    """Make a slow call in a thread, or at once if the reactor is not running."""
    if getattr(reactor, "running", False):
        return in_thread(reactor, function, *args)
    return execute(function, *args)


#: Seconds for which a read waits for Redis to come back.
PATIENCE = 20.0


class ItemLog:
    """Items in the order of their commits. None is ever changed or removed."""

    def __init__(self, store: Store, folder: Path | None, reactor: Any) -> None:
        self.job_id = store.job_id
        #: Whether only the job's owner can have written the items.
        self.trusted = store.local
        self.folder = folder
        self._store = store
        self._reactor = reactor

    def read(self, after: int, limit: int) -> Deferred[list[tuple[int, bytes]]]:
        """Up to `limit` items past a position, each with its own. Positions count from 1."""
        return self._call(lambda: self._store.items(after, limit))

    def end(self) -> Deferred[int]:
        """The position of the last item."""
        return self._call(lambda: self._store.status().items)

    def _call(self, read: Callable[[], T]) -> Deferred[T]:
        def patiently() -> T:
            give_up = time.monotonic() + PATIENCE
            while True:
                try:
                    return read()
                except SessionLost as error:
                    if time.monotonic() > give_up:
                        raise StoreError(f"Cannot read {self._store.label}: {error}") from None
                    time.sleep(0.25)

        return call_store(self._reactor, self._store, patiently)
