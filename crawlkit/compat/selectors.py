"""The selectors that Scrapy had until 1.7, whose `select` is now `xpath`."""

from __future__ import annotations

from typing import Any

from crawlkit.selector import Selector, SelectorList


class XPathSelectorList(SelectorList):
    select = SelectorList.xpath


class XPathSelector(Selector):
    selectorlist_cls = XPathSelectorList
    select = Selector.xpath
    markup = "html"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"type": self.markup, **kwargs})


class HtmlXPathSelector(XPathSelector):
    pass


class XmlXPathSelector(XPathSelector):
    markup = "xml"
