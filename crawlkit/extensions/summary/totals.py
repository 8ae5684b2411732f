"""A crawl's main figures, from its stats and its account."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from crawlkit.core.outcomes import DONE, ITEM, LOST, Outcomes
from crawlkit.statscollectors import DummyStatsCollector, StatsCollector

Stats = Mapping[str, Any]


class Totals(NamedTuple):
    pages: int
    items: int
    #: Lost requests, items and files.
    errors: int

    @classmethod
    def of(cls, stats: Stats, outcomes: Outcomes) -> Totals:
        pages = stats.get("response_received_count", 0) - stats.get("robotstxt/response_count", 0)
        return cls(max(pages, 0), outcomes.total(DONE, ITEM), outcomes.total(LOST))


def are_at_hand(stats: StatsCollector) -> bool:
    """Whether a collector keeps its stats in memory, and not on a server or nowhere."""
    in_memory = type(stats).get_stats is StatsCollector.get_stats
    return in_memory and not isinstance(stats, DummyStatsCollector)


def family(stats: Stats, prefix: str) -> dict[str, int]:
    """The counts named `prefix/…`, by the rest of their names, the largest first."""
    found = {
        name[len(prefix) + 1 :]: count
        for name, count in stats.items()
        if str(name).startswith(f"{prefix}/") and isinstance(count, int)
    }
    return dict(sorted(found.items(), key=lambda pair: -pair[1]))
