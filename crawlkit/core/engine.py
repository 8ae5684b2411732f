"""The engine, as spiders and components see it."""

from __future__ import annotations

import logging
from types import SimpleNamespace

from twisted.internet.defer import Deferred

from crawlkit.core.lifecycle import Lifecycle, State
from crawlkit.core.spider import Spider
from crawlkit.http import Request, Response
from crawlkit.middleware.hooks import HookWrapper
from crawlkit.utils.defer import maybe_deferred_to_future

logger = logging.getLogger(__name__)


class ExecutionEngine(Lifecycle):
    """Every `spider` argument is accepted for older code; an engine runs one spider."""

    def crawl(self, request: Request, spider: Spider | None = None) -> None:
        """Queue `request`, as if a callback had yielded it."""
        self._require_spider(request)
        if self._pump.early is not None:
            self._pump.early.append(request)
        elif self._pump.schedule(request) and self.state is State.CLOSING:
            self.crawler.stats.inc_value("scheduler/left_queued")
            logger.warning(
                "%s comes too late to be sent. Add requests from spider_idle, or use "
                "engine.download.",
                request,
                extra={"spider": self.spider},
            )

    def download(self, request: Request, spider: Spider | None = None) -> Deferred[Response]:
        """Fetch `request` through the downloader chain alone, following redirects and retries."""
        self._require_spider(request)
        return self._errands.run(request)

    def _require_spider(self, request: Request) -> None:
        if self.spider is None or self.state is State.CLOSED:
            raise RuntimeError(f"No open spider to crawl: {request}")

    def needs_backout(self) -> bool:
        return self._pump.needs_backout()

    def wrap_hooks(self, wrap: HookWrapper) -> None:
        """Put an observer around every hook, the download, the callback and the errback."""
        self.downloader.wrap_hooks(wrap)
        self.scraper.wrap_hooks(wrap)

    # The same, for coroutines

    async def open_spider_async(self, *, close_if_idle: bool = True) -> None:
        await maybe_deferred_to_future(self.open_spider(close_if_idle=close_if_idle))

    async def start_async(self) -> None:
        await maybe_deferred_to_future(self.start())

    async def download_async(self, request: Request) -> Response:
        return await maybe_deferred_to_future(self.download(request))

    async def close_spider_async(self, *, reason: str = "cancelled") -> None:
        await maybe_deferred_to_future(self.close_spider(reason=reason))

    async def stop_async(self, *, reason: str = "shutdown") -> None:
        await maybe_deferred_to_future(self.stop(reason))

    close_async = stop_async

    # Where older code looks

    schedule = crawl
    close = Lifecycle.stop

    @property
    def slot(self) -> ExecutionEngine:
        """Scrapy code finds `scheduler`, `inprogress`, `nextcall` and `closing` here."""
        return self

    _slot = slot

    @property
    def inprogress(self) -> set[Request]:
        return {*self._pump.flights, *(scrape.request for scrape in self.scraper.active)}

    @property
    def open_spiders(self) -> list[Spider]:
        return [self.spider] if self.spider is not None else []

    @property
    def nextcall(self) -> SimpleNamespace:
        return SimpleNamespace(schedule=lambda delay=0: self.wake())
