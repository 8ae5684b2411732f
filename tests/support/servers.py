"""Servers on loopback. Each is started for one test, and stops when that test ends."""

import contextlib
import socket
import ssl
import struct
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from twisted.internet.defer import Deferred, gatherResults
from twisted.protocols.policies import WrappingFactory

from crawlkit.bench.nginx import reserve_port
from tests.support import require_program
from tests.support.certificates import certificates, trust_authority

__all__ = [
    "RawServer",
    "Visit",
    "certificates",
    "closed_port",
    "free_port",
    "microsocks",
    "reply",
    "serve_raw",
    "serve_site",
    "tinyproxy",
    "trust_authority",
]


def reply(body=b"ok", *headers, status=200):
    """A well-framed reply. It is HTML unless `headers`, whole lines of bytes, say otherwise."""
    if not any(line.lower().startswith(b"content-type:") for line in headers):
        headers = (b"Content-Type: text/html", *headers)
    first = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}".encode()
    return b"\r\n".join([first, *headers, b"Content-Length: %d" % len(body), b"", body])


@dataclass
class Visit:
    """One request, with the socket to answer it on."""

    socket: socket.socket
    method: str
    target: str
    #: By lower-case name; repeated fields are joined with commas.
    headers: dict
    head: bytes
    body: bytes
    #: Which of the server's connections it came on, from 0.
    connection: int
    #: How many requests that connection had carried before.
    earlier: int

    def send(self, data):
        self.socket.sendall(data)

    def close(self):
        """Hang up, with no TLS farewell."""
        self.socket.shutdown(socket.SHUT_RDWR)

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        raise ConnectionResetError


class RawServer:
    """Answer with exact bytes, from threads, so that it serves a child process as well.

    `answer` is the bytes to send, or a function of a Visit that returns them or answers by
    itself, or a dict of those by target. The connection stays open unless the function ends it.
    """

    def __init__(self, answer, tls=None, host="127.0.0.1"):
        self.visits = []
        #: The name that each TLS client asked for.
        self.server_names = []
        self.host = host
        self.tls = None
        if tls:
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.tls.load_cert_chain(tls)
            self.tls.sni_callback = lambda _socket, name, _context: self.server_names.append(name)
        self._answer = answer
        self._listener = socket.create_server(
            (host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=512
        )
        self.port = self._listener.getsockname()[1]
        self._sockets = []
        self._threads = []
        self._stopping = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    @property
    def connections(self):
        return len(self._sockets)

    def url(self, path="/", host=None):
        host = host or (f"[{self.host}]" if ":" in self.host else self.host)
        return f"{'https' if self.tls else 'http'}://{host}:{self.port}{path}"

    def stop(self):
        self._stopping = True
        socket.create_connection((self.host, self.port)).close()  # Wakes the acceptor.
        self._acceptor.join()
        self._listener.close()
        for peer in self._sockets:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(peer, socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()

    def _accept(self):
        while True:
            peer, _ = self._listener.accept()
            if self._stopping:
                peer.close()
                return
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self.tls:
                try:
                    peer = self.tls.wrap_socket(peer, True, do_handshake_on_connect=False)
                except OSError:
                    continue
            self._sockets.append(peer)
            thread = threading.Thread(target=self._serve, args=(peer, self.connections - 1))
            self._threads.append(thread)
            thread.start()

    def _serve(self, peer, connection):
        with contextlib.suppress(OSError), peer, peer.makefile("rb") as stream:
            earlier = 0
            while visit := self._read_visit(peer, stream, connection, earlier):
                self.visits.append(visit)
                earlier += 1
                answer = self._answer
                if isinstance(answer, dict):
                    answer = answer.get(visit.target, reply(b"", status=404))
                if data := answer(visit) if callable(answer) else answer:
                    visit.send(data)

    def _read_visit(self, peer, stream, connection, earlier):
        lines = []
        while (line := stream.readline()) != b"\r\n":
            if not line:
                return None
            lines.append(line)
        method, target, _ = lines[0].decode("latin-1").split(" ")
        headers = {}
        for line in lines[1:]:
            name, _, value = line.decode("latin-1").partition(":")
            known = headers.get(name.lower())
            headers[name.lower()] = f"{known},{value.strip()}" if known else value.strip()
        body = stream.read(int(headers.get("content-length", 0)))
        return Visit(peer, method, target, headers, b"".join(lines), body, connection, earlier)


def serve_raw(test, answer, tls=None, host="127.0.0.1"):
    """Start a RawServer. `tls` is one of `certificates()`, such as `.good`."""
    server = RawServer(answer, tls, host)
    test.addCleanup(server.stop)
    return server


class _Tracking(WrappingFactory):
    """Can end its connections, and wait until they are gone."""

    noisy = False
    _emptied = None

    def unregisterProtocol(self, p):
        super().unregisterProtocol(p)
        if self._emptied and not self.protocols:
            self._emptied.callback(None)

    def disconnect(self):
        self._emptied = Deferred()
        for protocol in list(self.protocols):
            protocol.transport.abortConnection()
        if not self.protocols:
            self._emptied.callback(None)
        return self._emptied


def serve_site(test, resource, tls=None):
    """Serve a twisted.web resource on this process's reactor; return its URL up to the port."""
    from twisted.internet import reactor
    from twisted.internet.ssl import PrivateCertificate
    from twisted.protocols.tls import TLSMemoryBIOFactory
    from twisted.web.server import Site

    site = Site(resource, timeout=None)
    if tls:
        options = PrivateCertificate.loadPEM(Path(tls).read_text()).options()
        site = TLSMemoryBIOFactory(options, False, site)
    factory = _Tracking(site)
    port = reactor.listenTCP(0, factory, interface="127.0.0.1")
    test.addCleanup(lambda: gatherResults([port.stopListening(), factory.disconnect()]))
    return f"{'https' if tls else 'http'}://127.0.0.1:{port.getHost().port}"


def closed_port(test):
    """A loopback port that refuses connections for as long as `test` runs."""
    holder = socket.socket()
    test.addCleanup(holder.close)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def tinyproxy(test, user=None, password=None):
    """Start a real proxy, and return its URL without the credentials. It adds a Via header."""
    program = require_program("tinyproxy")
    folder = tempfile.TemporaryDirectory()
    test.addCleanup(folder.cleanup)
    port = free_port(test)
    lines = [f"Port {port}", "Listen 127.0.0.1", "Timeout 30", "LogLevel Critical"]
    if user:
        lines.append(f"BasicAuth {user} {password}")
    config = Path(folder.name, "tinyproxy.conf")
    config.write_text("\n".join(lines) + "\n")
    start_program(test, [program, "-d", "-c", config], port)
    return f"http://127.0.0.1:{port}"


def microsocks(test, user, password):
    """Start a real SOCKS5 proxy, and return its host and port."""
    port = free_port(test)
    options = ["-i", "127.0.0.1", "-p", str(port), "-u", user, "-P", password]
    start_program(test, [require_program("microsocks"), *options], port)
    return f"127.0.0.1:{port}"


def free_port(test):
    """A port for a server, which no other test can take, even while that server is down."""
    holder = reserve_port()
    test.addCleanup(holder.close)
    return holder.getsockname()[1]


def start_program(test, command, port):
    """Run a server until `test` ends, and wait until it listens on `port`."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    test.addCleanup(process.wait)
    test.addCleanup(process.kill)
    while process.poll() is None:
        with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.01)
    raise AssertionError(f"{command[0]} exited with status {process.returncode}")
