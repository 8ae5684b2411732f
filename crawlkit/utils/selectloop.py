"""Let an asyncio loop that cannot watch sockets, such as Windows' default, carry a reactor."""

from __future__ import annotations

import asyncio
import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

Watchers = dict[int, Callable[[], Any]]


class SelectLoop:
    """Stands in for `wrapped`. A thread waits for the sockets, and the loop runs all callbacks."""

    def __init__(self, wrapped: asyncio.AbstractEventLoop) -> None:
        self.wrapped = wrapped
        self._readers: Watchers = {}
        self._writers: Watchers = {}
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._dispatched = threading.Semaphore(0)
        self._stopping = False
        self._thread = threading.Thread(target=self._watch, name="crawlkit-select", daemon=True)
        self._thread.start()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.wrapped, name)

    def add_reader(self, descriptor: int, callback: Callable[..., Any], *arguments: Any) -> None:
        self._readers[descriptor] = partial(callback, *arguments)
        self._wake()

    def add_writer(self, descriptor: int, callback: Callable[..., Any], *arguments: Any) -> None:
        self._writers[descriptor] = partial(callback, *arguments)
        self._wake()

    def remove_reader(self, descriptor: int) -> None:
        self._readers.pop(descriptor, None)
        self._wake()

    def remove_writer(self, descriptor: int) -> None:
        self._writers.pop(descriptor, None)
        self._wake()

    def stop_watching(self) -> None:
        """End the thread. The wrapped loop goes on."""
        self._stopping = True
        self._wake()
        self._dispatched.release()
        self._thread.join()
        self._woken.close()
        self._waker.close()

    def _wake(self) -> None:
        with suppress(OSError):  # It has been woken already, or has stopped.
            self._waker.send(b".")

    def _watch(self) -> None:
        woken = self._woken.fileno()
        while not self._stopping:
            readers, writers = self._readers.copy(), self._writers.copy()
            try:
                # Windows reports a connection that failed as an exceptional condition.
                readable, writable, failed = select.select([woken, *readers], writers, writers)
            except OSError:  # One was closed meanwhile.
                readable = writable = failed = []
            if woken in readable:
                self._woken.recv(65536)
            ready = [(self._readers, each, readers[each]) for each in readable if each != woken]
            ready += [(self._writers, each, writers[each]) for each in {*writable, *failed}]
            try:
                self.wrapped.call_soon_threadsafe(self._dispatch, ready)
            except RuntimeError:  # The loop has been closed.
                return
            self._dispatched.acquire()

    def _dispatch(self, ready: list[tuple[Watchers, int, Callable[[], Any]]]) -> None:
        try:
            for watchers, descriptor, callback in ready:
                if watchers.get(descriptor) is callback:  # Its number may be another's by now.
                    callback()
        finally:
            self._dispatched.release()
