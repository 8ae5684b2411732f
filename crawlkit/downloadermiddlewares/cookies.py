"""Keep cookies between requests, in one jar or in many."""

from __future__ import annotations

import logging
import zlib
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from crawlkit import signals
from crawlkit.downloadermiddlewares._jars import Jars
from crawlkit.exceptions import NotConfigured
from crawlkit.http.cookies import CookieJar, make_cookie
from crawlkit.http.cookies.parsing import format_cookie_header, parse_cookie_header
from crawlkit.http.cookies.scope import default_path
from crawlkit.http.meta import COOKIE_HEADER
from crawlkit.utils.eras import spider_optional

if TYPE_CHECKING:
    from http.cookiejar import Cookie

    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.http import Request, Response
    from crawlkit.spiders import Spider

logger = logging.getLogger(__name__)


class CookiesMiddleware:
    """Send and store cookies. `jars[key]` is the jar of `meta["cookiejar"]`; None by default."""

    _never_called = ("_format_cookie",)

    crawler: Crawler
    debug = False
    _merges_header = True
    _host_only = True
    _files: Any = None

    def __init__(self, debug: bool = False) -> None:
        self.jars = Jars()
        self.debug = debug

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        if not crawler.settings.getbool("COOKIES_ENABLED"):
            raise NotConfigured("COOKIES_ENABLED is off")
        middleware = cls(crawler.settings.getbool("COOKIES_DEBUG"))
        middleware.crawler = crawler
        middleware._merges_header = crawler.settings.getbool("COOKIES_MERGE_HEADER")
        middleware._host_only = crawler.settings.getbool("COOKIES_HOST_ONLY")
        if crawler.settings["COOKIES_FILE"]:
            from crawlkit.downloadermiddlewares._cookiefile import CookieFiles

            middleware._files = CookieFiles(crawler.settings["COOKIES_FILE"])
            crawler.signals.connect(middleware._load_files, signals.spider_opened)
        return middleware

    def _load_files(self) -> None:
        self._files.load(self.jars)

    def job_state(self) -> Any:
        return self._files

    def export_jars(self) -> dict[str, Any]:
        """The jars as JSON-able data."""
        return self.tracked_jars.export()

    def import_jars(self, data: dict[str, Any]) -> None:
        """Add the cookies from `export_jars`."""
        self.tracked_jars.load(data)

    @property
    def tracked_jars(self) -> Jars:
        """`jars`, able to tell a job what has changed in them."""
        if not isinstance(self.jars, Jars):  # A subclass put a mapping of its own there.
            self.jars = Jars(self.jars)
        return self.jars

    def process_request(self, request: Request, spider: Spider | None = None) -> None:
        meta = request.meta
        key = meta.get("cookiejar")
        has_header = dict.__contains__(request.headers, b"Cookie")
        if not (has_header or request.cookies or key in self.jars) or meta.get(
            "dont_merge_cookies"
        ):
            return
        jar = self.jars[key]
        given = self._get_request_cookies(jar, request)
        if given:
            self._process_cookies(given, jar=jar, request=request)
        self._write_header(jar, request, {cookie.name for cookie in given})
        if self.debug:
            self._call_debug_cookie(request, spider)

    def process_response(
        self, request: Request, response: Response, spider: Spider | None = None
    ) -> Response:
        if dict.get(response.headers, b"Set-Cookie") and not request.meta.get("dont_merge_cookies"):
            jar = self.jars[request.meta.get("cookiejar")]
            cookies = jar.make_cookies(response, request)
            if not self._host_only:
                for cookie in cookies:
                    cookie.domain_specified = True
            self._process_cookies(cookies, jar=jar, request=request)
            if self.debug:
                self._call_debug_set_cookie(response, spider)
        return response

    def _process_cookies(
        self, cookies: Iterable[Cookie], *, jar: CookieJar, request: Request
    ) -> None:
        """Store those of `cookies` that the site of `request` may set."""
        jar.accept(list(cookies), request)

    def _write_header(self, jar: CookieJar, request: Request, overridden: set[str]) -> None:
        header = b"; ".join(dict.pop(request.headers, b"Cookie", ()))
        checksum, own_length = request.meta.pop(COOKIE_HEADER, None) or (None, 0)
        if checksum == zlib.crc32(header):
            header = header[:own_length]
        own = [
            pair
            for pair in (parse_cookie_header(header) if header and self._merges_header else ())
            if pair[0] not in overridden and not jar.is_outdated(pair, request)
        ]
        names = {name for name, _ in own}
        stored = [(c.name, c.value) for c in jar.cookies_for(request) if c.name not in names]
        if own or stored:
            header = format_cookie_header(own + stored)
            request.headers[b"Cookie"] = header
            if stored:
                own_length = len(format_cookie_header(own)) if own else 0
                request.meta[COOKIE_HEADER] = [zlib.crc32(header), own_length]

    def _get_request_cookies(self, jar: CookieJar, request: Request) -> list[Cookie]:
        """The cookies given as `Request(cookies=...)`."""
        given = request.cookies
        if not given:
            return []
        if isinstance(given, Mapping):
            given = [{"name": name, "value": value} for name, value in given.items()]
        return [cookie for fields in given if (cookie := _user_cookie(fields, request))]

    def _debug_cookie(self, request: Request, spider: Spider | None = None) -> None:
        self._log("Sending cookies to", request, b"Cookie", spider)

    def _debug_set_cookie(self, response: Response, spider: Spider | None = None) -> None:
        self._log("Received cookies from", response, b"Set-Cookie", spider)

    def _log(self, what: str, message: Request | Response, name: bytes, spider: Any) -> None:
        if self.debug and (values := message.headers.getlist(name)):
            lines = b"".join(b"%s: %s\n" % (name, value) for value in values)
            text = lines.decode("utf-8", "replace")
            logger.debug("%s: %s\n%s", what, message, text, extra={"spider": spider})

    @cached_property
    def _call_debug_cookie(self) -> Callable[..., None]:
        return spider_optional(self._debug_cookie, 1)

    @cached_property
    def _call_debug_set_cookie(self) -> Callable[..., None]:
        return spider_optional(self._debug_set_cookie, 1)


def _user_cookie(fields: Any, request: Request) -> Cookie | None:
    if not isinstance(fields, Mapping):
        raise ValueError(
            f"The cookies of {request} must be a dict of names and values, or a list of dicts "
            "with 'name' and 'value'. For 'a=1; b=2', set the Cookie header."
        )
    name, value, domain, path = (
        _text(fields.get(key)) for key in ("name", "value", "domain", "path")
    )
    if not name or value is None:
        missing = "value" if name else "name"
        logger.warning("Skipping the cookie %r of %s: it has no %s", name, request, missing)
        return None
    url = request.url_parts
    if domain == f"{url.host}.local":  # How `http.cookiejar` spells a host with no dot.
        domain = None
    return make_cookie(
        name.strip().replace("=", "%3D"),
        value.strip().rstrip(";"),
        f".{domain.strip('.').lower()}" if domain else url.host,
        path or default_path(url.target.partition("?")[0]),
        secure=bool(fields.get("secure", url.scheme == "https")),
        subdomains=True,  # Spiders give them for example.com, which redirects to www.example.com.
    )


def _text(value: object) -> str | None:
    if not isinstance(value, bytes):
        return None if value is None else str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1")
