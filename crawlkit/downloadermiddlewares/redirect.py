"""Follow redirects, by status and by meta refresh, leaving credentials with their origin."""

from __future__ import annotations

import logging
import re
from typing import TYPE_CHECKING, Any
from urllib.parse import quote_from_bytes

from frostwork import navigation

from crawlkit.downloadermiddlewares._origins import (
    carries_credentials,
    same_or_upgraded_origin,
    same_origin,
    track_origin,
)
from crawlkit.downloadermiddlewares._redirecthistory import LoopFinder, SharedTargets
from crawlkit.downloadermiddlewares.httpproxy import forget_environment_proxy
from crawlkit.exceptions import NotConfigured, RequestLost, UnsafeRequestError
from crawlkit.http import HtmlResponse, Request, Response, TextResponse
from crawlkit.http.meta import end_exemption, exempt_once
from crawlkit.http.urls import canonical_url, join_url, mask_url, safe_url, split_url
from crawlkit.panics import catch_panics
from crawlkit.utils.eras import accepts
from crawlkit.utils.misc import load_object
from crawlkit.utils.response import get_meta_refresh

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.settings import BaseSettings
    from crawlkit.spiders import Spider

logger = logging.getLogger(__name__)

REFERER_MIDDLEWARE = "crawlkit.spidermiddlewares.referer.RefererMiddleware"
REDIRECT_STATUSES = frozenset({301, 302, 303, 307, 308})
BODY_HEADERS = (b"Type", b"Length", b"Encoding", b"Language", b"Location")
#: A meta refresh counts within this many bytes of the top of a page.
REFRESH_WINDOW = 12 * 1024
#: A page that stays up this many seconds before it reloads itself is meant to be read.
READING_TIME = 10

# The HTML standard's "shared declarative refresh steps": the seconds, and the URL.
_REFRESH = re.compile(
    rb"\s*(?=[\d.])(\d*)(?:\.[\d.]*)?(?:$|(?=[\s;,])\s*[;,]?\s*(?:url\s*=\s*)?(.*))", re.IGNORECASE
)
_VISIBLE = re.compile(r"[!-~]+")
_HOST = re.compile(rb"(?:https?:)?[/\\]{2,}[\w.\x80-\xff-]+", re.IGNORECASE)


