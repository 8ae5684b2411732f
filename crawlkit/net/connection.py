"""One connection to a site or a proxy, which carries one exchange at a time."""

from __future__ import annotations

import typing
from collections.abc import Callable
from ipaddress import ip_address
from typing import Any

from twisted.internet.error import ConnectionLost
from twisted.internet.interfaces import IHandshakeListener
from twisted.internet.protocol import Protocol, connectionDone
from twisted.python.failure import Failure
from zope.interface import implementer

from crawlkit.net.route import Route
from crawlkit.net.wire import Wire


class User(typing.Protocol):
    """Whatever is using a connection now."""

    def data_received(self, data: bytes) -> None: ...

    def connection_lost(self, reason: BaseException) -> None: ...


@implementer(IHandshakeListener)
class Connection(Protocol):
    """Pass what arrives to `user`. `on_end` is told as soon as the connection is of no more use."""

    transport: Any  # The wire, or the topmost TLS layer over it.
    wire: Wire

    def __init__(self, route: Route, address: str, on_end: Callable[[Connection], object]) -> None:
        self.route = route
        self.address = address
        self.ip_address = ip_address(address)
        #: The site's `twisted.internet.ssl.Certificate`, over TLS.
        self.certificate: Any = None
        self.user: User | None = None
        self.on_handshake: Callable[[], object] | None = None
        self.is_open = True
        self._on_end = on_end

    def connectionMade(self) -> None:
        if isinstance(self.transport, Wire):
            self.wire = self.transport

    def handshakeCompleted(self) -> None:
        notify, self.on_handshake = self.on_handshake, None
        if notify:
            notify()

    def dataReceived(self, data: bytes) -> None:
        if self.user is None:
            self.close()  # These bytes answer no request, and would spoil the next reply.
        else:
            self.user.data_received(data)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        user = self._end()
        if user is not None:
            # Many servers hang up with no TLS farewell. Browsers go by how TCP ended.
            cause = self.wire.end if isinstance(reason.value, ConnectionLost) else reason.value
            user.connection_lost(cause or ConnectionLost())

    def close(self) -> None:
        """Hang up, without waiting for the peer. The user hears no more."""
        if self.is_open:
            self._end()
            if self.transport is not self.wire:
                self.transport.loseConnection()
            self.wire.loseConnection()

    def _end(self) -> User | None:
        user, self.user, self.on_handshake = self.user, None, None
        self.is_open = False
        self._on_end(self)
        return user
