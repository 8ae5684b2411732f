"""A response whose body is text."""

from __future__ import annotations

import json
import logging
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from frostwork import navigation

from crawlkit.http.encoding import decode_page, page_encoding
from crawlkit.http.headers import content_type
from crawlkit.http.memo import memoize
from crawlkit.http.request import Request
from crawlkit.http.response import Response
from crawlkit.http.urls import join_url
from crawlkit.panics import catch_panics

if TYPE_CHECKING:
    from crawlkit.selector import Selector, SelectorList

logger = logging.getLogger(__name__)

_NONE: Any = object()
_PARAMETER = re.compile(r'(?:^|;)\s*([^\s;=]+)=("(?:[^"\\]|\\.)*"|[^\s;,]*)')
_HTML_WHITESPACE = " \t\n\r\f"

# The steps of Scrapy's detection, which here is one library call.
_NEVER_CALLED = {
    *("_auto_detect_fun", "_body_declared_encoding", "_body_inferred_encoding"),
    *("_bom_encoding", "_declared_encoding", "_headers_encoding"),
}


@memoize
def _charset(label: bytes) -> str | None:
    for parameter in _PARAMETER.finditer(label.decode("latin-1")):
        if parameter[1].lower() == "charset":
            return parameter[2].strip("\"'")
    return None


def _selected_link(selector: Any) -> str:
    """The link that `selector` selected: a string, or an element that refers to a page."""
    if hasattr(selector, "start_tag"):  # Asking for its root would build the tree.
        tag, attributes = selector.start_tag()
    elif isinstance(node := selector.root, str):
        return node
    elif hasattr(node, "tag"):
        tag, attributes = node.tag, node
    else:
        raise ValueError(f"Unsupported selector: {node!r} is neither text nor an element")
    if tag not in ("a", "link"):
        raise ValueError(f"Only <a> and <link> elements are supported; got <{tag}>")
    href: str | None = attributes.get("href")
    if href is None:
        raise ValueError(f"<{tag}> element has no href attribute")
    return href


class TextResponse(Response):
    """A response that can be decoded, and queried with CSS, XPath and JMESPath."""

    attributes: tuple[str, ...] = (*Response.attributes, "encoding")

    selector_type: str | None = None
    """How selectors parse the text. With None, they guess."""
    selector_parser = "lxml"
    """Whose rules build the tree of an HTML page: see the setting `SELECTOR_PARSER`."""

    _base_scan_limit: int | None = 4096
    _cached_encoding: str | None = None
    _cached_ubody: str | None = None
    _cached_base_url: str | None = None
    _cached_selector: Selector | None = None
    _cached_decoded_json = _NONE

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in sorted(_NEVER_CALLED.intersection(vars(cls))):
            warnings.warn(
                f"crawlkit never calls {cls.__name__}.{name}: override `encoding` instead",
                stacklevel=2,
            )

    def __init__(self, *args: Any, encoding: str | None = None, **kwargs: Any) -> None:
        self._encoding = encoding
        super().__init__(*args, **kwargs)

    def _set_body(self, body: str | bytes | None) -> None:
        if type(body) is bytes:
            self._body = body
        elif not isinstance(body, str):
            super()._set_body(body)
        elif self._encoding is None:
            raise TypeError(
                f"Cannot convert unicode body - {type(self).__name__} has no encoding. "
                'Pass encoding="utf-8"'
            )
        else:
            self._body = body.encode(self._encoding)

    def replace(self, *args: Any, **kwargs: Any) -> Any:
        """A copy with the given constructor arguments changed, as a `cls` if that is given."""
        if self._stored is not None and "body" not in kwargs:  # Detection would read the file.
            kwargs.setdefault("encoding", self._encoding or self._cached_encoding)
        response = super().replace(*args, **kwargs)
        if "selector_parser" in vars(self):
            response.selector_parser = self.selector_parser
        return response

    @property
    def encoding(self) -> str:
        """The encoding given to the constructor, or else the one that a browser would use."""
        if self._encoding:
            return self._encoding
        if self._cached_encoding is None:
            label = _charset(content_type(self.headers))
            self._cached_encoding = page_encoding(self.body, label, self.url)
        return self._cached_encoding

    @property
    def text(self) -> str:
        """The body, decoded."""
        if self._cached_ubody is None:
            self._cached_ubody = decode_page(self.body, self.encoding)
        return self._cached_ubody

    def body_as_unicode(self) -> str:
        """The old spelling of `text`."""
        return self.text

    def json(self) -> Any:
        """The body, parsed as JSON. Every call returns the same object."""
        if self._cached_decoded_json is _NONE:
            try:
                # JSON is Unicode whatever its label says, and servers do mislabel it.
                self._cached_decoded_json = json.loads(self.body)
            except UnicodeDecodeError:
                self._cached_decoded_json = json.loads(self.text)
        return self._cached_decoded_json

    @property
    def selector(self) -> Selector:
        """A selector of the whole document, which is parsed once."""
        if self._cached_selector is None:
            from crawlkit.selector.scanned import selector_for

            self._cached_selector = selector_for(self)
        return self._cached_selector

    def css(self, query: str) -> SelectorList:
        """Select by CSS."""
        return self.selector.css(query)

    def xpath(self, query: str, **kwargs: Any) -> SelectorList:
        """Select by XPath. Keyword arguments are its variables."""
        return self.selector.xpath(query, **kwargs)

    def jmespath(self, query: str, **kwargs: Any) -> SelectorList:
        """Select from JSON by JMESPath."""
        return self.selector.jmespath(query, **kwargs)

    @catch_panics
    def _base_url(self) -> str:
        if self._cached_base_url is None:
            markup = self.body[: self._base_scan_limit]
            found = navigation(markup, self.url, self.encoding, meta_refresh=False)
            self._cached_base_url = found.base_url or self.url
        return self._cached_base_url

    def urljoin(self, url: str) -> str:
        """The absolute form of a link found in this response, minding any `<base>` element."""
        return join_url(self._cached_base_url or self._base_url(), url)

    def _link_target(self, link: Any) -> str:
        if isinstance(link, str):
            return link.strip(_HTML_WHITESPACE)
        if isinstance(link, list):
            raise ValueError("SelectorList is not supported by follow(): use follow_all()")
        if hasattr(link, "start_tag") or hasattr(link, "root"):
            return _selected_link(link).strip(_HTML_WHITESPACE)
        return super()._link_target(link)

    def _link_encoding(self) -> str:
        return self.encoding

    def follow_all(
        self,
        urls: Iterable[Any] | None = None,
        *args: Any,
        css: str | None = None,
        xpath: str | None = None,
        **kwargs: Any,
    ) -> Iterator[Request]:
        """A request for each link in `urls`, or that `css` or `xpath` selects.

        What is selected but cannot be fetched, such as a `mailto:` link or an `<a>` with no href,
        is skipped. The other arguments are those of `follow`.
        """
        if sum(source is not None for source in (urls, css, xpath)) != 1:
            raise ValueError(
                "Please supply exactly one of the following arguments: urls, css, xpath"
            )
        links: Any = self.css(css) if css else self.xpath(xpath) if xpath else urls
        if hasattr(links, "getall"):
            return self._follow_selected(links, args, kwargs)
        return super().follow_all(links, *args, **kwargs)

    def _follow_selected(
        self, selectors: Iterable[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Iterator[Request]:
        for selector in selectors:
            try:
                request = self.follow(_selected_link(selector), *args, **kwargs)
            except UnicodeError:  # The fault of another argument, not of the link.
                raise
            except ValueError as error:
                logger.debug("Skipping a link of %s: %s", self, error)
            else:
                yield request
