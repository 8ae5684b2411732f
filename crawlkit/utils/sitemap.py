"""Read sitemaps, and find them in robots.txt."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urljoin

from lxml import etree

from crawlkit.http.urls import mask_url
from crawlkit.utils.iterators import release, text_of, xml_events
from crawlkit.utils.overrides import warn_of_dead_overrides

__all__ = ["Sitemap", "sitemap_urls_from_robots"]

logger = logging.getLogger(__name__)

_LIST_OF_URLS = re.compile(r"\s*https?://\S+[ \t]*(?:[\r\n]|\Z)", re.IGNORECASE)
_LINE = re.compile(r"\S[^\r\n]*")


def _local_name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def _entry(element: Any) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    for field in element.iterchildren("*"):
        name = _local_name(field)
        if name != "link":
            entry[name] = (field.text or "").strip()
        elif (href := field.get("href")) is not None:
            entry.setdefault("alternate", []).append(href)
    return entry


class Sitemap:
    """The entries of a sitemap, each a dict with "loc" and whatever else it gives.

    `type` names the root element, "urlset" or "sitemapindex". It is "urlset" for a text file of
    URLs too, and "" for anything else that is not XML.
    """

    _never_called = ("_process_sitemap_element", "_get_tag_name")
    _loaded: list[dict[str, Any]] | None = None

    def __init__(self, xmltext: str | bytes) -> None:
        warn_of_dead_overrides(self)
        self._text = text_of(xmltext)
        if _LIST_OF_URLS.match(self._text):
            self.type = "urlset"
            return
        try:
            self.type = _local_name(next(xml_events(self._text, recover=True))[1])
        except (StopIteration, etree.XMLSyntaxError):
            self.type = ""

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if self._loaded is not None:
            return iter(self._loaded)
        if _LIST_OF_URLS.match(self._text):
            return ({"loc": line[0].rstrip()} for line in _LINE.finditer(self._text))
        return self._xml_entries()

    def load(self) -> Iterator[None]:
        """Read all the entries now, one at each step, so that the next loop over them is quick."""
        entries = []
        for entry in self:
            entries.append(entry)
            yield None
        self._loaded = entries

    def _xml_entries(self) -> Iterator[dict[str, Any]]:
        depth = 0
        try:
            for event, element in xml_events(self._text, recover=True):
                depth += 1 if event == "start" else -1
                # After an unclosed tag, the entries lie deeper than they should.
                if event == "end" and (depth == 1 or _local_name(element) in ("url", "sitemap")):
                    entry = _entry(element)
                    if "loc" in entry:
                        release(element)
                        yield entry
        except etree.XMLSyntaxError as error:
            logger.warning("Entries may be missing from a malformed sitemap: %s", error.msg)


def sitemap_urls_from_robots(
    robots_text: str | bytes, base_url: str | None = None
) -> Iterator[str]:
    """Yield the URL on each `Sitemap:` line, made absolute against `base_url`."""
    for line in text_of(robots_text).splitlines():
        field, _, value = line.partition(":")
        url = value.partition(" #")[0].strip()
        if field.strip().lower() == "sitemap" and url:
            try:
                yield urljoin(base_url or "", url)
            except ValueError:
                logger.warning("Skipping a malformed sitemap URL: %r", mask_url(url))
