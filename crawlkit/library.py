"""Crawl from inside another program: for a result, for a stream of items, or blocking."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from twisted.internet.defer import Deferred, fail, succeed
from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.basespider import Spider
from crawlkit.core.outcomes import LEFT, Loss
from crawlkit.crawler import Crawler
from crawlkit.crawler.guest import run_in_background, use_running_loop
from crawlkit.crawler.preload import preload
from crawlkit.http import Response
from crawlkit.settings import Settings
from crawlkit.utils.defer import maybe_deferred_to_future, running_loop

#: Items that may wait for a stream's reader before the crawl sends no more requests.
STREAM_BUFFER = 16
#: The longest text that is kept of each loss.
MAX_TEXT = 1000

preload(Settings())


@dataclass
class CrawlResult:
    """What a crawl found, what it lost, and how it ended."""

    items: list[Any]
    stats: dict[str, Any]
    finish_reason: str | None
    #: What would make the command line exit with status 1, such as a feed that failed.
    failures: list[str]
    #: Each request, item and file that was lost, with its `url` and `exception`.
    errors: list[Loss] = field(default_factory=list)
    #: A message for each of EXPECT_ITEMS and EXPECT_FIELDS that was not met.
    failed_checks: list[str] = field(default_factory=list)


class GuestCrawler(Crawler):
    """A crawl in a program whose logging is its own."""

    follows_log_settings = False


class Crawl:
    """One crawl, to run with `start` or `run_blocking`. Any thread may watch and steer it."""

    def __init__(
        self,
        spidercls: type[Spider],
        /,
        settings: Any = None,
        *,
        reactor: Any = None,
        **spider_arguments: Any,
    ) -> None:
        self.crawler: Crawler = GuestCrawler(spidercls, settings, reactor=reactor)
        #: The items so far.
        self.items: list[Any] = []
        #: The losses so far.
        self.errors: list[Loss] = []
        self._arguments = spider_arguments
        self._paused = self._stopped = False
        #: The reactor's thread, once the crawl has begun.
        self._thread: threading.Thread | None = None

    @property
    def stats(self) -> dict[str, Any]:
        """A copy of the stats as they are now."""
        return dict(self.crawler.stats.get_stats())

    @property
    def result(self) -> CrawlResult:
        """The outcome so far. Its `finish_reason` is None until the crawl closes."""
        reason = self.crawler.engine.finish_reason if self.crawler.engine else None
        failures, checks = self.crawler.failures, self.crawler.outcomes.failed_checks
        return CrawlResult(self.items, self.stats, reason, failures, self.errors, checks)

    def start(self) -> Deferred[CrawlResult]:
        """Begin. The Deferred, which asyncio may await too, fails if the crawl cannot start."""
        loop = running_loop()
        result: Deferred[Any] = Deferred() if loop is None else _AsyncioDeferred(self.crawler)
        running = self._begin()
        result.callback(None)
        return result.addCallback(lambda _: running).addCallback(lambda _: self.result)

    def run_blocking(self) -> CrawlResult:
        """Run in another thread, and wait. An exception in this one stops the crawl."""
        outcomes: list[Failure | None] = []
        run_in_background(self.crawler, lambda: self._begin().addBoth(outcomes.append), self.stop)
        if outcomes[0] is not None:
            outcomes[0].raiseException()
        return self.result

    def pause(self) -> None:
        """Send no more requests until `resume`. Those in flight go on."""
        self._paused = True
        self._in_reactor(self._steer)

    def resume(self) -> None:
        """Undo `pause`."""
        self._paused = False
        self._in_reactor(self._steer)

    def stop(self) -> None:
        """Have the crawl close as Ctrl-C would. Its result then comes as usual."""
        self._stopped = True
        self._in_reactor(self._steer)

    def _in_reactor(self, function: Callable[[], None]) -> None:
        if self._thread is threading.current_thread():
            function()
        elif self._thread is not None and self.crawler.crawling:
            self.crawler.reactor.callFromThread(function)

    def _begin(self) -> Deferred[None]:
        """`crawler.crawl`, where even a cancelled crawl has closed by the time that it fires."""
        crawler = self.crawler
        if self._thread is not None:
            return fail(RuntimeError("A crawl runs once; make a new one"))
        self._thread = threading.current_thread()
        use_running_loop(crawler)
        crawler.signals.connect(self._scraped, signals.item_scraped)
        crawler.signals.connect(self._lost, signals.loss_recorded)
        running = crawler.crawl(**self._arguments)
        if self._paused or self._stopped:
            self._steer()
        return running.addErrback(lambda f: crawler.finished.wait().addCallback(lambda _: f))

    def _steer(self) -> None:
        engine = self.crawler.engine
        if engine is None or not self.crawler.crawling:
            return
        if self._stopped:
            self.crawler.stop()
        elif self._must_wait():
            engine.pause()
        else:
            engine.unpause()

    def _must_wait(self) -> bool:
        return self._paused

    def _scraped(self, item: Any) -> object:
        self.items.append(item)
        return None

    def _lost(self, loss: Loss) -> None:
        error = loss.exception or RuntimeError(str(loss))
        # The account keeps the first of each cause whole anyway.
        if self.crawler.outcomes.examples.get((loss.kind, loss.cause)) is not loss:
            error = _without_pages(error)
        self.errors.append(replace(loss, message=loss.message[:MAX_TEXT], exception=error))


def _without_pages(value: Any, depth: int = 4) -> Any:
    """A copy of an exception, or of a part of one, without tracebacks, bodies and long texts."""
    if isinstance(value, str | bytes):
        return value[:MAX_TEXT]
    if isinstance(value, Response):
        return value.replace(body=b"")
    if not depth:
        return value
    if type(value) in (list, tuple):
        return type(value)(_without_pages(each, depth - 1) for each in value)
    if isinstance(value, Failure):
        return Failure(_without_pages(value.value, depth - 1))
    if not isinstance(value, BaseException):
        return value
    # Built as its builtin ancestor is, since its own constructor may take anything.
    base: Any = next(cls for cls in type(value).__mro__ if cls.__module__ == "builtins")
    arguments = _without_pages(value.args, depth)
    try:
        copy = base.__new__(type(value), *arguments)
        base.__init__(copy, *arguments)
    except TypeError:
        return value
    vars(copy).update({name: _without_pages(each, depth - 1) for name, each in vars(value).items()})
    return copy


class _AsyncioDeferred(Deferred[Any]):
    """A crawl's Deferred that is a coroutine too, for `await` in a task and for `create_task`."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__()
        self._crawler = crawler

    async def _outcome(self) -> Any:
        try:
            return await maybe_deferred_to_future(succeed(None).addCallback(lambda _: self))
        except asyncio.CancelledError:
            await maybe_deferred_to_future(self._crawler.stop())
            raise

    def __await__(self) -> Generator[Any, None, Any]:
        return self._outcome().__await__()

    __iter__ = __await__

    @cached_property
    def _steps(self) -> Coroutine[Any, Any, Any]:
        return self._outcome()

    def send(self, value: Any = None) -> Any:
        return self._steps.send(value)

    __next__ = send

    def throw(self, *error: Any) -> Any:
        self._crawler.stop()  # A task may be cancelled before its first step.
        return self._steps.throw(*error)

    def close(self) -> None:
        self._steps.close()


