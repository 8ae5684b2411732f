"""The report and the metrics of one run, kept by its only process or by its workers' parent."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from crawlkit.exceptions import SetupError
from crawlkit.extensions.masking import Secrets, printable
from crawlkit.extensions.monitor.figures import Snapshot
from crawlkit.settings import BaseSettings
from crawlkit.utils.misc import require

#: Seconds between snapshots.
INTERVAL = 1.0
#: Files are written at each snapshot at first, and less often as the run goes on, down to this.
MAX_WRITE_INTERVAL = 5.0
MAX_TEXT = 300


class Output(Protocol):
    def open(self, snapshot: Snapshot) -> None: ...

    def update(self, snapshot: Snapshot, write: bool) -> None: ...

    def close(self, snapshot: Snapshot) -> None:
        """Called even if `open` failed, or was never called."""


class Outputs:
    """Made from the settings, opened, updated every INTERVAL, and closed."""

    def __init__(
        self, settings: BaseSettings, spider: str, arguments: Mapping[str, Any], now: float
    ) -> None:
        self._secrets = Secrets(settings, arguments)
        self._started = self._write_at = now
        # The metrics close last, as their exit status tells of a report that was not written.
        self._outputs: list[Output] = []
        if settings["REPORT_FILE"]:
            from crawlkit.extensions.monitor.report import Report

            self._outputs.append(Report(settings, spider, self._safe))
        if settings["METRICS_FILE"] or settings["METRICS_PORT"] not in (None, "", 0, "0"):
            require("prometheus_client", "METRICS_FILE or METRICS_PORT")
            from crawlkit.extensions.monitor.metrics import Metrics

            self._outputs.append(Metrics(settings, spider, self._safe, now))

    def open(self, snapshot: Snapshot) -> None:
        """This blocks, and raises SetupError for a file or port that cannot be had."""
        for output in self._outputs:
            output.open(snapshot)

    def update(self, snapshot: Snapshot) -> None:
        if write := snapshot.now >= self._write_at:
            wait = min((snapshot.now - self._started) / 10, MAX_WRITE_INTERVAL)
            self._write_at = snapshot.now + wait
        for output in self._outputs:
            output.update(snapshot, write)

    def close(self, snapshot: Snapshot, report_failure: Callable[[str], object]) -> None:
        for output in self._outputs:
            try:
                output.close(snapshot)
            except SetupError as error:
                snapshot.exit_status = 1
                if not any(str(error) in failure for failure in snapshot.failures):
                    report_failure(str(error))

    def _safe(self, text: str) -> str:
        """Text from a site or a spider, masked, printable and short."""
        text = printable(self._secrets.mask(text[: 20 * MAX_TEXT]))
        return text if len(text) <= MAX_TEXT else f"{text[:MAX_TEXT]}…"
