"""The report and the metrics of `--workers`, which the parent keeps for all of them."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Protocol

from crawlkit.core.outcomes import Outcomes
from crawlkit.exceptions import SetupError
from crawlkit.extensions.monitor.figures import Figures, Snapshot
from crawlkit.extensions.monitor.outputs import INTERVAL, Outputs
from crawlkit.frontier.job.workerpipe import Report
from crawlkit.frontier.stores.base import SessionLost, Store, StoreBusy, StoreError
from crawlkit.settings import BaseSettings

logger = logging.getLogger(__name__)


class Workers(Protocol):
    """What the parent knows of its workers."""

    def reports(self) -> list[Report]: ...

    def account(self) -> Outcomes: ...

    def stats(self, outcomes: Outcomes) -> dict[str, Any]: ...


class ParentMonitor:
    """Opens the outputs when it is made."""

    def __init__(
        self,
        settings: BaseSettings,
        spider: str,
        arguments: Mapping[str, Any],
        workers: Workers,
        store: Store,
        count: int,
    ) -> None:
        self._workers = workers
        self._store = store
        self._count = count
        self._queued = 0
        self._due_at = 0.0
        self._outputs = Outputs(settings, str(spider), arguments, time.time())
        try:
            self._outputs.open(self._snapshot(Outcomes()))
        except SetupError as error:
            failed = Snapshot(time.time(), {}, Outcomes(), Figures(), 0, 1, "start_failed")
            failed.failures = [str(error)]
            self._outputs.close(failed, logger.error)
            raise

    def poll(self) -> None:
        if time.monotonic() >= self._due_at:
            with suppress(SessionLost, StoreBusy, StoreError):
                self._queued = self._store.status().queued
            self._outputs.update(self._snapshot(self._workers.account()))
            self._due_at = time.monotonic() + INTERVAL

    def close(self, status: int, outcomes: Outcomes) -> int:
        """Write the final figures. The exit status is returned, as 1 if that failed."""
        snapshot = self._snapshot(outcomes)
        snapshot.queued = snapshot.stats.get("scheduler/left_queued", 0)
        snapshot.exit_status, snapshot.finish_reason = status, snapshot.stats["finish_reason"]
        self._outputs.close(snapshot, logger.error)
        return snapshot.exit_status

    def _snapshot(self, outcomes: Outcomes) -> Snapshot:
        reports, figures = self._workers.reports(), Figures()
        for part in (part for report in reports for part in report.parts):
            if isinstance(part, Figures):
                figures.add(part)
        stats = self._workers.stats(outcomes) | {"workers/count": self._count}
        failures = list(dict.fromkeys(each for report in reports for each in report.failures))
        return Snapshot(time.time(), stats, outcomes, figures, self._queued, failures=failures)
