"""Connect to whichever of a host's addresses answers first."""

from __future__ import annotations

import errno
from collections.abc import Sequence
from functools import partial
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IDelayedCall
from twisted.python.failure import Failure

from crawlkit.net import errors
from crawlkit.net.connection import Connection
from crawlkit.net.pool import Pool
from crawlkit.net.route import Route
from crawlkit.net.wire import connect

#: Seconds that an address has to itself before the next one is tried beside it (RFC 8305).
HEAD_START = 0.5


class Dialing:
    """Try `addresses` in order; `connected` gives the first connection, or says why none came."""

    def __init__(self, reactor: Any, pool: Pool, route: Route, addresses: Sequence[str]) -> None:
        self._reactor = reactor
        self._pool = pool
        self._route = route
        self._untried = list(addresses)
        self._attempts: dict[str, Deferred[Any]] = {}
        self._problems: list[BaseException | None] = []
        self._timer: IDelayedCall | None = None
        self.connected: Deferred[Connection] = Deferred(lambda _: self._give_up_the_rest())
        self._try_next()

    def _try_next(self) -> None:
        self._stop_timer()
        address = self._untried.pop(0)
        attempt = self._attempts[address] = self._pool.claim_socket()
        attempt.addCallback(self._connect, address)
        attempt.addCallbacks(partial(self._won, address), partial(self._lost, address))

    def _connect(self, _: object, address: str) -> Deferred[Connection]:
        if self._untried and self._timer is None:
            self._timer = self._reactor.callLater(HEAD_START, self._try_next)
        route = self._route
        connection = Connection(route, address, self._pool.discard)
        destination = (address, route.first_hop.port)
        return connect(self._reactor, connection, destination, route.bind, self._pool.free_socket)

    def _won(self, address: str, connection: Connection) -> None:
        del self._attempts[address]
        self._give_up_the_rest()
        self.connected.callback(connection)

    def _lost(self, address: str, failure: Failure) -> None:
        if self._attempts.pop(address, None) is None:
            return
        self._problems.append(failure.value)
        if getattr(failure.value, "osError", None) == errno.EMFILE:
            self._pool.shed()  # The rest of the program has the files; make room for a retry.
        if self._untried:
            self._try_next()
        elif not self._attempts:
            self.connected.errback(self._explain())

    def _explain(self) -> Exception:
        route = self._route
        where = f"the proxy {route.proxy}" if route.proxy else route.site
        # The last addresses are often IPv6, whose failure on an IPv4 network says little.
        problem = self._problems[0]
        return errors.cannot_connect(f"Cannot connect to {where}: {problem}", problem)

    def _give_up_the_rest(self) -> None:
        self._stop_timer()
        attempts, self._attempts = self._attempts, {}
        for attempt in attempts.values():
            attempt.cancel()

    def _stop_timer(self) -> None:
        if self._timer is not None and self._timer.active():
            self._timer.cancel()
        self._timer = None
