"""Send requests over pooled connections, each within its deadline."""

from __future__ import annotations

from math import inf
from typing import Any, Generic, Protocol, TypeVar

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from crawlkit.http.hosts import AddressFilter
from crawlkit.net import errors
from crawlkit.net.connection import Connection
from crawlkit.net.connector import Connector, TLSPolicy
from crawlkit.net.pool import Pool
from crawlkit.net.reader import ReplyReader, Sink
from crawlkit.net.resolver import Resolver
from crawlkit.net.route import Route
from crawlkit.net.timers import Deadlines, TimeBudget

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

# RFC 9110, section 9.2.2: sending one of these twice does no more than sending it once.
_IDEMPOTENT = frozenset(["GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"])
#: With more exchanges than this under way, replies wait their turn to be read.
BUSY_EXCHANGES = 100


class Producer(Protocol):
    """Brings a reply. Either method may be called at any time, even after the reply has ended."""

    def pauseProducing(self) -> None:
        """Stop reading from the peer. What has been read already may still be handed over."""

    def resumeProducing(self) -> None: ...


class Receiver(Sink, Protocol[T_co]):
    """Takes one reply as it comes, and makes the result of the exchange."""

    #: Seconds for the whole exchange, from DNS to the last byte; 0 for no limit.
    timeout: float

    def attach(self, producer: Producer) -> None:
        """Learn, before the head comes, what to pause if the body comes too fast."""

    def timed_out(self) -> Exception:
        """The error for a missed deadline."""

    def finish(self, error: BaseException | None, ip_address: Any, certificate: Any) -> T_co:
        """Return the result or raise. `error` is what cut the exchange short, if anything did."""


class Client:
    """An HTTP/1.1 client with its own connections, which `close` releases."""

    def __init__(
        self,
        reactor: Any,
        resolver: Resolver,
        tls: TLSPolicy,
        max_head: int,
        max_sockets: int | None = None,
    ) -> None:
        self.reactor = reactor
        self.max_head = max_head
        self.pool = Pool(reactor, max_sockets)
        #: For handshakes and replies, since hundreds of servers may answer in one turn.
        self.read_budget = TimeBudget(reactor)
        self.connector = Connector(reactor, self.pool, resolver, tls, max_head, self.read_budget)
        self.deadlines: Deadlines[_Exchange[Any]] = Deadlines(reactor, _Exchange.expire)
        # A turn's requests leave together. Spread among callbacks, the system calls cost more.
        self._send_budget = TimeBudget(reactor)
        self._closed = False

    def send(
        self,
        route: Route,
        method: str,
        message: bytes,
        receiver: Receiver[T],
        address_filter: AddressFilter | None = None,
    ) -> Deferred[T]:
        """Send `message`, a whole request. It goes only to an address that the filter passes."""
        if self._closed:
            raise errors.DownloadCancelledError("The downloader has been closed")
        exchange = _Exchange(self, route, method, message, receiver, address_filter)
        result = exchange.result = Deferred(exchange.cancel)
        self.deadlines.add(exchange, self.reactor.seconds() + (receiver.timeout or inf))
        receiver.attach(exchange)
        self._send_budget.add(exchange.start)
        return result

    def close(self) -> Deferred[None]:
        """Cancel what is under way, and wait until no socket is left."""
        self._closed = True
        self._send_budget.clear()
        # Newest first, so that no socket is handed to an exchange that is about to be cancelled.
        for exchange in reversed(self.deadlines.clear()):
            exchange.cancel()
        return self.pool.close().addCallback(lambda _: self.read_budget.clear())


