"""One connection to a site or a proxy."""

from __future__ import annotations

import typing
from collections.abc import Callable
from functools import lru_cache
from ipaddress import ip_address
from typing import TYPE_CHECKING, Any

from twisted.internet.error import ConnectionLost
from twisted.internet.interfaces import IHandshakeListener
from twisted.internet.protocol import Protocol, connectionDone
from twisted.python.failure import Failure
from zope.interface import implementer

from crawlkit.net.route import Route
from crawlkit.net.transport import SocketTransport

if TYPE_CHECKING:
    from crawlkit.net.http2 import Session


#: Equal addresses are then one object, which makes them quick to look up.
_parse_address = lru_cache(ip_address)


class Consumer(typing.Protocol):
    """Whatever is using a connection now."""

    def data_received(self, data: bytes) -> None: ...

    def connection_lost(self, reason: BaseException) -> None: ...


@implementer(IHandshakeListener)
class Connection(Protocol):
    """Pass what arrives to `consumer`. `on_end` is called once the connection is of no more use."""

    transport: Any  # `tcp`, or the topmost TLS layer over it.
    tcp: SocketTransport

    def __init__(self, route: Route, address: str, on_end: Callable[[Connection], object]) -> None:
        self.route = route
        #: The address that the private-address rule judges: the site's, if it is known.
        self.address = address
        self.ip_address = _parse_address(address)
        #: The site's `twisted.internet.ssl.Certificate`, over TLS.
        self.certificate: Any = None
        #: The protocol that the site chose by ALPN, if any.
        self.protocol = b""
        self.consumer: Consumer | None = None
        #: The consumer, if the connection speaks HTTP/2.
        self.session: Session | None = None
        #: Called before the next bytes are passed on.
        self.on_data: Callable[[], object] | None = None
        self.on_handshake: Callable[[], object] | None = None
        self.is_open = True
        self._on_end = on_end

    def connectionMade(self) -> None:
        if isinstance(self.transport, SocketTransport):
            self.tcp = self.transport

    def handshakeCompleted(self) -> None:
        notify, self.on_handshake = self.on_handshake, None
        if notify:
            notify()

    def dataReceived(self, data: bytes) -> None:
        if self.on_data is not None:
            notify, self.on_data = self.on_data, None
            notify()
        if self.consumer is None:
            self.close()  # These bytes answer no request, and would spoil the next reply.
        else:
            self.consumer.data_received(data)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        consumer = self._end()
        if consumer is not None:
            # Many servers hang up with no TLS close_notify. Browsers go by how TCP ended.
            cause = self.tcp.end if isinstance(reason.value, ConnectionLost) else reason.value
            consumer.connection_lost(cause or ConnectionLost())

    def close(self) -> None:
        """Hang up, without waiting for the peer. The consumer hears no more."""
        if self.is_open:
            self._end()
            if self.transport is not self.tcp:
                self.transport.loseConnection()
            self.tcp.loseConnection()

    def _end(self) -> Consumer | None:
        consumer, self.consumer, self.on_handshake = self.consumer, None, None
        self.session = self.on_data = None
        self.is_open = False
        self._on_end(self)
        return consumer
