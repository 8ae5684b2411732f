"""Give responses and failures to the spider, and take what it makes of them."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred, fail, succeed
from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.core.drain import Drain
from crawlkit.core.items import ItemFlow
from crawlkit.core.output import as_stream
from crawlkit.core.passage import Passage
from crawlkit.core.spidermw import SpiderMiddlewareManager
from crawlkit.exceptions import CloseSpider, IgnoreRequest
from crawlkit.frontier.base import Lease
from crawlkit.http import Request, Response
from crawlkit.middleware.hooks import Hook, HookWrapper
from crawlkit.utils.defer import as_deferred, maybe_deferred_to_future
from crawlkit.utils.log import log_event

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

logger = logging.getLogger(__name__)

#: The least that a response or failure counts for against SCRAPER_SLOT_MAX_ACTIVE_SIZE.
MIN_RESPONSE_SIZE = 1024


class Scraper:
    """Keeps the work in hand. The engine's pump runs it, a step at a time."""

    def __init__(
        self,
        crawler: Crawler,
        schedule: Callable[[Request, Lease | None], bool],
        wake: Callable[[], None],
    ) -> None:
        self.crawler = crawler
        self.spider: Any = crawler.spider
        self.stats = crawler.stats
        self.reactor = crawler.reactor
        self.now = crawler.reactor.seconds
        self.schedule = schedule
        self.wake = wake
        self.concurrent_items = max(1, crawler.settings.getint("CONCURRENT_ITEMS"))
        self.max_active_size = crawler.settings.getint("SCRAPER_SLOT_MAX_ACTIVE_SIZE")
        self.spidermw = SpiderMiddlewareManager.from_crawler(crawler)
        self.items = ItemFlow(crawler)
        self.itemproc = self.items.processor
        self.queue: deque[Drain] = deque()
        self.active: set[Scrape] = set()
        self.active_size = 0
        self.callback = Hook(self, "callback", _call_callback)
        self.errback = Hook(self, "errback", _call_errback)

    @property
    def slot(self) -> Scraper:
        """Scrapy code finds `active`, `queue`, `active_size` and `itemproc_size` here."""
        return self

    @property
    def itemproc_size(self) -> int:
        return self.items.pending

    def is_idle(self) -> bool:
        return not (self.active or self.items.pending)

    def needs_backout(self) -> bool:
        return self.active_size > self.max_active_size

    def wrap_hooks(self, wrap: HookWrapper) -> None:
        self.spidermw.wrap_hooks(wrap)
        if hasattr(self.itemproc, "wrap_hooks"):
            self.itemproc.wrap_hooks(wrap)
        for hook in (self.callback, self.errback):
            hook.call = wrap(hook)

    def enqueue(self, result: Response | Failure, request: Request, lease: Lease | None) -> None:
        scrape = Scrape(self, result, request, lease)
        self.active.add(scrape)
        self.active_size += scrape.size
        self.make_ready(scrape)

    def make_ready(self, drain: Drain) -> None:
        self.queue.append(drain)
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

    def start_itemproc(self, item: Any, *, response: Any = None) -> Deferred[Any]:
        """Send an item through the pipelines from outside any callback."""
        pending = self.items.process(item, response)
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


def is_about_the_web(error: BaseException | None) -> bool:
    """Whether a download's error tells of the web and not of a bug, which needs a traceback."""
    named = type(error).__module__.startswith(("crawlkit.", "twisted."))
    return isinstance(error, OSError | IgnoreRequest) or (
        named and not isinstance(error, TypeError)
    )


def _call_callback(request: Request, response: Response, spider: Any) -> Any:
    return (request.callback or spider._parse)(response, **request.cb_kwargs)


def _call_errback(request: Any, failure: Failure, spider: Any) -> Any:
    return request.errback(failure)


class Scrape(Drain):
    """One response or download failure, from its callback until its last item."""

    _passage: Passage | None = None
    _begun = False

    def __init__(
        self, scraper: Scraper, result: Response | Failure, request: Request, lease: Lease | None
    ) -> None:
        super().__init__(scraper, lease)
        self.source = result
        self.request = request
        if isinstance(result, Failure):
            self.size, self.led_from = MIN_RESPONSE_SIZE, request.led_from
        else:
            self.size = max(len(result.body), MIN_RESPONSE_SIZE)
            self.led_from = scraper.crawler.reach.page_read(result)

    def advance(self, deadline: float) -> bool:
        if not self._begun:
            self._begun = True
            if isinstance(self.source, Failure):
                self._begin_errback()
            else:
                self._passage = Passage(self.scraper.spidermw, self.source, self.scraper.spider)
                self.streams = self._passage.streams
                self._passage.begin(self.scraper.call_spider, self.request)
        return super().advance(deadline)

    def _begin_errback(self) -> None:
        """There is no response for the spider chain to see, so the output goes straight on."""
        scraper = self.scraper
        if not isinstance(self.source.value, IgnoreRequest):
            self.failure = self.source
        called = succeed(self.request).addCallback(
            lambda request: as_deferred(
                scraper.call_spider(request, self.source, scraper.spider), scraper.reactor
            )
        )
        self.streams.append(called.addCallback(as_stream))

    def report(self, failure: Failure) -> None:
        if not isinstance(failure.value, CloseSpider):
            if isinstance(self.source, Failure):
                self.scraper.report_download_error(self.source, self.request)
                if failure.value is self.source.value:
                    return
            self.failure = failure
        self.scraper.handle_spider_error(failure, self.request, self.source)

    def done(self) -> None:
        if self.stopped:
            self.scraper.stats.inc_value("spider_output_cut_count")
            logger.warning(
                "Stopped reading the output for %s, which went on past SHUTDOWN_TIMEOUT",
                self.request,
                extra={"spider": self.scraper.spider},
            )
        if self._passage is not None and self.request.errback is None:
            self.failure = self.failure or self._passage.refusal
        self.finish_lease()
        self.scraper.active.remove(self)
        self.scraper.active_size -= self.size
        self.scraper.wake()
