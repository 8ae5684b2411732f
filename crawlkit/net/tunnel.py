"""Ask a proxy for a tunnel with CONNECT."""

from __future__ import annotations

from twisted.internet.defer import Deferred

from crawlkit.net.connection import Connection
from crawlkit.net.errors import TunnelError
from crawlkit.net.reader import Head, ReplyReader
from crawlkit.net.writer import write_request


class Tunneling:
    """`opened` fires once `connection` leads through its route's proxy to its site."""

    def __init__(self, connection: Connection, max_head: int) -> None:
        self._connection = connection
        self._reader = ReplyReader(self, "CONNECT", max_head)
        self.opened: Deferred[None] = Deferred()
        route = connection.route
        site = str(route.site)
        connection.user = self
        connection.transport.write(
            write_request(
                "CONNECT", site, site.encode(), proxy_authorization=route.proxy_authorization
            )
        )

    def data_received(self, data: bytes) -> None:
        try:
            self._reader.feed(data)
        except Exception as error:
            self._fail(str(error))
        else:
            if self._reader.done:
                self._connection.user = None
                self.opened.callback(None)

    def connection_lost(self, reason: BaseException) -> None:
        self._fail("it hung up")

    def head_received(self, head: Head) -> None:
        if not 200 <= head.status < 300:
            raise TunnelError(f"it answered with status {head.status}")

    def body_received(self, data: bytes) -> None:
        """The reader takes no body after CONNECT."""

    def _fail(self, why: str) -> None:
        route = self._connection.route
        self._connection.close()
        self.opened.errback(
            TunnelError(
                f"Could not open CONNECT tunnel with proxy {route.proxy} to {route.site}: {why}"
            )
        )
