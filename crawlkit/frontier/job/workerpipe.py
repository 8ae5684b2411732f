"""The pipe between a worker and the process that `--workers` started it from."""

from __future__ import annotations

import os
import secrets
import socket
import threading
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

# A message is one of these and a value.
JOINED = "joined"  # To the parent, first of all.
CLOSING = "closing"  # To the parent, with the reason.
STATS = "stats"  # To the parent, last of all.
STOP = "stop"  # To a worker, with the reason.
MAY_CLOSE = "may close"  # To a worker. The one with the feeds hears it after the others.


def worker_name() -> str:
    """A name that no other worker has had."""
    return f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"


def worker_setting(number: int, descriptor: int, ended_before: int, name: str) -> str:
    """The value of `FRONTIER_WORKER` for a new process."""
    return f"{number},{descriptor},{ended_before},{name}"


class WorkerPipe:
    """A worker's end of the pipe. The process exits at once if the parent dies."""

    def __init__(self, crawler: Crawler) -> None:
        from multiprocessing.connection import Connection

        number, descriptor, ended, self.name = crawler.settings["FRONTIER_WORKER"].split(",", 3)
        self.number = int(number)
        #: How many of the job's requests had ended before the first worker began.
        self.ended_before = int(ended)
        self._crawler = crawler
        self._connection = Connection(int(descriptor))
        self._may_close: Deferred[None] = Deferred()
        os.set_inheritable(int(descriptor), False)
        threading.Thread(target=self._listen, name="crawlkit-parent", daemon=True).start()
        self._connection.send((JOINED, None))

    def closing(self, reason: str) -> Deferred[None]:
        """Say that this worker has committed all it will. Fires when it may close its feeds."""
        self._connection.send((CLOSING, reason))
        return self._may_close

    def send_stats(self) -> None:
        stats = self._crawler.stats.get_stats()
        plain = {str(key): _portable(value) for key, value in stats.items()}
        self._connection.send((STATS, plain))

    def _listen(self) -> None:
        try:
            while True:
                self._crawler.reactor.callFromThread(self._handle, *self._connection.recv())
        except (EOFError, OSError):
            os._exit(1)  # As if killed with the parent. The job resumes from its last commit.

    def _handle(self, message: str, reason: str) -> None:
        if message == MAY_CLOSE:
            self._may_close.callback(None)
        elif reason == "shutdown":
            self._crawler.engine.stop(reason)
        else:
            self._crawler.engine.close_spider(self._crawler.spider, reason)


def _portable(value: Any) -> Any:
    is_plain = isinstance(value, int | float) or type(value).__module__ == "datetime"
    return value if is_plain else str(value)
