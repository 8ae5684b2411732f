"""Compiled queries, kept for reuse. lxml locks each while it runs, so threads may share them."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from cssselect.parser import Class
from cssselect.xpath import XPathExpr
from lxml import etree
from parsel.csstranslator import GenericTranslator, HTMLTranslator

_LITERAL_OR_AXIS = re.compile(r"""'[^']*'|"[^"]*"|::""")
_PLAIN_CLASS = re.compile(r"[\w-]+")


class _QuickClassTranslator(HTMLTranslator):
    """Settle most class tests before the costly step of splitting the attribute into words."""

    def xpath_class(self, class_selector: Class) -> XPathExpr:
        name = class_selector.class_name
        if not _PLAIN_CLASS.fullmatch(name):
            return super().xpath_class(class_selector)
        is_a_word = f"contains(concat(' ', normalize-space(@class), ' '), ' {name} ')"
        test = f"contains(@class, '{name}') and (@class = '{name}' or {is_a_word})"
        return self.xpath(class_selector.selector).add_condition(test)


_HTML, _QUICK_HTML, _XML = HTMLTranslator(), _QuickClassTranslator(), GenericTranslator()


#: The XPath as parsel would show it, and what evaluates it. A plain tuple unpacks fastest.
Query = tuple[str, Callable[..., Any]]


@lru_cache(maxsize=2048)
def compile_xpath(xpath: str) -> Query | None:
    """Return `xpath` ready to run, or None if it is invalid or depends on namespaces."""
    if not isinstance(xpath, str) or ":" in _LITERAL_OR_AXIS.sub("", xpath):
        return None
    try:
        return xpath, etree.XPath(xpath, regexp=False, smart_strings=False)
    except etree.XPathError:
        return None


@lru_cache(maxsize=2048)
def compile_css(css: str, kind: str) -> Query | None:
    """Like `compile_xpath`, for a CSS selector on a document of that `kind`."""
    if kind != "html":
        return compile_xpath(_XML.css_to_xpath(css)) if kind == "xml" else None
    quick = compile_xpath(_QUICK_HTML.css_to_xpath(css))
    return quick and (_HTML.css_to_xpath(css), quick[1])
