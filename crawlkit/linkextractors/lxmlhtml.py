"""The link extractor: which of a page's links to keep."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, Any

from crawlkit.http.urls import canonical_url
from crawlkit.link import Link
from crawlkit.linkextractors._filters import (
    IGNORED_EXTENSIONS,
    NameTest,
    Patterns,
    Strings,
    any_found,
    compile_patterns,
)
from crawlkit.linkextractors._scanner import LxmlParserLinkExtractor
from crawlkit.utils.misc import arg_to_iter
from crawlkit.utils.overrides import is_overridden, warn_of_dead_overrides
from crawlkit.utils.response import get_base_url
from crawlkit.utils.url import url_has_any_extension, url_is_from_any_domain

if TYPE_CHECKING:
    from crawlkit.http import TextResponse

__all__ = ["LxmlLinkExtractor", "LxmlParserLinkExtractor"]

_FOLLOWABLE = ("http://", "https://", "file://", "ftp://")
_STEPS = ("extract_links", "_extract_links", "_process_links")
_MAX_VERDICTS = 20_000
_MAX_REMEMBERED_URL = 512


def _css_to_xpath(query: str) -> str:
    from parsel import css2xpath

    return css2xpath(query)


class LxmlLinkExtractor:
    """Extract the links of a response that pass every filter given.

    `allow` and `deny` are patterns searched for in the absolute URL, and `restrict_text` in the
    link's text. `restrict_xpaths` and `restrict_css` name the regions to look in. Each filter is
    one value or several, and a denial wins. `process_value` may rewrite each URL, or return None
    to drop it.
    """

    _never_called = ("_compile_regexes",)
    _judged_by: tuple[Any, ...] = ()

    def __init__(
        self,
        allow: Patterns = (),
        deny: Patterns = (),
        allow_domains: Strings = (),
        deny_domains: Strings = (),
        restrict_xpaths: Strings = (),
        tags: Strings = ("a", "area"),
        attrs: Strings = ("href",),
        canonicalize: bool = False,
        unique: bool = True,
        process_value: Callable[[str], str | None] | None = None,
        deny_extensions: Strings = None,
        restrict_css: Strings = (),
        strip: bool = True,
        restrict_text: Patterns = None,
        deny_tags: Strings = (),
        deny_attrs: Strings = (),
    ) -> None:
        warn_of_dead_overrides(self)
        self.link_extractor = LxmlParserLinkExtractor(
            tag=NameTest(tags, deny_tags),
            attr=NameTest(attrs, deny_attrs),
            process=process_value,
            unique=unique,
            strip=strip,
            canonicalized=True,  # URLs are compared as they stand, before and after filtering.
        )
        self.canonicalize = canonicalize
        self.allow_res, self.deny_res = compile_patterns(allow), compile_patterns(deny)
        self.restrict_text = compile_patterns(restrict_text)
        self.allow_domains = set(arg_to_iter(allow_domains))
        self.deny_domains = set(arg_to_iter(deny_domains))
        extensions = IGNORED_EXTENSIONS if deny_extensions is None else arg_to_iter(deny_extensions)
        self.deny_extensions = {"." + extension.lstrip(".").lower() for extension in extensions}
        self.restrict_xpaths = (
            *arg_to_iter(restrict_xpaths),
            *map(_css_to_xpath, arg_to_iter(restrict_css)),
        )

    def extract_links(self, response: TextResponse) -> list[Link]:
        """Return the links of `response` that pass the filters."""
        regions = self._regions(response)
        context = response.url, response.encoding, get_base_url(response)
        links: list[Link] = []
        for region in regions:
            links += self._process_links(self._extract_links(region, *context))
        return self.link_extractor._process_links(links) if len(regions) > 1 else links

    def matches(self, url: str) -> bool:
        """Tell whether `url` passes the patterns and the domain filters."""
        return self._in_scope(url)

    def _regions(self, response: TextResponse) -> list[Any]:
        if not self.restrict_xpaths:
            return [response.selector]
        return [part for query in self.restrict_xpaths for part in response.xpath(query)]

    def _judges_by_url(self) -> bool:
        """Whether `_anchors` finds the same links as `extract_links`."""
        return (
            not is_overridden(self, *_STEPS, "_link_allowed")
            and not (self.restrict_text or self.canonicalize)
            and type(scanner := self.link_extractor) is LxmlParserLinkExtractor
            and not is_overridden(scanner, *_STEPS)
            and scanner.unique
            and scanner._canonicalized
        )

    def _anchors(self, response: TextResponse) -> dict[str, Any]:
        """The URLs of `extract_links` with their elements, whose text is not yet read."""
        regions = self._regions(response)
        context = response.url, response.encoding, get_base_url(response)
        verdicts, found = self._current_verdicts(), {}
        for region in regions:
            for url, element in self.link_extractor._urls(region, *context):
                verdict = verdicts.get(url)
                if (self._judge(url) if verdict is None else verdict) and url not in found:
                    found[url] = element
        return found

    def _extract_links(self, *args: Any, **kwargs: Any) -> list[Link]:
        return self.link_extractor._extract_links(*args, **kwargs)

    def _process_links(self, links: list[Link]) -> list[Link]:
        kept = self._allowed(links)
        if not self.canonicalize:
            return kept
        for link in kept:
            link.url = canonical_url(link.url)
        return self.link_extractor._process_links(kept)

    def _link_allowed(self, link: Link) -> bool:
        url = link.url
        return (
            url.startswith(_FOLLOWABLE)
            and self._in_scope(url)
            and not (self.deny_extensions and url_has_any_extension(url, self.deny_extensions))
            and (not self.restrict_text or any_found(self.restrict_text, link.text))
        )

    def _in_scope(self, url: str) -> bool:
        return (
            (not self.allow_res or any_found(self.allow_res, url))
            and not any_found(self.deny_res, url)
            and (not self.allow_domains or url_is_from_any_domain(url, self.allow_domains))
            and not (self.deny_domains and url_is_from_any_domain(url, self.deny_domains))
        )

    def _allowed(self, links: list[Link]) -> list[Link]:
        """Filter `links`, judging each URL only once where nothing else bears on the verdict."""
        judge = self._link_allowed
        if self.restrict_text or getattr(judge, "__func__", None) is not _BUILT_IN_JUDGE:
            return [link for link in links if judge(link)]
        verdicts = self._current_verdicts()
        return [
            link
            for link in links
            if (self._judge(link.url) if (known := verdicts.get(link.url)) is None else known)
        ]

    def _judge(self, url: str) -> bool:
        verdict = self._link_allowed(Link(url))
        if len(url) <= _MAX_REMEMBERED_URL and len(self._verdicts) < _MAX_VERDICTS:
            self._verdicts[url] = verdict
        return verdict

    def _current_verdicts(self) -> dict[str, bool]:
        """Return the verdicts so far. They start afresh when full, or when a filter is edited."""
        filters = (
            self.allow_res,
            self.deny_res,
            self.allow_domains,
            self.deny_domains,
            self.deny_extensions,
        )
        if filters != self._judged_by or len(self._verdicts) >= _MAX_VERDICTS:
            self._verdicts: dict[str, bool] = {}
            self._judged_by = tuple(map(copy, filters))
        return self._verdicts


_BUILT_IN_JUDGE = LxmlLinkExtractor._link_allowed
