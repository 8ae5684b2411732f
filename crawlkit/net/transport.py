"""The lowest layer of a connection: one TCP socket."""

from __future__ import annotations

import socket
from collections.abc import Callable
from typing import Any, TypeVar

from twisted.internet.defer import Deferred
from twisted.internet.protocol import ClientFactory, Protocol, connectionDone
from twisted.python.failure import Failure

from crawlkit.net.timers import TimeBudget
from crawlkit.utils.reactor import skip_logging_context

P = TypeVar("P", bound=Protocol)


class SocketTransport(Protocol):
    """A transport for `wrappedProtocol`, which may be swapped for a TLS layer at any time.

    It writes straight to the socket while it can. Twisted would first wait for the socket to
    be writable, which costs two more system calls for every request.
    """

    transport: Any

    def __init__(self, protocol: Protocol, on_open: Callable[[], object]) -> None:
        self.wrappedProtocol = protocol
        self._on_open = on_open
        self._socket: socket.socket | None = None
        #: Whether some bytes were left for Twisted to send later.
        self.backlogged = False
        self.aborted = False
        #: Why the socket closed, as TCP saw it.
        self.end: BaseException | None = None
        #: While this is set, what arrives waits its turn there.
        self.budget: TimeBudget | None = None
        self._held = b""

    def connectionMade(self) -> None:
        if hasattr(self.transport, "getHandle"):  # A transport in memory has no socket.
            self.transport.setTcpNoDelay(True)
            handle = self.transport.getHandle()
            self._socket = None if handle.getblocking() else handle
            skip_logging_context(self.transport)
        self.wrappedProtocol.makeConnection(self)
        self._on_open()

    def dataReceived(self, data: bytes) -> None:
        if self.budget is None:
            self.wrappedProtocol.dataReceived(data)
        elif self._held:  # Holding more would let a fast sender fill the memory.
            self._held += data
            self._deliver()
        else:
            self._held = data
            self.budget.add(self._deliver)

    def _deliver(self) -> None:
        data, self._held = self._held, b""
        if data:
            self.wrappedProtocol.dataReceived(data)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self._socket = None
        self.end = reason.value
        self._deliver()
        self.wrappedProtocol.connectionLost(reason)
        del self.wrappedProtocol  # With no cycle left, memory is freed at once.

    def write(self, data: bytes) -> None:
        if self._socket is not None:
            try:
                data = data[self._socket.send(data) :]
            except OSError:
                pass  # Twisted's own attempt will wait for room, or report the error.
            else:
                if not data:
                    return
            self._socket = None
            self.backlogged = True
        self.transport.write(data)

    def has_no_input(self) -> bool:
        """Whether nothing, not even the peer's hang-up, is waiting to be read."""
        if self._socket is None:
            return True
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def loseConnection(self) -> None:
        if self.backlogged:  # A peer that has stopped reading would hold the socket for ever.
            self.transport.abortConnection()
        elif self.end is None:
            self.transport.loseConnection()

    def abortConnection(self) -> None:
        self._socket, self.aborted = None, True
        self.transport.abortConnection()

    def getPeer(self) -> Any:
        return self.transport.getPeer()

    def getHost(self) -> Any:
        return self.transport.getHost()


class _Attempt(ClientFactory):
    noisy = False

    def __init__(self, protocol: Protocol, on_close: Callable[[], object]) -> None:
        self._protocol = protocol
        self._on_close: Callable[[], object] | None = on_close
        self.connector: Any = None
        self.connected: Deferred[Any] = Deferred(self._cancel)

    def buildProtocol(self, addr: Any) -> SocketTransport:
        return SocketTransport(self._protocol, lambda: self.connected.callback(self._protocol))

    def clientConnectionFailed(self, connector: Any, reason: Failure) -> None:
        self._closed()
        self.connected.errback(reason)

    def clientConnectionLost(self, connector: Any, reason: Failure) -> None:
        self._closed()

    def _cancel(self, _: object) -> None:
        self.connector.stopConnecting()
        self._closed()

    def _closed(self) -> None:
        on_close, self._on_close, self.connector = self._on_close, None, None
        if on_close:
            on_close()


def connect(
    reactor: Any,
    protocol: P,
    destination: tuple[str, int],
    bind: tuple[str, int] | None,
    on_close: Callable[[], object],
) -> Deferred[P]:
    """Connect `protocol` through a SocketTransport, and call `on_close` when it has closed."""
    attempt = _Attempt(protocol, on_close)
    try:
        attempt.connector = reactor.connectTCP(*destination, attempt, None, bind)
    except Exception:
        attempt.clientConnectionFailed(None, Failure())
    return attempt.connected
