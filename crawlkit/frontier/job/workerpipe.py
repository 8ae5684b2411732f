"""The pipe between a worker and the process that `--workers` started it from."""

from __future__ import annotations

import mmap
import os
import secrets
import socket
import threading
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from crawlkit import signals

if TYPE_CHECKING:
    from crawlkit.core.outcomes import Loss
    from crawlkit.crawler import Crawler

# A message is one of these and a value.
JOINED = "joined"  # To the parent, first of all.
ALIVE = "alive"  # To the parent, from a thread, so also while a callback blocks.
CLOSING = "closing"  # To the parent, with the reason.
PROGRESS = "progress"  # To the parent, with a Report, in case the worker dies.
REPORT = "report"  # To the parent, last of all.
STOP = "stop"  # To a worker, with the reason.
MAY_CLOSE = "may close"  # To a worker. The one with the feeds hears it last, with all the counts.

PROGRESS_INTERVAL = 0.5
_COUNTERS = 8


class Report(NamedTuple):
    """What a worker has done."""

    stats: dict[str, Any]
    failures: list[str]
    # As in the account.
    counts: Counter[tuple[str, str, str]]
    examples: dict[tuple[str, str], Loss]
    first_filtered: dict[tuple[str, str], str]
    failed_checks: list[str]
    checks_pending: bool
    #: What the receivers of `worker_reporting` returned.
    parts: list[Any]


class Worker(NamedTuple):
    """The value of `FRONTIER_WORKER`."""

    number: int
    #: The descriptors of the pipe, and of the file with the SharedCounters.
    pipe: int
    counters: int
    ended_before: int
    name: str

    def __str__(self) -> str:
        return ",".join(map(str, self))

    @classmethod
    def parse(cls, setting: str) -> Worker:
        number, pipe, counters, ended_before, name = setting.split(",", 4)
        return cls(int(number), int(pipe), int(counters), int(ended_before), name)


class SharedCounters:
    """Numbers in memory that all the workers see. Each writes only its own, with no lock."""

    def __init__(self, worker: Worker) -> None:
        self._all = memoryview(mmap.mmap(worker.counters, 0)).cast("d")
        self.own = self._all[worker.number * _COUNTERS :][:_COUNTERS]

    @staticmethod
    def size(workers: int) -> int:
        return workers * _COUNTERS * 8

    def of_all(self, index: int) -> Any:
        return self._all[index::_COUNTERS]


def worker_name() -> str:
    """A name that no other worker has had."""
    return f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"


class WorkerPipe:
    """A worker's end of the pipe. The process exits at once if the parent dies."""

    def __init__(self, crawler: Crawler) -> None:
        from multiprocessing.connection import Connection

        worker = Worker.parse(crawler.settings["FRONTIER_WORKER"])
        self.name, self.number = worker.name, worker.number
        #: How many of the job's requests had ended before the first worker began.
        self.ended_before = worker.ended_before
        self._others: Counter[tuple[str, str, str]] = Counter()
        self._crawler = crawler
        self._connection = Connection(worker.pipe)
        self._sending = threading.Lock()
        self._lease = crawler.settings.getfloat("FRONTIER_LEASE")
        self._may_close: Deferred[None] = Deferred()
        os.set_inheritable(worker.pipe, False)
        threading.Thread(target=self._listen, name="crawlkit-parent", daemon=True).start()
        self._send(JOINED, None)
        self._has_reported = False
        crawler.reactor.callFromThread(self._send_progress)

    def closing(self, reason: str) -> Deferred[None]:
        """Say that this worker has committed all it will. Fires when it may close its feeds."""
        self._send_report(PROGRESS)
        self._send(CLOSING, reason)
        return self._may_close

    def send_stats(self) -> None:
        """Report once the crawl is over, when nothing more can fail."""
        self._crawler.finished.wait().addCallback(lambda _: self._send_report(REPORT))

    def _send_progress(self) -> None:
        if not self._has_reported:
            self._crawler.reactor.callLater(PROGRESS_INTERVAL, self._send_progress)
            self._send_report(PROGRESS)

    def _send_report(self, message: str) -> None:
        crawler, account = self._crawler, self._crawler.outcomes
        self._has_reported = message == REPORT
        results = crawler.signals.send_catch_log(signals.worker_reporting)
        report = Report(
            {str(key): _portable(value) for key, value in crawler.stats.get_stats().items()},
            crawler.failures,
            account.counts - self._others,
            {key: replace(loss, exception=None) for key, loss in account.examples.items()},
            account.first_filtered,
            account.failed_checks,
            account.checks_pending,
            [part for _, part in results if not isinstance(part, Failure)],
        )
        self._send(message, report)

    def _send(self, message: str, value: object) -> None:
        with self._sending:
            self._connection.send((message, value))

    def _listen(self) -> None:
        try:
            while True:
                while not self._connection.poll(min(self._lease / 4, PROGRESS_INTERVAL)):
                    self._send(ALIVE, None)
                self._crawler.reactor.callFromThread(self._handle, *self._connection.recv())
        except (EOFError, OSError):
            os._exit(1)  # As if killed with the parent. The job resumes from its last commit.

    def _handle(self, message: str, value: Any) -> None:
        if message == MAY_CLOSE:
            # Whether an empty feed may replace a file depends on how the whole crawl went.
            self._others = value
            self._crawler.outcomes.counts.update(value)
            self._may_close.callback(None)
        elif value == "shutdown":
            self._crawler.engine.stop(value)
        else:
            self._crawler.engine.close_spider(self._crawler.spider, value)


def _portable(value: Any) -> Any:
    if type(value) is list:
        return list(map(_portable, value))
    is_plain = isinstance(value, int | float) or type(value).__module__ == "datetime"
    return value if is_plain else str(value)
