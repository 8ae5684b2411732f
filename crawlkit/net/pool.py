"""Keep connections alive between requests, and sockets within the process's file limit."""

from __future__ import annotations

import errno
import sys
from collections import OrderedDict
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from twisted.internet.defer import Deferred, DeferredSemaphore
from twisted.internet.interfaces import IReactorTime

from crawlkit.net.connection import Connection
from crawlkit.net.route import Route
from crawlkit.utils.defer import Event

MAX_IDLE = 2048
#: Routers drop quiet connections without a word, and a request sent into one would just hang.
MAX_IDLE_SECONDS = 60
#: Idle connections that are closed in one turn when the crawl ends.
CLOSED_AT_ONCE = 50


def socket_allowance() -> int:
    """The sockets that all crawls may hold, leaving some files for feeds, jobs and the program."""
    if sys.platform == "win32":
        return 448  # select() takes 512 there.
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY:
        return 1 << 20
    return max(1, limit - max(32, limit // 8))


def concurrency_allowance() -> int:
    """The most requests worth having in flight.

    With no sockets to spare, each new connection would evict one that is about to be used again.
    """
    return max(1, socket_allowance() * 7 // 8)


def is_out_of_files(error: object) -> bool:
    """Whether `error` says that the process or the system can open no more files."""
    number = getattr(error, "osError", None) or getattr(error, "errno", None)
    return number in (errno.EMFILE, errno.ENFILE)


class Sockets(DeferredSemaphore):
    """The right to open so many sockets, for any number of pools."""

    def __init__(self, tokens: int) -> None:
        super().__init__(tokens)
        self.pools: WeakSet[Pool] = WeakSet()


_sockets_of_reactor: WeakKeyDictionary[Any, Sockets] = WeakKeyDictionary()


def _shared_sockets(reactor: Any) -> Sockets:
    """The file limit is the process's, so all the crawls on its reactor draw on one allowance."""
    sockets = _sockets_of_reactor.get(reactor)
    if sockets is None or not sockets.pools:
        sockets = _sockets_of_reactor[reactor] = Sockets(socket_allowance())
    return sockets


class Pool:
    """Idle connections by route. The longest idle gives way when its socket is needed."""

    def __init__(self, clock: IReactorTime, max_sockets: int | None = None) -> None:
        self._clock = clock
        self._sockets = Sockets(max_sockets) if max_sockets else _shared_sockets(clock)
        self._sockets.pools.add(self)
        self._held = 0
        self._by_route: dict[Route, list[Connection]] = {}
        self._idle_since: OrderedDict[Connection, float] = OrderedDict()
        self._closed: Event | None = None
        self._close_timer: Any = None

    def take(self, route: Route) -> Connection | None:
        """The most recently used idle connection on `route`, if there is one."""
        idle = self._by_route.get(route)
        if not idle:
            return None
        connection = idle.pop()
        if not idle:
            del self._by_route[route]
        if self._clock.seconds() - self._idle_since.pop(connection) <= MAX_IDLE_SECONDS:
            return connection
        for stale in [connection, *idle]:
            stale.close()
        return None

    def put(self, connection: Connection) -> None:
        """Keep `connection` for another request, if it may be and nobody waits for a socket."""
        if self._closed or self._sockets.waiting or not connection.route.allows_reuse:
            connection.close()
            return
        self._by_route.setdefault(connection.route, []).append(connection)
        self._idle_since[connection] = self._clock.seconds()
        if len(self._idle_since) > MAX_IDLE:
            self.evict(1)

    def discard(self, connection: Connection) -> None:
        if self._idle_since.pop(connection, None) is not None:
            idle = self._by_route[connection.route]
            idle.remove(connection)
            if not idle:
                del self._by_route[connection.route]

    def claim_socket(self) -> Deferred[Any]:
        """Wait for the right to open a socket, which `free_socket` gives back."""
        claim = self._sockets.acquire().addCallback(self._claimed)
        if not claim.called:
            max(self._sockets.pools, key=lambda pool: len(pool._idle_since), default=self).evict(1)
        return claim

    def _claimed(self, _: object) -> None:
        self._held += 1

    def make_room(self) -> None:
        """Close the idle connections of every crawl, as the program has run out of files."""
        for pool in list(self._sockets.pools):
            pool.evict()

    def evict(self, count: int = MAX_IDLE) -> None:
        """Close up to `count` idle connections, the longest idle first."""
        for _ in range(min(count, len(self._idle_since))):
            next(iter(self._idle_since)).close()

    def free_socket(self) -> None:
        self._held -= 1
        self._sockets.release()
        self._check_closed()

    def close(self) -> Deferred[None]:
        """Close the idle connections, and wait until every socket is gone."""
        self._closed = self._closed or Event()
        self._close_idle()
        return self._closed.wait()

    def _close_idle(self) -> None:
        self.evict(CLOSED_AT_ONCE)
        if self._idle_since:
            self._close_timer = self._clock.callLater(0, self._close_idle)
        self._check_closed()

    def _check_closed(self) -> None:
        if self._closed and not self._held:
            self._sockets.pools.discard(self)
            if self._close_timer is not None and self._close_timer.active():
                self._close_timer.cancel()
            self._closed.fire()
