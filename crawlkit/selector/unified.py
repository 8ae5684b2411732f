"""parsel's selectors, built from a response, with short cuts for the commonest calls."""

from __future__ import annotations

import json
import weakref
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import parsel
from lxml import etree
from lxml.html import HtmlElement

from crawlkit.selector._queries import Query, compile_css, compile_xpath
from crawlkit.selector._tree import completed, page_markup, parse_html, text_markup
from crawlkit.selector.xmltext import mended_xml

if TYPE_CHECKING:
    from crawlkit.http import TextResponse

__all__ = ["Selector", "SelectorList"]

_NO_ROOT: Any = object()
_MARKUP = ("html", "xml")
_Element = etree._Element  # Public, for all its name.
_new = object.__new__


def _parse(response: TextResponse) -> Any:
    return parse_html(page_markup(response), response._base_url(), response.selector_parser)


class SelectorList(parsel.SelectorList["Selector"]):
    """The results of a query. Querying the list queries each of its members."""

    def xpath(
        self, xpath: str, namespaces: Mapping[str, str] | None = None, **kwargs: Any
    ) -> SelectorList:
        found = type(self)()
        for member in self:
            found += member.xpath(xpath, namespaces=namespaces, **kwargs)
        return found

    def css(self, query: str) -> SelectorList:
        found = type(self)()
        for member in self:
            found += member.css(query)
        return found

    def get(self, default: Any = None) -> Any:
        """Return the text or markup of the first member, or `default`."""
        for member in self:
            root = member.root if type(member) is Selector else None
            return root if type(root) is str else member.get()
        return default

    extract_first = get

    def getall(self) -> list[str]:
        """Return what `get` gives for each member."""
        return [
            root if type(member) is Selector and type(root := member.root) is str else member.get()
            for member in self
        ]

    extract = getall

    def re_first(self, regex: Any, default: Any = None, replace_entities: bool = True) -> Any:
        """Return the first match of `regex` in the members, or `default`."""
        for member in self:
            for match in member.re(regex, replace_entities=replace_entities):
                return match
        return default


class Selector(parsel.Selector):
    """A document, or a part of one, given as a `response`, as `text` or as a parsed `root`.

    `type` is "html", "xml", "json" or "text". It defaults to what the response's class implies,
    and to HTML for `text`.
    """

    __slots__ = ("_namespaces", "_place", "_response")
    selectorlist_cls: Any = SelectorList
    #: Only for a `ScannedSelector`, which must have the same slots in order to become a `Selector`.
    _place: Any

    def __init__(
        self,
        response: TextResponse | None = None,
        text: str | bytes | None = None,
        type: str | None = None,
        root: Any = _NO_ROOT,
        **kwargs: Any,
    ) -> None:
        self._response: Any = response
        if isinstance(response, (str, bytes)):
            raise TypeError("Selector's first argument is a response; pass markup as text=...")
        if response is not None:
            if text is not None:
                raise ValueError(f"{self.__class__.__name__} received both response and text")
            type = type or getattr(response, "selector_type", None)
            if type == "html" and not kwargs and (tree := _parse(response)) is not None:
                root = tree
            else:
                text = response.text
                kwargs.setdefault("base_url", response._base_url())
        elif text is not None:
            text = (text.decode() if isinstance(text, bytes) else text).removeprefix("\ufeff")
            type = type or "html"
            kwargs.setdefault("base_url", "about:blank")
        if root is not _NO_ROOT:
            kwargs["root"] = root
        super().__init__(text, type, **kwargs)
        if text and self.type == "html":
            self.root = completed(self.root, partial(text_markup, text))
        elif text and self.type == "xml" and "&" in text:
            mended = b"".join(mended_xml(text)).decode()
            if mended != text.lstrip():
                super().__init__(mended, "xml", **kwargs)
        if response is not None:
            self._text = response.text
        if kwargs.get("namespaces") is None:
            self._namespaces: dict[str, str] | None = None

    @property
    def response(self) -> TextResponse | None:
        """The response that this is the whole of, if any."""
        held = self._response
        return held() if isinstance(held, weakref.ref) else held

    @response.setter
    def response(self, response: TextResponse | None) -> None:
        self._response = response

    @property
    def namespaces(self) -> dict[str, str]:
        """The prefixes that queries may use. Few selectors need a dict of their own."""
        if self._namespaces is None:
            self._namespaces = dict(self._default_namespaces)
        return self._namespaces

    @namespaces.setter
    def namespaces(self, namespaces: dict[str, str]) -> None:
        self._namespaces = namespaces

    def xpath(
        self, query: str, namespaces: Mapping[str, str] | None = None, **kwargs: Any
    ) -> SelectorList:
        """Return what the XPath `query` finds. Keyword arguments set its `$variables`."""
        found = self._run(compile_xpath(query), kwargs) if self.type in _MARKUP else None
        return super().xpath(query, namespaces, **kwargs) if found is None else found  # type: ignore[return-value]

    def css(self, query: str) -> SelectorList:
        """Return what the CSS `query` finds. It may end in `::text` or `::attr(name)`."""
        found = self._run(compile_css(query, self.type), None) if type(self) is Selector else None
        return super().css(query) if found is None else found  # type: ignore[return-value]

    def _run(self, query: Query | None, variables: dict[str, Any] | None) -> SelectorList | None:
        """Return the results of `query`, or None where the case is one for parsel."""
        root = self.root
        if query is None or type(self) is not Selector or not isinstance(root, _Element):
            return None
        xpath, evaluate = query
        try:
            nodes = evaluate(root, **variables) if variables else evaluate(root)
        except etree.XPathError:
            return None
        nodes = nodes if type(nodes) is list else [nodes]
        return selected(nodes, self.type, xpath, self._namespaces)

    def jmespath(self, query: str, **kwargs: Any) -> SelectorList:
        """Return what the JMESPath `query` finds in JSON, even JSON that was served as markup."""
        if self._text and self.type in _MARKUP:
            try:
                data = json.loads(self._text)
            except ValueError:
                pass
            else:
                return type(self)(root=data, type="json").jmespath(query, **kwargs)
        return super().jmespath(query, **kwargs)  # type: ignore[return-value]

    @property
    def attrib(self) -> dict[str, str]:
        """The attributes of the selected element."""
        root = self.root
        return dict(root.items()) if isinstance(root, HtmlElement) else super().attrib

    def get(self) -> Any:
        """Return the selected text, or the markup of the selected element."""
        root = self.root
        return root if type(root) is str else super().get()

    extract = get


def selected(
    nodes: list[Any], kind: str, xpath: str, namespaces: dict[str, str] | None
) -> SelectorList:
    """The results of a query, made without the constructor's checks."""
    found = SelectorList()
    for node in nodes:
        part = _new(Selector)
        part.root = node
        part.type = kind
        part._namespaces = None if namespaces is None else namespaces.copy()
        part._response = part._text = None
        part._expr = xpath
        found.append(part)
    return found
