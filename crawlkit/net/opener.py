"""Open a connection along a route: DNS, TCP, a proxy's tunnel, TLS."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from twisted.internet.defer import CancelledError, Deferred

from crawlkit.exceptions import UnsafeRequestError
from crawlkit.net.addresses import is_public
from crawlkit.net.connection import Connection
from crawlkit.net.dialing import Dialing
from crawlkit.net.pool import Pool
from crawlkit.net.ration import Ration
from crawlkit.net.resolver import Resolver
from crawlkit.net.route import Route, Server
from crawlkit.net.tunnel import Tunneling

#: Gives the `IOpenSSLClientConnectionCreator` for a server, given its route's `verify`.
TLSPolicy = Callable[[Server, bool | None], Any]


def public_addresses(host: str, addresses: Sequence[str]) -> list[str]:
    """Those of `addresses` that a public page may lead to; an error if that leaves none."""
    public = [address for address in addresses if is_public(address)]
    if addresses and not public:
        raise UnsafeRequestError(
            f"A public page led to {host}, which has the private address {addresses[0]}. To allow "
            "that, name the host in allowed_domains or set DOWNLOAD_ALLOW_PRIVATE_ADDRESSES."
        )
    return public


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

    def open(self, route: Route, public_only: bool) -> Deferred[Connection]:
        """A connection that is ready for a request. Cancelling closes whatever was opened."""
        return Deferred.fromCoroutine(self._open(route, public_only))

    async def _open(self, route: Route, public_only: bool) -> Connection:
        connection = await self._dial(route, public_only)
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

    async def _dial(self, route: Route, public_only: bool) -> Connection:
        host = route.first_hop.host
        addresses = await self._resolver.resolve_later(host)
        if public_only:  # Judging the very addresses to be dialled leaves no room for rebinding.
            addresses = public_addresses(host, addresses)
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
