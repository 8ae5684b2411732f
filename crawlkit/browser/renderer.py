"""Download a page as any other, and then have a browser from the pool render it."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from twisted.internet.defer import (
    CancelledError,
    Deferred,
    DeferredSemaphore,
    TimeoutError,
    maybeDeferred,
)

from crawlkit import signals
from crawlkit.browser import BrowserError, BrowserResponse
from crawlkit.browser.driver import Driver
from crawlkit.browser.options import read_options
from crawlkit.browser.page import Page
from crawlkit.browser.programs import Programs, find_programs, ways_to_start
from crawlkit.browser.relay import Services, check_scheme
from crawlkit.browser.traffic import is_page
from crawlkit.exceptions import SetupError
from crawlkit.http import Request, Response
from crawlkit.utils.defer import gather

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

logger = logging.getLogger(__name__)

T = TypeVar("T")

#: Seconds that a browser may take to start. They are not part of a page's time limit.
START_TIMEOUT = 60


class Pool:
    def __init__(self, crawler: Crawler) -> None:
        size = crawler.settings.getint("BROWSER_POOL_SIZE")
        if size < 1:
            raise SetupError(f"BROWSER_POOL_SIZE is {size}, so no page could ever be rendered")
        self._crawler = crawler
        self._ways = ways_to_start(find_programs(crawler.settings))
        self._semaphore = DeferredSemaphore(size)
        self._drivers: set[Driver] = set()
        self._is_closed = False
        self._idle: list[Driver] = []
        self._stopping: set[Deferred[None]] = set()

    async def use(self, work: Callable[[Driver], Awaitable[T]]) -> T:
        """Wait for a driver and give it to `work`. Unless it is left `clean`, it is replaced."""
        await self._semaphore.acquire()
        try:
            driver = self._take_idle() or await self._start()
            try:
                return await work(driver)
            finally:
                if driver.clean:
                    self._idle.append(driver)
                else:
                    self._retire(driver)
        finally:
            self._semaphore.release()

    def _take_idle(self) -> Driver | None:
        while self._idle:
            driver = self._idle.pop()
            if driver.alive:
                return driver
            self._retire(driver)
        return None

    async def _start(self) -> Driver:
        """Take the safest way that works, and keep to it even if a later start fails."""
        ways = self._ways
        for way in ways:
            try:
                driver = await self._start_with(way[0])
                break
            except BrowserError as error:
                is_slow = isinstance(error.__cause__, TimeoutError)
                if is_slow or self._is_closed or way is self._ways[-1] or way is ways[-1]:
                    raise
                logger.debug("Trying a less safe way, as %s", error)
        if len(self._ways) > 1:
            self._ways = [way]
            if way[1]:
                logger.warning("Chromium runs %s. Render only sites that you trust.", way[1])
        return driver

    async def _start_with(self, programs: Programs) -> Driver:
        reactor = self._crawler.reactor
        driver = Driver(reactor, programs)
        self._drivers.add(driver)
        try:
            await Deferred.fromCoroutine(driver.start()).addTimeout(START_TIMEOUT, reactor)
        except Exception as error:
            self._retire(driver)
            if isinstance(error, CancelledError):
                raise
            reason = f"no answer in {START_TIMEOUT} s" if isinstance(error, TimeoutError) else error
            raise BrowserError(
                f"{programs.browser} did not start (see BROWSER_PATH and "
                f"BROWSER_DRIVER_PATH, whose versions must match). {reason}"
            ) from error
        self._crawler.stats.inc_value("browser/started")
        return driver

    def _retire(self, driver: Driver) -> None:
        if driver in self._drivers:
            self._drivers.remove(driver)
            stopping = Deferred.fromCoroutine(driver.stop())
            self._stopping.add(stopping)
            stopping.addCallback(lambda _: self._stopping.remove(stopping))

    def close(self) -> Deferred[list[None]]:
        self._is_closed = True
        for driver in list(self._drivers):
            self._retire(driver)
        return gather(self._stopping)


class Renderer:
    def __init__(self, crawler: Crawler, services: Services) -> None:
        self._crawler = crawler
        self._services = services
        self._pool: Pool | None = None
        self._unusable: str | None = None
        if hasattr(crawler.reactor, "callFromThread"):  # The clock of a test has no threads.
            try:
                self._pool = Pool(crawler)
            except SetupError as error:
                self._unusable = str(error)
                crawler.report_failure(self._unusable)
            else:
                crawler.signals.connect(self._pool.close, signals.engine_stopped)

    def render(self, request: Request) -> Deferred[Request | Response]:
        return Deferred.fromCoroutine(self._render(request))

    async def _render(self, request: Request) -> Request | Response:
        if self._unusable:
            raise SetupError(self._unusable)
        check_scheme(request)
        options = read_options(request.meta["browser"])
        downloader: Any = self._crawler.engine.downloader
        if not hasattr(downloader, "handlers"):
            raise SetupError("The browser needs a DOWNLOADER that has `handlers` to download with")
        download = downloader.handlers.download_request
        # Only the download is within the slot, since the page may need the slot to move on.
        if hasattr(downloader, "through_slot"):
            packed = await downloader.through_slot(request, download)
        else:
            packed = await maybeDeferred(download, request, self._crawler.spider)
        document: Request | Response = packed
        if isinstance(packed, Response):
            document = await maybeDeferred(self._services.unpack, request, packed)
        if isinstance(document, Request) or not is_page(document):
            return document  # The chain follows a redirect, as for a plain request.
        document.request = request
        if self._pool is None:
            flags = [*document.flags, "browser"]
            stand_in: Response = document.replace(cls=BrowserResponse, flags=flags)
            return stand_in
        page = Page(self._crawler, self._services, request, options, document)
        response = await self._pool.use(page.render)
        self._crawler.stats.inc_value("browser/pages")
        return response
