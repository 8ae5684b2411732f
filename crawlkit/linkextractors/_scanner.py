"""Read every link out of a parsed page."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from crawlkit.http.urls import canonical_url, join_url, mask_url, site_links, url_escaper
from crawlkit.link import Link
from crawlkit.linkextractors._filters import NameTest
from crawlkit.utils.misc import rel_has_nofollow
from crawlkit.utils.overrides import warn_of_dead_overrides
from crawlkit.utils.response import get_base_url

if TYPE_CHECKING:
    from crawlkit.http import TextResponse
    from crawlkit.selector import Selector

logger = logging.getLogger(__name__)

_new = object.__new__
_XHTML = "{http://www.w3.org/1999/xhtml}"
_PLAIN_TAG = re.compile("[a-z]+")
_HTML_SPACE = " \t\n\f\r"
# HTML, "parse a srcset attribute": a URL ends at a space, and its descriptors at a comma.
_IMAGE_CANDIDATE = re.compile(
    r"([^ \t\n\f\r,](?:[^ \t\n\f\r]*[^ \t\n\f\r,])?)(?:[ \t\n\f\r](?:[^,(]+|\([^)]*\)?)*)?"
)


def _listed(test: Callable[[str], bool]) -> frozenset[str] | None:
    return test.only if isinstance(test, NameTest) else None


@cache
def _all_text() -> Callable[[Any], str]:
    from lxml.etree import tostring

    return partial(tostring, method="text", encoding="unicode", with_tail=False)


def read_link(url: str, element: Any) -> Link:
    """The link to `url` that `element` makes."""
    link = _new(Link)  # The constructor would add half as much again.
    link.url, link.fragment = url, ""
    if type(element) is tuple:  # A scan's row: the reference, rel and text.
        link.text, rel = "".join(element[2]), "".join(element[1])
    else:
        link.text = _all_text()(element) if len(element) else element.text or ""
        rel = element.get(b"rel")
    link.nofollow = rel is not None and rel_has_nofollow(rel)
    return link


class LxmlParserLinkExtractor:
    """Make a link of each `attr` of each `tag`. Either is a name, or a function that tests one."""

    _never_called = ("_iter_links", "_deduplicate_if_needed")

    def __init__(
        self,
        tag: str | Callable[[str], bool] = "a",
        attr: str | Callable[[str], bool] = "href",
        process: Callable[[str], str | None] | None = None,
        unique: bool = False,
        strip: bool = True,
        canonicalized: bool = False,
    ) -> None:
        warn_of_dead_overrides(self)
        self.scan_tag = tag if callable(tag) else NameTest(tag)
        self.scan_attr = attr if callable(attr) else NameTest(attr)
        self.process_attr = process
        self.unique = unique
        self.strip = strip
        self._canonicalized = canonicalized

    def extract_links(self, response: TextResponse) -> list[Link]:
        base_url = get_base_url(response)
        return self._extract_links(response.selector, response.url, response.encoding, base_url)

    def _extract_links(
        self, selector: Selector, response_url: str, response_encoding: str, base_url: str
    ) -> list[Link]:
        found = self._urls(selector, response_url, response_encoding, base_url)
        return self._process_links([read_link(url, element) for url, element in found])

    def _urls(
        self, selector: Selector, response_url: str, response_encoding: str, base_url: str
    ) -> list[tuple[str, Any]]:
        """Return the URL of each link, with its element."""
        process, spaces = self.process_attr, _HTML_SPACE if self.strip else ""
        urls, escape = [], url_escaper(response_encoding)
        known = site_links(base_url if process is None else "", response_encoding)
        for element, value in self._references(selector):
            if url := known.get(value):
                urls.append((url, element))
                continue
            try:
                url = join_url(base_url, value.strip(spaces))
            except ValueError:
                logger.debug("Skipping a malformed link: %r", mask_url(value))
                continue
            if process is not None:
                processed = process(url)
                if processed is None:
                    continue
                url = processed
            try:
                url = escape(url)
                if process is not None:
                    url = join_url(response_url, url)
            except ValueError:
                logger.debug("Skipping a malformed link: %r", mask_url(value))
                continue
            if process is None:
                known.note(value, url)
            urls.append((url, element))
        return urls

    def _references(self, selector: Selector) -> list[tuple[Any, str]]:
        """Return each link in a wanted attribute, with its element, in document order."""
        from lxml.etree import iselement

        tags, names = _listed(self.scan_tag), _listed(self.scan_attr)
        name = min(names) if names and len(names) == 1 and not min(names).endswith("srcset") else ""
        if name and tags and hasattr(selector, "table") and all(map(_PLAIN_TAG.fullmatch, tags)):
            rows = selector.table(",".join(sorted(tags)), f"@{name}", "@rel", ".//text()")
            if rows is not None:
                return [(row, row[0][0]) for row in rows if row[0]]
        root: Any = selector.root
        if not iselement(selector.root):
            found = "JSON" if selector.type == "json" else "text"
            raise ValueError(f"Links are extracted from elements, but {found} was selected")
        elements: Iterable[Any]
        if tags:
            elements = root.iter(*tags, *[_XHTML + tag for tag in tags if tag[:1] != "{"])
        else:
            elements = (e for e in root.iter("*") if self.scan_tag(e.tag.removeprefix(_XHTML)))
        if name:
            return [(e, value) for e in elements if (value := e.get(name)) is not None]
        return [
            (element, reference)
            for element in elements
            for name, value in element.items()
            if self.scan_attr(name)
            for reference in (
                _IMAGE_CANDIDATE.findall(value) if name.endswith("srcset") else [value]
            )
        ]

    def _process_links(self, links: list[Link]) -> list[Link]:
        """Keep the first link to each URL, if links are to be unique."""
        if not self.unique:
            return links
        first: dict[str, Link] = {}
        for link in links:
            key = link.url if self._canonicalized else canonical_url(link.url, True)
            first.setdefault(key, link)
        return list(first.values())
