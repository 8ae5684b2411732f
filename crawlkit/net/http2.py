"""HTTP/2: many exchanges at once on one connection. jh2 keeps the protocol's state."""

from __future__ import annotations

import logging
from collections import deque
from contextlib import suppress
from typing import Any, Protocol

from jh2 import events, exceptions
from jh2.config import H2Configuration
from jh2.connection import H2Connection
from jh2.errors import ErrorCodes
from jh2.settings import SettingCodes, Settings

from crawlkit.net import errors
from crawlkit.net.connection import Connection
from crawlkit.net.reader import Fields, Head, Sink, content_length, describe_end
from crawlkit.net.timers import TimeBudget
from crawlkit.net.versions import Version
from crawlkit.panics import catch_panics

#: The bytes that a server may send on a stream before it must hear that they were taken.
STREAM_WINDOW = 4 * 1024 * 1024
MAX_FRAME = 1024 * 1024
#: Frames in a row that may bring no part of any reply.
MAX_IDLE_FRAMES = 10_000
# So large that paused streams do not hold up the others.
_CONNECTION_WINDOW = 1 << 30
_FRAME_HEADER = 9
_SETTINGS, _GOAWAY = 4, 7
_MAX_STREAM_ID = 0x7FFFFFFF
# RFC 9113, section 8.2.2: HTTP/2 forbids these.
_HOP_BY_HOP = frozenset(
    [b"connection", b"keep-alive", b"proxy-connection", b"transfer-encoding", b"upgrade"]
)
_HIDDEN = frozenset(name.title() for name in _HOP_BY_HOP)
_CONFIGURATION = H2Configuration(
    # The writer has checked what goes out, and a fault in what comes in must spoil one stream only.
    validate_outbound_headers=False,
    normalize_outbound_headers=False,
    validate_inbound_headers=False,
    normalize_inbound_headers=False,
)
# Where jh2 has no compiled part, it would log every header, credentials too.
logging.getLogger("jh2.hpack").setLevel(logging.INFO)


class Exchange(Protocol):
    """Whoever a stream is for. It hears one of these, once, unless it cancels the stream first."""

    def finish(self, error: BaseException | None) -> None: ...

    def resend(self, error: Exception | None) -> None:
        """Try again. With an `error` that counts as an attempt, and the last one fails with it."""


class Owner(Protocol):
    """The client, as a session sees it."""

    max_head: int
    send_budget: TimeBudget

    def withdraw(self, connection: Connection, version: Version | None = None) -> None:
        """Give `connection` no more exchanges. The next to its site is to speak `version`."""

    def rest(self, connection: Connection) -> None:
        """Keep `connection`, which has no streams left, for later."""


class Stream:
    """One request and its reply."""

    __slots__ = (
        "exchange",
        "head",
        "id",
        "idempotent",
        "message",
        "paused",
        "received",
        "session",
        "sink",
        "unacknowledged",
        "unsent",
    )

    def __init__(
        self, session: Session, exchange: Exchange, sink: Sink, message: bytes, idempotent: bool
    ) -> None:
        self.session = session
        self.exchange = exchange
        self.sink = sink
        self.message = message
        self.idempotent = idempotent
        self.id = self.received = self.unacknowledged = 0
        self.head: Head | None = None
        self.unsent: memoryview | None = None
        self.paused = False

    def pauseProducing(self) -> None:
        self.paused = True

    def resumeProducing(self) -> None:
        self.paused = False
        self.session.acknowledge(self)

    def read_head(self, pairs: list[tuple[bytes, bytes]]) -> None:
        status = b""
        fields: Fields = {}
        for name, value in pairs:
            if name == b":status":
                status = value
            elif name and name[0] != ord(":") and name not in _HIDDEN:
                fields.setdefault(name, []).append(value.strip())
        if not (len(status) == 3 and status.isdigit()):
            raise errors.bad_reply(f"The HTTP/2 reply has no valid status: {status[:20]!r}")
        length = content_length(fields) if self._has_body(int(status)) else 0
        self.head = Head(int(status), "h2", fields, length, False)
        self.sink.head_received(self.head)

    def read_body(self, data: bytes) -> None:
        if self.head is None:
            raise errors.bad_reply("The HTTP/2 reply has a body before its head")
        length = self.head.length
        if data and (length != 0 or self._has_body(self.head.status)):
            self.received += len(data)
            self.sink.body_received(data)
            if length is not None and self.received > length:
                raise errors.data_loss(f"The body is longer than its stated {length} bytes")

    def _has_body(self, status: int) -> bool:
        return status not in (204, 304) and not self.message.startswith(b"HEAD ")

    def error_for(self, what: str, cause: BaseException | None = None) -> Exception | None:
        """The error, unless the reply is whole already, now that `what` has cut the stream off."""
        if self.head is None:
            return errors.no_reply(f"{what} before any reply came", cause)
        if self.head.length == self.received:
            return None
        short = f"{self.head.length - self.received} bytes " if self.head.length else ""
        return errors.data_loss(f"{what} {short}before the end of the body", cause)


