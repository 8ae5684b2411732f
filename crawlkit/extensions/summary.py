"""The few lines that end a crawl: what it did, what it lost and, if it gave no items, why."""

from __future__ import annotations

import logging
import os
import shlex
import sys
import textwrap
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from crawlkit import signals
from crawlkit.core.outcomes import DONE, FILTERED, ITEM, LEFT, LOST, REQUEST, Loss, Outcomes
from crawlkit.exceptions import NotConfigured
from crawlkit.extensions.footer import on_terminal
from crawlkit.extensions.wording import WIDTH, counted, duration, error_place, learnt_rates
from crawlkit.settings import BaseSettings
from crawlkit.statscollectors import DummyStatsCollector, StatsCollector
from crawlkit.utils.log import logs_json_to_stderr

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler

logger = logging.getLogger(__name__)

#: The most causes or reasons that get a line each.
MAX_LINES = 8
MAX_EXAMPLE = 300
_HINTS = {
    "HTTP 401": "The site wants a login.",
    "HTTP 403": "The site turns this crawler away: it may want a login or another USER_AGENT.",
    "HTTP 404": "Check the URLs.",
    "HTTP 407": "The proxy wants a login.",
    "HTTP 429": "Slow down with DOWNLOAD_DELAY.",
    "IgnoreRequest": "A middleware raised that.",
    "depth": "See DEPTH_LIMIT.",
    "duplicate": "The crawl, or an earlier run of its job, has seen them (DUPEFILTER_DEBUG).",
    "not in the cache": "HTTPCACHE_IGNORE_MISSING is on.",
    "offsite": "See allowed_domains.",
    "robots.txt": "ROBOTSTXT_OBEY is on.",
    "URL length": "See URLLENGTH_LIMIT.",
}
_SEEN_BEFORE = ("duplicate", "already in the job")


def are_at_hand(stats: StatsCollector) -> bool:
    """Whether a collector keeps its stats in memory, and not on a server or nowhere."""
    in_memory = type(stats).get_stats is StatsCollector.get_stats
    return in_memory and not isinstance(stats, DummyStatsCollector)


def totals(stats: Mapping[str, Any], outcomes: Outcomes) -> tuple[int, int, int]:
    """The pages, the items and the errors, which are the losses."""
    pages = stats.get("response_received_count", 0) - stats.get("robotstxt/response_count", 0)
    return max(pages, 0), outcomes.total(DONE, ITEM), outcomes.total(LOST)


