"""Which version of HTTP to speak to a site, and the signs that it wants another."""

from __future__ import annotations

from enum import Enum

from crawlkit.net.reader import Head


class Version(Enum):
    """What a new connection is to speak. The value is what it offers by ALPN."""

    HTTP11 = (b"http/1.1",)
    EITHER = (b"h2", b"http/1.1")
    #: Even where there is no ALPN, as without TLS.
    HTTP2 = (b"h2",)


def starts_http2(data: bytes) -> bool:
    """Whether `data` starts with a short SETTINGS or GOAWAY frame, as an HTTP/2 server does."""
    return data[:1] == b"\0" and data[3:8] in (b"\4\0\0\0\0", b"\7\0\0\0\0")


def refuses_http11(head: Head) -> bool:
    """Whether a reply objects to the request's version of HTTP."""
    # Node.js before 19 does it with a bare 403.
    bare = head.protocol == "HTTP/1.0" and list(head.fields) == [b"Content-Type"]
    return head.status in (426, 505) or (head.status == 403 and bare)
