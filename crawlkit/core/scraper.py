"""Give responses and failures to the spider, and its items to the pipelines."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred, fail, maybeDeferred, succeed
from twisted.python.failure import Failure
from twisted.python.reflect import safe_str

from crawlkit import signals
from crawlkit.core.outcomes import ITEM, LEFT, REQUEST, IncompleteItem, Loss
from crawlkit.core.output import OutputReader, page_url, watch_return
from crawlkit.core.spidermw import SpiderChain, SpiderMiddlewareManager
from crawlkit.exceptions import CloseSpider, DropItem, IgnoreRequest, RequestLost
from crawlkit.http import Request, Response
from crawlkit.middleware.hooks import Hook, HookWrapper
from crawlkit.utils.defer import as_deferred, maybe_deferred_to_future
from crawlkit.utils.eras import more_derived, spider_optional
from crawlkit.utils.log import is_heard, log_event
from crawlkit.utils.misc import build_from_crawler, load_setting

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.frontier.base import Lease

logger = logging.getLogger(__name__)

#: The least that a response or failure counts for against SCRAPER_SLOT_MAX_ACTIVE_SIZE.
MIN_RESPONSE_SIZE = 1024


class Scraper:
    """Keeps the work in hand. The engine's loop runs it, a step at a time."""

    def __init__(
        self,
        crawler: Crawler,
        schedule: Callable[[Request, Lease | None], bool],
        wake: Callable[[], None],
    ) -> None:
        self.crawler = crawler
        self.spider: Any = crawler.spider
        self.stats = crawler.stats
        self.outcomes = crawler.outcomes
        self.reactor = crawler.reactor
        self.now = crawler.reactor.seconds
        self.schedule = schedule
        self.wake = wake
        self.concurrent_items = max(1, crawler.settings.getint("CONCURRENT_ITEMS"))
        self.max_active_size = crawler.settings.getint("SCRAPER_SLOT_MAX_ACTIVE_SIZE")
        self.spidermw = SpiderMiddlewareManager.from_crawler(crawler)
        processor = load_setting(crawler.settings["ITEM_PROCESSOR"], "ITEM_PROCESSOR")
        self.itemproc = build_from_crawler(processor, crawler)
        #: How many items are waiting on a pipeline or a signal.
        self.itemproc_size = 0
        #: The outputs that can be read now.
        self.queue: deque[OutputReader] = deque()
        self.active: set[Scrape] = set()
        self.active_size = 0
        self.callback = Hook(self, "callback", _call_callback)
        self.errback = Hook(self, "errback", _call_errback)
        overridden = more_derived(self.itemproc, "process_item", "process_item_async")
        direct = None if overridden else getattr(self.itemproc, "pass_item", None)
        self._pipelines = direct or self._itemproc_method("process_item", 1)
        self._knows_steps = direct is not None
        #: The start's lease, which also takes what comes from outside any callback.
        self.start_lease: Lease | None = None
        self._scraped = crawler.signals.channel(signals.item_scraped)
        self._verbose = True

    @property
    def slot(self) -> Scraper:
        """Scrapy code finds `active`, `queue`, `active_size` and `itemproc_size` here."""
        return self

    def is_idle(self) -> bool:
        return not (self.active or self.itemproc_size)

    def needs_backout(self) -> bool:
        return self.active_size > self.max_active_size

    def wrap_hooks(self, wrap: HookWrapper) -> None:
        self.spidermw.wrap_hooks(wrap)
        if hasattr(self.itemproc, "wrap_hooks"):
            self.itemproc.wrap_hooks(wrap)
        for hook in (self.callback, self.errback):
            hook.call = wrap(hook)

    def check_log_level(self) -> None:
        self._verbose = self.crawler.has_own_logformatter() or is_heard(logger, logging.DEBUG)

    # Responses, to the spider

    def enqueue(self, result: Response | Failure, request: Request, lease: Lease | None) -> None:
        scrape = Scrape(self, result, request, lease)
        self.active.add(scrape)
        self.active_size += scrape.size
        self.make_ready(scrape)

    def make_ready(self, output: OutputReader) -> None:
        self.queue.append(output)
        self.wake()

    def cut_short(self, patience: float) -> None:
        """As downloads are given up, read no further in outputs that have flowed for so long."""
        for scrape in self.active:
            scrape.unfinished = True  # It may be waiting on one of those downloads.
            since = scrape.flowing_since
            if since is not None and self.now() - since >= patience:
                scrape.stop()

    def call_spider(self, request: Request, result: Response | Failure, spider: Any) -> Any:
        if not isinstance(result, Failure):
            return self.callback.call(result.request or request, result, spider)
        result.request = request  # type: ignore[attr-defined]
        outcome = self.errback.call(request, result, spider) if request.errback else result
        if isinstance(outcome, Failure):
            return fail(outcome)
        return outcome

    def give_up_on(self, request: Request, error: RequestLost) -> None:
        """The answer to a request in hand is of no use, and no other is to be asked for."""
        engine, scrapes = self.crawler.engine, {scrape.request: scrape for scrape in self.active}
        in_hand = [*scrapes, *engine.in_flight]
        if request not in in_hand and request not in getattr(engine.downloader, "active", ()):
            # Spiders and middlewares often ask with a changed copy.
            request = next((each for each in in_hand if _is_same_try(each, request)), request)
        request.given_up = error
        if request in scrapes:
            scrapes[request].knows_of_giving_up = True

    def handle_spider_error(
        self, _failure: Failure, request: Any, response: Any, spider: Any = None
    ) -> None:
        error = _failure.value
        if isinstance(error, CloseSpider):
            self.crawler.engine.close_spider(self.spider, error.reason or "cancelled")
            return
        arguments = (_failure, request, response, self.spider)
        log_event(logger, self.crawler, "spider_error", arguments, _failure)
        self.crawler.signals.send_catch_log(
            signals.spider_error, failure=_failure, response=response, spider=self.spider
        )
        self.stats.inc_value("spider_exceptions/count")
        self.stats.inc_value(f"spider_exceptions/{type(error).__name__}")

    def report_download_error(self, failure: Failure, request: Request) -> None:
        """A download failed, and no errback dealt with it."""
        error = failure.value
        self.crawler.signals.send_catch_log(
            signals.download_error, failure=failure, request=request, spider=self.spider
        )
        if isinstance(error, IgnoreRequest):
            self.report_ignored(request, error)
            return
        self.stats.inc_value("download_error_count")
        about = (failure, request, self.spider)
        if is_about_the_web(error):
            reason = f"{type(error).__name__}: {error}"
            log_event(logger, self.crawler, "download_error", (*about, reason))
        else:
            log_event(logger, self.crawler, "download_error", about, failure)

    def report_ignored(self, request: Request, reason: IgnoreRequest) -> None:
        self.stats.inc_value("request_ignored_count")
        why = str(reason) or "a middleware raised IgnoreRequest"
        logger.debug("Ignored %s: %s", request, why, extra={"spider": self.spider})

    # Items, to the pipelines

    def open_pipelines(self) -> Deferred[Any]:
        return maybeDeferred(self._itemproc_method("open_spider", 0), self.spider)

    def close_pipelines(self) -> Deferred[Any]:
        return maybeDeferred(self._itemproc_method("close_spider", 0), self.spider)

    def _itemproc_method(self, name: str, count: int) -> Callable[..., Any]:
        """A method of the ITEM_PROCESSOR, which may be written in either era's style."""
        name = more_derived(self.itemproc, name, f"{name}_async") or name
        method = spider_optional(getattr(self.itemproc, name), count)
        return lambda *arguments: as_deferred(method(*arguments), self.reactor)

    def process_item(
        self, item: Any, source: Any, output: OutputReader | None = None, step: int = 0
    ) -> Deferred[Any] | None:
        """None if `item` has been dealt with, or else a Deferred of that."""
        try:
            if step:
                result = self.itemproc.pass_item(item, self.spider, step)
            else:
                result = self._pipelines(item, self.spider)
        except BaseException:
            outcome = self._item_failed(Failure(), item, source, output)
        else:
            # Deferred is an abstract class's heir, so `isinstance` is slow to say no.
            if type(result) is not dict and isinstance(result, Deferred):
                outcome = result.addCallbacks(
                    self._item_passed,
                    self._item_failed,
                    callbackArgs=(source, output),
                    errbackArgs=(item, source, output),
                )
            else:
                outcome = self._item_passed(result, source, output)
        if outcome is None or not isinstance(outcome, Deferred):
            return None
        self.itemproc_size += 1
        return outcome.addBoth(self._item_settled)

    def _item_passed(self, item: Any, source: Any, output: OutputReader | None) -> Any:
        is_lost = output is not None and output.lease is not None and not output.keep(item)
        if self._verbose:
            self._log_item("scraped", None, item, source)
        results = self._scraped.send_and_wait(item=item, response=source, spider=self.spider)
        if is_lost:
            if lease := self._lease_of(output):
                lease.note_passed(item, self.itemproc.versions)
            return results if isinstance(results, Deferred) else None
        if isinstance(results, list):
            return self._item_delivered(results, source, output)
        return results.addCallback(self._item_delivered, source, output)

    def _item_delivered(self, results: Any, source: Any, output: OutputReader | None) -> None:
        """Receivers of `item_scraped` are how items leave a crawl, so none of them may fail."""
        for _, result in results:
            if result is None:
                continue
            if result is LEFT:  # The receiver gives it back, for a job to bring again.
                self.outcomes.leave(ITEM)
                if output is not None:
                    output.unfinished = True
                return
            if isinstance(result, Failure):
                self.stats.inc_value("item_error_count")
                (output or self.outcomes).lose(Loss.of(ITEM, page_url(source), result.value))
                return
        self.outcomes.done(ITEM)

    def _item_failed(
        self, failure: Failure, item: Any, source: Any, output: OutputReader | None
    ) -> Any:
        error: Any = failure.value
        if lease := self._lease_of(output):
            (step, given), versions = self.itemproc.stopped_at, self.itemproc.versions
            if not isinstance(error, DropItem):
                if step:
                    lease.note_passed(given, versions[:step])
            elif lease.had_passed(given, versions[step]):
                # It remembers the item from a try that did not deliver it.
                return self.process_item(given, source, output, step + 1)
        channel = self.crawler.signals.channel
        about = {"item": item, "response": source, "spider": self.spider}
        if isinstance(error, DropItem):
            self.outcomes.filter(ITEM, type(error).__name__, safe_str(error))
            self._log_item("dropped", None, item, error, source)
            return channel(signals.item_dropped).send_and_wait(exception=error, **about)
        is_held_back = isinstance(error, IncompleteItem)
        if is_held_back and output is not None and (output.stopped or output.unfinished):
            return self.outcomes.leave(ITEM)  # The next run makes it again.
        (output or self.outcomes).lose(loss := Loss.of(ITEM, page_url(source), error))
        if is_held_back:
            page = loss.url or "the start"
            logger.warning("Held back an item of %s: %s", page, loss, extra={"spider": self.spider})
            return None
        self._log_item("item_error", failure, item, error, source)
        self.stats.inc_value("item_error_count")
        if isinstance(error, CloseSpider):
            self.crawler.engine.close_spider(self.spider, error.reason)
        return channel(signals.item_error).send_and_wait(failure=failure, **about)

    def _lease_of(self, output: OutputReader | None) -> Lease | None:
        """The lease that must know which pipelines an item has passed, if any."""
        lease = output.lease if output is not None and self._knows_steps else None
        return lease if lease is not None and self.itemproc.versions else None

    def _item_settled(self, result: Any) -> Any:
        self.itemproc_size -= 1
        return result if isinstance(result, Failure) else None

    def _log_item(self, event: str, failure: Failure | None, item: Any, *details: Any) -> None:
        log_event(logger, self.crawler, event, (item, *details, self.spider), failure, item=item)

    def start_itemproc(self, item: Any, *, response: Any = None) -> Deferred[Any]:
        """Send an item through the pipelines from outside any callback."""
        pending = self.process_item(item, response, OutputReader(self, self.start_lease))
        return succeed(None) if pending is None else pending.addBoth(lambda _: self.wake())

    async def start_itemproc_async(self, item: Any, *, response: Any = None) -> None:
        await maybe_deferred_to_future(self.start_itemproc(item, response=response))

    def _process_spidermw_output(
        self, output: Any, request: Any, response: Any, spider: Any = None
    ) -> Deferred[Any]:
        """How older code hands in a request or an item from outside any callback."""
        if not isinstance(output, Request):
            return self.start_itemproc(output, response=response)
        self.crawler.engine.crawl(output)
        return succeed(None)


