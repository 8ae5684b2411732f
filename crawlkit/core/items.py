"""Send items through the pipelines, and announce what became of each."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred, maybeDeferred
from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.exceptions import CloseSpider, DropItem
from crawlkit.utils.defer import as_deferred
from crawlkit.utils.eras import more_derived, spider_optional
from crawlkit.utils.log import is_heard, log_event
from crawlkit.utils.misc import build_from_crawler, load_setting

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

# People silence item logs by this name.
logger = logging.getLogger("crawlkit.core.scraper")

Keep = Callable[[Any], None]


class ItemFlow:
    """Joins the ITEM_PROCESSOR, written in either era's style, to the item signals."""

    def __init__(self, crawler: Crawler) -> None:
        factory = load_setting(crawler.settings["ITEM_PROCESSOR"], "ITEM_PROCESSOR")
        self.processor = build_from_crawler(factory, crawler)
        #: How many items are waiting on a pipeline or a signal.
        self.pending = 0
        self._crawler = crawler
        self._scraped = crawler.signals.channel(signals.item_scraped)
        self._verbose = True
        overridden = more_derived(self.processor, "process_item", "process_item_async")
        direct = None if overridden else getattr(self.processor, "pass_item", None)
        self._pass = direct or self._method("process_item", 1)

    def check_log(self) -> None:
        """Find out whether items are logged. It is too slow to ask for each one."""
        self._verbose = self._crawler.has_own_logformatter() or is_heard(logger, logging.DEBUG)

    def _method(self, name: str, count: int) -> Callable[..., Any]:
        name = more_derived(self.processor, name, f"{name}_async") or name
        method = spider_optional(getattr(self.processor, name), count)
        return lambda *arguments: as_deferred(method(*arguments), self._crawler.reactor)

    def open(self) -> Deferred[Any]:
        return maybeDeferred(self._method("open_spider", 0), self._crawler.spider)

    def close(self) -> Deferred[Any]:
        return maybeDeferred(self._method("close_spider", 0), self._crawler.spider)

    def process(self, item: Any, source: Any, keep: Keep | None = None) -> Deferred[Any] | None:
        """None if `item` has been dealt with, or else a Deferred of that."""
        try:
            result = self._pass(item, self._crawler.spider)
        except BaseException:
            outcome = self._failed(Failure(), item, source)
        else:
            if isinstance(result, Deferred):
                outcome = result.addCallbacks(
                    self._passed,
                    self._failed,
                    callbackArgs=(source, keep),
                    errbackArgs=(item, source),
                )
            else:
                outcome = self._passed(result, source, keep)
        if not isinstance(outcome, Deferred):
            return None
        self.pending += 1
        return outcome.addBoth(self._settled)

    def _settled(self, result: Any) -> Any:
        self.pending -= 1
        return result if isinstance(result, Failure) else None

    def _passed(self, item: Any, source: Any, keep: Keep | None) -> Any:
        if keep is not None:
            keep(item)
        if self._verbose:
            self._log("scraped", None, item, source)
        return self._scraped.send_and_wait(item=item, response=source, spider=self._crawler.spider)

    def _failed(self, failure: Failure, item: Any, source: Any) -> Any:
        error, crawler = failure.value, self._crawler
        about = {"item": item, "response": source, "spider": crawler.spider}
        if isinstance(error, DropItem):
            self._log("dropped", None, item, error, source)
            channel = crawler.signals.channel(signals.item_dropped)
            return channel.send_and_wait(exception=error, **about)
        self._log("item_error", failure, item, error, source)
        crawler.stats.inc_value("item_error_count")
        if isinstance(error, CloseSpider):
            crawler.engine.close_spider(crawler.spider, error.reason)
        return crawler.signals.channel(signals.item_error).send_and_wait(failure=failure, **about)

    def _log(self, event: str, failure: Failure | None, item: Any, *details: Any) -> None:
        spider = self._crawler.spider
        log_event(logger, self._crawler, event, (item, *details, spider), failure, item=item)
