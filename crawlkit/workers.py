"""`--workers N`: run one job in several processes, and restart those that die."""

from __future__ import annotations

import json
import logging
import os
import pprint
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

from crawlkit.core.outcomes import DONE, FILTERED, INCOMPLETE, ITEM, LEFT, LOST, REQUEST, Outcomes
from crawlkit.core.scheduler import Scheduler
from crawlkit.exceptions import SetupError
from crawlkit.extensions import summary
from crawlkit.extensions.closespider import GRACE
from crawlkit.extensions.feedexport import previous
from crawlkit.extensions.mergestats import merge_stats
from crawlkit.frontier.job import workerpipe
from crawlkit.frontier.job.workerpipe import Report, SharedCounters
from crawlkit.frontier.stores import open_job
from crawlkit.frontier.stores.base import SessionLost, Store, StoreError
from crawlkit.middleware.components import is_switched_off
from crawlkit.pipelines.sharing import refuse_file_writers
from crawlkit.settings import BaseSettings
from crawlkit.utils.log import configure_logging
from crawlkit.utils.misc import load_setting

logger = logging.getLogger(__name__)

INTERRUPTED = 128 + signal.SIGINT

#: Seconds between looks for a signal, or for a dead worker whose children hold its pipe open.
POLL = 0.1


def run_workers(
    count: int,
    settings: BaseSettings,
    spider_name: str,
    words: Sequence[str],
    arguments: Mapping[str, Any],
) -> int:
    """Run the command line `words` in `count` processes, and return the exit status.

    `arguments` are the spider's, whose secrets a report must not show.
    """
    _refuse_what_needs_one_process(settings)
    configure_logging(settings)
    words = [*words, "--workers", "1", "--pidfile", os.devnull]
    words += ["-s", "STATS_DUMP=False", "-s", "LOG_FILE_APPEND=True"]
    with ExitStack() as stack:
        job_settings = settings.copy()
        if not (settings["JOBDIR"] or settings["FRONTIER_URL"]):
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="crawlkit-job-"))
            job_settings.set("JOBDIR", folder, "cmdline")
            words += ["-s", f"JOBDIR={folder}", "-s", "JOBDIR_TEMPORARY=True"]
        store = open_job(job_settings, spider_name)
        stack.callback(store.close)
        counters = stack.enter_context(tempfile.TemporaryFile())
        counters.truncate(SharedCounters.size(count))
        max_crashes = 3 * settings.getint("FRONTIER_MAX_CRASHES")
        lease = settings.getfloat("FRONTIER_LEASE")
        supervisor = _Supervisor(words, spider_name, store, counters.fileno(), max_crashes, lease)
        stack.callback(supervisor.kill)
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, supervisor.signalled))
        monitor = None
        if not is_switched_off(settings, "crawlkit.extensions.monitor.Monitor"):
            from crawlkit.extensions.monitor.parent import ParentMonitor

            monitor = ParentMonitor(settings, spider_name, arguments, supervisor, store, count)
        if not supervisor.run(count, monitor.poll if monitor else lambda: None):
            return monitor.close(INTERRUPTED, supervisor.account()) if monitor else INTERRUPTED
        outcomes = supervisor.account()
    stats = supervisor.stats(outcomes) | {"workers/count": count}
    reason = stats["finish_reason"]
    if supervisor.has_failed:
        status = 1
    elif outcomes.is_complete(reason, settings.getfloat("LOSS_TOLERANCE")):
        status = 0
    else:
        status = 128 + supervisor.signals[0] if supervisor.signals else INCOMPLETE
    previous.settle(stats.pop(previous.STAT, ()), status)
    if monitor:
        status = monitor.close(status, outcomes)
    if reason != "start_failed":  # The error is the last word then.
        if settings.getbool("STATS_DUMP"):
            about = {"spider_name": spider_name, "stats": stats}
            logger.info("Dumping Scrapy stats:\n%s", pprint.pformat(stats), extra=about)
        summary.report(spider_name, stats, outcomes, settings)
    return status


def _refuse_what_needs_one_process(settings: BaseSettings) -> None:
    if not issubclass(load_setting(settings["SCHEDULER"], "SCHEDULER"), Scheduler):
        raise SetupError("--workers needs SCHEDULER to be crawlkit's, or a subclass of it")
    if settings["RECORD_FILE"]:
        raise SetupError("RECORD_FILE is written by one process. Record without --workers.")
    refuse_file_writers(settings)


