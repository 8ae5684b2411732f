"""Fetch one file over FTP (RFC 959, 2428 and 3659), for the same receivers as HTTP's client."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable
from email.utils import formatdate
from math import inf
from typing import Any, Generic, NamedTuple, TypeVar

from twisted.internet.defer import Deferred, DeferredList, maybeDeferred
from twisted.internet.error import ConnectionDone
from twisted.internet.protocol import Factory, Protocol
from twisted.python.failure import Failure

from crawlkit.exceptions import FTPLoginError
from crawlkit.http.hosts import AddressFilter
from crawlkit.net import errors
from crawlkit.net.client import Client, Receiver
from crawlkit.net.connection import Connection
from crawlkit.net.reader import Head
from crawlkit.net.route import Route, Server
from crawlkit.net.timers import Deadlines
from crawlkit.net.transport import SocketTransport
from crawlkit.utils.ftp import parse_time

T = TypeVar("T")

_FIRST_LINE = re.compile(rb"([1-5]\d\d)(?:(-)| |$)")
_PASV = re.compile(r"(?:\d{1,3}, ?){4}(\d{1,3}), ?(\d{1,3})")
_EPSV = re.compile(r"\((\D)\1\1(\d{1,5})\1\)")
_SIZE = re.compile(r"213 +([0-9]{1,20})\s*")


class Reply(NamedTuple):
    code: int
    #: All of its lines, code included.
    text: str


class ReplyReader:
    """Cuts the bytes of a control connection into replies. It takes `limit` bytes in all."""

    def __init__(self, limit: int) -> None:
        self._room = limit or inf
        self._partial = bytearray()
        self._lines: list[bytes] = []

    def feed(self, data: bytes) -> list[Reply]:
        self._room -= len(data)
        if self._room < 0:
            raise errors.ResponseTooLargeError(
                "The FTP server's replies are larger than DOWNLOAD_MAX_HEADER_SIZE"
            )
        self._partial += data
        if b"\n" not in data:
            return []
        *lines, self._partial = self._partial.split(b"\n")
        return [reply for line in lines if (reply := self._take(bytes(line.rstrip(b"\r"))))]

    def _take(self, line: bytes) -> Reply | None:
        start = _FIRST_LINE.match(line)
        if not (start or self._lines):
            if not line.strip():
                return None
            raise errors.bad_reply(f"The server's reply is not FTP: {line[:80]!r}")
        self._lines.append(line)
        if not start or start[2] or start[1] != self._lines[0][:3]:
            return None
        lines, self._lines = self._lines, []
        return Reply(int(start[1]), b"\n".join(lines).decode(errors="replace"))


class Retrieval(NamedTuple):
    """Which file to fetch, and how."""

    route: Route
    user: str
    password: str
    path: bytes
    passive: bool
    #: The HTTP status that stands for a refusal with this FTP code.
    status_of: Callable[[int], int]
    #: Whether to give the file's time and size in the head, as a later resumption needs.
    resumable: bool = False
    #: The offset to go on from, and the Last-Modified for which that holds.
    resume: tuple[int, bytes] | None = None


class FTPClient:
    """Opens its connections through `client`, and so within the same limit on sockets."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._transfers: Deadlines[_Transfer[Any]] = Deadlines(client.reactor, _Transfer.expire)
        self._closed = False

    def retrieve(
        self, wanted: Retrieval, receiver: Receiver[T], address_filter: AddressFilter | None
    ) -> Deferred[T]:
        if self._closed:
            raise errors.DownloadCancelledError("The downloader has been closed")
        arguments = f"{wanted.user}{wanted.password}".encode() + wanted.path
        if re.search(rb"[\r\n\0]", arguments):  # What followed would be a command of its own.
            raise errors.InvalidRequestError(
                "The path, user and password of an FTP request cannot hold a line break or a NUL"
            )
        transfer = _Transfer(self._client, wanted, receiver)
        self._transfers.add(transfer, self._client.reactor.seconds() + (receiver.timeout or inf))
        return transfer.start(address_filter, self._transfers.remove)

    def close(self) -> Deferred[Any]:
        """Cancel what is under way, and wait until no socket is left."""
        self._closed = True
        ends = [transfer.cancel() for transfer in reversed(self._transfers.clear())]
        return DeferredList(ends).addCallback(lambda _: self._client.close())


class _Refusal(Exception):
    """The server has said no, with the `Reply` that is the argument."""


