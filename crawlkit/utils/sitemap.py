"""Read sitemaps, and find them in robots.txt."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from lxml import etree

from crawlkit.http.urls import join_url, mask_url
from crawlkit.utils.iterators import release, text_of, xml_events
from crawlkit.utils.overrides import warn_of_dead_overrides

__all__ = ["Sitemap", "sitemap_urls_from_robots"]

logger = logging.getLogger(__name__)

_COMMENT_OR_ROOT = re.compile(
    r"<!--.*?(?:-->|\Z)|<(?:!DOCTYPE\s+)?"
    r"(?P<tag>(?:[\w.-]+:)?(?P<name>urlset|sitemapindex|rss|RDF|feed))(?=[\s/>\[])",
    re.DOTALL,
)
_HTML = re.compile(r"<(?:!doctype\s+)?html\b", re.IGNORECASE)
_FIRST_URL = re.compile(r"(?<![^\r\n])[ \t]*https?://", re.IGNORECASE)
_LINE = re.compile(r"\S[^\r\n]*")
_URL = re.compile(r"https?://.*|[^#<\s]\S*", re.IGNORECASE)
# In broken markup, the parser can make text that lxml then fails to read.
_BROKEN = (etree.XMLSyntaxError, UnicodeDecodeError)
#: The element of an entry in each kind of feed.
_FEED_ENTRIES = {"rss": "item", "RDF": "item", "feed": "entry"}


def _local_name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def _namespace(element: Any) -> str:
    return str(element.tag).rpartition("}")[0]


def _text(field: Any) -> str:
    """An element's own text, which a comment may split."""
    text: str = field.text or ""
    return (text + "".join(child.tail or "" for child in field) if len(field) else text).strip()


def _is_extension(field: Any, entry: Any) -> bool:
    """Whether a field is like `image:loc`. Many a sitemap has its own in a wrong namespace."""
    namespace = _namespace(field)
    if namespace in ("", _namespace(entry)) or "sitemaps.org" in namespace:
        return False
    return field.prefix is not None or "/schemas/sitemap-" in namespace


def _entry(element: Any) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    alternates = []
    for field in element.iterchildren("*"):
        name = _local_name(field)
        if name == "link":
            alternates.append(field.get("href", "").strip())
        elif not _is_extension(field, element):
            entry[name] = _text(field)
        elif name != "loc":
            entry.setdefault(name, _text(field))
    entry.pop("alternate", None)  # That name is for the links.
    return {**entry, "alternate": list(filter(None, alternates))} if any(alternates) else entry


def _feed_entry(element: Any) -> dict[str, Any]:
    """An RSS item or an Atom entry, with the "loc" and "lastmod" that a sitemap would give."""
    entry: dict[str, Any] = {}
    links: list[str] = []
    stand_ins: list[str] = []
    for field in element.iterchildren("*"):
        name, is_own = _local_name(field), not _is_extension(field, element)
        if name == "link" and field.get("rel", "alternate").endswith("alternate"):
            if href := field.get("href", "").strip():
                (links if is_own else stand_ins).append(_resolved(field, href))
            elif is_own:
                links.append(_text(field))
        elif is_own and name not in ("link", "loc", "alternate"):
            entry[name] = text = _text(field)
            is_link = name == "guid" and field.get("isPermaLink") != "false"
            if is_link and _FIRST_URL.match(text):
                stand_ins.append(text)
    if urls := list(filter(None, links)) or stand_ins[:1]:
        entry["loc"] = urls[0]
    if urls[1:]:
        entry["alternate"] = urls[1:]
    if date := entry.get("updated") or entry.get("modified") or _iso_date(entry.get("pubDate")):
        entry["lastmod"] = date
    return entry


def _resolved(link: Any, href: str) -> str:
    """`href` against the `xml:base` of its feed, if it has one."""
    with suppress(ValueError):  # The spider reports a malformed URL.
        if _FIRST_URL.match(link.base or ""):
            return join_url(link.base, href)
    return href


