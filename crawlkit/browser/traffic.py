"""Answer the requests of one tab, and keep track of which document it shows."""

from __future__ import annotations

import logging
from http.client import responses
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import CancelledError, Deferred

from crawlkit.exceptions import RequestLost
from crawlkit.http import HtmlResponse, Response
from crawlkit.http.urls import mask_url, split_url

if TYPE_CHECKING:
    from crawlkit.browser.cookies import CookieSync
    from crawlkit.browser.data import DataRequests
    from crawlkit.browser.devtools import Message
    from crawlkit.browser.driver import Driver
    from crawlkit.browser.relay import Relay
    from crawlkit.crawler import Crawler

logger = logging.getLogger(__name__)

#: These add nothing to the HTML.
_NEEDLESS = ("CSPViolationReport", "Media", "Ping", "Prefetch")
_FRAMING = (b"Content-Encoding", b"Content-Length", b"Transfer-Encoding")


def is_redirect(response: Response) -> bool:
    return response.status in (301, 302, 303, 307, 308) and b"Location" in response.headers


def is_page(response: Response) -> bool:
    """Say whether `response` is one for a browser to render."""
    return (
        isinstance(response, HtmlResponse)
        and bool(response.body)
        and not is_redirect(response)
        and b"Content-Encoding" not in response.headers
    )


