"""Run crawls as the whole program: own the reactor, the log and Ctrl-C."""

from __future__ import annotations

import gc
import logging
import os
import signal
import threading
from contextlib import suppress
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.error import ReactorNotRunning
from twisted.python.failure import Failure

from crawlkit.basespider import Spider
from crawlkit.core.outcomes import INCOMPLETE
from crawlkit.crawler.base import Crawler
from crawlkit.crawler.runner import AsyncCrawlerRunner, CrawlerRunner, CrawlerRunnerBase
from crawlkit.utils.lazytls import import_reactor_base
from crawlkit.utils.log import configure_logging, log_scrapy_info
from crawlkit.utils.ossignal import install_shutdown_handlers
from crawlkit.utils.reactor import ASYNCIO_REACTOR, choose_reactor, install_reactor, run_reactor

logger = logging.getLogger("crawlkit.crawler")

INTERRUPTED = 128 + signal.SIGINT


def _exit_at_once() -> None:
    try:
        from crawlkit.extensions.footer import footer

        footer.hide()  # `os._exit` runs no exit handlers.
    finally:
        os._exit(INTERRUPTED)


class CrawlerProcessBase(CrawlerRunnerBase):
    """A runner that owns the process: its logging, signals and exit status."""

    _is_guest = False

    def __init__(self, settings: Any = None, install_root_handler: bool | None = None) -> None:
        super().__init__(settings)
        import_reactor_base()
        configure_logging(self.settings, install_root_handler)
        log_scrapy_info(self.settings)
        self._failed_starts: list[Deferred[None]] = []
        self._exit_status = 0
        self._crawl_statuses: set[int] = set()
        self._signals_seen = self._signal = 0
        self._last_resort = threading.Timer(1, _exit_at_once)

    def _create_crawler(self, spidercls: type[Spider] | str) -> Crawler:
        return Crawler(self._spider_class(spidercls), self.settings, init_reactor=True)

    def _crawl(self, crawler: Crawler, /, *args: Any, **kwargs: Any) -> Deferred[None]:
        if self._signals_seen:  # The reactor is stopping, and would leave this crawl half open.
            logger.info("%s is not started, as the process is ending", crawler.spidercls.__name__)
            self._crawl_statuses.add(INCOMPLETE)
            return Deferred()
        crawler.owns_process = True
        crawl = super()._crawl(crawler, *args, **kwargs)

        def ran(_: None) -> None:
            self._crawl_statuses.add(crawler.exit_status)
            if crawler.failures:
                self._exit_status = 1

        def did_not_start(failure: Failure) -> Failure:
            self._failed_starts.append(crawl)
            return failure

        return crawl.addCallbacks(ran, did_not_start)

    def start(self, stop_after_crawl: bool = True, install_signal_handlers: bool = True) -> None:
        """Run the reactor until the crawls are over.

        Raises SystemExit if one of them failed, unless EXIT_ON_FAILURE is off or the caller's
        errback dealt with it. Losses and a stop raise nothing: they show in `exit_status`.
        """
        reactor = self._reactor = choose_reactor(self.settings, install_default=True)
        install_signal_handlers &= threading.current_thread() is threading.main_thread()
        if stop_after_crawl and self._active:
            reactor.callWhenRunning(self._stop_when_done)
        if install_signal_handlers:
            reactor.callWhenRunning(install_shutdown_handlers, self._signalled)
        if self._active or not stop_after_crawl:
            reactor.suggestThreadPoolSize(self.settings.getint("REACTOR_THREADPOOL_MAXSIZE"))
            self._run(install_signal_handlers)
        self._exit_if_failed()

    @property
    def exit_status(self) -> int:
        """What a command would exit with, once `start` has returned."""
        if self._exit_status:
            return self._exit_status
        if not any(self._crawl_statuses):
            return 0
        return 128 + self._signal if self._signal else INCOMPLETE

    def _run(self, install_signal_handlers: bool) -> None:
        before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        # A crawl makes many short-lived objects and few cycles, so collecting often is waste.
        thresholds = gc.get_threshold()
        gc.set_threshold(thresholds[0] and max(thresholds[0], 10_000))
        try:
            run_reactor(self._reactor, install_signal_handlers)
        finally:
            self._last_resort.cancel()
            gc.set_threshold(*thresholds)
            if install_signal_handlers:
                for number, handler in before.items():
                    signal.signal(number, handler)

    def _stop_when_done(self) -> None:
        # A turn later, so that a callback on one crawl can start the next.
        def check(_: Any = None) -> None:
            if self._active:
                self._stop_when_done()
            else:
                self._stop_reactor()

        self._join().addCallback(lambda _: self._reactor.callLater(0, check))

    def _stop_reactor(self, _: Any = None) -> None:
        with suppress(ReactorNotRunning):
            self._reactor.stop()

    def _signalled(self, number: int, frame: Any) -> None:
        name = signal.Signals(number).name
        self._signals_seen += 1
        self._signal = self._signal or number
        for crawler in self.crawlers:
            crawler.stop_signal = self._signal
        if self._signals_seen == 1:
            message = f"Received {name}, shutting down gracefully. Send again to force"
            self._reactor.callFromThread(logger.info, message)
            self._reactor.callFromThread(self._stop_reactor)
        elif self._signals_seen == 2:
            self._reactor.callFromThread(logger.info, f"Received {name} twice, stopping at once")
            self._reactor.callFromThread(self._reactor.crash)
            self._last_resort.start()  # A callback may be blocking the reactor.

    def _exit_if_failed(self) -> None:
        if self._signals_seen > 1:
            raise SystemExit(INTERRUPTED)
        for crawl in self._failed_starts:
            crawl.addErrback(lambda _: setattr(self, "_exit_status", 1))
        if self._exit_status and self.settings.getbool("EXIT_ON_FAILURE"):
            raise SystemExit(self._exit_status)


class CrawlerProcess(CrawlerProcessBase, CrawlerRunner):
    """`crawl` returns a Deferred, and `start` runs the reactor."""


class AsyncCrawlerProcess(CrawlerProcessBase, AsyncCrawlerRunner):
    """`crawl` returns an asyncio task, and `start` runs the asyncio reactor."""

    def __init__(self, settings: Any = None, install_root_handler: bool | None = None) -> None:
        super().__init__(settings, install_root_handler)
        install_reactor(ASYNCIO_REACTOR, self.settings["ASYNCIO_EVENT_LOOP"])

    def _exit_if_failed(self) -> None:
        self._exit_status = int(self.failed)
        super()._exit_if_failed()
