"""Open a connection along a route: DNS, TCP, a proxy's tunnel, TLS."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from twisted.internet.defer import CancelledError, Deferred

from crawlkit.http.hosts import AddressFilter
from crawlkit.net.connection import Connection
from crawlkit.net.dialing import Dialing
from crawlkit.net.pool import Pool
from crawlkit.net.ration import Ration
from crawlkit.net.resolver import Resolver
from crawlkit.net.route import Route, Server
from crawlkit.net.tunnel import Tunneling

#: Gives the `IOpenSSLClientConnectionCreator` for a server, given its route's `verify`.
TLSPolicy = Callable[[Server, bool | None], Any]


class Opener:
    """Make new connections, with sockets from `pool`."""

    def __init__(
        self,
        reactor: Any,
        pool: Pool,
        resolver: Resolver,
        tls: TLSPolicy,
        max_head: int,
        ration: Ration,
    ) -> None:
        self._reactor = reactor
        self._pool = pool
        self._resolver = resolver
        self._tls = tls
        self._max_head = max_head
        self._ration = ration

    def open(self, route: Route, address_filter: AddressFilter | None) -> Deferred[Connection]:
        """A connection that is ready for a request. Cancelling closes whatever was opened."""
        return Deferred.fromCoroutine(self._open(route, address_filter))

    async def _open(self, route: Route, address_filter: AddressFilter | None) -> Connection:
        connection = await self._dial(route, address_filter)
        try:
            if route.proxy and route.proxy.tls:
                await self._secure(connection, route.proxy, None)
            if route.tunnel:
                await Tunneling(connection, self._max_head).opened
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
            return await Dialing(self._reactor, self._pool, route, addresses).connected
        except CancelledError:
            raise
        except Exception:
            self._resolver.forget(host)
            raise

    def _secure(self, connection: Connection, server: Server, verify: bool | None) -> Deferred[Any]:
        from crawlkit.net.tls import Handshake

        handshake = Handshake(connection, server, self._tls(server, verify))
        connection.wire.ration = self._ration  # Each step takes half a millisecond.
        self._ration.add(partial(handshake.begin, self._reactor))
        return handshake.done
