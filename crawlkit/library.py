"""Crawl from inside another program: for a result, for a stream of items, or blocking."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from twisted.internet.defer import Deferred, maybeDeferred
from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.basespider import Spider
from crawlkit.crawler import Crawler
from crawlkit.exceptions import SetupError
from crawlkit.utils.defer import maybe_deferred_to_future, running_loop
from crawlkit.utils.reactor import (
    ASYNCIO_REACTOR,
    choose_reactor,
    event_loop_of,
    is_reactor_installed,
)

#: Items that may wait for a stream's reader before the crawl sends no more requests.
STREAM_BUFFER = 16


@dataclass
class CrawlResult:
    items: list[Any]
    stats: dict[str, Any]
    finish_reason: str | None
    #: What would make the command line exit with an error, such as a feed that failed.
    failures: list[str]


def crawl(
    spidercls: type[Spider],
    /,
    settings: Any = None,
    *,
    reactor: Any = None,
    **spider_arguments: Any,
) -> Deferred[CrawlResult]:
    """Run a spider and collect its items. Fails if the crawl cannot start; cancel to stop it."""
    return maybeDeferred(
        lambda: _collect(Crawler(spidercls, settings, reactor=reactor), spider_arguments)
    )


def _collect(crawler: Crawler, arguments: dict[str, Any]) -> Deferred[CrawlResult]:
    items: list[Any] = []
    crawler.signals.connect(lambda item: items.append(item), signals.item_scraped)
    return _run(crawler, arguments).addCallback(lambda _: _result(crawler, items))


def _result(crawler: Crawler, items: list[Any]) -> CrawlResult:
    stats = crawler.stats.get_stats()
    return CrawlResult(items, stats, crawler.engine.finish_reason, crawler.failures)


def _run(crawler: Crawler, arguments: dict[str, Any]) -> Deferred[None]:
    """`crawler.crawl`, where even a cancelled crawl has closed by the time that it fires."""

    def once_closed(failure: Failure) -> Deferred[Any]:
        return crawler.finished.wait().addCallback(lambda _: failure)

    return crawler.crawl(**arguments).addErrback(once_closed)


class stream:
    """A crawl's items, for `async for`. The crawl waits for its reader, and ends if that leaves.

    As an `async with` block, it has closed when the block ends.
    """

    def __init__(
        self,
        spidercls: type[Spider],
        /,
        settings: Any = None,
        *,
        reactor: Any = None,
        **spider_arguments: Any,
    ) -> None:
        self.crawler = Crawler(spidercls, settings, reactor=reactor)
        self._arguments = spider_arguments
        self._unread: deque[tuple[Any, Deferred[None]]] = deque()
        self._reader: Deferred[None] | None = None
        self._failure: Failure | None = None
        self._over = False

    @property
    def result(self) -> CrawlResult:
        """The stats and the finish reason. Its `items` is empty, as none are kept."""
        return _result(self.crawler, [])

    async def __aiter__(self) -> AsyncIterator[Any]:
        self.crawler.signals.connect(self._scraped, signals.item_scraped)
        self.crawler.crawl(**self._arguments).addBoth(self._ended)
        try:
            while self._unread or not self._over:
                if self._unread:
                    yield self._take()
                else:
                    self._reader = Deferred()
                    await maybe_deferred_to_future(self._reader)
        finally:
            self._stop()
        if self._failure is not None:
            self._failure.raiseException()

    async def __aenter__(self) -> stream:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await maybe_deferred_to_future(self._stop())

    def _scraped(self, item: Any) -> Deferred[None]:
        taken: Deferred[None] = Deferred()
        self._unread.append((item, taken))
        if len(self._unread) == STREAM_BUFFER:
            self.crawler.engine.pause()
        self._wake_reader()
        return taken

    def _take(self) -> Any:
        item, taken = self._unread.popleft()
        if len(self._unread) == STREAM_BUFFER - 1:
            self.crawler.engine.unpause()
        taken.callback(None)
        return item

    def _ended(self, outcome: Failure | None) -> None:
        self._over, self._failure = True, outcome
        self._wake_reader()

    def _wake_reader(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            reader.callback(None)

    def _stop(self) -> Deferred[None]:
        self.crawler.signals.disconnect(self._scraped, signals.item_scraped)
        stopped = self.crawler.stop()
        while self._unread:
            self._take()
        return stopped


_starting_reactor = threading.Lock()


def crawl_blocking(
    spidercls: type[Spider], /, settings: Any = None, **spider_arguments: Any
) -> CrawlResult:
    """`crawl` for scripts and notebooks, which may call it any number of times.

    It uses the reactor that is running in another thread, or has crochet run one.
    """
    from twisted.internet.threads import blockingCallFromThread

    crawler = Crawler(spidercls, settings)
    with _starting_reactor:
        reactor = _background_reactor(crawler)
    in_reactor: Callable[..., Any] = partial(blockingCallFromThread, reactor)
    try:
        result: CrawlResult = in_reactor(_collect, crawler, spider_arguments)
    except KeyboardInterrupt:
        in_reactor(crawler.stop)
        raise
    return result


def _background_reactor(crawler: Crawler) -> Any:
    from twisted.python.threadable import isInIOThread

    if not is_reactor_installed() and crawler.settings["TWISTED_REACTOR"] == ASYNCIO_REACTOR:
        from twisted.internet import asyncioreactor

        # A loop of its own, as this thread's may be a notebook's.
        asyncioreactor.install(asyncio.SelectorEventLoop())
    reactor = choose_reactor(crawler.settings, install_default=True)
    loop = event_loop_of(reactor)
    if (reactor.running and isInIOThread()) or (loop is not None and loop is running_loop()):
        raise SetupError("crawl_blocking would block the reactor here. Use crawlkit.crawl.")
    if not reactor.running:
        if getattr(reactor, "_startedBefore", False):  # Twisted has no public way to ask.
            raise SetupError(
                "crawl_blocking cannot follow CrawlerProcess.start() or reactor.run(), since a "
                "reactor runs only once. Use crawl_blocking for every crawl."
            )
        import crochet

        crochet.setup()
        running = threading.Event()
        reactor.callFromThread(running.set)
        running.wait()
    return reactor