@dataclass
class _Worker:
    number: int
    name: str
    process: subprocess.Popen[bytes]
    pipe: Connection[Any, Any]
    last_message: str = ""
    may_close: bool = False
    report: Report | None = None
    #: For how many seconds nothing has been heard from it.
    silence: float = 0.0

    def send(self, message: str, value: object) -> None:
        with suppress(OSError):  # It has died, which is dealt with when it is reaped.
            self.pipe.send((message, value))


class _Supervisor:
    """Worker 0 writes the feeds, so it closes last."""

    def __init__(
        self,
        words: list[str],
        spider: str,
        store: Store,
        counters: int,
        max_crashes: int,
        lease: float,
    ) -> None:
        self.signals: list[int] = []
        self.has_failed = False
        self._words = words
        self._command = [sys.executable, "-m", "crawlkit", words[0], str(spider), "--as-worker"]
        self._store = store
        self._counters = counters
        self._max_crashes = max_crashes
        self._lease = lease
        self._workers: list[_Worker] = []
        #: The last that was heard from each worker that has gone.
        self._reports: list[Report] = []
        #: The latest from worker 0, which checks the result for all.
        self._verdict: Report | None = None
        self._stop_reason: str | None = None
        self._cut_at = float("inf")
        self._is_cut = False
        self._before = store.status()
        self._progress = self._before.ended
        self._crashes = self._crashes_since_progress = 0

    def run(self, count: int, on_poll: Callable[[], None]) -> bool:
        """False if a second signal did not let the workers end."""
        for number in range(count):
            self._spawn(number)
        while self._workers and len(self.signals) < 2:
            began = time.monotonic()
            wait([worker.pipe for worker in self._workers], POLL)
            if self.signals or time.monotonic() > self._cut_at:
                self._cut_short()
            waited = min(time.monotonic() - began, POLL)  # More is a pause of this process too.
            for worker in list(self._workers):
                worker.silence += waited
                self._poll(worker)
            on_poll()
            all_closing = all(
                each.last_message in (workerpipe.CLOSING, workerpipe.REPORT)
                for each in self._workers
            )
            for worker in self._workers:
                is_waiting = worker.last_message == workerpipe.CLOSING and not worker.may_close
                if is_waiting and (worker.number or all_closing):
                    worker.may_close = True
                    worker.send(workerpipe.MAY_CLOSE, self._counts_beside(worker))
        return not self._workers

    def _counts_beside(self, worker: _Worker) -> Counter[tuple[str, str, str]]:
        live = [each.report for each in self._workers if each.report and each is not worker]
        others = [] if worker.number else self._reports + live
        return sum((report.counts for report in others), Counter())

    def reports(self) -> list[Report]:
        """The last that was heard from each worker, running or gone."""
        return self._reports + [worker.report for worker in self._workers if worker.report]

    def account(self) -> Outcomes:
        """The account of the whole crawl."""
        whole = Outcomes()
        whole.job_failed, whole.job_done = self._before.failed, self._before.done
        if verdict := self._verdict:
            whole.failed_checks = verdict.failed_checks
            whole.checks_pending = verdict.checks_pending
        for part in self.reports():
            whole.counts += part.counts
            whole.examples = part.examples | whole.examples
            whole.first_filtered = part.first_filtered | whole.first_filtered
        with suppress(SessionLost, StoreError):
            now, before = self._store.status(), self._before
            whole.job_failed, whole.job_done = now.failed, now.done
            if self._crashes:  # What a worker last said is not what it committed. The job knows.
                whole.counts[ITEM, DONE, ""] = now.items - before.items
                answered = whole.total(FILTERED, REQUEST)
                done = max(whole.total(DONE, REQUEST), now.done - before.done - answered)
                whole.counts[REQUEST, DONE, ""] = done
            if self._crashes and not self._workers:  # A running one may not have told yet.
                unexplained = now.failed - before.failed - whole.total(LOST)
                whole.counts[REQUEST, LOST, "lost by a worker that died"] = max(unexplained, 0)
        return whole

    def stats(self, outcomes: Outcomes) -> dict[str, Any]:
        merged = merge_stats(report.stats for report in self.reports())
        stats = {name: value for name, value in merged.items() if not name.startswith("outcomes/")}
        if self._crashes:
            stats["workers/crashed"] = self._crashes
            stats["item_scraped_count"] = outcomes.total(DONE, ITEM)
            pages = outcomes.total(DONE, REQUEST) + stats.get("robotstxt/response_count", 0)
            stats["response_received_count"] = max(stats.get("response_received_count", 0), pages)
        return {**stats, **outcomes.as_stats(), "finish_reason": self._stop_reason or "finished"}

    def signalled(self, number: int, frame: Any) -> None:
        self.signals.append(number)

    def kill(self) -> None:
        for worker in self._workers:
            worker.process.kill()
            worker.process.wait()
            worker.pipe.close()

    def _spawn(self, number: int) -> None:
        ours, theirs = Pipe()
        name = workerpipe.worker_name()
        setting = workerpipe.Worker(
            number, theirs.fileno(), self._counters, self._before.ended, name
        )
        with theirs:
            process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno(), self._counters],
                start_new_session=True,  # Ctrl-C reaches it once, through this process.
            )
        assert process.stdin
        with suppress(BrokenPipeError), process.stdin as words:
            words.write(json.dumps([*self._words, "-s", f"FRONTIER_WORKER={setting}"]).encode())
        self._workers.append(_Worker(number, name, process, ours))

    def _poll(self, worker: _Worker) -> None:
        status = worker.process.poll()
        try:
            while worker.pipe.poll():
                message, value = worker.pipe.recv()
                worker.silence = 0.0
                if message not in (workerpipe.PROGRESS, workerpipe.ALIVE):
                    worker.last_message = message
                if message in (workerpipe.PROGRESS, workerpipe.REPORT):
                    worker.report = value
                    self._verdict = self._verdict if worker.number else value
                elif message == workerpipe.CLOSING and value != "finished":
                    self._stop(value)
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                status = worker.process.wait(POLL)
        if status is None and worker.last_message and worker.silence > self._lease:
            # It would keep its leases, and perhaps the lock of the store or of a feed, for ever.
            logger.warning(
                "Worker %d has been frozen for %g s (FRONTIER_LEASE)", worker.number, self._lease
            )
            worker.process.kill()
            status = worker.process.wait()
        if status is not None:
            self._workers.remove(worker)
            worker.pipe.close()
            self._ended(worker, status)

    def _ended(self, worker: _Worker, status: int) -> None:
        if worker.report:
            self._reports.append(worker.report)
        if worker.report and worker.last_message == workerpipe.REPORT:
            self.has_failed |= bool(worker.report.failures)
            return
        if not worker.last_message and status >= 0:  # It could not start, and has said why.
            self.has_failed = True
            self._stop("start_failed")
            return
        if worker.report:  # The job has the losses that it committed, and the rest is done again.
            self.has_failed |= bool(worker.report.failures)
            counts = worker.report.counts
            for key in [key for key in counts if key[1] in (LOST, LEFT)]:
                del counts[key]
        self._crashes += 1
        self._crashes_since_progress += 1
        with suppress(SessionLost):  # Then its leases run out.
            self._store.leave(worker.name, crashed=True)
            if (ended := self._store.status().ended) > self._progress:
                self._progress, self._crashes_since_progress = ended, 0
        how = f"signal {-status}" if status < 0 else f"status {status}"
        if self._stop_reason or self._crashes_since_progress > self._max_crashes:
            logger.error("Worker %d died (%s), and is not started again", worker.number, how)
            self.has_failed = True
            self._stop("workers_died")
        else:
            logger.warning("Worker %d died (%s). Starting another", worker.number, how)
            self._spawn(worker.number)

    def _stop(self, reason: str) -> None:
        if not self._stop_reason:
            self._stop_reason = reason
            if reason.startswith("closespider_"):
                self._cut_at = time.monotonic() + GRACE
            for worker in self._workers:
                worker.send(workerpipe.STOP, reason)

    def _cut_short(self) -> None:
        """Have the workers give up on what is stalled. One that is closing keeps its reason."""
        if self._is_cut:
            return
        if self.signals:
            logger.info("Shutting down gracefully. Send the signal again to force")
        self._is_cut, self._stop_reason = True, self._stop_reason or "shutdown"
        for worker in self._workers:
            worker.send(workerpipe.STOP, "shutdown")