class Traffic:
    """The tab's first request is answered with `document`, which the crawl already has."""

    def __init__(
        self,
        crawler: Crawler,
        driver: Driver,
        tab: str,
        relay: Relay,
        cookies: CookieSync,
        data: DataRequests,
        document: Response,
    ) -> None:
        #: The last reply to the tab itself, redirects aside.
        self.document = document
        #: Its origin, as the browser spells it.
        self.origin: str | None = None
        #: Why the tab could not go where the page sent it.
        self.failure: Exception | None = None
        #: How many times the tab has asked for a document, and how many are not yet answered.
        self.navigations = 0
        self.navigating = 0
        self._crawler = crawler
        self._driver = driver
        self._tab = tab
        self._relay = relay
        self._cookies = cookies
        self._data = data
        self._request: Any = document.request
        self._pending: dict[Deferred[None], None] = {}
        self._last_answer = crawler.reactor.seconds()
        self._missing = 0

    @property
    def quiet_for(self) -> float:
        """Seconds since the page last had a request under way."""
        return 0 if self._pending else float(self._crawler.reactor.seconds() - self._last_answer)

    def serve(self, paused: Message) -> None:
        if paused["resourceType"] == "Document" and paused["frameId"] == self._tab:
            answering = Deferred.fromCoroutine(self._serve_document(paused))
        elif _is_needless(paused):
            self._driver.refuse(paused)
            return
        else:
            answering = Deferred.fromCoroutine(self._serve_part(paused))
        self._pending[answering] = None
        answering.addBoth(self._answered, answering)

    def stop(self) -> None:
        self._driver.listen(None)
        # The last come first, or those that wait for a semaphore would be sent as others gave way.
        for answering in reversed(list(self._pending)):
            answering.cancel()

    def _answered(self, outcome: Any, answering: Deferred[None]) -> Any:
        del self._pending[answering]
        self._last_answer = self._crawler.reactor.seconds()
        return outcome

    async def _serve_part(self, paused: Message) -> None:
        asked = paused["request"]
        self._crawler.stats.inc_value("browser/subrequests")
        try:
            fetching = self._relay.fetch(asked, paused["resourceType"] == "Document")
            response = await self._data.watch(paused, self.document.url, fetching)
        except Exception as error:
            self._driver.refuse(paused)
            if type(error) is not CancelledError:
                self._report_missing(asked["url"], error)
        else:
            await self._fulfil(paused, response.status, _fields(response), response.body)

    def _report_missing(self, url: str, error: Exception) -> None:
        self._crawler.stats.inc_value("browser/subrequests_failed")
        self._missing += 1
        logger.log(
            logging.WARNING if self._missing == 1 else logging.DEBUG,
            "%s is rendered without %.200r: %s",
            *(self._request, mask_url(url), error),
            extra={"spider": self._crawler.spider},
        )

    async def _serve_document(self, paused: Message) -> None:
        self.navigations += 1
        self.navigating += 1
        navigation = self.navigations
        try:
            if navigation == 1:  # Its cookies are in the browser already.
                await self._show(paused, self.document, b"Set-Cookie")
            elif self._request.meta.get("dont_redirect"):
                self._driver.refuse(paused)
            else:
                await self._follow(paused, navigation)
        except Exception as error:
            if navigation == self.navigations:
                self.failure = error
            self._driver.refuse(paused)
        finally:
            self.navigating -= 1

    async def _follow(self, paused: Message, navigation: int) -> None:
        asked = paused["request"]
        most = self._crawler.settings.getint("REDIRECT_MAX_TIMES")
        if navigation - 1 > most:
            self._crawler.stats.inc_value("redirect/max_reached")
            problem = f"max redirections reached (REDIRECT_MAX_TIMES is {most})"
            extra = {"spider": self._crawler.spider}
            logger.warning("Discarding %s: %s", self._request, problem, extra=extra)
            raise RequestLost(problem, reason="too many redirects")
        if await self._cookies.extend(split_url(asked["url"]).host):
            # The browser chose this request's cookies before it had those, so it must ask again.
            await self._fulfil(paused, 307, [("Location", asked["url"])], b"")
            return
        response = await self._relay.navigate(asked)
        if navigation != self.navigations:  # The page has changed its mind.
            self._driver.refuse(paused)
        elif is_redirect(response):
            await self._fulfil(paused, response.status, _fields(response), b"")
        elif is_page(response):
            self.document = response
            await self._show(paused, response)
        else:
            # After a 204 the page stays, with any cookies that came. Anything else is the result.
            await self._fulfil(paused, 204, _fields(response), b"")
            if response.status not in (204, 205):
                self.document = response

    def _show(self, paused: Message, page: Response, *left_out: bytes) -> Deferred[Any]:
        """Make the browser display `page`, whatever its status and however it was labelled."""
        self.origin = split_url(paused["request"]["url"]).origin
        fields = _fields(page, b"Content-Disposition", b"Content-Type", *left_out)
        label = (page.headers.get(b"Content-Type") or b"").decode("latin-1")
        if "html" not in label.lower():
            label = "text/html"
        # A browser never guesses UTF-8, as the crawl does for a plain request.
        if "charset" not in label.lower() and getattr(page, "encoding", None) == "utf-8":
            label += "; charset=utf-8"
        return self._fulfil(paused, 200, [*fields, ("Content-Type", label)], page.body)

    def _fulfil(
        self, paused: Message, status: int, fields: list[tuple[str, str]], body: bytes
    ) -> Deferred[Any]:
        lines = "\0".join(f"{name}: {value}" for name, value in fields)
        return self._driver.answer(
            "fulfillRequest",
            paused,
            responseCode=status,
            responsePhrase=responses.get(status, "Unknown"),
            binaryResponseHeaders=lines.encode("latin-1"),
            body=body,
        )


def _is_needless(paused: Message) -> bool:
    headers, kind = paused["request"]["headers"], paused["resourceType"]
    is_icon = kind == "Other" and headers.get("Accept", "").startswith("image/")
    is_endless = headers.get("Accept") == "text/event-stream"
    # A service worker could take the tab to another page unseen.
    return kind in _NEEDLESS or is_icon or is_endless or "Service-Worker" in headers


def _fields(response: Response, *left_out: bytes) -> list[tuple[str, str]]:
    return [
        (name.decode("latin-1"), value.decode("latin-1").replace("\0", " "))
        for name in response.headers
        if name not in _FRAMING + left_out
        for value in response.headers.getlist(name)
    ]
