"""Open a connection along a route: DNS, TCP, a proxy's tunnel, TLS."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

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
from crawlkit.net.versions import Version
from crawlkit.net.writer import write_request

if TYPE_CHECKING:
    from crawlkit.net.socks import SocksHandshake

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

    def open(
        self, route: Route, address_filter: AddressFilter | None, version: Version = Version.HTTP11
    ) -> Deferred[Connection]:
        """A connection that is ready for a request. Cancelling closes whatever was opened."""
        return Deferred.fromCoroutine(self._open(route, address_filter, version))

    async def _open(
        self, route: Route, address_filter: AddressFilter | None, version: Version
    ) -> Connection:
        if route.socks == "socks5":
            connection = await self._reach_by_address(route, address_filter)
        else:
            connection = await self._reach(route, route.site.host, address_filter)
        if route.site.tls:
            connection.certificate = await self._secure(
                connection, route.site, route.verify, version
            )
        return connection

    async def _reach(
        self, route: Route, host: str, address_filter: AddressFilter | None = None
    ) -> Connection:
        """A connection to the site, or to the proxy and on through any tunnel to `host`."""
        connection = await self._dial(route, address_filter)
        if route.proxy and route.proxy.tls:
            await self._secure(connection, route.proxy, None, Version.HTTP11)
        if route.tunnel:
            try:
                if route.socks:
                    from crawlkit.net.socks import SocksHandshake

                    handshake = SocksHandshake(host, route.site.port, route.proxy_authorization)
                    await _SocksTunnel(connection, handshake).opened
                else:
                    await _ConnectTunnel(connection, self._max_head).opened
            except Exception:
                connection.close()
                raise
        return connection

    async def _reach_by_address(
        self, route: Route, address_filter: AddressFilter | None
    ) -> Connection:
        """Ask the proxy for each address of the site in turn."""
        refusals = []
        for address in await self._look_up(route.site.host, address_filter):
            try:
                connection = await self._reach(route, address)
            except TunnelError as error:
                refusals.append(error)
            else:
                connection.address = address
                return connection
        self._resolver.forget(route.site.host)
        raise refusals[0]

    async def _look_up(self, host: str, address_filter: AddressFilter | None) -> Sequence[str]:
        addresses: Sequence[str] = await self._resolver.resolve_later(host)
        # Judging the very addresses to be dialled leaves no room for rebinding.
        return address_filter(host, addresses) if address_filter else addresses

    async def _dial(self, route: Route, address_filter: AddressFilter | None) -> Connection:
        host = route.first_hop.host
        addresses = await self._look_up(host, address_filter)
        try:
            return await _AddressRace(self._reactor, self._pool, route, addresses).connected
        except CancelledError:
            raise
        except Exception:
            self._resolver.forget(host)
            raise

    async def _secure(
        self, connection: Connection, server: Server, verify: bool | None, version: Version
    ) -> Any:
        """Return the certificate of `server`, or close the connection and raise."""
        from crawlkit.net.tls import Handshake

        try:
            handshake = Handshake(connection, server, self._tls(server, verify), version.value)
            connection.tcp.budget = self._budget  # Each step takes half a millisecond.
            self._budget.add(partial(handshake.begin, self._reactor))
            return await handshake.done
        except Exception:
            connection.close()
            raise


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

    def __init__(self, connection: Connection, request: bytes) -> None:
        self._connection = connection
        self.opened: Deferred[None] = Deferred()
        connection.consumer = self
        connection.transport.write(request)

    def _read(self, data: bytes) -> bytes | None:
        """None until the tunnel is open, and then whatever has come through it already."""
        raise NotImplementedError

    def data_received(self, data: bytes) -> None:
        try:
            early = self._read(data)
        except Exception as error:
            self._fail(str(error))
            return
        if early is not None:
            self._connection.consumer = None
            self.opened.callback(None)
            if early:
                self._connection.dataReceived(early)

    def connection_lost(self, reason: BaseException) -> None:
        self._fail("it hung up")

    def _fail(self, why: str) -> None:
        route = self._connection.route
        kind = "SOCKS5" if route.socks else "CONNECT"
        self._connection.close()
        self.opened.errback(
            TunnelError(
                f"Could not open {kind} tunnel with proxy {route.proxy} to {route.site}: {why}"
            )
        )


class _ConnectTunnel(_Tunnel):
    def __init__(self, connection: Connection, max_head: int) -> None:
        self._reader = ReplyReader(self, "CONNECT", max_head)
        site, credentials = str(connection.route.site), connection.route.proxy_authorization
        request = write_request("CONNECT", site, site.encode(), proxy_authorization=credentials)
        super().__init__(connection, request)

    def _read(self, data: bytes) -> bytes | None:
        lines = iter(data.splitlines(keepends=True))
        for line in lines:
            self._reader.feed(line)
            if self._reader.done:  # In TLS the client speaks first, so the rest is the proxy's.
                return b"" if self._connection.route.site.tls else b"".join(lines)
        return None

    def head_received(self, head: Head) -> None:
        if not 200 <= head.status < 300:
            raise TunnelError(f"it answered with status {head.status}")

    def body_received(self, data: bytes) -> None:
        """The reader takes no body after CONNECT."""


class _SocksTunnel(_Tunnel):
    def __init__(self, connection: Connection, handshake: SocksHandshake) -> None:
        self._handshake = handshake
        super().__init__(connection, handshake.greeting)

    def _read(self, data: bytes) -> bytes | None:
        if answer := self._handshake.feed(data):
            self._connection.transport.write(answer)
        return self._handshake.unread if self._handshake.done else None