class BaseRedirectMiddleware:
    """Build, limit and record the requests that redirects lead to."""

    _never_called = ("_engine_started",)

    enabled_setting = "REDIRECT_ENABLED"
    crawler: Crawler | None = None
    _shared_targets: SharedTargets | None = None

    def __init__(self, settings: BaseSettings) -> None:
        if not settings.getbool(self.enabled_setting):
            raise NotConfigured(f"{self.enabled_setting} is off")
        self.max_redirect_times = settings.getint("REDIRECT_MAX_TIMES")
        self.priority_adjust = settings.getint("REDIRECT_PRIORITY_ADJUST")
        self._credential_words = settings.getlist("REDIRECT_CREDENTIAL_HEADERS")
        self._body_may_leave = settings.getbool("REDIRECT_CROSS_ORIGIN_BODY")
        self._loops = LoopFinder(settings.getbool("DUPEFILTER_SEPARATE_JARS"))

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        middleware = cls(crawler.settings)
        middleware.crawler = crawler
        return middleware

    def handle_referer(self, request: Request, response: Response) -> None:
        """Narrow or remove the Referer of `request`, to which `response` redirects."""
        if b"Referer" in request.headers and self.crawler and self.crawler.crawling:
            # By name, since the spider middlewares import this package.
            referer = self.crawler.get_spider_middleware(load_object(REFERER_MIDDLEWARE))
            if referer is not None:
                referer.follow_redirect(request, response)

    def forget_redirects(self, request: Request) -> None:
        """Draw no conclusions for the duplicate filter from the way that `request` has come."""
        loops = self._history_owner._loops
        for url in (*request.meta.get("redirect_urls", ()), request.url):
            loops.forget(loops.key(request, url))

    def _redirect(self, redirected: Request, request: Request, *rest: Any, **named: Any) -> Request:
        """Count and record one hop. After `request` come `(reason)` or `(spider, reason)`."""
        *spider, reason = (*rest, named["reason"]) if "reason" in named else rest
        extra = {"spider": spider[0] if spider else named.get("spider")}
        meta = request.meta
        hops = meta.get("redirect_times", 0) + 1
        allowance = meta.get("redirect_ttl", self.max_redirect_times)
        chain = [*meta.get("redirect_urls", ()), request.url]
        if not allowance or hops > self.max_redirect_times:
            problem = f"max redirections reached (REDIRECT_MAX_TIMES is {self.max_redirect_times})"
            logger.warning("Discarding %s: %s", request, problem, extra=extra)
            if self.crawler:
                self.crawler.stats.inc_value("redirect/max_reached")
            self.forget_redirects(request)  # So that no other is let in to go the same way.
            raise RequestLost(problem, reason="too many redirects")

        redirected.priority = request.priority + self.priority_adjust
        redirected.meta.update(
            redirect_times=hops,
            redirect_ttl=allowance - 1,
            redirect_urls=chain,
            redirect_reasons=[*meta.get("redirect_reasons", ()), reason],
        )
        end_exemption(request, redirected)
        if not redirected.dont_filter:
            self._exempt_from_filter(chain, redirected)
        logger.debug("Redirecting (%s) to %s from %s", reason, redirected, request, extra=extra)
        return redirected

    def _exempt_from_filter(self, chain: list[str], redirected: Request) -> None:
        """A URL that was seen, but gave no page, is no duplicate."""
        crawler, owner = self.crawler, self._history_owner
        if crawler and crawler.crawling and owner._shared_targets is None:
            owner._shared_targets = SharedTargets(crawler, owner._loops)
        if owner._loops.closes_loop(chain, redirected, crawler):
            exempt_once(redirected)
        elif owner._shared_targets:
            owner._shared_targets.admit(redirected)

    @property
    def _history_owner(self) -> BaseRedirectMiddleware:
        """The middleware that remembers the crawl's redirects, since a chain may mix both kinds."""
        if self.crawler and self.crawler.crawling:
            return self.crawler.get_downloader_middleware(BaseRedirectMiddleware) or self
        return self

    def _build_redirect_request(
        self, source_request: Request, response: Response | None, *, url: str, **kwargs: Any
    ) -> Request:
        """Aim a copy of `source_request` at `url`, without what must stay behind."""
        redirected = source_request.replace(url=url, cls=None, cookies=None, **kwargs)
        if not same_origin(source_request.url, redirected.url):
            self._leave_origin(source_request, redirected)
        track_origin(source_request, redirected)
        if response is not None:
            self._note_source(redirected, source_request, response)
        return redirected

    def _note_source(self, redirected: Request, request: Request, response: Response) -> None:
        if response.request is None:
            response.request = request  # Whether a proxy was used bears on `leads_from`.
        redirected.led_from = response.leads_from
        self.handle_referer(redirected, response)

    def _leave_origin(self, request: Request, redirected: Request) -> None:
        old, new = request.url_parts, redirected.url_parts
        if redirected.body and not (
            self._body_may_leave or same_or_upgraded_origin(request.url, redirected.url)
        ):
            raise UnsafeRequestError(
                f"{request} is redirected to {mask_url(redirected.url)}, which would hand its body "
                "to another origin. Set REDIRECT_CROSS_ORIGIN_BODY = True to allow that."
            )
        words = ["authorization", *self._credential_words]
        private = [name for name in redirected.headers if carries_credentials(name, words)]
        if old.host != new.host or new.scheme not in (old.scheme, "https"):
            private.append(b"Cookie")  # Cookies belong to a host, whatever the port.
        if not same_or_upgraded_origin(request.url, redirected.url):
            private.append(b"Host")
        for name in private:
            redirected.headers.pop(name, None)
        if old.host != new.host and redirected.meta.get("download_slot") == old.host:
            del redirected.meta["download_slot"]  # The new host has limits of its own.
        if old.scheme != new.scheme:
            forget_environment_proxy(redirected)

    def _redirect_request_using_get(self, request: Request, *rest: Any) -> Request:
        """Redirect with GET and no body. After `request` come `(url)` or `(response, url)`."""
        *response, url = rest
        redirected = self._build_redirect_request(
            request, response[0] if response else None, url=url, method="GET", body=b""
        )
        for name in BODY_HEADERS:
            redirected.headers.pop(b"Content-" + name, None)
        return redirected

    def _follow(
        self, redirected: Request, request: Request, spider: Spider | None, reason: int | str
    ) -> Request:
        spider = spider or (self.crawler.spider if self.crawler else None)
        middle = (spider,) if accepts(self._redirect, 4) else ()
        return self._redirect(redirected, request, *middle, reason)

    def _as_get(self, request: Request, response: Response, url: str) -> Request:
        if accepts(self._redirect_request_using_get, 3):
            return self._redirect_request_using_get(request, response, url)
        redirected = self._redirect_request_using_get(request, url)
        self._note_source(redirected, request, response)
        return redirected


class RedirectMiddleware(BaseRedirectMiddleware):
    """Follow the Location of a 301, 302, 303, 307 or 308 response."""

    def process_response(
        self, request: Request, response: Response, spider: Spider | None = None
    ) -> Request | Response:
        status = response.status
        if status not in REDIRECT_STATUSES:
            return response
        spider = spider or (self.crawler.spider if self.crawler else None)
        meta = request.meta
        if (
            meta.get("dont_redirect")
            or meta.get("handle_httpstatus_all")
            or status in meta.get("handle_httpstatus_list", ())
            or status in getattr(spider, "handle_httpstatus_list", ())
        ):
            return response
        url = _location(request, response)
        if url is None:
            return response
        # The Fetch standard, "HTTP-redirect fetch", says when the method changes.
        if (status in (301, 302) and request.method == "POST") or (
            status == 303 and request.method not in ("GET", "HEAD")
        ):
            redirected = self._as_get(request, response, url)
        else:
            redirected = self._build_redirect_request(request, response, url=url)
        return self._follow(redirected, request, spider, status)


