"""The browser's DevTools connection, which unlike WebDriver tells of each request that it makes."""

from __future__ import annotations

import contextlib
import json
import socket
import threading
from base64 import b64encode
from collections.abc import Callable
from http.client import HTTPConnection
from itertools import count
from queue import SimpleQueue
from typing import Any

from twisted.internet.defer import Deferred, fail
from websocket import WebSocketException, create_connection

from crawlkit.browser import BrowserError

Message = dict[str, Any]

_GONE = "The browser has crashed or been closed"


class DevTools:
    """The constructor and `close` block. The rest is for the reactor, as are the callbacks."""

    def __init__(self, reactor: Any, address: str, on_event: Callable[[str, Message], None]):
        self.connected = True
        self._reactor = reactor
        self._on_event = on_event
        self._numbers = count(1)
        self._replies: dict[int, Deferred[Message]] = {}
        self._send_queue: SimpleQueue[Message | None] = SimpleQueue()
        try:
            self._connect(int(address.rpartition(":")[2]))
        except (OSError, WebSocketException) as error:
            raise BrowserError(f"The browser's DevTools cannot be reached: {error}") from None
        self._threads = [
            threading.Thread(target=work, name="crawlkit-devtools", daemon=True)
            for work in (self._read, self._write)
        ]
        for thread in self._threads:
            thread.start()

    def _connect(self, port: int) -> None:
        with contextlib.closing(HTTPConnection("127.0.0.1", port)) as http:
            http.request("GET", "/json/version")
            url = json.load(http.getresponse())["webSocketDebuggerUrl"]
        # Given a socket, the library leaves the environment's proxy out of it.
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._websocket = create_connection(
            url, socket=self._socket, suppress_origin=True, skip_utf8_validation=True
        )

    def call(self, method: str, **parameters: Any) -> Deferred[Message]:
        """Send a command. Bytes among its parameters go as base64."""
        if not self.connected:
            return fail(BrowserError(_GONE))
        number = next(self._numbers)
        reply = self._replies[number] = Deferred()
        self._send_queue.put({"id": number, "method": method, "params": parameters})
        return reply

    def close(self) -> None:
        self._send_queue.put(None)
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        self._socket.close()

    def _write(self) -> None:
        with contextlib.suppress(OSError, WebSocketException):
            while message := self._send_queue.get():
                self._websocket.send(json.dumps(message, default=lambda b: b64encode(b).decode()))

    def _read(self) -> None:
        try:
            with contextlib.suppress(OSError, WebSocketException):
                while data := self._websocket.recv_data()[1]:
                    self._reactor.callFromThread(self._received, json.loads(data))
        finally:
            self._reactor.callFromThread(self._lost)

    def _received(self, message: Message) -> None:
        if "id" not in message:
            self._on_event(message["method"], message["params"])
        elif "error" in message:
            refusal = BrowserError(f"The browser refused a command: {message['error']['message']}")
            self._replies.pop(message["id"]).errback(refusal)
        else:
            self._replies.pop(message["id"]).callback(message["result"])

    def _lost(self) -> None:
        self.connected = False
        while self._replies:
            self._replies.popitem()[1].errback(BrowserError(_GONE))
