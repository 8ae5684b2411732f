"""Render one page, in a browser context that no other page ever sees."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.task import deferLater

from crawlkit.browser import BrowserError, BrowserResponse
from crawlkit.browser.cookies import CookieSync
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

_KINDS = {"wait_for": str, "script": str, "screenshot": bool}
#: Seconds between polls of a page that is not ready.
POLL = 0.05
#: A loaded page has settled once it has had no request under way for so long.
QUIET = 0.25
#: Seconds after which a page that does not settle is taken as it is.
MAX_SETTLING = 5.0


class Options(NamedTuple):
    wait_for: str | None = None
    script: str | None = None
    screenshot: bool = False


def read_options(given: bool | dict[str, Any]) -> Options:
    """Check the value of `meta["browser"]`."""
    if isinstance(given, bool):
        return Options()
    for name, value in given.items():
        if name not in _KINDS:
            raise ValueError(f"meta['browser'] has no option {name!r}, only {', '.join(_KINDS)}")
        if value is not None and not isinstance(value, _KINDS[name]):
            raise TypeError(
                f"meta['browser'][{name!r}] must be a {_KINDS[name].__name__}, "
                f"not {type(value).__name__}"
            )
    return Options(**given)


class _NotAPage(Exception):
    """The tab was sent on to something that is not HTML."""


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
        default = crawler.settings.getfloat("DOWNLOAD_TIMEOUT")
        self._timeout = float(request.meta.get("download_timeout") or default)
        self._awaited = "the page to load"

    def render(self, driver: Driver) -> Deferred[Response]:
        self._driver = driver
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
            self._crawler, driver, tab["targetId"], self._relay, cookies, request, self._first
        )
        driver.listen(traffic.serve)
        try:
            await self._open(tab["targetId"])
            response = await self._work()
        except _NotAPage:
            response = traffic.document.replace()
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
        if options.wait_for:
            self._awaited = f"the selector {options.wait_for!r}"
            while not (await self._state(options.wait_for)).found:
                if traffic.document.status >= 400 and await self._has_settled():
                    break  # An error page will never have it, and its status says more.
                await self._pause()
        else:
            await self._settle()
        result = None
        if options.script and traffic.document.status < 400:
            self._awaited = "the request's script"
            result = await driver.run(driver.session.run, options.script)
            await self._settle()
        elif options.wait_for and options.screenshot:
            await self._settle()
        response = await self._read()
        response.script_result = result
        if options.screenshot:
            response.screenshot = await driver.run(driver.session.screenshot)
        return response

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

    async def _settle(self) -> None:
        self._awaited = "the page to load"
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