class MetaRefreshMiddleware(BaseRedirectMiddleware):
    """Follow a Refresh header or `<meta>` tag that waits less than `METAREFRESH_MAXDELAY`."""

    enabled_setting = "METAREFRESH_ENABLED"

    def __init__(self, settings: BaseSettings) -> None:
        super().__init__(settings)
        self._ignore_tags = settings.getlist("METAREFRESH_IGNORE_TAGS")
        self._maxdelay = settings.getint("METAREFRESH_MAXDELAY")

    def process_response(
        self, request: Request, response: Response, spider: Spider | None = None
    ) -> Request | Response:
        values = dict.get(response.headers, b"Refresh")
        has_tag = isinstance(response, HtmlResponse) and _may_refresh(response.body_start)
        if (
            not (values or has_tag)
            or "browser" in response.flags
            or request.method == "HEAD"
            or request.meta.get("dont_redirect")
            or request.url_parts.scheme not in ("http", "https")
        ):
            return response
        # The first refresh that a browser can read is the only one, and headers come first.
        header = _REFRESH.match(values[0]) if values and _is_shown(response) else None
        delay: float | None
        if header:
            delay, reference = float(header[1] or 0), _unquoted(header[2] or b"")
            url = _resolve(request, response, reference)
        elif has_tag and isinstance(response, HtmlResponse):
            delay, url = get_meta_refresh(response, ignore_tags=self._ignore_tags)
        else:
            return response
        if not url or delay is None or delay >= self._maxdelay or not _is_followable(url, response):
            return response
        if canonical_url(url) == canonical_url(request.url) and _reloads_for_reading(
            response, delay, bool(reference) if header else _meta_names_a_url(response)
        ):
            return response
        reason = "refresh header" if header else "meta refresh"
        return self._follow(self._as_get(request, response, url), request, spider, reason)


def _is_shown(response: Response) -> bool:
    """A browser heeds no Refresh header on a redirect or a file to save, nor is the file lost."""
    disposition = response.headers.get(b"Content-Disposition") or b""
    return not (
        response.status in (204, 205, *REDIRECT_STATUSES)
        or disposition.lower().startswith(b"attachment")
        or (response.body_size and not isinstance(response, TextResponse))
    )


def _unquoted(reference: bytes) -> bytes:
    quote = reference[:1]
    return reference[1:].partition(quote)[0] if quote in (b"'", b'"') else reference


def _location(request: Request, response: Response) -> str | None:
    """Where the response leads, if that is a web address."""
    value = response.headers.get(b"Location")
    url = None if value is None else _resolve(request, response, value)
    if url is None or b"#" in (value or b""):
        return url
    _, mark, fragment = request.url.partition("#")
    return url.partition("#")[0] + mark + fragment


def _resolve(request: Request, response: Response, value: bytes) -> str | None:
    """The web address that a header gives, if it gives one."""
    # Escaping the bytes as they came suits the server, whichever encoding it meant.
    # A host is left as text, to become its IDNA form.
    host = _HOST.match(value := value.strip())
    end = host.end() if host else 0
    reference = value[:end].decode(errors="replace")
    reference += quote_from_bytes(value[end:], safe=bytes(range(128)))
    try:
        url = join_url(request.url, reference)
    except ValueError:
        url = reference
    return url if _is_followable(url, response) else None


def _is_followable(url: str, response: Response) -> bool:
    try:
        parts = split_url(safe_url(url, "utf-8"))
        if parts.scheme in ("http", "https") and _VISIBLE.fullmatch(parts.netloc) and parts.host:
            return True
    except ValueError:
        pass
    logger.info("Not following %s to %.200r: that is no http or https URL", response, mask_url(url))
    return False


def _reloads_for_reading(response: Response, delay: float, names_a_url: bool) -> bool:
    """Say whether a page that refreshes to itself is for reading, rather than a waiting room."""
    if delay >= READING_TIME:
        return True
    if delay <= 1 and b"Set-Cookie" in response.headers:
        return False
    return not names_a_url


def _meta_names_a_url(response: Response) -> bool:
    contents = response.css("meta[http-equiv]").xpath(
        "self::*[re:test(@http-equiv, 'refresh', 'i')]/@content"
    )
    return bool(contents.get("").strip("0123456789.;, "))


@catch_panics
def _may_refresh(body: bytes) -> bool:
    """Look for a refresh cheaply: the page's encoding and URL matter only to where it leads."""
    found = navigation(body[:REFRESH_WINDOW], "http://a/", "utf-8", base_url=False, scripting=False)
    return found.meta_refresh is not None
