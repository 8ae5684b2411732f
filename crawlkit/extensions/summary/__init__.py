"""The few lines that end a crawl: what it did and, if it gave no items, why."""

from __future__ import annotations

import logging
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.core.outcomes import Outcomes
from crawlkit.exceptions import IgnoreRequest, NotConfigured
from crawlkit.extensions.footer import on_terminal
from crawlkit.extensions.summary.totals import Stats, Totals, are_at_hand
from crawlkit.extensions.wording import counted
from crawlkit.settings import BaseSettings

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler

logger = logging.getLogger(__name__)


class Summary:
    """Sums up a crawl that has the process to itself. Inside another program it is off."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        #: The first exception of each signal, as an example.
        self._examples: dict[Any, BaseException] = {}
        for signal in (
            signals.download_error,
            signals.spider_error,
            signals.item_error,
            signals.item_dropped,
        ):
            crawler.signals.connect(self._note, signal)
        crawler.signals.connect(self._stopped, signals.engine_stopped)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        # The process that started the workers sums them all up.
        if not crawler.owns_process or crawler.settings["FRONTIER_WORKER"] is not None:
            raise NotConfigured
        if not (crawler.settings.getbool("SUMMARY_ENABLED") and are_at_hand(crawler.stats)):
            raise NotConfigured
        return cls(crawler)

    def _note(self, signal: Any, failure: Failure | None = None, exception: Any = None) -> None:
        error: Any = exception if failure is None else failure.value
        if not (signal is signals.download_error and isinstance(error, IgnoreRequest)):
            self._examples[signal] = error
            self._crawler.signals.disconnect(self._note, signal)

    def _stopped(self) -> None:
        crawler = self._crawler
        if crawler.engine.finish_reason != "start_failed":  # The error is the last word then.
            stats = crawler.stats.get_stats()
            report(crawler.spider.name, stats, crawler.settings, crawler, self._examples)


def report(
    name: str,
    stats: Stats,
    settings: BaseSettings,
    crawler: Crawler | None = None,
    examples: Mapping[Any, BaseException] | None = None,
) -> None:
    """Show the summary on the terminal, if there is one, and otherwise in the log."""
    # With no start time, CoreStats is off, and no pages or items were counted.
    if "start_time" not in stats or not settings.getbool("SUMMARY_ENABLED"):
        return
    outcomes = crawler.outcomes if crawler else Outcomes.from_stats(stats)
    totals = Totals.of(stats, outcomes)
    text, level = _headline(name, stats, totals), logging.INFO
    if not totals.items:
        from crawlkit.extensions.summary.reasons import explain

        explanation, is_trouble = explain(stats, totals.pages, settings, crawler, examples or {})
        text, level = f"{text}\n{explanation}", logging.WARNING if is_trouble else level
    printed = settings.getbool("LOG_ENABLED") and on_terminal()
    if settings["LOG_FILE"] or not printed:
        logger.log(level, "%s", text, extra={"spider": crawler and crawler.spider})
    if printed:
        print(f"\n{text}", file=sys.stderr)


def _headline(name: str, stats: Stats, totals: Totals) -> str:
    pages, items, errors = totals
    figures = [counted(pages, "page"), counted(items, "item"), counted(errors, "error")]
    if dropped := stats.get("item_dropped_count"):
        figures[1] += f" ({dropped:,} dropped)"
    reason = stats.get("finish_reason")
    ended = "finished in" if reason == "finished" else f"stopped ({reason}) after"
    return f"{name} {ended} {_duration(stats.get('elapsed_time_seconds', 0))}: {', '.join(figures)}"


def _duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"
