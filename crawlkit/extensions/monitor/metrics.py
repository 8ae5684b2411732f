"""Prometheus metrics, in a file and on a port. The crawls of a process may share both."""

from __future__ import annotations

import socket
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, Metric, generate_latest, start_http_server
from prometheus_client.registry import Collector

from crawlkit.core.outcomes import DONE, FILTERED, KINDS, LEFT, LOST
from crawlkit.exceptions import SetupError
from crawlkit.extensions.monitor.figures import BOUNDS, Snapshot
from crawlkit.extensions.monitor.files import WholeFile
from crawlkit.extensions.wording import learnt_rates
from crawlkit.settings import BaseSettings

#: Past so many causes of losses, new ones are "other".
MAX_CAUSES = 30
#: For so many spiders, a file or port keeps the figures of crawls that have ended.
MAX_ENDED = 100
_STATUS = "downloader/response_status_count/"

#: By name, less `crawlkit_`: the type, how crawls of one spider combine, and the help.
METRICS: dict[str, tuple[str, Callable[[Iterable[float]], float], str]] = {
    "pages": ("counter", sum, "Pages received, as in the summary."),
    "requests": ("counter", sum, "Requests that have ended, by outcome."),
    "items": ("counter", sum, "Items that have ended, by outcome."),
    "files": ("counter", sum, "Files of media pipelines that have ended, by outcome."),
    "losses": ("counter", sum, "Requests, items and files lost, by kind and cause."),
    "responses": ("counter", sum, "Responses by HTTP status, those that were retried included."),
    "response_bytes": ("counter", sum, "Size of the responses."),
    "download_errors": ("counter", sum, "Tries of a download that ended in an exception."),
    "retries": ("counter", sum, "Requests queued again for a retry."),
    "worker_deaths": ("counter", sum, "Workers that died."),
    "download_latency_seconds": ("histogram", sum, "Time until the head of a response came."),
    "queued_requests": ("gauge", sum, "Requests that wait in the scheduler."),
    "slowed_hosts": ("gauge", sum, "Hosts that are held to a learnt rate."),
    "paused_hosts": ("gauge", sum, "Hosts that are down, and paused."),
    "running": ("gauge", sum, "Crawls of the spider that are running."),
    "start_time_seconds": ("gauge", min, "Unix time at which the crawl began."),
    "update_time_seconds": ("gauge", max, "Unix time of these figures."),
    "end_time_seconds": ("gauge", max, "Unix time at which the crawl ended."),
    "exit_status": ("gauge", max, "Exit status of the crawl that has ended. 0 is success."),
    "failed_checks": ("gauge", max, "Checks on the result that failed when the crawl ended."),
    "job_failed_requests": ("gauge", max, "Failed requests in the job when the crawl ended."),
}

#: Values by metric, suffix and labels.
Samples = dict[tuple[str, str, tuple[tuple[str, str], ...]], float]

# The servers' threads read what the reactor's thread, or several reactors', write.
_lock = threading.RLock()
_targets: dict[object, _Target] = {}