class _Transfer(Generic[T]):
    """One login and one file. `_run` tells the story, and waits whenever a socket must speak."""

    def __init__(self, client: Client, wanted: Retrieval, receiver: Receiver[T]) -> None:
        self._client = client
        self._wanted = wanted
        self._receiver = receiver
        self._reader = ReplyReader(client.max_head)
        self._replies: deque[Reply] = deque()
        self._control: Connection | None = None
        self._hung_up: BaseException | None = None
        self._data = _Data(self._body_received, self._wake)
        self._listener: Any = None
        self._head: Head | None = None
        self._begun = False
        self._received = 0
        self._error: BaseException | None = None
        self._waiting: Deferred[None] | None = None

    def start(
        self, address_filter: AddressFilter | None, on_end: Callable[[_Transfer[T]], object]
    ) -> Deferred[T]:
        result: Deferred[T] = Deferred(lambda _: self._cancel())

        def finish(outcome: Failure | None) -> None:
            on_end(self)
            error = self._error or (outcome and outcome.value)
            address = self._control and self._control.ip_address
            try:
                value = self._receiver.finish(error, address, None)
            except Exception:
                result.errback()
            else:
                result.callback(value)

        self._receiver.attach(self._data)
        self._running = Deferred.fromCoroutine(self._run(address_filter))
        self._running.addBoth(finish)
        return result

    def expire(self) -> None:
        self._fail(self._receiver.timed_out())

    def cancel(self) -> Deferred[Any]:
        """Fires once nothing listens for a data connection."""
        self._cancel()
        return maybeDeferred(lambda: self._listener)

    def _cancel(self) -> None:
        self._fail(errors.DownloadCancelledError("The download was cancelled"))

    def _fail(self, error: BaseException) -> None:
        self._error = self._error or error
        self._running.cancel()

    async def _run(self, address_filter: AddressFilter | None) -> None:
        control = self._control = await self._client.connector.open(
            self._wanted.route, address_filter
        )
        try:
            control.consumer = self
            await self._log_in()
            await self._ask(b"TYPE I", must=True)
            if self._wanted.passive or control.route.proxy:
                await self._connect_data(control)
            else:
                await self._listen_for_data(control)
            self._head = await self._describe()
            await self._receive(self._head.length)
        except _Refusal as refusal:
            code, text = refusal.args[0]
            self._receiver.head_received(Head(self._wanted.status_of(code), "", {}, None, False))
            self._receiver.body_received(text.encode())
        finally:
            self._data.close()
            if self._listener:
                self._listener = self._listener.stopListening()
            if control.is_open:
                control.transport.write(b"QUIT\r\n")
                control.close()

    async def _log_in(self) -> None:
        wanted = self._wanted
        while (reply := await self._reply()).code < 200:
            pass  # "Ready in a moment."
        if reply.code >= 400:
            raise _Refusal(reply)
        reply = await self._ask(b"USER " + wanted.user.encode())
        if reply.code == 331:
            reply = await self._ask(b"PASS " + wanted.password.encode())
        if reply.code // 100 == 4:
            raise _Refusal(reply)
        if reply.code >= 300:
            raise FTPLoginError.of(wanted.route.site, wanted.user, wanted.password, reply.text)

    async def _connect_data(self, control: Connection) -> None:
        """Only the port in the server's reply is used: its address could name any machine."""
        route = control.route
        first, second = b"PASV", b"EPSV"
        if control.ip_address.version == 6:
            first, second = second, first
        reply = await self._ask(first)
        if reply.code >= 500:
            reply = await self._ask(second)
        if reply.code >= 400:
            raise _Refusal(reply)
        port = 0
        if found := _PASV.search(reply.text):
            port = int(found[1]) * 256 + int(found[2])
        elif found := _EPSV.search(reply.text):
            port = int(found[2])
        if not 0 < port < 65536:
            raise errors.bad_reply(f"The FTP server named no port for the data: {reply.text!r}")
        site = Server(control.address if route.is_looked_up_here else route.site.host, port, False)
        self._data.use(await self._client.connector.open(route._replace(site=site), None))

    async def _listen_for_data(self, control: Connection) -> None:
        here = control.tcp.getHost().host
        door = _Door(control, self._data)
        self._listener = self._client.reactor.listenTCP(0, door, interface=here)
        port = self._listener.getHost().port
        if ":" in here:
            command = f"EPRT |2|{here}|{port}|"
        else:
            command = f"PORT {here.replace('.', ',')},{port >> 8},{port & 255}"
        await self._ask(command.encode(), must=True)

    async def _describe(self) -> Head:
        """The head for what RETR will bring, which is the rest of the file if it is resumed."""
        wanted = self._wanted
        found = _SIZE.fullmatch((await self._ask(b"SIZE " + wanted.path)).text)
        size = int(found[1]) if found else None
        if not wanted.resumable or size is None:
            return Head(200, "", {}, size, False)
        reply = await self._ask(b"MDTM " + wanted.path)
        if reply.code != 213 or (moment := parse_time(reply.text[4:])) is None:
            return Head(200, "", {}, size, False)
        modified = formatdate(moment, usegmt=True).encode()
        fields = {b"Last-Modified": [modified]}
        offset, valid_for = wanted.resume or (0, b"")
        unchanged = valid_for == modified and 0 < offset < size
        if unchanged and (await self._ask(b"REST %d" % offset)).code == 350:
            fields[b"Content-Range"] = [b"bytes %d-%d/%d" % (offset, size - 1, size)]
            return Head(206, "", fields, size - offset, False)
        return Head(200, "", fields, size, False)

    async def _receive(self, size: int | None) -> None:
        """The end of the data connection alone does not show that the file is whole."""
        reply = await self._ask(b"RETR " + self._wanted.path)
        if reply.code >= 300 and not self._begun:
            raise _Refusal(reply)
        self._begin()
        while True:
            if self._replies:
                reply = self._replies.popleft()
            # Even after an abort, the bytes on their way are worth having. 425 says there are none.
            elif self._data.end is None and reply.code != 425:
                if (self._hung_up or reply.code >= 300) and not self._data.is_connected:
                    break
                await self._wait()
            # Routers drop a control connection that a long transfer leaves idle.
            elif reply.code >= 200 or self._hung_up or self._received == size:
                break
            else:
                await self._wait()
        confirmed = reply.code // 100 == 2 and isinstance(self._data.end, ConnectionDone)
        if (reply.code < 300 and self._received == size) or (
            confirmed and self._received >= (size or 0)
        ):
            return
        expected = "" if size is None else f" of {size}"
        raise errors.data_loss(
            f"The FTP transfer ended after {self._received}{expected} bytes, "
            f"and the server's last reply was {reply.text!r}"
        )

    def _begin(self) -> None:
        """Data may overtake the reply that announces it."""
        if self._head is None:
            raise errors.bad_reply("The FTP server sent data before a file was asked for")
        if not self._begun:
            self._begun = True
            self._receiver.head_received(self._head)

    def _body_received(self, data: bytes) -> None:
        try:
            self._begin()
            self._received += len(data)
            self._receiver.body_received(data)
        except Exception as error:
            self._fail(error)

    async def _ask(self, command: bytes, must: bool = False) -> Reply:
        assert self._control
        if self._control.is_open:
            self._control.transport.write(command + b"\r\n")
        reply = await self._reply()
        is_closing = reply.code == 421 and not self._begun
        if is_closing or (must and reply.code >= 400):
            raise _Refusal(reply)
        return reply

    async def _reply(self) -> Reply:
        while not self._replies:
            if self._hung_up:
                message = f"The FTP server {self._wanted.route.site} hung up"
                raise (errors.data_loss if self._begun else errors.no_reply)(message, self._hung_up)
            await self._wait()
        return self._replies.popleft()

    def _wait(self) -> Deferred[None]:
        if self._error:  # The receiver ended the transfer while `_run` was calling it.
            raise self._error
        self._waiting = Deferred()
        return self._waiting

    def _wake(self) -> None:
        waiting, self._waiting = self._waiting, None
        if waiting and not waiting.called:
            waiting.callback(None)

    def data_received(self, data: bytes) -> None:
        try:
            self._replies += self._reader.feed(data)
        except Exception as error:
            self._fail(error)
        else:
            self._wake()

    def connection_lost(self, reason: BaseException) -> None:
        self._hung_up = reason
        self._wake()


