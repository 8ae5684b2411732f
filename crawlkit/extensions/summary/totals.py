"""A crawl's main figures, from its stats."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from crawlkit.statscollectors import DummyStatsCollector, StatsCollector

Stats = Mapping[str, Any]

_ERRORS = (
    "download_error_count",
    "httperror/response_ignored_count",
    "spider_exceptions/count",
    "spider_output_invalid_count",
    "item_error_count",
)


class Totals(NamedTuple):
    pages: int
    items: int
    #: Failed downloads, refused statuses and exceptions that the spider did not deal with.
    errors: int

    @classmethod
    def of(cls, stats: Stats) -> Totals:
        pages = stats.get("response_received_count", 0) - stats.get("robotstxt/response_count", 0)
        errors = sum(stats.get(name, 0) for name in _ERRORS)
        errors += sum(family(stats, "crawlspider/failure_count").values())
        return cls(max(pages, 0), stats.get("item_scraped_count", 0), errors)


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
