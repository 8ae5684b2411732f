"""The spider's first requests: through the start hooks of either era, as they are needed."""

from __future__ import annotations

import inspect
import logging
import types
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator, Sequence, Sized
from typing import TYPE_CHECKING, Any

from crawlkit.basespider import Spider
from crawlkit.core.outcomes import REQUEST, Loss
from crawlkit.core.output import (
    OutputReader,
    as_stream,
    awaited_stream,
    is_async,
    is_stream,
    watch_return,
)
from crawlkit.exceptions import CloseSpider
from crawlkit.http import Request
from crawlkit.utils.asyncgen import as_async_generator
from crawlkit.utils.eras import accepts, more_derived

if TYPE_CHECKING:
    from twisted.python.failure import Failure

    from crawlkit.core.scraper import Scraper
    from crawlkit.core.spidermw import Stage
    from crawlkit.frontier.base import Lease
    from crawlkit.middleware.hooks import Hook

logger = logging.getLogger(__name__)

# While every host named so far is busy, the start is read ahead in search of an idle one. A
# generator may be endless, or may stop when a callback tells it to, so that has a limit.
ONE_HOST_LOOKAHEAD = 256
MANY_HOSTS_LOOKAHEAD = 20_000
#: The most that is read before the engine next dispatches.
MAX_BATCH = 256


class StartRequests(OutputReader):
    """The spider's start. It reads as many values as the engine has asked for, then pauses."""

    def __init__(self, scraper: Scraper, lease: Lease | None) -> None:
        super().__init__(scraper, lease)
        self.finished = False
        #: Start requests that were queued and have not yet come out of the scheduler.
        self.backlog = 0
        self._wanted = 0
        self._is_empty = True
        self._paused = True
        self._hosts_seen: set[str] = set()
        spider = scraper.spider
        self._is_list = getattr(start_method(spider), "__func__", None) is Spider.start_requests

    def open(self, first: Any = None) -> None:
        """Call the spider's start method, unless `first` takes its place, and the start hooks."""
        scraper = self.scraper
        scraper.crawler.reach.spider_opened(scraper.spider)
        self.streams.append(start_stream(scraper.spidermw.start_stages, scraper.spider, first))

    def ask_for(self, count: int, scheduler: Any) -> None:
        """The scheduler has nothing to send, and the downloader has room for `count`."""
        if not self._paused or self._wanted > 0:
            return
        several = self._is_list or len(self._hosts_seen) > 1
        lookahead = MANY_HOSTS_LOOKAHEAD if several else ONE_HOST_LOOKAHEAD
        if self.backlog >= lookahead:
            # Duplicates never come out, nor does what other workers took.
            queued = len(scheduler) if isinstance(scheduler, Sized) else 0
            self.backlog = min(self.backlog, queued)
        if self.backlog < lookahead:
            self._wanted = min(count, MAX_BATCH)
            self.resume()

    def must_pause(self) -> bool:
        return self._wanted <= 0 or super().must_pause()

    def take(self, output: Any) -> None:
        self._wanted -= 1
        self._is_empty = False
        if isinstance(output, Request):
            self.backlog += 1
            host = output.url_parts.host
            if host not in self._hosts_seen:
                self._hosts_seen.add(host)
                self.scraper.crawler.reach.starts_at(output)
        super().take(output)
        if self._items_pending and self.lease is not None:
            self.lease.set_busy(True)

    def _item_done(self, result: Any) -> Any:
        if self._items_pending == 1 and self.lease is not None:
            self.lease.set_busy(False)
        return super()._item_done(result)

    def report(self, failure: Failure) -> None:
        scraper = self.scraper
        if isinstance(failure.value, CloseSpider):
            scraper.handle_spider_error(failure, None, None)
            return
        scraper.crawler.report_failure("Error while obtaining start requests", failure)
        self.lose(Loss.of(REQUEST, "", failure.value))

    def done(self) -> None:
        if self._is_empty and not (self.stopped or self.loss):
            logger.info(
                "No start request came from start_urls, start() or start_requests(), or none "
                "passed the spider middlewares",
                extra={"spider": self.scraper.spider},
            )
        self.finish_lease()
        self.finished = True
        self.scraper.wake()


