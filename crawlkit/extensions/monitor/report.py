"""Keep a report's history, over the runs of a job, and write its page."""

from __future__ import annotations

import json
import logging
import re
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import starmap
from pathlib import Path
from typing import Any

from crawlkit.core.outcomes import LOST, MAX_REASONS
from crawlkit.exceptions import SetupError
from crawlkit.extensions.monitor import page
from crawlkit.extensions.monitor.figures import Figures, Snapshot, Tally, is_failure
from crawlkit.extensions.monitor.files import WholeFile
from crawlkit.extensions.monitor.page import LossRow, Point
from crawlkit.extensions.wording import error_place
from crawlkit.frontier.stores import STORES, open_store
from crawlkit.frontier.stores.base import SessionLost, StoreBusy, StoreError
from crawlkit.settings import BaseSettings
from crawlkit.utils.job import is_temporary

logger = logging.getLogger(__name__)

#: The version of the history that a job's page carries for its next run.
FORMAT = 1
MAX_POINTS = 120
#: So many of a job's failed requests are read for their causes.
MAX_FAILURES_READ = 5_000
_HISTORY = re.compile(r'<script type="application/json" id="history">(.*?)</script>')

_being_written: dict[Path, Report] = {}


@dataclass
class Timeline:
    """Running totals, at moments that lie further apart as the crawl goes on."""

    points: list[Point] = field(default_factory=lambda: [Point(0, 0, 0, 0, 0, Figures().latencies)])
    step: float = 0.5
    #: The times at which a later run began.
    resumed: list[float] = field(default_factory=list)

    def add(self, point: Point) -> None:
        """The last point is always the newest. It is kept once it is a step past the one before."""
        points = self.points
        if len(points) > 1 and points[-1].time - points[-2].time < self.step:
            points.pop()
        points.append(point)
        if len(points) > MAX_POINTS:
            self.points = points[::2]
            self.step = point.time / len(self.points)


