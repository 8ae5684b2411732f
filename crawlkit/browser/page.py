"""Render one page, in a browser context that no other page ever sees."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.task import deferLater

from crawlkit.browser import BrowserActionError, BrowserError, BrowserResponse
from crawlkit.browser.actions import Action, Input, NotReady
from crawlkit.browser.cookies import CookieSync
from crawlkit.browser.data import DataRequests
from crawlkit.browser.options import Options
from crawlkit.browser.relay import MAX_BODY, Relay, Services
from crawlkit.browser.traffic import Traffic, is_page
from crawlkit.core.downloader.handlers.download import too_large
from crawlkit.exceptions import UnsupportedURLSchemeError
from crawlkit.http import Request, Response
from crawlkit.http.cookies import CookieJar
from crawlkit.http.urls import mask_url, split_url
from crawlkit.net.errors import DownloadTimeoutError, ResponseTooLargeError

if TYPE_CHECKING:
    from crawlkit.browser.driver import Driver
    from crawlkit.browser.session import PageState
    from crawlkit.crawler import Crawler

logger = logging.getLogger(__name__)

#: Seconds between polls of a page that is not ready.
POLL = 0.05
#: A loaded page has settled once it has had no request under way for so long.
QUIET = 0.25
#: Seconds after which a page that does not settle is taken as it is.
MAX_SETTLING = 5.0
#: Seconds of quiet in which a page may yet load more, or ask again for data that failed.
SECOND_CHANCE = 1.5
#: An action that repeats until the page ends, and is given no count, fails after so many rounds.
MAX_ROUNDS = 200


class _NotAPage(Exception):
    """The tab was sent on to something that is not HTML."""


class _NoData(Exception):
    """A request for the page's own data has failed."""


