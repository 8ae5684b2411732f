"""HTTP/2 peers: frames written by hand, a server that sends them, and nginx."""

import contextlib
import tempfile
from dataclasses import dataclass
from pathlib import Path

from jh2.hpack import Decoder, Encoder

from crawlkit.bench.nginx import run_nginx
from tests.support import require_program
from tests.support.servers import RawServer, Visit, trust_authority

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RESET, SETTINGS, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = 0, 1, 3, 4, 6, 7, 8, 9
END_STREAM, END_HEADERS = 1, 4
MAX_STREAMS, INITIAL_WINDOW = 3, 4
INTERNAL_ERROR, REFUSED_STREAM, HTTP_1_1_REQUIRED = 2, 7, 13


def number(value, size=4):
    return value.to_bytes(size, "big")


def frame(kind, stream=0, payload=b"", flags=0):
    return number(len(payload), 3) + bytes([kind, flags]) + number(stream) + payload


def settings(values=None):
    pairs = (values or {}).items()
    return frame(SETTINGS, 0, b"".join(number(key, 2) + number(value) for key, value in pairs))


def go_away(last, code=0):
    return frame(GOAWAY, 0, number(last) + number(code))


def reset(stream, code):
    return frame(RESET, stream, number(code))


def head(stream, *lines, status=200, end=False):
    """HEADERS and any CONTINUATION frames. Nothing is indexed, so they fit any connection."""
    pairs = [(b":status", b"%d" % status)] if status else []
    pairs += [line.split(b": ", 1) for line in lines]
    block = Encoder().encode([(name, value, True) for name, value in pairs], huffman=False)
    pieces = [block[at : at + 16384] for at in range(0, len(block), 16384)]
    return b"".join(
        frame(
            CONTINUATION if index else HEADERS,
            stream,
            piece,
            (END_HEADERS if index == len(pieces) - 1 else 0) | (end and not index),
        )
        for index, piece in enumerate(pieces)
    )


def body(stream, data, end=True):
    return frame(DATA, stream, data, END_STREAM if end else 0)


def page(stream, data=b"ok", *lines, status=200):
    return head(stream, *lines, status=status) + body(stream, data)


def read_frames(stream):
    """The kind, flags, stream and payload of each frame in a binary file."""
    while len(start := stream.read(9)) == 9:
        payload = stream.read(int.from_bytes(start[:3], "big"))
        yield start[3], start[4], int.from_bytes(start[5:], "big"), payload


@dataclass
class H2Visit(Visit):
    stream: int


class H2Server(RawServer):
    """Speaks only HTTP/2. `answer` is a function of an H2Visit; it may return frames to send."""

    def _serve(self, peer, connection):
        with contextlib.suppress(OSError), peer, peer.makefile("rb") as incoming:
            if incoming.read(len(PREFACE)) != PREFACE:
                return
            peer.sendall(settings())
            decoder, visits = Decoder(), {}
            for kind, flags, stream, payload in read_frames(incoming):
                if kind == HEADERS:
                    fields = dict(decoder.decode(payload))
                    line = fields[":method"], fields[":path"]
                    visits[stream] = H2Visit(
                        peer, *line, fields, payload, b"", connection, len(visits), stream
                    )
                elif kind == DATA:
                    visits[stream].body += payload
                if kind in (HEADERS, DATA) and flags & END_STREAM:
                    self.visits.append(visits[stream])
                    peer.sendall(self._answer(visits[stream]) or b"")


def serve_h2(test, answer, certificate="good", host="127.0.0.1"):
    server = H2Server(answer, getattr(trust_authority(test), certificate), host)
    server.tls.set_alpn_protocols(["h2"])
    test.addCleanup(server.stop)
    return server


def nginx(test, directives="", listen="ssl http2"):
    """Start nginx. Return its URL up to the port, and the folder that it serves.

    `/about` gives the connection's number, "r" if its TLS session was resumed, and its ALPN.
    """
    require_program("nginx")
    stack = contextlib.ExitStack()
    test.addCleanup(stack.close)
    folder, pem = (
        Path(stack.enter_context(tempfile.TemporaryDirectory())),
        trust_authority(test).good,
    )
    (folder / "site").mkdir()
    common = f"""
        ssl_certificate {pem}; ssl_certificate_key {pem}; ssl_protocols TLSv1.2 TLSv1.3;
        location /about {{ return 200 "$connection $ssl_session_reused $ssl_alpn_protocol"; }}
    """
    port = stack.enter_context(run_nginx(folder, common + directives, listen=listen))
    return f"{'https' if 'ssl' in listen else 'http'}://127.0.0.1:{port}", folder / "site"
