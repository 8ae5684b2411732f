"""Download a page as any other, and then have a browser from the pool render it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred, maybeDeferred

from crawlkit import signals
from crawlkit.browser.page import Page, read_options
from crawlkit.browser.pool import Pool
from crawlkit.browser.relay import Services, check_scheme
from crawlkit.browser.response import BrowserResponse
from crawlkit.browser.traffic import is_page
from crawlkit.exceptions import SetupError
from crawlkit.http import Request, Response

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler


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
