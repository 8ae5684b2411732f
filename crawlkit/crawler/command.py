"""The process that a command is given, for commands and tests written in either style."""

from __future__ import annotations

import asyncio
from collections.abc import Generator
from functools import cached_property
from typing import Any

from twisted.internet.defer import Deferred

from crawlkit.crawler.base import Crawler
from crawlkit.crawler.process import AsyncCrawlerProcess, CrawlerProcess, CrawlerProcessBase
from crawlkit.crawler.runner import AsyncCrawlerRunner, CrawlerRunner
from crawlkit.settings import BaseSettings
from crawlkit.utils.defer import maybe_deferred_to_future
from crawlkit.utils.reactor import ASYNCIO_REACTOR, event_loop_of, installed_reactor

_FUTURE_METHODS = ("add_done_callback", "cancelled", "done", "exception", "remove_done_callback")


def process_for_command(settings: BaseSettings) -> CrawlerProcess:
    """One that is also an AsyncCrawlerProcess, where Scrapy's command would have that."""
    is_async = settings["TWISTED_REACTOR"] == ASYNCIO_REACTOR
    if is_async and not settings.getbool("FORCE_CRAWLER_PROCESS"):
        return CommandProcess(settings)
    return CrawlerProcess(settings)


class _TaskLike(Deferred[Any]):
    """A Deferred that asyncio code can await, and watch as it would a task."""

    def __init__(self, source: Deferred[Any]) -> None:
        super().__init__(lambda _: source.cancel())
        source.chainDeferred(self)

    def _copy(self) -> Deferred[Any]:
        """The same outcome. A failure stays unhandled here, and so still gives the exit status."""
        copy: Deferred[Any] = Deferred(lambda _: self.cancel())

        def share(result: Any) -> Any:
            if not copy.called:
                copy.callback(result)
            return result

        self.addBoth(share)
        return copy

    @cached_property
    def _future(self) -> asyncio.Future[Any]:
        loop = event_loop_of(installed_reactor()) or asyncio.get_running_loop()
        return self._copy().asFuture(loop)

    def __getattr__(self, name: str) -> Any:
        if name not in _FUTURE_METHODS:
            raise AttributeError(f"'Deferred' object has no attribute {name!r}")
        return getattr(self._future, name)

    def __await__(self) -> Generator[Any, None, Any]:
        plain: Deferred[Any] = Deferred(lambda _: self.cancel())
        self.chainDeferred(plain)
        return maybe_deferred_to_future(plain).__await__()


class _TaskLikeRunner(CrawlerRunner, AsyncCrawlerRunner):  # type: ignore[misc]
    def _crawl(self, crawler: Crawler, /, *args: Any, **kwargs: Any) -> Deferred[None]:
        return _TaskLike(super()._crawl(crawler, *args, **kwargs))

    def _stop(self) -> Deferred[Any]:
        return _TaskLike(super()._stop())

    def _join(self) -> Deferred[None]:
        return _TaskLike(super()._join())


class CommandProcess(AsyncCrawlerProcess, CrawlerProcess, _TaskLikeRunner):  # type: ignore[misc]
    """Both classes at once. It has no public method of its own, so a patch on either holds.

    It acts as CrawlerProcess does: the first crawl chooses the reactor, and an errback can
    deal with a failed start.
    """

    def __init__(self, settings: BaseSettings) -> None:
        CrawlerProcessBase.__init__(self, settings)

    _exit_if_failed = CrawlerProcessBase._exit_if_failed
