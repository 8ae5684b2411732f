"""Run crawls inside a program that owns the reactor or the event loop."""

from __future__ import annotations

import asyncio
from typing import Any

from twisted.internet.defer import Deferred, DeferredList
from twisted.python.failure import Failure

from crawlkit.addons import AddonManager
from crawlkit.basespider import Spider
from crawlkit.crawler.base import Crawler, as_settings
from crawlkit.crawler.preload import preload
from crawlkit.exceptions import SetupError
from crawlkit.spiderloader import get_spider_loader
from crawlkit.utils.defer import maybe_deferred_to_future
from crawlkit.utils.reactor import event_loop_of

Crawlable = type[Spider] | str | Crawler


class CrawlerRunnerBase:
    """Keeps track of crawls. It never starts or stops the reactor, nor sets up logging."""

    #: Whether the reactor has other work, which a first crawl's imports would hold up.
    _is_guest = True

    def __init__(self, settings: Any = None, *, reactor: Any = None) -> None:
        self.settings = as_settings(settings)
        AddonManager.load_pre_crawler_settings(self.settings)
        self.spider_loader = get_spider_loader(self.settings)
        #: Whether any crawl could not start.
        self.bootstrap_failed = False
        #: Whether any crawl reported a failure, such as a feed that it could not write.
        self.failed = False
        self._reactor = reactor
        self._crawlers: set[Crawler] = set()
        self._active: set[Deferred[Any]] = set()
        if self._is_guest:
            preload(self.settings)

    @property
    def crawlers(self) -> set[Crawler]:
        """The crawls that are running."""
        return self._crawlers

    def create_crawler(self, crawler_or_spidercls: Crawlable) -> Crawler:
        """A Crawler for a spider class or a spider's name. A Crawler stands for itself."""
        if isinstance(crawler_or_spidercls, Crawler):
            return crawler_or_spidercls
        if isinstance(crawler_or_spidercls, Spider):
            raise ValueError(
                "Pass the spider's class, not an instance; arguments for it go after the class"
            )
        return self._create_crawler(crawler_or_spidercls)

    def _create_crawler(self, spidercls: type[Spider] | str) -> Crawler:
        return Crawler(self._spider_class(spidercls), self.settings, reactor=self._reactor)

    def _spider_class(self, spidercls: type[Spider] | str) -> type[Spider]:
        return self.spider_loader.load(spidercls) if isinstance(spidercls, str) else spidercls

    def _crawl(self, crawler: Crawler, /, *args: Any, **kwargs: Any) -> Deferred[None]:
        crawl = crawler.crawl(*args, **kwargs)
        over: Deferred[None] = crawler.finished.wait()
        self._crawlers.add(crawler)
        self._active.add(over)

        def forget(_: None) -> None:
            self._crawlers.discard(crawler)
            self._active.discard(over)
            self.failed |= bool(crawler.failures)

        def note(failure: Failure) -> Failure:
            self.bootstrap_failed |= crawler.finished.happened
            return failure

        over.addCallback(forget)
        return crawl.addErrback(note)

    def _stop(self) -> Deferred[Any]:
        return DeferredList([crawler.stop() for crawler in list(self._crawlers)])

    def _join(self) -> Deferred[None]:
        async def join() -> None:
            while self._active:
                await DeferredList(list(self._active))

        return Deferred.fromCoroutine(join())


class CrawlerRunner(CrawlerRunnerBase):
    """Runs crawls on a Twisted program's reactor."""

    def crawl(
        self, crawler_or_spidercls: Crawlable, /, *args: Any, **kwargs: Any
    ) -> Deferred[None]:
        """Start a crawl. The Deferred fires when it is over; cancelling that stops it."""
        return self._crawl(self.create_crawler(crawler_or_spidercls), *args, **kwargs)

    def stop(self) -> Deferred[Any]:
        """Stop every crawl, and fire when they have closed."""
        return self._stop()

    def join(self) -> Deferred[None]:
        """Fire when no crawl is running."""
        return self._join()


class AsyncCrawlerRunner(CrawlerRunnerBase):
    """Runs crawls on the running event loop, or else on the asyncio reactor."""

    def crawl(
        self, crawler_or_spidercls: Crawlable, /, *args: Any, **kwargs: Any
    ) -> asyncio.Task[None]:
        """Start a crawl. The task ends when it is over; cancelling that stops it."""
        crawler = self.create_crawler(crawler_or_spidercls)
        from crawlkit.crawler.guest import use_running_loop

        use_running_loop(crawler)
        loop = event_loop_of(crawler.reactor)
        if loop is None:
            raise SetupError(
                f"{type(self).__name__} needs the asyncio reactor. Install it before anything "
                "imports twisted.internet.reactor, or use CrawlerRunner."
            )
        over = self._crawl(crawler, *args, **kwargs).asFuture(loop)

        async def wait() -> None:
            try:
                await over
            except asyncio.CancelledError:
                await crawler.stop().asFuture(loop)
                raise

        task = loop.create_task(wait())
        # One that is cancelled before its first step runs none of its code.
        task.add_done_callback(lambda _: over.cancel())
        return task

    async def stop(self) -> None:
        """Stop every crawl, and wait until they have closed."""
        await maybe_deferred_to_future(self._stop())

    async def join(self) -> None:
        """Wait until every crawl has ended."""
        await maybe_deferred_to_future(self._join())
