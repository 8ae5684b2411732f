"""Work out from a crawl's stats why it gave no items."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
from http.client import responses as reason_phrases
from typing import TYPE_CHECKING, Any

from crawlkit import signals
from crawlkit.extensions.masking import Secrets, printable
from crawlkit.extensions.summary.totals import Stats, family
from crawlkit.extensions.wording import WIDTH, counted, error_place, error_text
from crawlkit.settings import BaseSettings

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

MAX_NAMED = 3
MAX_EXAMPLE = 240

_STATUS_HINTS = {
    401: "The site wants a login.",
    403: "The site turns this crawler away: it may want a login or another USER_AGENT.",
    404: "Check the URLs.",
    407: "The proxy wants a login.",
    429: "Slow down with DOWNLOAD_DELAY.",
}
_FILTERS = {
    "robotstxt/forbidden": "forbidden by robots.txt (ROBOTSTXT_OBEY is on)",
    "httpcache/ignore": "not in the cache (HTTPCACHE_IGNORE_MISSING is on)",
    "redirect/max_reached": "redirected too often (REDIRECT_MAX_TIMES)",
    "depth/request_ignored_count": "deeper than DEPTH_LIMIT",
    "urllength/request_ignored_count": "longer than URLLENGTH_LIMIT",
}


def explain(
    stats: Stats,
    pages: int,
    settings: BaseSettings,
    crawler: Crawler | None,
    examples: Mapping[Any, BaseException],
) -> tuple[str, bool]:
    """The explanation, and whether it tells of trouble: some spiders mean to yield nothing."""
    secrets = Secrets(settings, vars(crawler.spider) if crawler else {})
    quoted = {signal: _example(error, secrets) for signal, error in examples.items()}
    troubles = [
        *(secrets.mask(message) for message in (crawler.failures[:1] if crawler else ())),
        *_lost_items(stats, quoted),
        *_callback_errors(stats, quoted),
        *_bad_statuses(stats),
        *_failed_downloads(stats, quoted),
        *_filtered(stats, crawler),
    ]
    reasons = [*troubles, *_barren_pages(stats, pages)]
    if stats.get("finish_reason") != "finished":
        reasons.append("The crawl was stopped before its end.")
    lines = ["Why there are no items:"]
    for reason in reasons or [_nothing_fetched(stats)]:
        lines += textwrap.wrap(
            printable(reason), WIDTH, initial_indent="- ", subsequent_indent="  "
        )
    return "\n".join(lines), bool(troubles) or not pages


def _example(error: BaseException, secrets: Secrets) -> str:
    text, place = secrets.mask(error_text(error)), error_place(error)
    text = text if len(text) <= MAX_EXAMPLE else f"{text[:MAX_EXAMPLE]}..."
    return f" The first: {text} ({place})" if place else f" The first: {text}"


def _named(counts: Mapping[str, int]) -> str:
    names = [name.rpartition(".")[2] for name in counts]
    return ", ".join(names[:MAX_NAMED]) + (" and others" if len(names) > MAX_NAMED else "")


def _lost_items(stats: Stats, quoted: Mapping[Any, str]) -> Iterator[str]:
    if count := stats.get("item_dropped_count"):
        example = quoted.get(signals.item_dropped, "")
        yield f"Pipelines dropped {counted(count, 'item')}.{example}"
    if count := stats.get("item_error_count"):
        example = quoted.get(signals.item_error, "")
        yield f"Pipelines raised an error on {counted(count, 'item')}.{example}"


def _callback_errors(stats: Stats, quoted: Mapping[Any, str]) -> Iterator[str]:
    kinds = family(stats, "spider_exceptions")
    if count := kinds.pop("count", 0):
        example = quoted.get(signals.spider_error, "")
        yield f"Callbacks raised {counted(count, 'error')} ({_named(kinds)}).{example}"
    if count := stats.get("spider_output_invalid_count", 0):
        yield f"Callbacks gave {counted(count, 'value')} other than requests and items."


def _statuses(stats: Stats) -> dict[int, int]:
    """How many responses had each status, those for robots.txt aside."""
    counts = family(stats, "httperror/response_ignored_status_count")
    robots = family(stats, "robotstxt/response_status_count")
    # These include the ones that went to an errback, and each try.
    for status, count in family(stats, "downloader/response_status_count").items():
        if not status.startswith("3"):
            counts[status] = max(counts.get(status, 0), count - robots.get(status, 0))
    return {int(status): count for status, count in counts.items() if count and status.isdigit()}


def _bad_statuses(stats: Stats) -> Iterator[str]:
    counts = _statuses(stats)
    total = sum(counts.values())
    bad = sorted((status for status in counts if status >= 300), key=lambda status: -counts[status])
    for status in bad[:MAX_NAMED]:
        name = f"HTTP {status} {reason_phrases.get(status, '')}".strip()
        if counts[status] < total:
            share = f"{counts[status]:,} of {total:,} responses had"
        else:
            share = f"Every response ({total:,}) had"
        yield f"{share} {name}. {_STATUS_HINTS.get(status, '')}"


def _failed_downloads(stats: Stats, quoted: Mapping[Any, str]) -> Iterator[str]:
    kinds = family(stats, "downloader/exception_type_count")
    kinds = {name: count for name, count in kinds.items() if not name.endswith("IgnoreRequest")}
    example = quoted.get(signals.download_error, "")
    if count := stats.get("download_error_count"):
        yield f"{counted(count, 'download')} failed.{example or f' {_named(kinds)}'}"
    elif kinds:  # An errback had them, or a later try went well.
        yield f"{counted(sum(kinds.values()), 'attempt')} to download failed ({_named(kinds)})."


def _filtered(stats: Stats, crawler: Crawler | None) -> Iterator[str]:
    if count := stats.get("offsite/filtered"):
        hosts = _offsite_hosts(crawler) if crawler else []
        where = f": {', '.join(hosts[:MAX_NAMED])}" if hosts else ""
        yield f"{counted(count, 'request')} went offsite, outside allowed_domains{where}."
    for name, why in _FILTERS.items():
        if count := stats.get(name):
            yield f"{_requests_were(count)} {why}."
    explained = sum(stats.get(name, 0) for name in ("offsite/filtered", *_FILTERS))
    if (count := stats.get("request_ignored_count", 0) - explained) > 0:
        yield f"Middlewares raised IgnoreRequest for {counted(count, 'request')}."


def _offsite_hosts(crawler: Crawler) -> list[str]:
    chains = (crawler.engine.downloader.middleware, crawler.engine.scraper.spidermw)
    middlewares = [middleware for chain in chains for middleware in chain.middlewares]
    return sorted({host for each in middlewares for host in getattr(each, "domains_seen", ())})


def _barren_pages(stats: Stats, pages: int) -> Iterator[str]:
    """One broken or offsite link must not take the blame for selectors that match nothing."""
    if stats.get("item_dropped_count") or stats.get("item_error_count"):
        return
    counts = _statuses(stats)
    if counts:
        pages = min(pages, sum(count for status, count in counts.items() if status < 300))
    if (barren := pages - stats.get("spider_exceptions/count", 0)) > 0:
        yield (
            f"Callbacks read {counted(barren, 'page')} and yielded no item. If they should have, "
            "try the selectors in `crawlkit shell URL`."
        )
        if count := stats.get("dupefilter/filtered"):
            yield f"{_requests_were(count)} dropped as seen before (DUPEFILTER_DEBUG lists them)."


def _nothing_fetched(stats: Stats) -> str:
    if stats.get("job/already_stored") or stats.get("dupefilter/filtered"):
        return "Every request was made in an earlier run of the job, or by another worker."
    if not stats.get("scheduler/enqueued"):
        return "The spider made no requests. Check its start_urls, start() or start_requests()."
    return "No response reached a callback."


def _requests_were(count: int) -> str:
    return f"{counted(count, 'request')} {'was' if count == 1 else 'were'}"