class Session:
    """The consumer of an HTTP/2 connection for all its life, idle times included."""

    def __init__(self, owner: Owner, connection: Connection) -> None:
        self._owner = owner
        self._connection = connection
        self._streams: dict[int, Stream] = {}
        self._queue: deque[Stream] = deque()
        self._limit = 1  # Until the server states its own.
        self._unread = bytearray()
        self._idle_frames = 0
        self._farewell = ""  # The error that the server gave as it went away, if any.
        self._greeted = self._has_served = self._retired = self._will_flush = False

        settings = {
            SettingCodes.ENABLE_PUSH: 0,
            SettingCodes.INITIAL_WINDOW_SIZE: STREAM_WINDOW,
            SettingCodes.MAX_FRAME_SIZE: MAX_FRAME,
        }
        h2: Any = H2Connection(_CONFIGURATION)
        h2.local_settings = Settings(client=True, initial_values=settings)
        h2.max_inbound_frame_size = MAX_FRAME
        h2.decoder.max_header_list_size = owner.max_head or _MAX_STREAM_ID
        h2.decoder = _TitleCaseDecoder(h2.decoder)
        h2.initiate_connection()
        h2.increment_flow_control_window(_CONNECTION_WINDOW)
        self._h2 = h2
        connection.consumer = connection.session = self

    def open(self, exchange: Exchange, sink: Sink, message: bytes, idempotent: bool) -> Stream:
        """Send `message`, a request as HTTP/1.1 writes it, once the server has room for it."""
        stream = Stream(self, exchange, sink, message, idempotent)
        self._queue.append(stream)
        self._flush_soon()
        return stream

    def cancel(self, stream: Stream) -> None:
        """Give `stream` up. The connection may have died unseen, so no retry is to use it."""
        if self._forget(stream, reset=True):
            self._retire()
        elif stream in self._queue:
            self._queue.remove(stream)
        else:
            return
        self._check_idle()

    def acknowledge(self, stream: Stream) -> None:
        """Let the server send as much again as has come on `stream`."""
        size, stream.unacknowledged = stream.unacknowledged, 0
        if size and self._connection.is_open:
            self._h2.acknowledge_received_data(size, stream.id)
            self._flush_soon()

    # Sending

    def _flush_soon(self) -> None:
        """A turn's frames share one TLS record and one system call."""
        if not self._will_flush:
            self._will_flush = True
            self._owner.send_budget.add(self._flush)

    def _flush(self) -> None:
        self._will_flush = False
        if not self._connection.is_open:
            return
        try:
            while self._queue and len(self._streams) < self._limit:
                self._send_head(self._queue.popleft())
        except Exception as error:
            self._abort(f"The HTTP/2 connection failed ({error!r})", error)
        else:
            if data := self._h2.data_to_send():
                self._connection.transport.write(data)

    def _send_head(self, stream: Stream) -> None:
        stream.id = self._h2.get_next_available_stream_id()
        self._streams[stream.id] = stream
        end = stream.message.index(b"\r\n\r\n")
        pairs = _request_fields(stream.message[:end], self._connection.route.site.tls)
        if end + 4 < len(stream.message):
            stream.unsent = memoryview(stream.message)[end + 4 :]
        self._h2.send_headers(stream.id, pairs, end_stream=not stream.unsent)
        self._send_body(stream)

    def _send_body(self, stream: Stream) -> None:
        h2 = self._h2
        while stream.unsent:
            size = min(h2.local_flow_control_window(stream.id), h2.max_outbound_frame_size)
            if size <= 0:
                return
            self._idle_frames = 0  # A long upload takes any number of window updates.
            piece, stream.unsent = stream.unsent[:size], stream.unsent[size:]
            h2.send_data(stream.id, bytes(piece), end_stream=not stream.unsent)

    # Receiving

    def data_received(self, data: bytes) -> None:
        """Hands jh2 one frame at a time, so that a bad one takes no earlier ones with it."""
        unread = self._unread
        unread += data
        while len(unread) >= _FRAME_HEADER and self._connection.is_open:
            size, kind = int.from_bytes(unread[:3], "big"), unread[3]
            if not (self._greeted or kind in (_SETTINGS, _GOAWAY)):
                self._owner.withdraw(self._connection, Version.HTTP11)
                self._abort(f"The server sent {bytes(unread[:8])!r} in place of HTTP/2")
            elif size > MAX_FRAME:
                self._abort(f"The server sent an HTTP/2 frame of {size} bytes")
            elif len(unread) < _FRAME_HEADER + size:
                break
            else:
                frame = bytes(unread[: _FRAME_HEADER + size])
                del unread[: len(frame)]
                self._read_frame(kind, frame)
        if self._connection.is_open:
            self._flush_soon()

    def _read_frame(self, kind: int, frame: bytes) -> None:
        self._idle_frames += 1
        try:
            if self._idle_frames > MAX_IDLE_FRAMES:
                raise exceptions.ProtocolError(f"{MAX_IDLE_FRAMES} frames with no part of a reply")
            if kind == _GOAWAY:  # jh2 would drop the streams that the server is going to finish.
                self._go_away(_number_at(frame, 9), _number_at(frame, 13))
            else:
                for event in self._h2.receive_data(frame):
                    self._handle(event)
        except Exception as error:
            culprit = self._streams.get(_number_at(frame, 5))
            if isinstance(error, exceptions.DenialOfServiceError):
                blame = errors.head_too_large(self._owner.max_head)
            else:
                blame = errors.bad_reply(f"The reply breaks the rules of HTTP/2: {error}", error)
            self._abort(f"The server broke the rules of HTTP/2 ({error})", error, culprit, blame)

    def _handle(self, event: Any) -> None:
        kind = type(event)
        if kind is events.RemoteSettingsChanged or kind is events.WindowUpdated:
            if kind is events.RemoteSettingsChanged:
                self._greeted = True
                self._limit = self._h2.remote_settings.max_concurrent_streams
            for uploading in self._streams.values():
                self._send_body(uploading)
        elif (stream := self._streams.get(getattr(event, "stream_id", 0))) is None:
            pass
        elif kind is events.StreamEnded:
            self._complete(stream)
        elif kind is events.StreamReset:
            self._reset(stream, event.error_code)
        else:
            try:
                if kind is events.ResponseReceived:
                    self._idle_frames = 0
                    stream.read_head(event.headers)
                elif kind is events.DataReceived:
                    self._read_data(stream, event)
            except Exception as error:
                self._forget(stream, reset=True)
                self._end(stream, error)

    def _read_data(self, stream: Stream, event: Any) -> None:
        if event.data:
            self._idle_frames = 0
        stream.unacknowledged += event.flow_controlled_length
        stream.read_body(event.data)
        if not stream.paused:
            self.acknowledge(stream)

    def _complete(self, stream: Stream) -> None:
        self._has_served = True
        self._limit = min(self._limit + 1, self._h2.remote_settings.max_concurrent_streams)
        self._forget(stream, reset=bool(stream.unsent))
        unsized = stream.head is not None and stream.head.length is None
        self._end(stream, None if unsized else stream.error_for("The stream ended"))

    def _reset(self, stream: Stream, code: int) -> None:
        self._forget(stream)
        error = stream.error_for(f"The server reset the stream ({_name(code)})")
        if stream.head is None and code == ErrorCodes.HTTP_1_1_REQUIRED:
            self._retire(Version.HTTP11)
        elif stream.head is not None or code != ErrorCodes.REFUSED_STREAM:
            self._end(stream, error)
            return
        elif self._streams:  # It has room for fewer than it says, so wait for another to end.
            self._limit, error = min(self._limit, len(self._streams)), None
        self._check_idle()
        stream.exchange.resend(error)

    def _go_away(self, last_id: int, code: int) -> None:
        self._retire(Version.HTTP11 if code == ErrorCodes.HTTP_1_1_REQUIRED else None)
        what = f"The server ended the connection (GOAWAY, {_name(code)})"
        for stream in list(self._streams.values()):
            # The server vouches that it has not acted on these.
            if stream.id > last_id and stream.head is None and self._forget(stream):
                stream.exchange.resend(None if last_id else stream.error_for(what))
        self._farewell = what if code else ""
        self._check_idle()

    # Ending

    def connection_lost(self, reason: BaseException) -> None:
        self._abort(self._farewell or f"The connection {describe_end(reason)}", reason)

    def _abort(
        self,
        what: str,
        cause: BaseException | None = None,
        culprit: Stream | None = None,
        blame: Exception | None = None,
    ) -> None:
        """End the connection. The `culprit` fails with `blame`, and the rest because of `what`."""
        self._connection.close()
        self._retire()
        for stream in list(self._streams.values()):
            if not self._forget(stream):
                continue
            error = stream.error_for(what, cause)
            if stream is culprit:
                stream.exchange.finish(blame)
            elif stream.head is None and stream.idempotent and (self._has_served or culprit):
                stream.exchange.resend(error)
            else:
                stream.exchange.finish(error)

    def _retire(self, version: Version | None = None) -> None:
        """Begin no more streams, and close when the last has ended."""
        self._retired = True
        self._owner.withdraw(self._connection, version)
        while self._queue:
            # With no stream begun, a server could have these go round for ever.
            unused = not self._h2.highest_outbound_stream_id
            error = errors.no_reply("The server ended the connection at once") if unused else None
            self._queue.popleft().exchange.resend(error)

    def _forget(self, stream: Stream, reset: bool = False) -> bool:
        """Return whether `stream` was still open."""
        if self._streams.pop(stream.id, None) is None:
            return False
        if self._connection.is_open:
            if reset:
                with suppress(exceptions.StreamClosedError):
                    self._h2.reset_stream(stream.id, ErrorCodes.CANCEL)
            self.acknowledge(stream)
            self._flush_soon()
        return True

    def _end(self, stream: Stream, error: BaseException | None) -> None:
        self._check_idle()
        stream.exchange.finish(error)

    def _check_idle(self) -> None:
        if self._streams or self._queue:
            return
        if self._retired:
            self._connection.close()
        else:
            self._owner.rest(self._connection)