class Metrics:
    """One run's share of a file and a port."""

    def __init__(
        self, settings: BaseSettings, spider: str, safe: Callable[[str], str], now: float
    ) -> None:
        self.spider = spider
        self.samples: Samples = {}
        self._safe = safe
        self._started = now
        self._causes: dict[str, str] = {}
        self._file = settings["METRICS_FILE"] and WholeFile(settings, "METRICS_FILE", spider)
        self._address = _address(settings)

    def open(self, snapshot: Snapshot) -> None:
        self.samples = self._read(snapshot)
        with _lock:
            if self._address:
                self._join(self._address).listen(*self._address)
            if self._file:
                self._file.write(self._join(self._file.path).text())

    def update(self, snapshot: Snapshot, write: bool) -> None:
        # The account takes back a "done" that turns out lost. A counter that fell would read as
        # a restart, and be added to the rate in full.
        counted = {key: n for key, n in self.samples.items() if METRICS[key[0]][0] != "gauge"}
        fresh = self._read(snapshot)
        self.samples = fresh | {key: max(n, fresh.get(key, 0)) for key, n in counted.items()}
        if write and self._file:
            with _lock:
                self._file.refresh(self._join(self._file.path).text())

    def close(self, snapshot: Snapshot) -> None:
        self.samples = self._read(snapshot)
        with _lock:
            if self._address and not (served := self._join(self._address)).leave(self):
                del _targets[self._address]
                served.stop_listening()
            if self._file:
                (written := self._join(self._file.path)).leave(self)
                self._file.write(written.text())

    def _join(self, place: object) -> _Target:
        target = _targets[place] = _targets.get(place) or _Target()
        target.join(self)
        return target

    def _read(self, snapshot: Snapshot) -> Samples:
        stats, outcomes, figures = snapshot.stats, snapshot.outcomes, snapshot.figures
        samples: Any = Counter()

        def put(name: str, value: float, suffix: str = "", **labels: str) -> None:
            suffix = "_total" if METRICS[name][0] == "counter" else suffix
            samples[name, suffix, tuple(labels.items())] += value

        put("pages", snapshot.totals()[0])
        for kind in KINDS:
            for outcome in (DONE, FILTERED, LOST, LEFT):
                put(f"{kind}s", outcomes.total(outcome, kind), outcome=outcome)
        for (kind, cause), count in outcomes.by_reason(LOST).items():
            if cause not in self._causes and len(self._causes) < MAX_CAUSES:
                self._causes[cause] = self._safe(cause)
            put("losses", count, kind=kind, cause=self._causes.get(cause, "other"))
        for name, count in list(stats.items()):
            if (code := str(name).removeprefix(_STATUS)) != str(name):
                put("responses", count, code=code if "100" <= code < "600" else "other")
        put("response_bytes", stats.get("downloader/response_bytes", 0))
        put("download_errors", stats.get("downloader/exception_count", 0))
        put("retries", stats.get("retry/count", 0))
        put("worker_deaths", stats.get("workers/crashed", 0))
        buckets = list(zip([*map(str, BOUNDS), "+Inf"], accumulate(figures.latencies), strict=True))
        for bound, count in buckets[::2]:
            put("download_latency_seconds", count, "_bucket", le=bound)
        put("download_latency_seconds", sum(figures.latencies), "_count")
        put("download_latency_seconds", figures.latency_sum, "_sum")
        put("queued_requests", snapshot.queued)
        rates = list(learnt_rates(stats).values())
        put("slowed_hosts", len(rates) - rates.count(0))
        put("paused_hosts", rates.count(0))
        put("running", snapshot.exit_status is None)
        put("start_time_seconds", self._started)
        put("update_time_seconds", snapshot.now)
        if snapshot.exit_status is not None:
            put("end_time_seconds", snapshot.now)
            put("exit_status", snapshot.exit_status)
            put("failed_checks", len(outcomes.failed_checks))
            put("job_failed_requests", outcomes.job_failed)
        return dict(samples)


def _address(settings: BaseSettings) -> tuple[str, int] | None:
    port = str(settings["METRICS_PORT"] or 0)
    if not port.isdecimal() or int(port) > 65535:
        raise SetupError(
            f"METRICS_PORT is {port!r}. Give a number up to 65535, and any address as METRICS_HOST"
        )
    return (settings["METRICS_HOST"] or "127.0.0.1", int(port)) if int(port) else None


def _combine(parts: Iterable[Samples]) -> Samples:
    values: dict[Any, list[float]] = {}
    for part in parts:
        for key, value in part.items():
            values.setdefault(key, []).append(value)
    return {key: METRICS[key[0]][1](each) for key, each in values.items()}


class _Target(Collector):
    """A file's or a port's metrics. Crawls of one spider that overlap in time count as one."""

    def __init__(self) -> None:
        self._running: list[Metrics] = []
        self._ended: dict[str, Samples] = {}
        self._server: Any = None
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(self)

    def join(self, crawl: Metrics) -> None:
        if all(other.spider != crawl.spider for other in self._running):
            self._ended.pop(crawl.spider, None)
        if crawl not in self._running:
            self._running.append(crawl)

    def leave(self, crawl: Metrics) -> int:
        """Keep the crawl's last figures, and return how many crawls still run."""
        self._running.remove(crawl)
        self._ended[crawl.spider] = _combine([self._ended.pop(crawl.spider, {}), crawl.samples])
        if len(self._ended) > MAX_ENDED:
            del self._ended[next(iter(self._ended))]
        return len(self._running)

    def collect(self) -> Iterator[Metric]:
        with _lock:
            parts = [*self._ended.items(), *((each.spider, each.samples) for each in self._running)]
        families = {
            name: Metric(f"crawlkit_{name}", text, kind)
            for name, (kind, _, text) in METRICS.items()
        }
        for spider in dict(parts):
            samples = _combine(part for name, part in parts if name == spider)
            for (name, suffix, labels), value in samples.items():
                family = families[name]
                family.add_sample(family.name + suffix, {"spider": spider, **dict(labels)}, value)
        return (family for family in families.values() if family.samples)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def listen(self, host: str, port: int) -> None:
        try:
            self._server = self._server or start_http_server(port, host, self._registry)[0]
        except OSError as error:
            raise SetupError(
                f"METRICS_PORT: cannot listen on port {port} of {host}: {error.strerror}"
            ) from None

    def stop_listening(self) -> None:
        if self._server is not None:
            with suppress(OSError):  # This wakes its thread, which else looks up twice a second.
                self._server.socket.shutdown(socket.SHUT_RDWR)
            self._server.shutdown()
            self._server.server_close()
