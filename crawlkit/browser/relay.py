"""Download for a page what its browser asks for, under the rules of the page's request."""

from __future__ import annotations

from base64 import b64decode
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from twisted.internet.defer import DeferredSemaphore, maybeDeferred

from crawlkit.core.downloader.handlers.download import max_size
from crawlkit.exceptions import UnsupportedURLSchemeError
from crawlkit.http import Headers, Request, Response
from crawlkit.http.meta import AUTH_PROXY, SCHEME_PROXY
from crawlkit.http.reach import less_trusted

if TYPE_CHECKING:
    from crawlkit.browser.devtools import Message
    from crawlkit.crawler import Crawler
    from crawlkit.http.cookies import CookieJar

#: A body goes to the browser in one message, as base64, and it takes no message over 100 MB.
MAX_BODY = 64 * 1024 * 1024
#: How many files a page may be loading from one host at a time, as in a browser.
FILES_PER_HOST = 6

#: What says how to download, as opposed to what the spider or a middleware noted of one request.
_INHERITED_META = (
    *("proxy", AUTH_PROXY, SCHEME_PROXY, "bindaddress", "cookiejar"),
    *("download_timeout", "download_verify_certificates", "download_warnsize"),
    *("allow_offsite", "dont_obey_robotstxt"),
)
#: The page's own dealings with its server are no business of these middlewares.
_LEFT_TO_THE_BROWSER = ("dont_cache", "dont_merge_cookies", "dont_redirect", "dont_retry")
_HEADERS_FOR_EVERY_ORIGIN = (
    b"User-Agent",
    b"Accept-Language",
    b"Accept-Encoding",
    b"Proxy-Authorization",
)
_HEADERS_FOR_ONE_REQUEST = (
    *(b"Accept", b"Cache-Control", b"Content-", b"Cookie", b"If-", b"Origin", b"Range"),
    *(b"Referer", b"Sec-", b"Upgrade-"),
)


class Services(NamedTuple):
    """What the downloader middlewares do for the browser outside their chain."""

    #: Gives a response decompressed, a request to retry with, or a Deferred of either.
    unpack: Callable[[Request, Response], Any]
    choose_proxy: Callable[[Request], object]
    jar_for: Callable[[Request], CookieJar | None]


def check_scheme(request: Request) -> None:
    if (scheme := request.url_parts.scheme) not in ("http", "https"):
        raise UnsupportedURLSchemeError(f"The browser opens only http and https, not {scheme}:")


class Relay:
    """Downloads for the page that `request` asked for and that began as `document`."""

    def __init__(
        self, crawler: Crawler, services: Services, request: Request, document: Response
    ) -> None:
        limit = max_size(request, crawler.spider, crawler.settings.getint("DOWNLOAD_MAXSIZE"))
        self.max_size = min(limit or MAX_BODY, MAX_BODY)
        self._engine: Any = crawler.engine
        self._services = services
        self._request = request
        self._led_from = document.leads_from
        self._semaphores: defaultdict[str, DeferredSemaphore] = defaultdict(
            lambda: DeferredSemaphore(FILES_PER_HOST)
        )

    async def navigate(self, asked: Message) -> Response:
        """Download a new page for the tab: through the whole chain, in its slot's own time."""
        return self._note_document(await self._engine.download(self._build(asked)))

    async def fetch(self, asked: Message, is_frame: bool) -> Response:
        """Download a part of the page. A delay between parts would outlast the page's time."""
        request = self._build(asked)
        self._services.choose_proxy(request)
        download = self._engine.downloader.handlers.download_request
        packed = await self._semaphores[request.url_parts.host].run(download, request)
        packed.request = request
        response: Response = await maybeDeferred(self._services.unpack, request, packed)
        response.request = request
        return self._note_document(response) if is_frame else response

    def _note_document(self, response: Response) -> Response:
        # Frames are not told apart, so all get the trust of the least trusted.
        self._led_from = less_trusted(self._led_from, response.leads_from)
        return response

    def _build(self, asked: Message) -> Request:
        page = self._request
        request = Request(
            asked["url"],
            method=asked["method"],
            body=b"".join(b64decode(p.get("bytes", "")) for p in asked.get("postDataEntries", ())),
            meta={
                **{key: page.meta[key] for key in _INHERITED_META if key in page.meta},
                **dict.fromkeys(_LEFT_TO_THE_BROWSER, True),
                "download_maxsize": self.max_size,
                "verbatim_url": True,
            },
        )
        check_scheme(request)
        request.led_from = self._led_from
        request.headers = self._headers(asked["headers"], request)
        if request.url_parts.host == page.url_parts.host and "download_slot" in page.meta:
            request.meta["download_slot"] = page.meta["download_slot"]
        return request

    def _headers(self, asked: dict[str, str], request: Request) -> Headers:
        # Client hints would name another browser than the User-Agent does.
        headers = Headers({n: v for n, v in asked.items() if not n.lower().startswith("sec-ch-ua")})
        at_home = request.url_parts.origin == self._request.url_parts.origin
        for name in self._request.headers:
            if name in _HEADERS_FOR_EVERY_ORIGIN or (
                at_home and name not in headers and not name.startswith(_HEADERS_FOR_ONE_REQUEST)
            ):
                headers.setlist(name, self._request.headers.getlist(name))
        return headers
