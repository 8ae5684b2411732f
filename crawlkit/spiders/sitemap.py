"""A spider that finds its pages in sitemaps."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

from crawlkit.basespider import Spider
from crawlkit.core.outcomes import REQUEST
from crawlkit.exceptions import RequestLost
from crawlkit.http import Request, Response, XmlResponse
from crawlkit.settings import default_settings
from crawlkit.spiders._base import Paced, rule_method
from crawlkit.utils._codings import Damaged, TooLarge, unpack
from crawlkit.utils.gz import gzip_magic_number
from crawlkit.utils.sitemap import Sitemap, sitemap_urls_from_robots

__all__ = ["SitemapSpider", "iterloc", "regex"]

logger = logging.getLogger(__name__)

_QUICKLY_READ_BYTES = 20_000


class _Partial(bytes):
    """As much of a damaged gzip file as could be unpacked."""


def _unreadable(why: str) -> RequestLost:
    return RequestLost(why, reason="unreadable sitemap")


def regex(x: str | re.Pattern[str]) -> re.Pattern[str]:
    """Return `x` as a compiled pattern."""
    return re.compile(x) if isinstance(x, str) else x


def iterloc(it: Iterable[dict[str, Any]], alt: bool = False) -> Iterator[str]:
    """Yield the URL of each sitemap entry, and with `alt` those of its other languages."""
    for entry in it:
        yield from filter(None, [entry["loc"], *(entry.get("alternate", ()) if alt else ())])


class SitemapSpider(Spider):
    """Crawl the pages listed in `sitemap_urls`, which are sitemaps or robots.txt files.

    A page goes to the callback of the first of `sitemap_rules` whose pattern its URL holds.
    Of the sitemaps in an index, only those that match one of `sitemap_follow` are read.
    """

    sitemap_urls: Sequence[str] = ()
    sitemap_rules: Sequence[tuple[str | re.Pattern[str], str | Callable[..., Any]]] = [
        ("", "parse")
    ]
    sitemap_follow: Sequence[str | re.Pattern[str]] = [""]
    sitemap_alternate_links = False
    _never_called = ("_get_urls_from_sitemapindex", "_get_urls_and_callbacks_from_urlset")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._follow = [regex(pattern) for pattern in self.sitemap_follow]
        self._cbs = [
            (regex(pattern), rule_method(self, callback))
            for pattern, callback in self.sitemap_rules
        ]

    def start_requests(self) -> Iterable[Any]:
        urls = self.sitemap_urls
        for url in urls.split() if isinstance(urls, str) else urls:  # -a gives a string.
            yield Request(url, self._parse_sitemap)

    def sitemap_filter(self, entries: Iterable[dict[str, Any]]) -> Iterable[dict[str, Any]]:
        """Override to choose entries by their fields, such as "lastmod"."""
        yield from entries

    def _parse_sitemap(self, response: Response) -> Iterator[Request]:
        steps = self._read_sitemap(response)
        is_long = len(response.body) > _QUICKLY_READ_BYTES or gzip_magic_number(response)
        if is_long and hasattr(self, "crawler"):
            return Paced(steps, self.crawler.reactor)
        return (request for request in steps if request is not None)

    def _read_sitemap(self, response: Response) -> Iterator[Request | None]:
        """Yield a request for each entry that is wanted, and None for each other step."""
        routes: Sequence[tuple[re.Pattern[str], Callable[..., Any]]]
        sitemap = None
        if urlsplit(response.url).path.endswith("/robots.txt"):
            urls = sitemap_urls_from_robots(response.body)
            routes = [(regex(""), self._parse_sitemap)]
        else:
            sitemap = self._open_sitemap(response)
            is_index = sitemap.type == "sitemapindex"
            routes = (
                [(each, self._parse_sitemap) for each in self._follow] if is_index else self._cbs
            )
            if type(self).sitemap_filter is not SitemapSpider.sitemap_filter:
                yield from sitemap.load()  # Nothing can pause a filter while it rejects entries.
            urls = iterloc(self.sitemap_filter(sitemap), self.sitemap_alternate_links)
        for url in urls:
            callback = next((callback for pattern, callback in routes if pattern.search(url)), None)
            if callback is None:
                yield None
                continue
            try:
                absolute = url if url.startswith(("http://", "https://")) else response.urljoin(url)
                request = Request(absolute, callback)
            except ValueError as error:
                logger.warning(
                    "Skipping an entry of %s: %s", response, error, extra={"spider": self}
                )
                if hasattr(self, "crawler"):
                    self.crawler.outcomes.filter(REQUEST, "malformed URL")
            else:
                yield request
        if sitemap is not None and sitemap.fault:
            raise _unreadable(f"entries may be missing: {sitemap.fault}")

    def _open_sitemap(self, response: Response) -> Sitemap:
        body = self._get_sitemap_body(response)
        if body is None and gzip_magic_number(response):
            raise _unreadable("it is damaged, or unpacks to more than DOWNLOAD_MAXSIZE")
        sitemap = Sitemap(body or b"")
        if sitemap.type not in ("urlset", "sitemapindex"):
            raise _unreadable(
                f"it is no sitemap, feed or list of URLs: {(body or response.body)[:60]!r}"
            )
        if isinstance(body, _Partial) and sitemap.is_text:  # XML shows for itself if it is whole.
            sitemap = Sitemap(body[: body.rfind(b"\n") + 1])
            sitemap.fault = "the gzip file is damaged"
        return sitemap

    def _get_sitemap_body(self, response: Response) -> bytes | None:
        """Return the sitemap that `response` holds, unpacked, or None if it is something else."""
        if gzip_magic_number(response):
            return self._unpack(response)
        # A .gz file that is not packed was served with a Content-Encoding and already unpacked.
        is_xml = isinstance(response, XmlResponse) or response.url.endswith((".xml", ".xml.gz"))
        if is_xml or Sitemap(response.body).type in ("urlset", "sitemapindex"):
            return response.body
        return None

    def _unpack(self, response: Response) -> bytes | None:
        max_size = self._size_limit(response, "download_maxsize")
        warn_size = self._size_limit(response, "download_warnsize")
        try:
            body = unpack(response.body, b"gzip", max_size)
        except Damaged as error:
            return _Partial(error.partial) or None
        except TooLarge:
            return None
        if len(response.body) < warn_size < len(body):
            logger.warning(
                "%s body size after decompression (%d B) is larger than the download warning "
                "size (%d B).",
                response,
                len(body),
                warn_size,
                extra={"spider": self},
            )
        return body

    def _size_limit(self, response: Response, name: str) -> int:
        meta = response.request.meta if response.request else {}
        setting = name.upper()
        default = (
            self.settings[setting]
            if hasattr(self, "settings")
            else getattr(default_settings, setting)
        )
        return int(meta.get(name, getattr(self, name, default)))
