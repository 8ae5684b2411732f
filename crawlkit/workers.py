"""`--workers N`: run one job in several processes, and restart those that die."""

from __future__ import annotations

import logging
import os
import pprint
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

from crawlkit.core.outcomes import Outcomes
from crawlkit.core.scheduler import Scheduler
from crawlkit.exceptions import SetupError
from crawlkit.extensions import summary
from crawlkit.frontier.job import workerpipe
from crawlkit.frontier.stores import open_job
from crawlkit.frontier.stores.base import SessionLost, Store
from crawlkit.settings import BaseSettings
from crawlkit.utils.log import configure_logging
from crawlkit.utils.misc import load_setting

logger = logging.getLogger(__name__)

INTERRUPTED = 128 + signal.SIGINT

#: Seconds between looks for a signal, or for a dead worker whose children hold its pipe open.
POLL = 0.1


def run_workers(count: int, settings: BaseSettings, spider_name: str, words: Sequence[str]) -> int:
    """Run the command line `words` in `count` processes, and return the exit status."""
    if not issubclass(load_setting(settings["SCHEDULER"], "SCHEDULER"), Scheduler):
        raise SetupError("--workers needs SCHEDULER to be crawlkit's, or a subclass of it")
    configure_logging(settings)
    command = [sys.executable, "-m", "crawlkit", *words, "--workers", "1", "--pidfile", os.devnull]
    command += ["-s", "STATS_DUMP=False", "-s", "LOG_FILE_APPEND=True"]
    with ExitStack() as stack:
        if not (settings["JOBDIR"] or settings["FRONTIER_URL"]):
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="crawlkit-job-"))
            settings = settings.copy()
            settings.set("JOBDIR", folder, "cmdline")
            command += ["-s", f"JOBDIR={folder}"]
        store = open_job(settings, spider_name)
        stack.callback(store.close)
        supervisor = _Supervisor(
            command, store, max_crashes=3 * settings.getint("FRONTIER_MAX_CRASHES")
        )
        stack.callback(supervisor.kill)
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, supervisor.signalled))
        status = supervisor.run(count)
    if supervisor.stats:
        merged = {**merge_stats(supervisor.stats), "workers/count": count}
        if supervisor.crashes:
            merged["workers/crashed"] = supervisor.crashes
        if supervisor.stop_reason:
            merged["finish_reason"] = supervisor.stop_reason
        if settings.getbool("STATS_DUMP"):
            logger.info("Dumping Scrapy stats:\n%s", pprint.pformat(merged))
        summary.report(spider_name, merged, Outcomes.from_stats(merged), settings)
    return status


def merge_stats(all_stats: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Counts add up. Times span all the workers, and a maximum or minimum stays one."""
    merged: dict[str, Any] = {}
    for stats in all_stats:
        for name, value in stats.items():
            old = merged.get(name)
            words = name.replace("/", "_").split("_")
            if isinstance(old, datetime) and isinstance(value, datetime):
                value = min(old, value) if "start" in words else max(old, value)
            elif type(old) in (int, float) and type(value) in (int, float):
                if words[-1] == "max" or name in ("elapsed_time_seconds", "memusage/startup"):
                    value = max(old, value)
                else:
                    value = min(old, value) if words[-1] == "min" else old + value
            merged[name] = value
    return merged


@dataclass
class _Worker:
    number: int
    name: str
    process: subprocess.Popen[bytes]
    pipe: Connection[Any, Any]
    last_message: str = ""
    may_close: bool = False

    def send(self, message: str, reason: str | None = None) -> None:
        with suppress(OSError):  # It has died, which is dealt with when it is reaped.
            self.pipe.send((message, reason))


class _Supervisor:
    """Worker 0 writes the feeds, so it closes last."""

    def __init__(self, command: list[str], store: Store, max_crashes: int) -> None:
        self.stats: list[dict[str, Any]] = []
        self.crashes = 0
        self.stop_reason: str | None = None
        self._command = command
        self._store = store
        self._max_crashes = max_crashes
        self._workers: list[_Worker] = []
        self._signals = 0
        self._status = 0
        self._progress = self._ended_before = store.status().ended
        self._crashes_since_progress = 0

    def run(self, count: int) -> int:
        for number in range(count):
            self._spawn(number)
        while self._workers and self._signals < 2:
            wait([worker.pipe for worker in self._workers], POLL)
            if self._signals and not self.stop_reason:
                logger.info("Shutting down gracefully. Send the signal again to force")
                self._stop("shutdown")
            for worker in list(self._workers):
                self._poll(worker)
            all_closing = all(
                each.last_message in (workerpipe.CLOSING, workerpipe.STATS)
                for each in self._workers
            )
            for worker in self._workers:
                is_waiting = worker.last_message == workerpipe.CLOSING and not worker.may_close
                if is_waiting and (worker.number or all_closing):
                    worker.may_close = True
                    worker.send(workerpipe.MAY_CLOSE)
        return INTERRUPTED if self._workers else self._status

    def signalled(self, number: int, frame: Any) -> None:
        self._signals += 1

    def kill(self) -> None:
        for worker in self._workers:
            worker.process.kill()
            worker.process.wait()
            worker.pipe.close()

    def _spawn(self, number: int) -> None:
        ours, theirs = Pipe()
        name = workerpipe.worker_name()
        setting = workerpipe.worker_setting(number, theirs.fileno(), self._ended_before, name)
        with theirs:
            process = subprocess.Popen(
                [*self._command, "-s", f"FRONTIER_WORKER={setting}"],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches it once, through this process.
            )
        self._workers.append(_Worker(number, name, process, ours))

    def _poll(self, worker: _Worker) -> None:
        status = worker.process.poll()
        try:
            while worker.pipe.poll():
                worker.last_message, value = worker.pipe.recv()
                if worker.last_message == workerpipe.STATS:
                    self.stats.append(value)
                elif worker.last_message == workerpipe.CLOSING and value != "finished":
                    self._stop(value)
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                status = worker.process.wait(POLL)
        if status is not None:
            self._workers.remove(worker)
            worker.pipe.close()
            self._ended(worker, status)

    def _ended(self, worker: _Worker, status: int) -> None:
        if worker.last_message == workerpipe.STATS:
            self._status |= bool(status)
            return
        if not worker.last_message and status >= 0:  # It could not start, and has said why.
            self._status = 1
            self._stop("start_failed")
            return
        self.crashes += 1
        self._crashes_since_progress += 1
        with suppress(SessionLost):  # Then its leases run out.
            self._store.leave(worker.name, crashed=True)
            if (ended := self._store.status().ended) > self._progress:
                self._progress, self._crashes_since_progress = ended, 0
        how = f"signal {-status}" if status < 0 else f"status {status}"
        if self.stop_reason or self._crashes_since_progress > self._max_crashes:
            logger.error("Worker %d died (%s), and is not started again", worker.number, how)
            self._status = 1
            self._stop("workers_died")
        else:
            logger.warning("Worker %d died (%s). Starting another", worker.number, how)
            self._spawn(worker.number)

    def _stop(self, reason: str) -> None:
        if not self.stop_reason:
            self.stop_reason = reason
            for worker in self._workers:
                worker.send(workerpipe.STOP, reason)
