"""One large file through `FilesPipeline`, from a server that resets the connection twice."""

from __future__ import annotations

import hashlib
import random
import re
import socket
import struct
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from socketserver import StreamRequestHandler, TCPServer
from typing import Any

from crawlkit.bench import Run, Site, measure
from crawlkit.utils.misc import md5sum

MEGABYTE = 10**6
MOST_MEMORY = 150
MOST_FETCHED_TWICE = 0.05

_NOISE = random.Random(0).randbytes(MEGABYTE)


@dataclass
class FileRun:
    run: Run
    cuts: int
    #: The bytes that the server sent beyond the file's size, as a share of it.
    fetched_twice: float
    is_whole: bool

    @property
    def meets_targets(self) -> bool:
        is_frugal = self.run.megabytes < MOST_MEMORY and self.fetched_twice <= MOST_FETCHED_TWICE
        return self.is_whole and is_frugal


def _megabyte(number: int) -> bytes:
    return number.to_bytes(8, "big") + _NOISE[8:]


class _Server(TCPServer):
    def __init__(self, megabytes: int) -> None:
        super().__init__(("127.0.0.1", 0), _Visit)
        self.megabytes = megabytes
        self.cuts_left = [megabytes // 3, megabytes * 2 // 3]
        self.sent = 0


class _Visit(StreamRequestHandler):
    server: _Server

    def handle(self) -> None:
        server, size = self.server, self.server.megabytes * MEGABYTE
        head = b"".join(iter(lambda: self.rfile.readline().strip(), b""))
        asked = re.search(rb"Range: bytes=(\d+)-", head, re.IGNORECASE)
        first = int(asked[1]) if asked else 0
        status = f"206 Partial\r\nContent-Range: bytes {first}-{size - 1}/{size}"
        fields = f'ETag: "1"\r\nConnection: close\r\nContent-Length: {size - first}'
        with suppress(OSError):
            self.wfile.write(
                f"HTTP/1.1 {status if asked else '200 OK'}\r\n{fields}\r\n\r\n".encode()
            )
            for number in range(first // MEGABYTE, server.megabytes):
                if server.cuts_left[:1] == [number]:
                    del server.cuts_left[0]
                    at_once = struct.pack("ii", 1, 0)
                    self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, at_once)
                    self.connection.close()
                    return
                server.sent += self.wfile.write(
                    _megabyte(number)[max(0, first - number * MEGABYTE) :]
                )


def fetch_file(megabytes: int, settings: dict[str, Any]) -> FileRun:
    with (
        tempfile.TemporaryDirectory(prefix="crawlkit-bench-") as folder,
        _Server(megabytes) as server,
    ):
        serving = threading.Thread(target=server.serve_forever, args=(0.05,))
        serving.start()
        try:
            site = Site("file", megabytes, server.server_address[1], Path(folder))
            run = measure(site, "crawlkit", sys.executable, settings)
        finally:
            server.shutdown()
            serving.join()
        checksums = []
        for path in Path(folder, "store", "full").glob("*"):
            with path.open("rb") as file:
                checksums.append(md5sum(file))
    expected = hashlib.md5(usedforsecurity=False)
    for number in range(megabytes):
        expected.update(_megabyte(number))
    twice = server.sent / (megabytes * MEGABYTE) - 1
    return FileRun(run, 2 - len(server.cuts_left), twice, checksums == [expected.hexdigest()])