class Report:
    """The page of `REPORT_FILE`."""

    def __init__(self, settings: BaseSettings, spider: str, safe: Callable[[str], str]) -> None:
        self._settings = settings
        self._spider = spider
        self._safe = safe
        self._file = WholeFile(settings, "REPORT_FILE", spider)
        self._job_id: str | None = None
        self._started = 0.0
        self._timeline = Timeline()
        # What the job's earlier runs did.
        self._before = self._timeline.points[0]
        self._figures_before = Figures()
        self._losses_before: list[LossRow] = []

    def open(self, snapshot: Snapshot) -> None:
        if _being_written.setdefault(self._file.path, self) is not self:
            raise SetupError(
                f"REPORT_FILE: another crawl is writing {self._file.path}. "
                "Put %(name)s in its name, or give each crawl its own"
            )
        self._started = snapshot.now
        if any(map(self._settings.get, STORES)) and not is_temporary(self._settings):
            with suppress(StoreError, SessionLost, StoreBusy):  # The crawl will say what is wrong.
                self._read_job()
        self._file.write(self._render(snapshot))

    def update(self, snapshot: Snapshot, write: bool) -> None:
        self._timeline.add(self._point(snapshot))
        if write:
            self._file.refresh(self._render(snapshot))

    def close(self, snapshot: Snapshot) -> None:
        if _being_written.get(self._file.path) is self:  # Else an earlier run's page stays.
            del _being_written[self._file.path]
            self._timeline.add(self._point(snapshot))
            self._file.write(self._render(snapshot))

    def _point(self, snapshot: Snapshot) -> Point:
        before, (pages, items, errors) = self._before, snapshot.totals()
        statuses, latencies = snapshot.figures.hosts.total(), snapshot.figures.latencies
        return Point(
            round(before.time + max(snapshot.now - self._started, 0), 3),
            before.pages + pages,
            before.items + items,
            before.errors + errors,
            before.failed_tries + sum(n for status, n in statuses.items() if is_failure(status)),
            [a + b for a, b in zip(before.latencies, latencies, strict=True)],
        )

    def _render(self, snapshot: Snapshot) -> bytes:
        figures = Figures()
        figures.add(self._figures_before)
        self._add_masked(figures, snapshot.figures)
        losses = self._losses(snapshot) + self._losses_before
        timeline = self._timeline
        history = self._history(figures) if self._job_id else None
        return page.render(
            self._spider, snapshot, timeline.points, timeline.resumed, figures, losses, history,
            self._safe,
        ).encode()  # fmt: skip

    def _add_masked(self, whole: Figures, part: Figures) -> None:
        """Field names may come from a site, and all of them go into the page's history."""
        whole.hosts.add(part.hosts)
        whole.classes.add(part.classes)
        whole.fields.is_pruned |= part.fields.is_pruned
        for (kind, name), counts in part.fields.rows.items():
            whole.fields.row((kind, self._safe(name))).update(counts)

    def _losses(self, snapshot: Snapshot) -> list[LossRow]:
        rows = []
        for (kind, cause), count in snapshot.outcomes.by_reason(LOST).items():
            first = snapshot.outcomes.examples.get((kind, cause))
            place = error_place(first.exception) if first and first.exception else None
            url, message = (first.url, first.message) if first else ("", "")
            rows.append(LossRow(count, kind, cause, url, message, place or ""))
        return rows

    # A job's earlier runs

    def _read_job(self) -> None:
        """The job knows its totals and losses, even after a kill. The last page has the rest."""
        from crawlkit.frontier.codec import stored_url
        from crawlkit.frontier.job.failures import losses_in

        with closing(open_store(self._settings, self._spider)) as store:
            status, failures = store.status(), store.failures(MAX_FAILURES_READ)
            self._job_id = store.job_id
        counts: Counter[str] = Counter()
        firsts: dict[str, tuple[str, str]] = {}
        for data, reason in failures:
            for loss in losses_in(reason):
                if loss.cause not in firsts and len(firsts) < MAX_REASONS:
                    firsts[loss.cause] = loss.url or stored_url(data), loss.text.partition(": ")[2]
                counts[loss.cause if loss.cause in firsts else "other"] += 1
        counts["other"] += max(status.failed - len(failures), 0)
        self._losses_before = [
            LossRow(count, "earlier run", cause, *firsts.get(cause, ("", "")), "")
            for cause, count in (+counts).most_common()
        ]
        try:
            self._restore()
        except (OSError, ValueError, LookupError, TypeError) as error:
            logger.debug("The report starts anew, as its history cannot be read: %r", error)
        last = self._timeline.points[-1]
        self._before = last._replace(pages=max(last.pages, status.done), items=status.items)
        self._timeline.points[-1] = self._before
        if last.time or status.ended:
            self._timeline.resumed = [*self._timeline.resumed[-MAX_POINTS:], last.time]

    def _history(self, figures: Figures) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "job": self._job_id,
            "timeline": vars(self._timeline),
            "tallies": [*map(_pack, (figures.hosts, figures.fields, figures.classes))],
        }

    def _restore(self) -> None:
        text = self._file.path.read_text("utf-8") if self._file.path.exists() else ""
        history = json.loads(found[1]) if (found := _HISTORY.search(text)) else {}
        if history.get("format") == FORMAT and history["job"] == self._job_id:
            timeline, figures = Timeline(**history["timeline"]), Figures()
            timeline.points = [Point(*point) for point in timeline.points]
            figures.hosts, figures.fields, figures.classes = starmap(_unpack, history["tallies"])
            self._timeline, self._figures_before = timeline, figures


def _pack(tally: Tally) -> list[Any]:
    rows = [[name, list(counts.items())] for name, counts in tally.rows.items()]
    return [rows, list(tally.rest.items()), tally.is_pruned]


def _unpack(rows: list[Any], rest: list[Any], is_pruned: bool) -> Tally:
    tally = Tally()
    tally.rest, tally.is_pruned = Counter(dict(rest)), is_pruned
    for name, counts in rows:
        tally.row(tuple(name) if isinstance(name, list) else name).update(dict(counts))
    return tally