def _iso_date(date: str | None) -> str | None:
    from email.utils import parsedate_to_datetime

    with suppress(ValueError, OverflowError):
        return date and parsedate_to_datetime(date).isoformat()
    return date


def _document(text: str) -> tuple[str, str] | None:
    """The root's name and the XML, without what a server printed before and after it."""
    root = next((found for found in _COMMENT_OR_ROOT.finditer(text) if found["tag"]), None)
    if root is None or (root["name"] in _FEED_ENTRIES and _HTML.search(text, 0, root.start())):
        return None
    ends = [found.end() for found in re.finditer(rf"</{re.escape(root['tag'])}\s*>", text)]
    return root["name"], text[root.start() : max([root.end(), *ends]) if ends else None]


class Sitemap:
    """The entries of a sitemap, each a dict with "loc" and whatever else it gives.

    `type` names the root element, "urlset" or "sitemapindex". It is "urlset" for an RSS or Atom
    feed and a text file of URLs too, and "" for anything else that is not XML.
    """

    #: Why entries may be missing. It is known once they have all been read.
    fault: str | None = None
    #: Whether this is a text file of URLs.
    is_text = False
    _never_called = ("_process_sitemap_element", "_get_tag_name")
    _loaded: list[dict[str, Any]] | None = None
    _feed_entry: str | None = None

    def __init__(self, xmltext: str | bytes) -> None:
        warn_of_dead_overrides(self)
        self._text = text = text_of(xmltext)
        if document := _document(text):
            root, self._text = document
            self._feed_entry = _FEED_ENTRIES.get(root)
            self.type = "urlset" if self._feed_entry else root
        elif (first := _FIRST_URL.search(text)) and text.find("</", first.end()) < 0:
            self.type, self.is_text, self._text = "urlset", True, text[first.start() :]
        else:
            try:
                self.type = _local_name(next(xml_events(text, recover=True))[1])
            except (StopIteration, *_BROKEN):
                self.type = ""

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if self._loaded is not None:
            return iter(self._loaded)
        if self.is_text:
            lines = (line[0].partition(" #")[0].rstrip() for line in _LINE.finditer(self._text))
            return ({"loc": line} for line in lines if _URL.fullmatch(line))
        return self._xml_entries()

    def load(self) -> Iterator[None]:
        """Read all the entries now, one at each step, so that the next loop over them is quick."""
        entries = []
        for entry in self:
            entries.append(entry)
            yield None
        self._loaded = entries

    def _xml_entries(self) -> Iterator[dict[str, Any]]:
        in_feed, depth = self._feed_entry, 0
        read, names = (_feed_entry, (in_feed,)) if in_feed else (_entry, ("url", "sitemap"))
        try:
            for event, element in xml_events(self._text, recover=True):
                depth += 1 if event == "start" else -1
                # After an unclosed tag, the entries lie deeper than they should.
                if event == "end" and (
                    _local_name(element) in names or (depth == 1 and not in_feed)
                ):
                    entry = read(element)
                    if "loc" in entry:
                        release(element)
                        yield entry
        except _BROKEN as error:
            self.fault = getattr(error, "msg", str(error))
            logger.warning("Entries may be missing from a malformed sitemap: %s", self.fault)


def sitemap_urls_from_robots(
    robots_text: str | bytes, base_url: str | None = None
) -> Iterator[str]:
    """Yield the URL on each `Sitemap:` line, made absolute against `base_url`."""
    for line in text_of(robots_text).splitlines():
        field, _, value = line.partition(":")
        url = value.partition(" #")[0].strip()
        if field.strip().lower() == "sitemap" and url:
            try:
                urlsplit(url)  # It raises for what is malformed.
                yield join_url(base_url, url) if base_url else url
            except ValueError:
                logger.warning("Skipping a malformed sitemap URL: %r", mask_url(url))
