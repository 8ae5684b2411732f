"""Checks on the result: EXPECT_ITEMS and EXPECT_FIELDS."""

from __future__ import annotations

import json
import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred

from crawlkit import signals
from crawlkit.core.output import page_url
from crawlkit.exceptions import NotConfigured, SetupError
from crawlkit.extensions.feedexport.job import records_of
from crawlkit.extensions.wording import counted
from crawlkit.frontier.items import unpack_item
from crawlkit.http.request import NO_CALLBACK
from crawlkit.http.urls import mask_url
from crawlkit.itemfields import fields_of, is_filled, is_record
from crawlkit.utils.job import is_temporary, writes_feeds

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.settings import BaseSettings

logger = logging.getLogger(__name__)

DEFAULT_SHARE = 0.9
EXAMPLES = 3
_PAGES_KEPT = 100
#: How a job's notes of `_Tally` begin. The number is the version of their form.
_NOTE = "checks/1/"


@dataclass
class _Tally:
    items: int = 0
    #: By field, how many items have no value, and the URLs of some.
    lacking: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)
    #: The latest pages that have given no item.
    empty_pages: dict[str, None] = field(default_factory=dict)

    def add(self, other: _Tally) -> None:
        self.items += other.items
        self.lacking.update(other.lacking)
        self.empty_pages = other.empty_pages | self.empty_pages
        for name, urls in other.examples.items():
            for url in urls:
                self.add_example(name, url)

    def add_example(self, name: str, url: str) -> None:
        urls = self.examples.setdefault(name, [])
        if url and len(urls) < EXAMPLES and url not in urls:
            urls.append(url)

    def last_empty_pages(self) -> list[str]:
        return list(self.empty_pages)[-EXAMPLES:]


