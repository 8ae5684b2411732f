"""Serve a workload. Prints its port, and ends when standard input closes."""

from __future__ import annotations

import asyncio
import datetime
import resource
import ssl
import sys
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from crawlkit.bench import pages
from crawlkit.bench.nginx import run_nginx
from crawlkit.bench.spiders import broad_hosts

#: Seconds for which each host of the broad crawl thinks before it replies.
BROAD_LATENCY = 0.1


def _reply(html: str) -> bytes:
    body = html.encode()
    head = (
        "HTTP/1.1 200 OK\r\nServer: bench\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\n"
        "Content-Type: text/html; charset=utf-8\r\nCache-Control: max-age=60\r\n"
        f"Vary: Accept-Encoding\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


class _Visitor(asyncio.Protocol):
    def __init__(self, replies: list[bytes], latency: float) -> None:
        self._replies = replies
        self._latency = latency
        self._unread = b""

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        *requests, self._unread = (self._unread + data).split(b"\r\n\r\n")
        for request in requests:
            number = int(request.split(b" ", 2)[1].partition(b"?")[0][1:])
            reply = self._replies[number % len(self._replies)]
            if self._latency:
                asyncio.get_running_loop().call_later(self._latency, self._send, reply)
            else:
                self._send(reply)

    def _send(self, reply: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(reply)


class _Authority:
    """Certifies the hosts that use TLS. Crawls trust it through `authority.pem`."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / "host.pem"
        self._key = ec.generate_private_key(ec.SECP256R1())
        own = self._certificate("bench", x509.BasicConstraints(ca=True, path_length=0))
        (folder / "authority.pem").write_bytes(own)

    def certify(self, host: str) -> Path:
        """A file with a key and its certificate for `host`, good until the next call."""
        names = x509.SubjectAlternativeName([x509.IPAddress(ip_address(host))])
        key = self._key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        self._file.write_bytes(key + self._certificate(host, names))
        return self._file

    def context_for(self, host: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certify(host))
        return context

    def _certificate(self, subject: str, extension: x509.ExtensionType) -> bytes:
        now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=bench"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={subject}"),
            public_key=self._key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - day,
            not_valid_after=now + day,
        )
        signed = builder.add_extension(extension, critical=False).sign(self._key, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM)


async def serve(workload: str, count: int, folder: Path) -> None:
    distinct = {"broad": pages.PAGES_PER_HOST, "flood": 1}.get(workload, count)
    render = getattr(pages, workload, pages.fetch)
    replies = [_reply(render(number, count)) for number in range(distinct)]
    authority, loop, port = _Authority(folder), asyncio.get_running_loop(), 0
    broad = workload == "broad"
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if broad:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    for host in broad_hosts(count) if broad else ["127.0.0.1"]:
        server = await loop.create_server(
            lambda: _Visitor(replies, BROAD_LATENCY if broad else 0),
            host,
            port,
            ssl=authority.context_for(host) if broad else None,
        )
        port = server.sockets[0].getsockname()[1]
    print(port, flush=True)
    await loop.run_in_executor(None, sys.stdin.read)


def serve_http2(count: int, folder: Path) -> None:
    pages.write_files(folder / "site", count)
    pem = _Authority(folder).certify("127.0.0.1")
    # One connection serves the whole crawl. By default nginx ends each after 1,000 requests.
    tls = f"ssl_certificate {pem}; ssl_certificate_key {pem}; keepalive_requests {count + 1};"
    with run_nginx(folder, tls, listen="ssl http2") as port:
        print(port, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    if sys.argv[1] == "http2":
        serve_http2(int(sys.argv[2]), Path(sys.argv[3]))
    else:
        asyncio.run(serve(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])))
