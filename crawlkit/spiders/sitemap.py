"""A spider that finds its pages in sitemaps."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

from crawlkit.basespider import Spider
from crawlkit.http import Request, Response, XmlResponse
from crawlkit.settings import default_settings
from crawlkit.spiders._base import Paced
from crawlkit.utils.gz import TooLarge, gunzip, gzip_magic_number
from crawlkit.utils.sitemap import Sitemap, sitemap_urls_from_robots

__all__ = ["SitemapSpider", "iterloc", "regex"]

logger = logging.getLogger(__name__)

_SNIFFED_BYTES = 4096
_QUICKLY_READ_BYTES = 20_000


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
            (regex(pattern), getattr(self, callback) if isinstance(callback, str) else callback)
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
        if urlsplit(response.url).path.endswith("/robots.txt"):
            urls = sitemap_urls_from_robots(response.body)
            routes = [(regex(""), self._parse_sitemap)]
        else:
            sitemap = Sitemap(self._get_sitemap_body(response) or b"")
            if sitemap.type == "urlset":
                routes = self._cbs
            elif sitemap.type == "sitemapindex":
                routes = [(pattern, self._parse_sitemap) for pattern in self._follow]
            else:
                logger.warning("Ignoring invalid sitemap: %s", response, extra={"spider": self})
                return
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
            else:
                yield request

    def _get_sitemap_body(self, response: Response) -> bytes | None:
        """Return the sitemap that `response` holds, unpacked, or None if it is something else."""
        if gzip_magic_number(response):
            return self._unpack(response)
        # A .gz file that is not packed was served with a Content-Encoding and already unpacked.
        is_xml = isinstance(response, XmlResponse) or response.url.endswith((".xml", ".xml.gz"))
        if is_xml or Sitemap(response.body[:_SNIFFED_BYTES]).type in ("urlset", "sitemapindex"):
            return response.body
        return None

    def _unpack(self, response: Response) -> bytes | None:
        max_size = self._size_limit(response, "download_maxsize")
        warn_size = self._size_limit(response, "download_warnsize")
        try:
            body = gunzip(response.body, max_size=max_size)
        except (OSError, TooLarge) as error:
            remedy = " See DOWNLOAD_MAXSIZE." if isinstance(error, TooLarge) else ""
            logger.warning(
                "Cannot unpack %s: %s%s", response, error, remedy, extra={"spider": self}
            )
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