class _Data:
    """The data connection, which its receiver may pause before it is there."""

    def __init__(self, on_data: Callable[[bytes], None], on_end: Callable[[], None]) -> None:
        self.data_received = on_data
        self._on_end = on_end
        self._connection: Connection | None = None
        self._paused = False
        #: Why the connection ended.
        self.end: BaseException | None = None

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    def use(self, connection: Connection) -> None:
        self._connection = connection
        connection.consumer = self
        if self._paused:
            self.pauseProducing()

    def connection_lost(self, reason: BaseException) -> None:
        self.end = reason
        self._on_end()

    def pauseProducing(self) -> None:
        self._paused = True
        if self._connection and self._connection.is_open:
            self._connection.tcp.transport.pauseProducing()

    def resumeProducing(self) -> None:
        self._paused = False
        if self._connection and self._connection.is_open:
            self._connection.tcp.transport.resumeProducing()

    def close(self) -> None:
        if self._connection:
            self._connection.close()


class _Door(Factory):
    """Lets in one data connection, and only from the server that was asked for it."""

    noisy = False

    def __init__(self, control: Connection, data: _Data) -> None:
        self._control = control
        self._data = data

    def buildProtocol(self, addr: Any) -> Protocol | None:
        control = self._control
        if self._data.is_connected or addr.host != control.tcp.getPeer().host:
            return None
        connection = Connection(control.route, control.address, lambda _: None)
        return SocketTransport(connection, lambda: self._data.use(connection))
