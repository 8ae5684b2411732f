"""A bounded number of drivers, started when first needed and replaced when they fail."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from twisted.internet.defer import CancelledError, Deferred, DeferredSemaphore, TimeoutError

from crawlkit.browser.driver import Driver
from crawlkit.browser.errors import BrowserError
from crawlkit.browser.programs import find_programs
from crawlkit.exceptions import SetupError
from crawlkit.utils.defer import gather

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

T = TypeVar("T")

#: Seconds that a browser may take to start. They are not part of a page's time limit.
START_TIMEOUT = 60


class Pool:
    def __init__(self, crawler: Crawler) -> None:
        size = crawler.settings.getint("BROWSER_POOL_SIZE")
        if size < 1:
            raise SetupError(f"BROWSER_POOL_SIZE is {size}, so no page could ever be rendered")
        self._crawler = crawler
        self._programs = find_programs(crawler.settings)
        self._semaphore = DeferredSemaphore(size)
        self._drivers: set[Driver] = set()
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
        reactor = self._crawler.reactor
        driver = Driver(reactor, self._programs)
        self._drivers.add(driver)
        try:
            await Deferred.fromCoroutine(driver.start()).addTimeout(START_TIMEOUT, reactor)
        except Exception as error:
            self._retire(driver)
            if isinstance(error, CancelledError):
                raise
            reason = f"no answer in {START_TIMEOUT} s" if isinstance(error, TimeoutError) else error
            raise BrowserError(
                f"{self._programs.browser} did not start (see BROWSER_PATH and "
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
        for driver in list(self._drivers):
            self._retire(driver)
        return gather(self._stopping)