class Page:
    """`document`, the reply to `request`, on its way to being a BrowserResponse."""

    def __init__(
        self,
        crawler: Crawler,
        services: Services,
        request: Request,
        options: Options,
        document: Response,
    ) -> None:
        self._crawler = crawler
        self._clock = crawler.reactor
        self._request = request
        self._options = options
        self._first = document
        self._jar = services.jar_for(request)
        self._relay = Relay(crawler, services, request, document)
        if len(document.body) > self._relay.max_size:
            raise self._too_large()
        self._data = DataRequests(options, self._relay.max_size)
        default = crawler.settings.getfloat("DOWNLOAD_TIMEOUT")
        self._timeout = float(request.meta.get("download_timeout") or default)
        self._awaited = "the page to load"

    def render(self, driver: Driver) -> Deferred[Response]:
        self._driver, self._input = driver, Input(driver.session)
        rendering = Deferred.fromCoroutine(self._render_apart())
        if self._timeout > 0:
            rendering.addTimeout(self._timeout, self._clock, self._timed_out)
        return rendering

    def _timed_out(self, outcome: Any, timeout: float) -> Response:
        raise DownloadTimeoutError(
            f"Rendering {mask_url(self._request.url)} took longer than {timeout} seconds "
            f"(DOWNLOAD_TIMEOUT or download_timeout), waiting for {self._awaited}"
        )

    async def _render_apart(self) -> Response:
        driver = self._driver
        driver.clean = False
        context = (await driver.devtools.call("Target.createBrowserContext"))["browserContextId"]
        try:
            response = await self._render(context)
        except Exception as error:
            # A browser that has hung or crashed is replaced, rather than asked to tidy up.
            if type(error) not in (BrowserError, CancelledError):
                await self._dispose(context)
            raise
        await self._dispose(context)
        return response

    async def _dispose(self, context: str) -> None:
        await self._driver.devtools.call("Target.disposeBrowserContext", browserContextId=context)
        self._driver.clean = True

    async def _render(self, context: str) -> Response:
        driver, request, call = self._driver, self._request, self._driver.devtools.call
        await call("Browser.setDownloadBehavior", behavior="deny", browserContextId=context)
        tab = await call("Target.createTarget", url="about:blank", browserContextId=context)
        jar = CookieJar() if self._jar is None else self._jar
        cookies = CookieSync(driver.devtools, context, jar, request)
        await cookies.begin(self._first)
        traffic = self._traffic = Traffic(
            self._crawler, driver, tab["targetId"], self._relay, cookies, self._data, self._first
        )
        driver.listen(traffic.serve)
        try:
            await self._open(tab["targetId"])
            response = await self._work()
        except _NotAPage:
            response = traffic.document.replace()
        except _NoData:
            response = self._without_data()
        finally:
            traffic.stop()
        # The cookies middleware will take these to come from the request's host.
        lines = self._first.headers.getlist(b"Set-Cookie") + await cookies.end()
        response.headers.pop(b"Set-Cookie", None)
        if lines:
            response.headers.setlist(b"Set-Cookie", lines)
        response.request = request
        return response

    def _open(self, tab: str) -> Deferred[None]:
        request, parts = self._request, self._request.url_parts
        _, mark, fragment = request.url.partition("#")
        url = f"{parts.scheme}://{parts.netloc}{parts.target}{mark}{fragment}"  # No password.
        agent, referrer = (
            (request.headers.get(name) or b"").decode("latin-1")
            for name in (b"User-Agent", b"Referer")
        )
        return self._driver.run(self._driver.session.open, tab, url, agent, referrer)

    async def _work(self) -> Response:
        driver, options, traffic = self._driver, self._options, self._traffic
        if options.actions:
            await self._settle()  # Until then, scripts may not be listening.
        for action in options.actions:
            if traffic.document.status < 400:  # An error page's status says more.
                await self._perform(action)
        if options.wait_for:
            self._awaited = f"the selector {options.wait_for!r}"
            while not (await self._state(options.wait_for)).found:
                if traffic.document.status >= 400 and await self._has_settled():
                    break  # An error page will never have it, and its status says more.
                await self._pause()
        elif not options.actions:
            await self._settle()
        result = None
        if options.script and traffic.document.status < 400:
            self._awaited = "the request's script"
            result = await driver.run(driver.session.run, options.script)
            await self._settle()
        elif options.wait_for and (options.screenshot or options.capture):
            await self._settle()
        response = await self._read()
        if self._lacks_data:
            raise _NoData
        response.script_result, response.exchanges = result, self._data.exchanges()
        if options.screenshot:
            is_full = options.screenshot == "full"
            response.screenshot = await driver.run(driver.session.screenshot, is_full)
        return response

    async def _perform(self, action: Action) -> None:
        try:
            if action.repeats:
                await self._repeat(action)
            else:
                await self._try(action)
                await self._settle(str(action))
        except NotReady as error:
            if self._lacks_data:
                raise _NoData from None
            if self._traffic.document.status < 400:
                raise BrowserActionError(f"{action} failed: {error}") from None

    async def _repeat(self, action: Action) -> None:
        for _ in range(action.rounds or MAX_ROUNDS):
            # A button is often hidden, and the page's end stays put, while more is on its way.
            last_chance = self._clock.seconds() + SECOND_CHANCE
            while not await self._try(action):
                if self._data.under_way:
                    last_chance = self._clock.seconds() + SECOND_CHANCE
                elif self._clock.seconds() >= last_chance:
                    return
                await self._pause()
            await self._settle(str(action))
        if not action.rounds:
            raise NotReady(f"there is no end after {MAX_ROUNDS} rounds; say how many to do")

    async def _try(self, action: Action) -> bool:
        """Do `action` as soon as the page allows it. Say whether there was anything to do."""
        patience = self._crawler.settings.getfloat("BROWSER_ACTION_TIMEOUT")
        began = self._clock.seconds()
        while True:
            self._awaited = str(action)
            await self._state()
            try:
                return await self._driver.run(self._input.perform, action)
            except NotReady as error:
                is_late = self._clock.seconds() - began >= patience and not self._data.under_way
                if is_late or error.is_final or self._traffic.document.status >= 400:
                    raise
            await self._pause()

    @property
    def _lacks_data(self) -> bool:
        return self._data.failure is not None and self._traffic.document.status < 400

    def _without_data(self) -> Response:
        """Give the page the status of its data, so that it is retried and counted as any other."""
        assert self._data.failure
        url, outcome = self._data.failure
        self._crawler.stats.inc_value("browser/data_failed")
        logger.warning(
            "%s lacks its data: %.200s gave %s",
            *(self._request, mask_url(url), getattr(outcome, "status", None) or repr(outcome)),
            extra={"spider": self._crawler.spider},
        )
        if isinstance(outcome, Exception):
            raise outcome
        flags = [*self._first.flags, "browser"]
        page: Response = self._first.replace(
            cls=BrowserResponse, status=outcome.status, flags=flags
        )
        if wait := outcome.headers.get(b"Retry-After"):
            page.headers[b"Retry-After"] = wait
        return page

    async def _state(self, selector: str | None = None) -> PageState:
        """The state of the tab's document, once it has been parsed."""
        while True:
            navigation = self._traffic.navigations
            seen = await self._driver.run(self._driver.session.state, selector)
            if seen and self._is_current(seen.url, navigation) and seen.parsed:
                return seen
            await self._pause()

    async def _has_settled(self) -> bool:
        return (await self._state()).loaded and self._traffic.quiet_for >= QUIET

    async def _settle(self, after: str = "") -> None:
        self._awaited = f"the page to settle after {after}" if after else "the page to load"
        patience = min(MAX_SETTLING, self._timeout / 3 if self._timeout > 0 else MAX_SETTLING)
        navigation, began = None, 0.0
        while True:
            await self._state()
            if navigation != self._traffic.navigations:
                navigation, began = self._traffic.navigations, self._clock.seconds()
            waited = self._clock.seconds() - began
            if waited >= QUIET and await self._has_settled():
                return
            if waited >= patience:
                self._crawler.stats.inc_value("browser/unsettled")
                return
            await self._pause()

    async def _read(self) -> BrowserResponse:
        while True:
            navigation = self._traffic.navigations
            seen = await self._driver.run(self._driver.session.read, self._relay.max_size)
            if seen and self._is_current(seen[0], navigation):
                break
            await self._settle()
        url, body = seen
        if body is None:
            raise self._too_large()
        document = self._traffic.document
        response: BrowserResponse = document.replace(
            cls=BrowserResponse,
            url=url,
            body=body,
            encoding="utf-8",
            flags=[*document.flags, "browser"],
        )
        response.headers[b"Content-Type"] = b"text/html; charset=utf-8"
        response.headers.pop(b"Content-Length", None)
        return response

    def _is_current(self, url: str, navigation: int) -> bool:
        """Say whether what was seen at `url`, in that `navigation`, is the tab's document."""
        traffic = self._traffic
        if traffic.failure:
            raise traffic.failure
        if not is_page(traffic.document):
            raise _NotAPage
        # The page gets a moment in which to try again by itself.
        if self._lacks_data and traffic.quiet_for >= SECOND_CHANCE:
            raise _NoData
        if traffic.navigating or navigation != traffic.navigations:
            return False
        if not url.startswith(("http:", "https:")):
            raise UnsupportedURLSchemeError(
                f"{self._request} led the browser to {url[:100]!r}; it opens only http and https"
            )
        return split_url(url).origin == traffic.origin

    def _pause(self) -> Deferred[None]:
        return deferLater(self._clock, POLL)

    def _too_large(self) -> Exception:
        if self._relay.max_size < MAX_BODY:
            return too_large(self._request, self._relay.max_size)
        return ResponseTooLargeError(
            f"{self._request} is larger than the {MAX_BODY} bytes that the browser can take"
        )