class _TitleCaseDecoder:
    """Gives names as `Headers` has them.

    That also hides Content-Length from jh2, which would end the whole connection for a wrong one.
    """

    def __init__(self, decoder: Any) -> None:
        self._decoder = decoder

    @catch_panics
    def decode(self, data: bytes, raw: bool) -> list[tuple[Any, ...]]:
        return [
            field if field[0] == b":status" else (field[0].strip().title(), *field[1:])
            for field in self._decoder.decode(data, raw=raw)
        ]


def _request_fields(head: bytes, tls: bool) -> list[tuple[bytes, bytes]]:
    """Translate the head that `write_request` wrote, which has Host as its first field."""
    first, host, *lines = head.split(b"\r\n")
    method, target, _ = first.split(b" ")
    pairs = [
        (b":method", method),
        (b":authority", host.removeprefix(b"Host:").strip()),
        (b":scheme", b"https" if tls else b"http"),
        (b":path", target),
    ]
    for line in lines:
        name, _, value = line.partition(b":")
        name, value = name.lower(), value.strip()
        if name not in _HOP_BY_HOP and (name != b"te" or value == b"trailers"):
            pairs.append((name, value))
    return pairs


def _number_at(frame: bytes, offset: int) -> int:
    return int.from_bytes(frame[offset : offset + 4], "big") & _MAX_STREAM_ID


def _name(code: int) -> str:
    return next((known.name for known in ErrorCodes if known == code), f"code {code}")
