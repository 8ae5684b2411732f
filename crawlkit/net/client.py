"""Send requests over pooled connections, each within its deadline."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from crawlkit.http.hosts import AddressFilter
from crawlkit.net import errors
from crawlkit.net.connection import Connection
from crawlkit.net.connector import Connector, TLSPolicy
from crawlkit.net.pool import Pool
from crawlkit.net.reader import Head, ReplyReader, Sink
from crawlkit.net.resolver import Resolver
from crawlkit.net.route import Route
from crawlkit.net.timers import Deadlines, TimeBudget
from crawlkit.net.versions import Version, refuses_http11, starts_http2
from crawlkit.utils.datatypes import LocalCache

if TYPE_CHECKING:
    from crawlkit.net.http2 import Stream

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

# RFC 9110, section 9.2.2: sending one of these twice does no more than sending it once.
_IDEMPOTENT = frozenset(["GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"])
#: With more exchanges than this under way, a turn's replies are all read before any is handed on.
FEW_EXCHANGES = 8
#: With more than this, replies also wait their turn to be read.
BUSY_EXCHANGES = 100
#: How often a request that a server has turned away is sent again, before it fails.
MAX_RESENDS = 5
#: The routes whose version of HTTP is remembered.
MAX_VERSIONS = 10_000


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
    """An HTTP client with its own connections, which `close` releases."""

    def __init__(
        self,
        reactor: Any,
        resolver: Resolver,
        tls: TLSPolicy,
        max_head: int,
        max_sockets: int | None = None,
        prefers_http2: bool = False,
    ) -> None:
        self.reactor = reactor
        self.max_head = max_head
        self.pool = Pool(reactor, max_sockets)
        #: For handshakes and replies, since hundreds of servers may answer in one turn.
        self.read_budget = TimeBudget(reactor)
        self.connector = Connector(reactor, self.pool, resolver, tls, max_head, self.read_budget)
        self.deadlines: Deadlines[_Exchange[Any]] = Deadlines(reactor, _Exchange.expire)
        # A turn's requests leave together. Spread among callbacks, the system calls cost more.
        self.send_budget = TimeBudget(reactor)
        self.prefers_http2 = prefers_http2
        #: What has been learned of the sites that do not get the usual version.
        self.versions: LocalCache[Route, Version] = LocalCache(MAX_VERSIONS)
        #: The HTTP/2 connections that are in use, and have room for more. Idle ones are pooled.
        self.shared: dict[Route, Connection] = {}
        #: The exchanges that wait to see if the connection being opened can be shared.
        self.waiting: dict[Route, list[_Exchange[Any]]] = {}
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
        self.send_budget.add(exchange.start)
        return result

    def close(self) -> Deferred[None]:
        """Cancel what is under way, and wait until no socket is left."""
        self._closed = True
        # Newest first, so that no socket is handed to an exchange that is about to be cancelled.
        for exchange in reversed(self.deadlines.clear()):
            exchange.cancel()
        self.send_budget.clear()
        return self.pool.close().addCallback(lambda _: self.read_budget.clear())

    def withdraw(self, connection: Connection, version: Version | None = None) -> None:
        if self.shared.get(connection.route) is connection:
            del self.shared[connection.route]
        if version:
            self.versions[connection.route] = version

    def rest(self, connection: Connection) -> None:
        self.withdraw(connection)
        self.pool.put(connection)


class _VersionRefusedError(Exception):
    """The reply objects to HTTP/1.1."""


class _Exchange(Generic[T]):
    """One request and its reply. It is over when `result` is None."""

    __slots__ = (
        "_address_filter",
        "_client",
        "_connection",
        "_has_company",
        "_is_first_contact",
        "_may_resend",
        "_message",
        "_method",
        "_opening",
        "_paused",
        "_reader",
        "_receiver",
        "_resends",
        "_route",
        "_stream",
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
        self._stream: Stream | None = None
        self._resends = 0
        self._paused = self._is_first_contact = False

    def start(self) -> None:
        if self.result is not None:
            try:
                self._find_connection()
            except Exception as error:  # It must not strand the requests that leave with this one.
                self.finish(error)

    def _find_connection(self) -> None:
        client = self._client
        shared = client.shared.get(self._route) if client.shared else None
        connection = shared or client.pool.take(self._route)
        idempotent = self._method in _IDEMPOTENT
        if connection is None:
            self._open()
        elif (self._address_filter and not self._passes(self._address_filter, connection)) or not (
            idempotent or shared or connection.tcp.has_no_input()
        ):
            if not shared:
                connection.close()
            self._open()
        else:
            self._begin(connection, may_resend=idempotent)

    def _passes(self, address_filter: AddressFilter, connection: Connection) -> bool:
        try:
            return bool(address_filter(self._route.site.host, [connection.address]))
        except Exception:  # The host may have other addresses. If not, opening will say so.
            return False

    def _open(self) -> None:
        client, route = self._client, self._route
        known = client.versions.get(route)
        offers_both = client.prefers_http2 and route.site.tls
        version = known or (Version.EITHER if offers_both else Version.HTTP11)
        self._is_first_contact = route.site.tls and not (known or offers_both)
        if version is not Version.HTTP11 and route in client.waiting:
            client.waiting[route].append(self)
            return
        opening = self._opening = client.connector.open(route, self._address_filter, version)
        if version is not Version.HTTP11:
            client.waiting[route] = []
            opening.addBoth(self._wake_the_waiting)
        opening.addCallback(self._opened, version).addErrback(self._cannot_open)

    def _wake_the_waiting(self, result: Any) -> Any:
        for exchange in self._client.waiting.pop(self._route):
            self._client.send_budget.add(exchange.start)
        return result

    def _opened(self, connection: Connection, version: Version) -> None:
        self._opening = None
        if connection.protocol == b"h2" or version is Version.HTTP2:
            from crawlkit.net.http2 import Session

            Session(self._client, connection)
        elif version is Version.EITHER:
            self._client.versions[self._route] = Version.HTTP11
        self._begin(connection)

    def _begin(self, connection: Connection, may_resend: bool = False) -> None:
        self._connection = connection
        under_way = len(self._client.deadlines)
        self._has_company = under_way > FEW_EXCHANGES
        if under_way > BUSY_EXCHANGES:
            connection.tcp.budget = self._client.read_budget
        if connection.session is not None:
            self._client.shared[self._route] = connection
            self._stream = connection.session.open(
                self, self._receiver, self._message, self._method in _IDEMPOTENT
            )
            return
        self._may_resend = may_resend
        sink = self if self._is_first_contact else self._receiver
        self._reader = ReplyReader(sink, self._method, self._client.max_head)
        connection.consumer = self
        connection.transport.write(self._message)

    def head_received(self, head: Head) -> None:
        if refuses_http11(head):
            raise _VersionRefusedError
        self._receiver.head_received(head)

    def body_received(self, data: bytes) -> None:
        self._receiver.body_received(data)

    def data_received(self, data: bytes) -> None:
        reader = self._reader
        try:
            reader.feed(data)
        except Exception as error:
            self._resend_or_fail(error)
        else:
            if reader.done and self._has_company:
                self._client.read_budget.add(self.finish)
            elif reader.done:
                self.finish(None)

    def connection_lost(self, reason: BaseException) -> None:
        try:
            self._reader.end(reason)
        except Exception as error:
            self._resend_or_fail(error)
        else:
            self.finish(None)

    def pauseProducing(self) -> None:
        if self._connection is not None and not self._paused:
            self._paused = True
            (self._stream or self._connection.tcp.transport).pauseProducing()

    def resumeProducing(self) -> None:
        if self._connection is not None and self._paused:
            self._paused = False
            (self._stream or self._connection.tcp.transport).resumeProducing()

    def expire(self) -> None:
        self._give_up(self._receiver.timed_out())

    def cancel(self, _: object = None) -> None:
        self._give_up(errors.DownloadCancelledError("The download was cancelled"))

    def _give_up(self, error: Exception) -> None:
        if self._stream is not None:
            self._stream.session.cancel(self._stream)
        self.finish(error)

    def _cannot_open(self, failure: Failure) -> None:
        self._opening = None
        if self._is_first_contact and self.result and errors.is_no_reply(failure.value):
            self._switch(Version.EITHER, failure.value)  # The handshake may have wanted HTTP/2.
        else:
            self.finish(failure.value)

    def _resend_or_fail(self, error: Exception) -> None:
        route, connection = self._route, self._connection
        if connection is None:
            return
        if self._may_resend and not self._reader.started:
            # The server had given up this idle connection, or was still adding to its last reply.
            connection.close()
            self._connection = None
            self._open()
        elif starts_http2(self._reader.stray) and (route.tunnel or not route.proxy):
            self._switch(Version.HTTP2, error)
        elif isinstance(error, _VersionRefusedError):
            self._switch(Version.EITHER, None)
        elif not (self._is_first_contact and errors.is_no_reply(error)):
            self.finish(error)
        elif self._method in _IDEMPOTENT:
            self._switch(Version.EITHER, error)
        else:  # The server may have acted on it, so only a retry offers HTTP/2.
            self._client.versions[route] = Version.EITHER
            self.finish(error)

    def _switch(self, version: Version, error: Any) -> None:
        """Start again, since the site seems to speak only HTTP/2."""
        self._client.versions[self._route] = version
        if self._connection is not None:
            self._connection.close()
        self.resend(error)

    def resend(self, error: Exception | None) -> None:
        self._connection = self._stream = None
        self._paused = self._is_first_contact = False
        self._resends += error is not None
        if self._resends > MAX_RESENDS:
            self.finish(error)
        else:
            self._client.send_budget.add(self.start)

    def finish(self, error: BaseException | None = None) -> None:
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
            if self._stream is not None:
                self._stream = None  # The connection is its session's to look after.
            elif error is None and self._reader.reusable and not connection.tcp.backlogged:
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
