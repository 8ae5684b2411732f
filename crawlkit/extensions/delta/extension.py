"""Open DELTA_FILE, and decide at the end of a run what has been delivered and what has gone."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from twisted.internet.defer import CancelledError, Deferred, succeed
from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.core.outcomes import ITEM, LEFT, LOST, Loss
from crawlkit.core.output import page_url
from crawlkit.exceptions import NotConfigured, SetupError
from crawlkit.extensions.delta.store import DeltaStore, Version
from crawlkit.extensions.delta.versions import Versions, exact_digest
from crawlkit.extensions.feedexport.options import own_file
from crawlkit.frontier.items import unpack_item
from crawlkit.itemfields import is_record
from crawlkit.utils.job import writes_feeds
from crawlkit.utils.threadqueue import ThreadQueue

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.frontier.stores import ItemLog

logger = logging.getLogger(__name__)

_RECORDS_READ = 500


class Delta:
    """Owns the store, which the middleware and the pipeline reach through `ask`."""

    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        if not settings["DELTA_FILE"]:
            raise SetupError("DELTA_KEY needs DELTA_FILE, where the last crawl is remembered")
        if settings["FRONTIER_URL"]:
            raise SetupError(
                "DELTA_FILE is on one machine, so it cannot be used with FRONTIER_URL. "
                "Use JOBDIR and --workers."
            )
        self._crawler = crawler
        self._fields = sorted(str(name).strip() for name in settings.getlist("DELTA_KEY"))
        self.versions = Versions(self._fields)
        self.store = DeltaStore(own_file(settings, "DELTA_FILE"))
        #: The item that has just left the pipelines, for `item_scraped`, which comes next.
        self.passing: tuple[Any, Version] | None = None
        self._queue = ThreadQueue(crawler.reactor)
        self._log: ItemLog | None = None
        self._is_open = self._feed_lacks_items = False

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Delta:
        delta = cls(crawler)
        crawler.signals.connect(delta._open, signals.spider_opened)
        crawler.signals.connect(delta._item_scraped, signals.item_scraped)
        crawler.signals.connect(delta._loss_recorded, signals.loss_recorded)
        crawler.signals.connect(delta._confirm_from_job, signals.spider_closed)
        crawler.signals.connect(delta._close, signals.engine_stopped)
        return delta

    @classmethod
    def of(cls, crawler: Crawler) -> Delta:
        if (delta := crawler.get_extension(cls)) is None:
            raise NotConfigured
        return delta

    def ask(self, method: Callable[..., Any], *args: Any) -> Deferred[Any]:
        """Call a method of the store. If that fails, the crawl stops and the answer is None."""
        if not self._is_open:
            return succeed(None)
        return self._queue.run(method, *args).addErrback(self._failed)

    def _failed(self, failure: Failure) -> Failure | None:
        if failure.check(CancelledError):
            return failure
        if self._is_open:
            self._is_open = False
            error = Failure(SetupError(failure.getErrorMessage()))
            self._crawler.abort("delta_failed", f"Cannot use DELTA_FILE {self.store.path}", error)
        return None

    async def _open(self, spider: Any) -> None:
        scheduler = self._crawler.engine.scheduler
        log = self._log = getattr(scheduler, "item_log", None)
        crawl, is_resumed = uuid4().hex, False
        if log is not None:
            round_ = scheduler.job_frontier.seen.round  # FRONTIER_RECRAWL makes each a whole crawl.
            crawl, is_resumed = f"{log.job_id} {round_}", log.is_resumed and not round_
        about = (spider.name, json.dumps(self._fields), crawl, log is not None, is_resumed)
        try:
            has_forgotten = await self._queue.run(self.store.open, *about)
        except Exception as error:
            raise SetupError(f"Cannot use DELTA_FILE {self.store.path}: {error}") from error
        self._is_open = True
        if has_forgotten:
            logger.warning("DELTA_KEY is not that of the last crawl, so every item counts as new")

    def _item_scraped(self, item: Any, response: Any) -> Deferred[Any] | None:
        passing, self.passing = self.passing, None
        if passing is not None and passing[0] is item:
            version = passing[1]
        elif is_record(item):  # A job has taken it past some pipelines.
            version = self.versions.of(item)
        else:
            return None
        about = exact_digest(item), page_url(response), self._log is None
        return self.ask(self.store.add_pending, *about, version)

    def _loss_recorded(self, loss: Loss) -> None:
        if loss.kind == ITEM and not loss.url:  # A feed that writes late does not know the page.
            self._feed_lacks_items = True
        elif loss.kind == ITEM and self._log is None:
            self.ask(self.store.doubt, loss.url)

    async def _confirm_from_job(self) -> None:
        """A job's feeds hold its log. An item of a try that was killed may never have got there."""
        if self._log is None or not self._is_open or not writes_feeds(self._crawler.settings):
            return
        position = 0
        try:
            while records := await self._log.read(position, _RECORDS_READ):
                position = records[-1][0]
                items = (unpack_item(data, self._log.trusted) for _, data in records)
                await self.ask(self._confirm, items)
        except Exception:
            self._failed(Failure())

    def _confirm(self, items: Iterable[Any]) -> None:
        self.store.confirm([exact_digest(item) for item in items])

    async def _close(self) -> None:
        if self._is_open and writes_feeds(self._crawler.settings):  # That worker closes last.
            await self._settle()
        self._is_open = False
        await self._queue.run(self.store.close)

    async def _settle(self) -> None:
        crawler, outcomes = self._crawler, self._crawler.outcomes
        if self._log is None and outcomes.total(LEFT, ITEM):  # A program has stopped reading them.
            self._feed_lacks_items = True
        has_failed = bool(crawler.failures or outcomes.failed_checks or self._feed_lacks_items)
        is_delivered = not (has_failed or outcomes.checks_pending)
        lacks = outcomes.total(LOST) or outcomes.total(LEFT) or outcomes.job_failed
        is_whole = is_delivered and crawler.engine.finish_reason == "finished" and not lacks
        refusal = is_whole and await self.ask(self.store.refusal)
        gone = await self.ask(self.store.settle, is_delivered, is_whole and not refusal)
        if has_failed:
            logger.warning("The changes do not count as delivered. The next crawl gives them again")
        if gone is not None:
            crawler.stats.set_value("delta/gone", gone)
            logger.info("%d items have gone, and are listed in %s", gone, self.store.gone_path)
        elif self._fields and refusal:
            logger.warning("No items are listed as gone, since a page was refused: %s", refusal)
        elif self._fields and not self.store.gone_path.exists():
            logger.info("Items that have gone are listed only after a whole crawl with no losses")