class _Exchange(Generic[T]):
    """One request and its reply. It is over when `result` is None."""

    __slots__ = (
        "_address_filter",
        "_client",
        "_connection",
        "_may_resend",
        "_message",
        "_method",
        "_opening",
        "_paused",
        "_reader",
        "_receiver",
        "_route",
        "result",
    )
    result: Deferred[T] | None

    def __init__(
        self,
        client: Client,
        route: Route,
        method: str,
        message: bytes,
        receiver: Receiver[T],
        address_filter: AddressFilter | None,
    ) -> None:
        self._client = client
        self._route = route
        self._method = method
        self._message = message
        self._receiver = receiver
        self._address_filter = address_filter
        self._opening: Deferred[Any] | None = None
        self._connection: Connection | None = None
        self._paused = False

    def start(self) -> None:
        if self.result is not None:
            try:
                self._find_connection()
            except Exception as error:  # It must not strand the requests that leave with this one.
                self._finish(error)

    def _find_connection(self) -> None:
        connection = self._client.pool.take(self._route)
        idempotent = self._method in _IDEMPOTENT
        if connection is None:
            self._open()
        elif (self._address_filter and not self._passes(self._address_filter, connection)) or not (
            idempotent or connection.tcp.has_no_input()
        ):
            connection.close()
            self._open()
        else:
            self._begin(connection, may_resend=idempotent)

    def _passes(self, address_filter: AddressFilter, connection: Connection) -> bool:
        try:
            return bool(address_filter(self._route.first_hop.host, [connection.address]))
        except Exception:  # The host may have other addresses. If not, opening will say so.
            return False

    def _open(self) -> None:
        self._opening = self._client.connector.open(self._route, self._address_filter)
        self._opening.addCallback(self._begin).addErrback(self._cannot_open)

    def _begin(self, connection: Connection, may_resend: bool = False) -> None:
        self._opening = None
        self._may_resend = may_resend
        self._reader = ReplyReader(self._receiver, self._method, self._client.max_head)
        self._connection = connection
        connection.consumer = self
        if len(self._client.deadlines) > BUSY_EXCHANGES:
            connection.tcp.budget = self._client.read_budget
        connection.transport.write(self._message)

    def data_received(self, data: bytes) -> None:
        reader = self._reader
        try:
            reader.feed(data)
        except Exception as error:
            self._resend_or_fail(error)
        else:
            if reader.done:
                self._finish(None)

    def connection_lost(self, reason: BaseException) -> None:
        try:
            self._reader.end(reason)
        except Exception as error:
            self._resend_or_fail(error)
        else:
            self._finish(None)

    def pauseProducing(self) -> None:
        if self._connection is not None and not self._paused:
            self._paused = True
            self._connection.tcp.transport.pauseProducing()

    def resumeProducing(self) -> None:
        if self._connection is not None and self._paused:
            self._paused = False
            self._connection.tcp.transport.resumeProducing()

    def expire(self) -> None:
        self._finish(self._receiver.timed_out())

    def cancel(self, _: object = None) -> None:
        self._finish(errors.DownloadCancelledError("The download was cancelled"))

    def _cannot_open(self, failure: Failure) -> None:
        self._finish(failure.value)

    def _resend_or_fail(self, error: Exception) -> None:
        if self._may_resend and self._connection and not self._reader.started:
            # The server had given up this idle connection, or was still adding to its last reply.
            self._connection.close()
            self._connection = None
            self._open()
        else:
            self._finish(error)

    def _finish(self, error: BaseException | None) -> None:
        result, self.result = self.result, None
        if result is None:
            return
        client = self._client
        client.deadlines.remove(self)
        if self._opening is not None:
            self._opening.cancel()
        if self._paused:
            self.resumeProducing()
        connection, self._connection = self._connection, None
        address = certificate = None
        if connection is not None:
            address, certificate = connection.ip_address, connection.certificate
            if error is None and self._reader.reusable and not connection.tcp.backlogged:
                connection.consumer = connection.tcp.budget = None
                client.pool.put(connection)
            else:
                connection.close()
        try:
            value = self._receiver.finish(error, address, certificate)
        except Exception:
            result.errback()
        else:
            result.callback(value)