def is_about_the_web(error: BaseException | None) -> bool:
    """Whether a download's error tells of the web and not of a bug, which needs a traceback."""
    named = type(error).__module__.startswith(("crawlkit.", "twisted."))
    return isinstance(error, OSError | IgnoreRequest) or (
        named and not isinstance(error, TypeError)
    )


def _is_same_try(one: Request, other: Request) -> bool:
    tries = [(each.url, each.body, each.meta.get("retry_times")) for each in (one, other)]
    return tries[0] == tries[1]


def _call_callback(request: Request, response: Response, spider: Any) -> Any:
    return watch_return((request.callback or spider._parse)(response, **request.cb_kwargs), request)


def _call_errback(request: Any, failure: Failure, spider: Any) -> Any:
    return watch_return(request.errback(failure))


class Scrape(OutputReader):
    """One response or download failure, from its callback until its last item."""

    def __init__(
        self, scraper: Scraper, result: Response | Failure, request: Request, lease: Lease | None
    ) -> None:
        super().__init__(scraper, lease)
        self.source = result
        self.request = request
        self._chain: SpiderChain | None = None
        #: An exception of the spider's or a hook's that nothing dealt with.
        self._raised: Failure | None = None
        self._logged = False
        #: Whether the callback itself gave up on the response, so what it yields is its answer.
        self.knows_of_giving_up = False
        if isinstance(result, Failure):
            self.size, self.led_from = MIN_RESPONSE_SIZE, request.led_from
        else:
            self.size = max(len(result.body_start), MIN_RESPONSE_SIZE)
            self.led_from = scraper.crawler.reach.page_read(result)

    def advance(self, deadline: float) -> bool:
        if self._chain is None:
            scraper = self.scraper
            self._chain = SpiderChain(
                scraper.spidermw, scraper.call_spider, self.request, self.source, scraper.spider
            )
            self.streams = self._chain.streams
            self._chain.run()
        return super().advance(deadline)

    def refused(self, request: Request) -> None:
        assert self._chain is not None
        self._chain.refused(request, self.led_from)

    def report(self, failure: Failure) -> None:
        error, chain = failure.value, self._chain
        assert chain is not None
        if self.unfinished and isinstance(error, asyncio.CancelledError):
            return  # Its event loop is ending.
        if isinstance(error, CloseSpider):
            self.interrupted, chain.failure = error.reason != "finished", chain.refusal
        elif isinstance(error, RequestLost) and error is not getattr(self.source, "value", None):
            self._raised = self._raised or failure  # The page is at fault, and not the code.
            loss = Loss.of(REQUEST, self.request.url, error)
            logger.warning("Lost %s: %s", self.request, loss, extra={"spider": self.scraper.spider})
            return
        else:
            self._logged, chain.recoveries = True, 0
            if isinstance(self.source, Failure):
                self.scraper.report_download_error(self.source, self.request)
                if error is self.source.value:
                    return
            if chain.refusal is None or error is not chain.refusal.value:
                self._raised = self._raised or failure
        self.scraper.handle_spider_error(failure, self.request, self.source)

    def done(self) -> None:
        scraper = self.scraper
        if self.stopped:
            scraper.stats.inc_value("spider_output_cut_count")
            logger.warning(
                "Stopped reading the output for %s, which went on past SHUTDOWN_TIMEOUT",
                self.request,
                extra={"spider": scraper.spider},
            )
        self._record_outcome()
        self.finish_lease()
        scraper.active.remove(self)
        scraper.active_size -= self.size
        scraper.wake()

    def _record_outcome(self) -> None:
        outcomes, chain = self.scraper.outcomes, self._chain
        assert chain is not None
        # The callback's request is the response's, which a middleware may have swapped.
        named = getattr(self.source, "request", None) or self.request
        if (error := self.request.given_up or named.given_up) is not None:
            self.request.given_up = named.given_up = None  # Either may be sent again.
            if self._is_unanswered(chain.failure):
                chain.failure = Failure(error)
        if self.stopped or self.unfinished or self.interrupted:
            outcomes.leave(REQUEST)
        elif self._raised is not None:
            self.lose(Loss.of(REQUEST, self.request.url, self._raised.value))
        elif chain.failure is None or chain.recoveries or _is_handled(chain.failure):
            outcomes.done(REQUEST)
        elif loss := outcomes.fail(REQUEST, self.request.url, chain.failure.value):
            self.loss = loss
            if not self._logged:
                spider = self.scraper.spider
                logger.warning("Lost %s: %s", self.request, loss, extra={"spider": spider})

    def _is_unanswered(self, failure: Failure | None) -> bool:
        """Whether nothing made up for a request that was given up on, or tells more about it."""
        if failure is not None:
            error = failure.value
            is_ignored = isinstance(error, IgnoreRequest) and not hasattr(error, "response")
            return is_ignored and not (isinstance(error, RequestLost) or _is_handled(failure))
        if getattr(self.source, "handled", None) is True:
            return False
        return not (self.knows_of_giving_up and self.has_yielded)


def _is_handled(failure: Failure) -> bool:
    """Whether an errback or exception hook has set `handled` on what it was given."""
    return any(getattr(given, "handled", None) is True for given in (failure, failure.value))
