"""Open a connection along a route: DNS, TCP, a proxy's tunnel, TLS."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.interfaces import IDelayedCall
from twisted.python.failure import Failure

from crawlkit.http.hosts import AddressFilter
from crawlkit.net import errors
from crawlkit.net.connection import Connection
from crawlkit.net.errors import TunnelError
from crawlkit.net.pool import Pool, is_out_of_files
from crawlkit.net.reader import Head, ReplyReader
from crawlkit.net.resolver import Resolver
from crawlkit.net.route import Route, Server
from crawlkit.net.timers import TimeBudget
from crawlkit.net.transport import connect
from crawlkit.net.writer import write_request

#: Gives the `IOpenSSLClientConnectionCreator` for a server, given its route's `verify`.
TLSPolicy = Callable[[Server, bool | None], Any]
#: Seconds that an address has to itself before the next one is tried beside it (RFC 8305).
ATTEMPT_DELAY = 0.5
#: How often, and for how many seconds each time, a connection waits for a file to come free.
FILE_WAITS, FILE_WAIT = 20, 0.5


class Connector:
    """Make new connections, with sockets from `pool`."""

    def __init__(
        self,
        reactor: Any,
        pool: Pool,
        resolver: Resolver,
        tls: TLSPolicy,
        max_head: int,
        budget: TimeBudget,
    ) -> None:
        self._reactor = reactor
        self._pool = pool
        self._resolver = resolver
        self._tls = tls
        self._max_head = max_head
        self._budget = budget

    def open(self, route: Route, address_filter: AddressFilter | None) -> Deferred[Connection]:
        """A connection that is ready for a request. Cancelling closes whatever was opened."""
        return Deferred.fromCoroutine(self._open(route, address_filter))

    async def _open(self, route: Route, address_filter: AddressFilter | None) -> Connection:
        connection = await self._dial(route, address_filter)
        try:
            if route.proxy and route.proxy.tls:
                await self._secure(connection, route.proxy, None)
            if route.tunnel:
                await _Tunnel(connection, self._max_head).opened
            if route.site.tls:
                connection.certificate = await self._secure(connection, route.site, route.verify)
        except Exception:
            connection.close()
            raise
        return connection

    async def _dial(self, route: Route, address_filter: AddressFilter | None) -> Connection:
        host = route.first_hop.host
        addresses: Sequence[str] = await self._resolver.resolve_later(host)
        if address_filter:  # Judging the very addresses to be dialled leaves no room for rebinding.
            addresses = address_filter(host, addresses)
        try:
            return await _AddressRace(self._reactor, self._pool, route, addresses).connected
        except CancelledError:
            raise
        except Exception:
            self._resolver.forget(host)
            raise

    def _secure(self, connection: Connection, server: Server, verify: bool | None) -> Deferred[Any]:
        from crawlkit.net.tls import Handshake

        handshake = Handshake(connection, server, self._tls(server, verify))
        connection.tcp.budget = self._budget  # Each step takes half a millisecond.
        self._budget.add(partial(handshake.begin, self._reactor))
        return handshake.done


class _AddressRace:
    """Try `addresses` in order; `connected` gives the first connection, or says why none came."""

    def __init__(self, reactor: Any, pool: Pool, route: Route, addresses: Sequence[str]) -> None:
        self._reactor = reactor
        self._pool = pool
        self._route = route
        self._untried = list(addresses)
        self._file_waits = 0
        self._attempts: dict[str, Deferred[Any]] = {}
        self._errors: list[BaseException | None] = []
        self._timer: IDelayedCall | None = None
        self.connected: Deferred[Connection] = Deferred(lambda _: self._cancel_attempts())
        self._try_next()

    def _try_next(self) -> None:
        self._stop_timer()
        address = self._untried.pop(0)
        attempt = self._attempts[address] = self._pool.claim_socket()
        attempt.addCallback(self._connect, address)
        attempt.addCallbacks(partial(self._succeeded, address), partial(self._failed, address))

    def _connect(self, _: object, address: str) -> Deferred[Connection]:
        if self._untried and self._timer is None:
            self._timer = self._reactor.callLater(ATTEMPT_DELAY, self._try_next)
        route = self._route
        connection = Connection(route, address, self._pool.discard)
        destination = (address, route.first_hop.port)
        return connect(self._reactor, connection, destination, route.bind, self._pool.free_socket)

    def _succeeded(self, address: str, connection: Connection) -> None:
        del self._attempts[address]
        self._cancel_attempts()
        self.connected.callback(connection)

    def _failed(self, address: str, failure: Failure) -> None:
        if self._attempts.pop(address, None) is None:
            return
        if is_out_of_files(failure.value) and self._file_waits < FILE_WAITS:
            # The rest of the program has the files, which is no fault of this address.
            self._file_waits += 1
            self._pool.make_room()
            self._untried.insert(0, address)
            self._stop_timer()
            self._timer = self._reactor.callLater(FILE_WAIT, self._try_next)
            return
        self._errors.append(failure.value)
        if self._untried:
            self._try_next()
        elif not self._attempts:
            self.connected.errback(self._error())

    def _error(self) -> Exception:
        route = self._route
        where = f"the proxy {route.proxy}" if route.proxy else route.site
        # The last addresses are often IPv6, whose failure on an IPv4 network says little.
        cause = self._errors[0]
        return errors.cannot_connect(f"Cannot connect to {where}: {cause}", cause)

    def _cancel_attempts(self) -> None:
        self._stop_timer()
        attempts, self._attempts = self._attempts, {}
        for attempt in attempts.values():
            attempt.cancel()

    def _stop_timer(self) -> None:
        if self._timer is not None and self._timer.active():
            self._timer.cancel()
        self._timer = None


class _Tunnel:
    """`opened` fires once `connection` leads through its route's proxy to its site."""

    def __init__(self, connection: Connection, max_head: int) -> None:
        self._connection = connection
        self._reader = ReplyReader(self, "CONNECT", max_head)
        self.opened: Deferred[None] = Deferred()
        route = connection.route
        site = str(route.site)
        connection.consumer = self
        connection.transport.write(
            write_request(
                "CONNECT", site, site.encode(), proxy_authorization=route.proxy_authorization
            )
        )

    def data_received(self, data: bytes) -> None:
        try:
            self._reader.feed(data)
        except Exception as error:
            self._fail(str(error))
        else:
            if self._reader.done:
                self._connection.consumer = None
                self.opened.callback(None)

    def connection_lost(self, reason: BaseException) -> None:
        self._fail("it hung up")

    def head_received(self, head: Head) -> None:
        if not 200 <= head.status < 300:
            raise TunnelError(f"it answered with status {head.status}")

    def body_received(self, data: bytes) -> None:
        """The reader takes no body after CONNECT."""

    def _fail(self, why: str) -> None:
        route = self._connection.route
        self._connection.close()
        self.opened.errback(
            TunnelError(
                f"Could not open CONNECT tunnel with proxy {route.proxy} to {route.site}: {why}"
            )
        )
