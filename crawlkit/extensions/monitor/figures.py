"""What a report and metrics show: the account, the stats, and the few figures that neither has."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

from itemadapter import ItemAdapter

from crawlkit.core.outcomes import DONE, REQUEST, Outcomes
from crawlkit.extensions import summary
from crawlkit.itemfields import is_filled

#: The upper bounds of the latency histogram, in seconds. One more bucket takes the rest.
BOUNDS = [step * 10.0**power / 10_000 for power in range(5) for step in (10, 15, 25, 35, 50, 75)]
#: A tally has up to twice so many rows.
KEPT = 250
#: Its first rows always stay, so that the start's hosts and the usual fields are counted exactly.
PINNED = 50
MAX_NAME = 120
#: The status of a download that gave no response.
NO_ANSWER = 0


class Tally:
    """Rows of counts by name. When there are too many, the least used are added to `rest`."""

    def __init__(self) -> None:
        self.rows: dict[Any, Counter[Any]] = {}
        self.rest: Counter[Any] = Counter()
        self.is_pruned = False
        # As in the Space-Saving algorithm, a new row starts level with the last one dropped,
        # or a name that came late could never stay.
        self._head_starts: dict[Any, float] = {}
        self._floor = 0.0

    def row(self, name: Any) -> Counter[Any]:
        if name not in self.rows:
            if len(self.rows) >= 2 * KEPT:
                self._prune()
            self._head_starts[name] = inf if len(self.rows) < PINNED else self._floor
            self.rows[name] = Counter()
        return self.rows[name]

    def add(self, other: Tally) -> None:
        self.rest.update(other.rest)
        self.is_pruned |= other.is_pruned
        for name, counts in other.rows.items():
            self.row(name).update(counts)

    def total(self) -> Counter[Any]:
        total = self.rest.copy()
        for counts in self.rows.values():
            total.update(counts)
        return total

    def _prune(self) -> None:
        weights = {name: row.total() + self._head_starts[name] for name, row in self.rows.items()}
        for name in sorted(weights, key=weights.__getitem__)[:KEPT]:
            self.rest.update(self.rows.pop(name))
            self._floor = weights[name]
            del self._head_starts[name]
        self.is_pruned = True


class Figures:
    """Latencies, and statuses by host, and filled fields. Those of workers and runs add up."""

    def __init__(self) -> None:
        self.latencies = [0] * (len(BOUNDS) + 1)
        self.latency_sum = 0.0
        #: By host, the downloads of each status.
        self.hosts = Tally()
        #: By (item class, field), how often it was filled, and by class, how many items there were.
        self.fields = Tally()
        self.classes = Tally()

    def count_latency(self, seconds: float) -> None:
        self.latencies[bisect_left(BOUNDS, seconds)] += 1
        self.latency_sum += seconds

    def count_fields(self, item: Any) -> None:
        kind = type(item).__name__[:MAX_NAME]
        self.classes.row(kind)["items"] += 1
        values: Any = item if type(item) is dict else ItemAdapter(item)
        for name in item if values is item else values.field_names():
            self.fields.row((kind, str(name)[:MAX_NAME]))["filled"] += is_filled(values.get(name))

    def add(self, other: Figures) -> None:
        self.latencies = [a + b for a, b in zip(self.latencies, other.latencies, strict=True)]
        self.latency_sum += other.latency_sum
        self.hosts.add(other.hosts)
        self.fields.add(other.fields)
        self.classes.add(other.classes)


def is_failure(status: int) -> bool:
    return status in (NO_ANSWER, 429) or status >= 500


def quantile(latencies: Sequence[int], share: float) -> float | None:
    """The latency below which `share` of a histogram lies, or None if it is empty."""
    wanted, low = share * sum(latencies), 0.0
    for count, high in zip(latencies, [*BOUNDS, BOUNDS[-1]], strict=True):
        if count and count >= wanted:
            return low + (high - low) * wanted / count
        wanted, low = wanted - count, high
    return None


@dataclass
class Snapshot:
    """A run at one moment, over all its workers."""

    now: float
    stats: Mapping[str, Any]
    outcomes: Outcomes
    figures: Figures
    queued: int
    #: These two are None until the run has ended.
    exit_status: int | None = None
    finish_reason: str | None = None
    failures: Sequence[str] = ()

    def totals(self) -> tuple[int, int, int]:
        """The pages, items and errors, as in the summary."""
        pages, items, errors = summary.totals(self.stats, self.outcomes)
        if "start_time" not in self.stats:  # No responses are counted.
            pages = self.outcomes.total(DONE, REQUEST)
        return pages, items, errors
