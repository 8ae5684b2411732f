"""Compiled queries, kept for reuse. lxml locks each while it runs, so threads may share them."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from lxml import etree
from parsel.csstranslator import GenericTranslator, HTMLTranslator

_TRANSLATORS = {"html": HTMLTranslator(), "xml": GenericTranslator()}
_LITERAL_OR_AXIS = re.compile(r"""'[^']*'|"[^"]*"|::""")


class Query(NamedTuple):
    xpath: str
    evaluate: Callable[..., Any]


@lru_cache(maxsize=2048)
def compile_xpath(xpath: str) -> Query | None:
    """Return `xpath` ready to run, or None if it is invalid or depends on namespaces."""
    if not isinstance(xpath, str) or ":" in _LITERAL_OR_AXIS.sub("", xpath):
        return None
    try:
        return Query(xpath, etree.XPath(xpath, regexp=False, smart_strings=False))
    except etree.XPathError:
        return None


@lru_cache(maxsize=2048)
def compile_css(css: str, kind: str) -> Query | None:
    """Like `compile_xpath`, for a CSS selector on a document of that `kind`."""
    translator = _TRANSLATORS.get(kind)
    return compile_xpath(translator.css_to_xpath(css)) if translator else None