class ResultChecks:
    """Gives its verdict to `crawler.outcomes`, for which the feeds wait.

    A job's items are counted in its log, which has each once whatever was killed. What the log
    lacks, the URLs and the items that DELTA_FILE found unchanged, each worker notes in the job.
    """

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._minimum = _minimum(crawler.settings)
        self._shares = _shares(crawler.settings)
        if not (self._minimum or self._shares):
            raise NotConfigured
        self._tally = _Tally()
        self._job: Any = None
        crawler.outcomes.checks_pending = True
        crawler.signals.connect(self._opened, signals.spider_opened)
        crawler.signals.connect(self._scraped, signals.item_scraped)
        crawler.signals.connect(self._dropped, signals.item_dropped)
        crawler.signals.connect(self._closing, signals.spider_closing)
        if self._minimum:
            crawler.signals.connect(self._received, signals.response_received)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def _opened(self) -> None:
        self._job = getattr(self._crawler.engine.scheduler, "job_frontier", None)
        if self._job is not None:
            self._job.session.notes.append(self._note)

    def _note(self) -> dict[str, bytes]:
        note = vars(self._tally) | {"empty_pages": dict.fromkeys(self._tally.last_empty_pages())}
        return {_NOTE + self._job.session.name: json.dumps(note).encode()}

    def _received(self, response: Any, request: Any) -> None:
        if request.callback is not NO_CALLBACK:
            pages = self._tally.empty_pages
            pages[page_url(response)] = None
            if len(pages) > _PAGES_KEPT:
                del pages[next(iter(pages))]

    def _scraped(self, item: Any, response: Any) -> None:
        self._count(self._tally, item, page_url(response), is_logged=self._job is not None)

    def _dropped(self, item: Any, response: Any, exception: Exception) -> None:
        if getattr(exception, "reason", None) == "unchanged":  # The site still has it.
            if (filled := getattr(exception, "filled", None)) is not None:
                item = dict.fromkeys(filled, True)  # It has not been through the pipelines.
            self._count(self._tally, item, page_url(response))

    def _count(self, tally: _Tally, item: Any, url: str = "", is_logged: bool = False) -> None:
        tally.items += not is_logged
        tally.empty_pages.pop(url, None)
        fields = fields_of(item) if self._shares and is_record(item) else {}
        for name in self._shares:
            if not is_filled(fields.get(name)):
                tally.lacking[name] += not is_logged
                own = fields.get("url")
                tally.add_example(name, url or (mask_url(own) if isinstance(own, str) else ""))

    def _closing(self, reason: str) -> Deferred[None] | None:
        crawler = self._crawler
        if reason == "start_failed" or not writes_feeds(crawler.settings):
            return None
        if self._job is not None and reason != "finished" and not is_temporary(crawler.settings):
            logger.warning(
                "The job is not finished, so its items are neither checked nor in its files yet. "
                "Run it again, or use `crawlkit export`.",
                extra={"spider": crawler.spider},
            )
            return None
        judged = Deferred.fromCoroutine(self._judge())
        return judged.addErrback(lambda why: crawler.report_failure("Cannot check the items", why))

    async def _judge(self) -> None:
        outcomes, tally = self._crawler.outcomes, self._tally
        if self._job is not None:
            await self._add_rest_of_job(tally)
        outcomes.failed_checks += (faults := list(self._faults(tally)))
        outcomes.checks_pending = False
        self._crawler.stats.set_value("checks/failed", len(faults))
        for fault in faults:
            logger.error("A check failed. %s", fault, extra={"spider": self._crawler.spider})

    async def _add_rest_of_job(self, tally: _Tally) -> None:
        session, log = self._job.session, self._job.item_log
        for name, note in (await session.call(session.store.notes)).items():
            if name.startswith(_NOTE) and name != _NOTE + session.name:
                tally.add(_Tally(**json.loads(note)))
        if not self._shares:
            tally.items += await log.end()
            return
        logged = _Tally()
        async for _, record in records_of(log, self._crawler.reactor):
            item = None
            with suppress(Exception):  # The feeds report an item that cannot be read.
                item = unpack_item(record, log.trusted)
            self._count(logged, item)
        logged.examples = {
            key: urls for key, urls in logged.examples.items() if not tally.examples.get(key)
        }
        tally.add(logged)

    def _faults(self, tally: _Tally) -> Iterator[str]:
        total = tally.items
        if total < self._minimum:
            yield (
                f"EXPECT_ITEMS: {counted(total, 'item')}, where at least {self._minimum:,} should "
                f"be.{_listed('Pages that gave none', tally.last_empty_pages())}"
            )
        for name, share in self._shares.items():
            filled = total - tally.lacking[name]
            if filled / (total or 1) < share:
                yield (
                    f"EXPECT_FIELDS: {name!r} has a value in {filled:,} of "
                    f"{counted(total, 'item')}, where {share * 100:g}% should have one."
                    f"{_listed('It has none at', tally.examples.get(name, []))}"
                )


def _listed(title: str, urls: list[str]) -> str:
    return f" {title}: {' '.join(urls)}" if urls else ""


def _minimum(settings: BaseSettings) -> int:
    given = settings["EXPECT_ITEMS"] or 0
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= (number := float(given)) == int(number):
            return int(number)
    raise SetupError(f"EXPECT_ITEMS must be a whole number, such as 1000, not {given!r}.")


def _shares(settings: BaseSettings) -> dict[str, float]:
    given = listed = settings["EXPECT_FIELDS"] or []
    with suppress(TypeError, ValueError):
        if isinstance(given, str) and given.lstrip().startswith(("[", "{")):
            listed = json.loads(given)
        elif isinstance(given, str):
            listed = [name.strip() for name in given.split(",") if name.strip()]
        pairs = listed.items() if isinstance(listed, Mapping) else dict.fromkeys(listed).items()
        shares = {name: DEFAULT_SHARE if share is None else float(share) for name, share in pairs}
        if all(isinstance(name, str) and 0 <= share <= 1 for name, share in shares.items()):
            return shares
    raise SetupError(
        "EXPECT_FIELDS must list fields, as in name,price, or map each to a share from 0 to 1, "
        f'as in {{"name": 1, "price": 0.5}}, not {given!r}.'
    )