class Summary:
    """Sums up a crawl that has the process to itself. Inside another program it is off."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        crawler.signals.connect(self._stopped, signals.engine_stopped)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        # The process that started the workers sums them all up.
        if not crawler.owns_process or crawler.settings["FRONTIER_WORKER"] is not None:
            raise NotConfigured
        if not are_at_hand(crawler.stats):
            raise NotConfigured
        return cls(crawler)

    def _stopped(self) -> None:
        crawler = self._crawler
        if crawler.engine.finish_reason != "start_failed":  # The error is the last word then.
            stats = crawler.stats.get_stats()
            report(crawler.spider.name, stats, crawler.outcomes, crawler.settings, crawler)


def report(
    name: str,
    stats: Mapping[str, Any],
    outcomes: Outcomes,
    settings: BaseSettings,
    crawler: Crawler | None = None,
) -> None:
    """Show the summary on the terminal, if there is one, and otherwise in the log."""
    # With no start time, CoreStats is off, and no pages were counted.
    if "start_time" not in stats or not settings.getbool("SUMMARY_ENABLED"):
        return
    pages, items, errors = totals(stats, outcomes)
    reason, took = stats.get("finish_reason"), duration(stats.get("elapsed_time_seconds", 0))
    ended = "finished in" if reason == "finished" else f"stopped ({reason}) after"
    unchanged = outcomes.counts[ITEM, FILTERED, "Unchanged"]
    others = {"unchanged": unchanged, "dropped": outcomes.total(FILTERED, ITEM) - unchanged}
    aside = ", ".join(f"{count:,} {word}" for word, count in others.items() if count)
    given = counted(items, "item") + (aside and f" ({aside})")
    figures = counted(pages, "page"), given, counted(errors, "error")
    items += unchanged  # A crawl that found no change needs no explanation.
    lines = [f"{name} {ended} {took}: {', '.join(figures)}"]
    if died := stats.get("workers/crashed"):
        lines.append(f"{counted(died, 'worker')} died. What was unfinished went back to the queue.")
    lines += _rates(stats)
    is_trouble = bool(errors or outcomes.job_failed)
    if is_trouble or not items or outcomes.failed_checks:
        from crawlkit.extensions.masking import Secrets, printable

        secrets = Secrets(settings, vars(crawler.spider) if crawler else {})
        losses = list(_losses(outcomes))
        reasons = [] if items else [*(crawler.failures[:1] if crawler else ()), *_why(outcomes)]
        if not (items or losses or reasons):
            reasons = ["The spider made no requests. Check its start_urls or start()."]
        sections = {"Failed checks:": outcomes.failed_checks, "Lost:": losses}
        for title, entries in {**sections, "Why there are no items:": reasons}.items():
            lines += [title] * bool(entries)
            lines += (_bullet(printable(secrets.mask(entry))) for entry in entries)
        lines += [secrets.mask(_how_to_retry(name, settings))] * is_trouble
        refused = {why for _, why in outcomes.by_reason(FILTERED)}.difference(_SEEN_BEFORE)
        is_trouble |= bool(outcomes.failed_checks)
        is_trouble |= bool(refused or not pages or (crawler and crawler.failures))
    text = "\n".join(lines)
    printed = (
        settings.getbool("LOG_ENABLED") and on_terminal() and not logs_json_to_stderr(settings)
    )
    if settings["LOG_FILE"] or not printed:
        level = logging.WARNING if is_trouble else logging.INFO
        about = {"spider": crawler and crawler.spider, "spider_name": name}
        logger.log(level, "%s", text, extra=about)
    if printed:
        print(f"\n{text}", file=sys.stderr)


def _rates(stats: Mapping[str, Any]) -> Iterator[str]:
    slowest = sorted(learnt_rates(stats).items(), key=lambda pair: pair[1])
    paced = [f"{host} {round(rate, 1 if rate >= 1 else 3):g}" for host, rate in slowest if rate]
    down = [host for host, rate in slowest if not rate]
    for title, hosts in (("Requests a second, as learnt from refusals", paced), ("Down", down)):
        if hosts:
            rest = f", and {len(hosts) - MAX_LINES:,} more" * (len(hosts) > MAX_LINES)
            yield f"{title}: {', '.join(hosts[:MAX_LINES])}{rest}."


def _losses(outcomes: Outcomes) -> Iterator[str]:
    ranked = list(outcomes.by_reason(LOST).items())
    for (kind, cause), count in ranked[:MAX_LINES]:
        example = outcomes.examples.get((kind, cause))
        yield f"{counted(count, kind)}: {_explained(cause)}{_quoted(example) if example else ''}"
    if rest := sum(count for _, count in ranked[MAX_LINES:]):
        yield f"{rest:,} more, of other causes. The stats have them under outcomes/."
    if outcomes.job_failed:
        yield f"The job holds {counted(outcomes.job_failed, 'failed request')} in all."


def _quoted(loss: Loss) -> str:
    place = error_place(loss.exception) if loss.exception else None
    said = _first(": ".join(filter(None, (loss.url, loss.message))))
    return f"{said} ({place})" if place else said


def _first(text: str) -> str:
    return text and f" The first: {text[:MAX_EXAMPLE]}{'...' * (len(text) > MAX_EXAMPLE)}"


def _why(outcomes: Outcomes) -> Iterator[str]:
    for (kind, reason), count in list(outcomes.by_reason(FILTERED).items())[:MAX_LINES]:
        example = _first(outcomes.first_filtered.get((kind, reason), ""))
        yield f"{counted(count, kind)} filtered: {_explained(reason)}{example}"
    had_items = outcomes.total(FILTERED, ITEM) or outcomes.total(LOST, ITEM)
    if (pages := outcomes.total(DONE, REQUEST)) and not had_items:
        yield (
            f"Callbacks read {counted(pages, 'page')} and yielded no item. If they should have, "
            "try the selectors in `crawlkit shell URL`."
        )
    if left := outcomes.total(LEFT):
        yield f"The crawl was stopped with {counted(left, 'request')} left."


def _explained(reason: str) -> str:
    phrase = next((f" {each.phrase}" for each in HTTPStatus if reason == f"HTTP {each:d}"), "")
    return f"{reason}{phrase}. {_HINTS.get(reason, '')}".rstrip()


def _how_to_retry(spider: str, settings: BaseSettings) -> str:
    if settings["FRONTIER_URL"] and settings["FRONTIER_URL"] == os.environ.get("FRONTIER_URL"):
        job = shlex.quote(spider)
    elif settings["FRONTIER_URL"]:
        job = shlex.join([spider, "-s", f"FRONTIER_URL={settings['FRONTIER_URL']}"])
    elif settings["JOBDIR"]:
        job = shlex.join(["-s", f"JOBDIR={settings['JOBDIR']}"])
    else:
        return "Crawl with -s JOBDIR=job, and `crawlkit job retry` can fetch just what is lost."
    return f"To retry them, run this and then crawl again:\n  crawlkit job retry {job}"


def _bullet(text: str) -> str:
    whole_urls: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.fill(text, WIDTH, initial_indent="- ", subsequent_indent="  ", **whole_urls)