def start_method(spider: Spider) -> Any:
    """`start` or `start_requests`, whichever the spider defines last."""
    start = spider.start
    if getattr(start, "__func__", None) is Spider.start or not _is_start_hook(start):
        return spider.start_requests
    older = more_derived(spider, "start", "start_requests") == "start_requests"
    return spider.start_requests if older else start


def _is_start_hook(start: Any) -> bool:
    """Older spiders use the name `start` for callbacks, offsets and times of their own."""
    if not callable(start):
        return False
    function = inspect.unwrap(start)
    kinds = (inspect.isasyncgenfunction, inspect.iscoroutinefunction, inspect.isgeneratorfunction)
    return any(is_kind(start) or is_kind(function) for is_kind in kinds) and accepts(start, 0)


def start_stream(stages: Sequence[Stage], spider: Spider, first: Any = None) -> Any:
    """The lazy stream that comes out of the start hooks, from `first` or the spider's own."""
    stream: Any = watch_return(start_method(spider)()) if first is None else first
    stream = awaited_stream(stream) if inspect.isawaitable(stream) else as_stream(stream)
    for plain, asynchronous, *_ in stages:
        if plain is not None and not is_async(stream):
            stream = _call(plain, iter(stream), spider)
        elif asynchronous is not None:
            stream = _call(asynchronous, as_async_generator(stream), spider)
        elif plain is not None:
            stream = _through_plain_hook(plain, stream, spider)
    return stream


def _call(hook: Hook, stream: Any, spider: Spider) -> Any:
    result = hook.call(stream, spider)
    if inspect.isawaitable(result):
        return awaited_stream(result)
    if not is_stream(result):
        raise hook.invalid(result, "an iterable of requests")
    return watch_return(result)


async def _through_plain_hook(hook: Hook, stream: Any, spider: Spider) -> AsyncIterator[Any]:
    """Feed a hook that cannot wait from a start that may wait, and may be endless.

    One value is kept ready for it. Only if it wants more while the start is waiting does its
    input end early, and then it is called again with the rest.
    """
    source = _Lookahead(stream)
    await source.fill()
    while True:
        async for value in as_async_generator(_call(hook, source, spider)):
            yield value
            await source.fill()
        if not source.ran_dry:
            return
        await source.fill()
        source.ran_dry = False


class _Lookahead(Iterator[Any]):
    """An asynchronous iterable as a plain iterator, for as long as it does not have to wait."""

    def __init__(self, stream: Any) -> None:
        self.ran_dry = False
        self._values = aiter(stream)
        self._ready: list[Any] = []
        self._error: Exception | None = None
        self._fetching: Coroutine[Any, Any, None] | None = None
        self._awaited: Any = None

    async def _fetch(self) -> None:
        try:
            self._ready.append(await anext(self._values))
        except StopAsyncIteration:
            self._error = StopIteration()
        except Exception as error:
            self._error = error

    def _try_to_fetch(self) -> None:
        if not (self._ready or self._error or self._fetching):
            self._fetching = self._fetch()
            self._step(self._fetching.send, None)

    def _step(self, resume: Callable[[Any], Any], argument: Any) -> None:
        try:
            self._awaited = resume(argument)
        except StopIteration:
            self._fetching = None

    @types.coroutine
    def fill(self) -> Generator[Any, Any, None]:
        """Wait until the next value, or the end, is at hand."""
        self._try_to_fetch()
        while self._fetching is not None:
            try:
                result = yield self._awaited
            except BaseException as error:
                self._step(self._fetching.throw, error)
            else:
                self._step(self._fetching.send, result)

    def __length_hint__(self) -> int:
        return len(self._ready)

    def __next__(self) -> Any:
        if self.ran_dry:
            raise StopIteration
        self._try_to_fetch()
        if self._ready:
            return self._ready.pop()
        self.ran_dry = self._error is None
        raise self._error or StopIteration
