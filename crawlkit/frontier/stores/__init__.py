"""Where a job is kept: choosing a store, and calling it without blocking the reactor."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from twisted.internet.defer import Deferred, execute

from crawlkit.frontier.stores.base import Store, StoreDown, StoreError
from crawlkit.utils.defer import in_thread
from crawlkit.utils.misc import load_object

if TYPE_CHECKING:
    from crawlkit.settings import BaseSettings

T = TypeVar("T")


#: The setting that names each store. The first that is set wins.
STORES = {
    "FRONTIER_URL": "crawlkit.frontier.stores.redis.RedisStore",
    "JOBDIR": "crawlkit.frontier.stores.sqlite.SqliteStore",
}

#: Seconds for which a read of items waits for a lost store to come back.
READ_TIMEOUT = 20.0


def open_store(settings: BaseSettings, spider: str | None, create: bool = False) -> Store:
    """The store that the settings name. This blocks."""
    return _store_class(settings)(settings, spider, create)


def open_job(settings: BaseSettings, spider: str) -> Store:
    """The same, for the first process of a run: see `Store.start_run`."""
    return _store_class(settings).start_run(settings, spider)


def _store_class(settings: BaseSettings) -> type[Store]:
    for name, path in STORES.items():
        if settings[name]:
            return cast("type[Store]", load_object(path))
    raise StoreError("Name the job with -s JOBDIR=FOLDER or -s FRONTIER_URL=redis://HOST")


def call_store(reactor: Any, store: Store, function: Callable[..., T], *args: Any) -> Deferred[T]:
    """Make a call on a store, in a thread if it would wait for the network."""
    return execute(function, *args) if store.local else off_reactor(reactor, function, *args)


def off_reactor(reactor: Any, function: Callable[..., T], *args: Any) -> Deferred[T]:
    """Make a slow call in a thread, or at once if the reactor is not running."""
    if getattr(reactor, "running", False):
        return in_thread(reactor, function, *args)
    return execute(function, *args)


class ItemLog:
    """A job's items in the order of their commits, for feeds and exports. None ever changes.

    A crawl gives its own `call`, so that a read waits for the store as long as its commits do.
    """

    def __init__(
        self,
        store: Store,
        reactor: Any,
        is_resumed: bool = False,
        call: Callable[..., Deferred[Any]] | None = None,
    ) -> None:
        #: Whether earlier runs have done some of the job.
        self.is_resumed = is_resumed
        #: Each raises for an item that must not enter the log, as a feed could never write it.
        self.checks: list[Callable[[Any], None]] = []
        self.job_id = store.job_id
        #: Whether only the job's owner can have written the items.
        self.trusted = store.local
        self.folder = store.folder
        self._store = store
        self._reactor = reactor
        self._call = call or self._call_for_a_while

    def read(self, after: int, limit: int) -> Deferred[list[tuple[int, bytes]]]:
        """Up to `limit` items past a position, each with its own. Positions count from 1."""
        return self._call(lambda: self._store.items(after, limit))

    def end(self) -> Deferred[int]:
        """The position of the last item."""
        return self._call(lambda: self._store.status().items)

    def write_note(self, name: str, data: bytes) -> Deferred[None]:
        """Leave a note in the job for `crawlkit job` to read. Empty means absent."""

        def write() -> None:
            if self._store.note(name) != data:
                self._store.write_notes({name: data}, {})

        return self._call(write)

    def _call_for_a_while(self, read: Callable[[], T]) -> Deferred[T]:
        def retrying() -> T:
            give_up = time.monotonic() + READ_TIMEOUT
            while True:
                try:
                    return read()
                except StoreDown as error:
                    if time.monotonic() > give_up:
                        raise StoreError(f"Cannot read {self._store.label}: {error}") from None
                    time.sleep(0.25)

        return call_store(self._reactor, self._store, retrying)