def crawl(
    spidercls: type[Spider],
    /,
    settings: Any = None,
    *,
    reactor: Any = None,
    **spider_arguments: Any,
) -> Deferred[CrawlResult]:
    """Run a spider and collect its items. Fails if the crawl cannot start; cancel to stop it."""
    try:
        return Crawl(spidercls, settings, reactor=reactor, **spider_arguments).start()
    except Exception:
        return fail()


def crawl_blocking(
    spidercls: type[Spider], /, settings: Any = None, **spider_arguments: Any
) -> CrawlResult:
    """`crawl` for code that is not asynchronous, which may call it any number of times."""
    return Crawl(spidercls, settings, **spider_arguments).run_blocking()


class stream(Crawl):
    """A crawl's items, for `async for`. The crawl waits for its reader, and ends if that leaves.

    As an `async with` block, it has closed when the block ends. Its `items` stays empty.
    """

    _reader: Deferred[None] | None = None
    _failure: Failure | None = None
    _over = _reader_has_left = False

    @cached_property
    def _unread(self) -> deque[tuple[Any, Deferred[str | None]]]:
        return deque()

    async def __aiter__(self) -> AsyncIterator[Any]:
        self.crawler.shutting_down.wait().addCallback(lambda _: self._leave())
        self._begin().addBoth(self._ended)
        try:
            while self._unread or not self._over:
                if self._unread:
                    yield self._take()
                else:
                    self._reader = Deferred()
                    await maybe_deferred_to_future(self._reader)
        finally:
            self._leave()
        if self._failure is not None:
            self._failure.raiseException()

    async def __aenter__(self) -> stream:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._leave()
        await maybe_deferred_to_future(self.crawler.stop())

    def _must_wait(self) -> bool:
        return self._paused or len(self._unread) >= STREAM_BUFFER

    def _scraped(self, item: Any) -> object:
        if self._reader_has_left:
            return LEFT
        taken: Deferred[str | None] = Deferred()
        self._unread.append((item, taken))
        if len(self._unread) == STREAM_BUFFER:
            self._steer()
        self._wake_reader()
        return taken

    def _take(self) -> Any:
        item, taken = self._unread.popleft()
        if len(self._unread) == STREAM_BUFFER - 1:
            self._steer()
        taken.callback(None)
        return item

    def _ended(self, outcome: Failure | None) -> None:
        self._over, self._failure = True, outcome
        self._wake_reader()

    def _wake_reader(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            reader.callback(None)

    def _leave(self) -> None:
        """Stop, and give back what is unread, so that a job brings it again."""
        self._reader_has_left = True
        self.crawler.stop()
        while self._unread:
            self._unread.popleft()[1].callback(LEFT)
