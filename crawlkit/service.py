"""A crawl as a service of a Twisted application."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred, succeed

from crawlkit.basespider import Spider
from crawlkit.crawler import Crawler
from crawlkit.crawler.base import as_settings
from crawlkit.library import Crawl
from crawlkit.utils.reactor import choose_reactor

#: A service's own defaults, which any setting of the user's overrides.
DEFAULTS = {"LOG_TO_TWISTED": True, "LOG_LEVEL": "INFO", "SHUTDOWN_TIMEOUT": 30}


class _Round(Crawl):
    """One of a service's crawls, which keeps no items."""

    on_item: Callable[[Any], Any] | None = None

    def _scraped(self, item: Any) -> object:
        return self.on_item and self.on_item(item)


class CrawlService(Service):
    """Crawls when the service starts and, given an `interval`, every so many seconds after.

    Crawls never overlap: one that overruns is followed at once. `on_item` is called with each
    item, and may return a Deferred or be a coroutine function. `stopService` drains.
    """

    def __init__(
        self,
        spidercls: type[Spider],
        /,
        settings: Any = None,
        *,
        interval: float | None = None,
        on_item: Callable[[Any], Any] | None = None,
        reactor: Any = None,
        **spider_arguments: Any,
    ) -> None:
        if interval is not None and interval <= 0:
            raise ValueError(f"interval is {interval}; give seconds above 0, or None to crawl once")
        #: The crawl that is running, or else the last one.
        self.crawler: Crawler | None = None
        #: The same crawl's handle, with its live `stats` and its `errors`.
        self.crawl: Crawl | None = None
        self._spidercls = spidercls
        self._arguments = spider_arguments
        self._settings = as_settings(settings).copy()
        self._settings.frozen = False
        self._settings.setdict(DEFAULTS, priority="default")
        self._settings.set("FRONTIER_RECRAWL", interval is not None, "default")
        self._interval = interval
        self._on_item = on_item
        self._reactor = reactor
        self._next: Any = None

    def startService(self) -> None:
        """Begin the first crawl."""
        Service.startService(self)
        self._plan(0)

    def stopService(self) -> Deferred[None]:
        """Plan no further crawl. The Deferred fires when the running one has closed."""
        Service.stopService(self)
        if self._next is not None and self._next.active():
            self._next.cancel()
        return succeed(None) if self.crawler is None else self.crawler.stop()

    def _clock(self) -> Any:
        return self._reactor or choose_reactor(self._settings, install_default=False)

    def _plan(self, delay: float) -> None:
        self._next = self._clock().callLater(max(0, delay), self._crawl)

    def _crawl(self) -> None:
        began = self._clock().seconds()
        crawl = _Round(self._spidercls, self._settings, reactor=self._reactor, **self._arguments)
        crawl.on_item = self._on_item
        self.crawl, self.crawler = crawl, crawl.crawler

        def ended(_: object) -> None:
            # A failure has been logged, and the next crawl may do better.
            if self.running and self._interval is not None and not self._next.active():
                self._plan(began + self._interval - self._clock().seconds())

        crawl.start().addBoth(ended)
