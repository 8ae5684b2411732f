"""Read one HTTP/1.x reply from bytes, as leniently as a browser does. There is no IO here."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, Protocol

from twisted.internet.error import ConnectionClosed, ConnectionDone

from crawlkit.net import errors

Fields = dict[bytes, list[bytes]]

# Browsers skip white space, and then up to four stray bytes (a byte order mark, say).
_START_WINDOW = 4 + len(b"HTTP")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_STATUS_LINE = re.compile(rb"HTTP(?:/(\d(?:\.\d)?))?\S*\s*(\d{1,9})?", re.IGNORECASE)
_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,32})[ \t]*(?:;|\Z)")
_MAX_LENGTH_DIGITS = 20


class Head(NamedTuple):
    """What a reply says before its body."""

    status: int
    protocol: str
    #: Values by Title-Case name, less the fields that concern only the connection.
    fields: Fields
    #: The size of the body, if it is known in advance.
    length: int | None
    #: Whether nothing but the end of the connection marks the end of the body.
    ends_at_close: bool


class Sink(Protocol):
    """Takes the parts of a reply. An exception from either method ends the reading."""

    def head_received(self, head: Head) -> None: ...

    def body_received(self, data: bytes) -> None: ...


# A step consumes bytes from an offset on, and returns the offset that it got to.
_Step = Callable[["ReplyReader", bytes, int], int]


class ReplyReader:
    """Give the reply to a `method` request to `sink`, however its bytes are split up.

    `max_head` (0 for no limit) bounds everything between pieces of body: the head together with
    any interim replies, each chunk's size line, and the trailers.
    """

    __slots__ = (
        "_held",
        "_max_head",
        "_method",
        "_missing",
        "_overhead",
        "_sink",
        "_step",
        "done",
        "head",
        "reusable",
        "started",
    )

    def __init__(self, sink: Sink, method: str, max_head: int) -> None:
        self._sink = sink
        self._method = method
        self._max_head = max_head
        self._step: _Step = ReplyReader._find_start
        self._held = bytearray()  # An unfinished head or line.
        self._overhead = 0
        self._missing = 0  # Of the body, or of the current chunk.
        self.head: Head | None = None
        #: Whether anything that looks like HTTP has come.
        self.started = False
        self.done = False
        #: Whether the connection may carry another request, once the reply is done.
        self.reusable = False

    def feed(self, data: bytes) -> None:
        """Read more bytes, raising an error of `crawlkit.net.errors` if the reply is broken."""
        offset, size = 0, len(data)
        while offset < size:
            if self.done:
                self.reusable = False
                return
            offset = self._step(self, data, offset)

    def end(self, reason: BaseException) -> None:
        """Learn that the connection has ended, and raise unless that leaves the reply whole."""
        self.reusable = False
        closed, how = isinstance(reason, ConnectionDone), describe_end(reason)
        if self.head is None:
            if self.started or self._held:
                raise errors.bad_reply(f"The connection {how} in the reply's head", reason)
            raise errors.no_reply(f"The connection {how} before any reply came", reason)
        if self._step is ReplyReader._skip_trailers or (closed and self.head.ends_at_close):
            self.done = True
        if not self.done:
            short = f"{self._missing} bytes " if self.head.length else ""
            raise errors.data_loss(
                f"The connection {how} {short}before the end of the body", reason
            )

    @property
    def stray(self) -> bytes:
        """The first bytes of a reply that is not HTTP/1."""
        return b"" if self.started else bytes(self._held)

    def _count_overhead(self, size: int) -> None:
        self._overhead += size
        if self._overhead > self._max_head > 0:
            part = "headers are" if self.head is None else "chunk framing is"
            raise errors.head_too_large(self._max_head, part)

    # The head

    def _find_start(self, data: bytes, offset: int) -> int:
        held = self._held
        if held or not data.startswith(b"HTTP", offset):
            byte = data[offset : offset + 1]
            self._count_overhead(1)
            if held or not byte.isspace():
                held += byte
            offset += 1
            if held[-4:].upper() != b"HTTP":
                if len(held) < _START_WINDOW:
                    return offset
                raise errors.bad_reply(f"The reply is not HTTP: it starts {bytes(held)!r}")
            del held[:-4]
        self.started = True
        self._step = ReplyReader._read_head
        return self._read_head(data, offset)

    def _read_head(self, data: bytes, offset: int) -> int:
        held = self._held
        # The blank line may begin in the last two bytes that were held.
        blank = _BLANK_LINE.search(bytes(held[-2:]) + data[offset : offset + 2]) if held else None
        if blank:
            end = offset + blank.end() - 2
        elif blank := _BLANK_LINE.search(data, offset):
            end = blank.end()
        else:
            end = len(data)
        self._count_overhead(end - offset)
        text = data[offset:end]
        if not blank:
            held += text
            return end
        if held:
            text = bytes(held) + text
            held.clear()
        lines = text.splitlines()
        protocol, status = _parse_status_line(lines[0][:64])
        if 100 <= status < 200 and status != 101:
            self._step = ReplyReader._find_start
        else:
            self._begin_body(status, protocol, _parse_fields(lines))
        return end

    def _begin_body(self, status: int, protocol: str, fields: Fields) -> None:
        options = fields.pop(b"Connection", None)
        if b"Proxy-Connection" in fields:
            options = (options or []) + fields.pop(b"Proxy-Connection")
        fields.pop(b"Keep-Alive", None)
        chunked = b"Transfer-Encoding" in fields and _take_transfer_codings(fields)

        self.reusable = protocol == "HTTP/1.1"
        if options:
            words = b",".join(options).lower()
            self.reusable = b"close" not in words and (self.reusable or b"keep-alive" in words)

        length: int | None = None
        ends_at_close = False
        if status in (101, 204, 304) or self._method in ("HEAD", "CONNECT"):
            length = 0
            # A careless server may go on to send the body that its 204 announced.
            announced = chunked or fields.get(b"Content-Length", [b"0"]) != [b"0"]
            if status == 101 or self._method == "CONNECT" or (status == 204 and announced):
                self.reusable = False
        elif chunked:
            self._step = ReplyReader._read_chunk_size
        elif (length := content_length(fields)) is not None:
            self._step = ReplyReader._read_sized_body
            self._missing = length
        else:
            self._step = ReplyReader._read_until_close
            self.reusable = False
            ends_at_close = True
        self._overhead = 0
        self.done = length == 0
        self.head = Head(status, protocol, fields, length, ends_at_close)
        self._sink.head_received(self.head)

    # The body

    def _read_sized_body(self, data: bytes, offset: int) -> int:
        piece = data[offset : offset + self._missing]
        self._missing -= len(piece)
        self.done = not self._missing
        self._sink.body_received(piece)
        return offset + len(piece)

    def _read_until_close(self, data: bytes, offset: int) -> int:
        self._sink.body_received(data[offset:])
        return len(data)

    def _take_line(self, data: bytes, offset: int) -> tuple[bytes | None, int]:
        """Return the next line, stripped, or None if it has not all come; and the new offset."""
        end = data.find(b"\n", offset) + 1
        self._count_overhead((end or len(data)) - offset)
        if not end:
            self._held += data[offset:]
            return None, len(data)
        line = data[offset:end]
        if self._held:
            line = bytes(self._held) + line
            self._held.clear()
        return line.strip(), end

    def _read_chunk_size(self, data: bytes, offset: int) -> int:
        line, offset = self._take_line(data, offset)
        if line:
            size = _CHUNK_SIZE.match(line)
            if not size:
                raise errors.data_loss(f"The body has {line[:40]!r} in place of a chunk size")
            self._overhead = 0
            self._missing = int(size[1], 16)
            self._step = ReplyReader._read_chunk if self._missing else ReplyReader._skip_trailers
        return offset

    def _read_chunk(self, data: bytes, offset: int) -> int:
        piece = data[offset : offset + self._missing]
        self._missing -= len(piece)
        if not self._missing:
            self._step = ReplyReader._read_chunk_end
        self._sink.body_received(piece)
        return offset + len(piece)

    def _read_chunk_end(self, data: bytes, offset: int) -> int:
        line, offset = self._take_line(data, offset)
        if line:
            raise errors.data_loss("The body has a chunk that is longer than its stated size")
        if line is not None:
            self._step = ReplyReader._read_chunk_size
        return offset

    def _skip_trailers(self, data: bytes, offset: int) -> int:
        line, offset = self._take_line(data, offset)
        self.done = line == b""
        return offset


def describe_end(reason: BaseException) -> str:
    """What a connection did when it ended for `reason`, as a verb."""
    if not isinstance(reason, ConnectionClosed):  # TLS gives its reasons.
        return f"broke ({reason})"
    return "closed" if isinstance(reason, ConnectionDone) else "broke"


@lru_cache(maxsize=256)
def _parse_status_line(line: bytes) -> tuple[str, int]:
    """The protocol and the status. Like a browser, take 1.0 and 200 where they are absent."""
    match = _STATUS_LINE.match(line)
    assert match, "a head starts with HTTP"
    return "HTTP/" + (match[1] or b"1.0").decode(), int(match[2] or 200)


def _parse_fields(lines: list[bytes]) -> Fields:
    """Collect the fields after the status line, skipping lines that hold none."""
    fields: Fields = {}
    for name, value in map(_parse_field, _unfold(lines)):
        if name in fields:
            fields[name].append(value)
        elif name:
            fields[name] = [value]
    return fields


@lru_cache(maxsize=64)  # A site sends most lines again with every reply.
def _parse_field(line: bytes) -> tuple[bytes, bytes]:
    name, colon, value = line.partition(b":")
    return (name.strip().title() if colon else b""), value.strip()


def _unfold(lines: list[bytes]) -> list[bytes]:
    """Drop the status line and the blank one, and join each indented line to the one before."""
    lines = lines[1:-1]
    if not lines or min(lines) >= b"!":  # Indented lines sort first.
        return lines
    groups: list[list[bytes]] = []
    for line in lines:
        if groups and line.startswith((b" ", b"\t")):
            groups[-1].append(line.strip())
        else:
            groups.append([line.strip()])
    return [b" ".join(group) for group in groups]


def _take_transfer_codings(fields: Fields) -> bool:
    """Return whether the body is chunked. Any compression is left to whoever unpacks content."""
    codings = b" ".join(fields.pop(b"Transfer-Encoding")).lower().replace(b",", b" ").split()
    for coding in codings:
        if coding in (b"gzip", b"x-gzip", b"deflate"):
            fields.setdefault(b"Content-Encoding", []).append(coding)
    return b"chunked" in codings


def content_length(fields: Fields) -> int | None:
    """Return the stated length, or None if there is none or it is nonsense."""
    values = fields.get(b"Content-Length")
    if not values:
        return None
    if len(values) == 1 and values[0].isdigit() and len(values[0]) <= _MAX_LENGTH_DIGITS:
        return int(values[0])
    words = (word.strip() for value in values for word in value.split(b","))
    lengths = {int(word) for word in words if word.isdigit() and len(word) <= _MAX_LENGTH_DIGITS}
    if len(lengths) > 1:
        raise errors.bad_reply(f"The reply states different lengths: {sorted(lengths)[:5]}")
    return lengths.pop() if lengths else None
