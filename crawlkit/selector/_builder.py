"""Build an lxml tree node by node: a deeper one than libxml2 would, or the one that lexbor made."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from lxml import etree, html

#: A page with more elements open at once is refused, since parsers search them at every tag.
MAX_UNCLOSED = 20_000
# Queries slow down with depth, so a path that gets this long keeps only its two ends.
_FOLD_AT, _OUTER_LEVELS, _INNER_LEVELS = 2000, 512, 256

_NOT_IN_TEXT = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_NOT_IN_A_TAG = re.compile(r"""[\0- &<>/"'{\ufffe\uffff]""")


def _storable(text: str) -> str:
    return text if text.isprintable() else _NOT_IN_TEXT.sub("", text.replace("\f", " "))


class TreeBuilder:
    """A parser target that fills the element `root`, and takes any name or text."""

    def __init__(self, root: Any) -> None:
        self._open = [root]
        self._folded = 0  # Elements that are still open, but no longer in `_open`.
        self._last: Any = None  # The node that text would follow, if it is not first in its parent.
        self._text: list[str] = []

    def _flush(self) -> None:
        if self._text:
            text = _storable("".join(self._text))
            self._text.clear()
            if self._last is None:
                self._open[-1].text = text
            else:
                self._last.tail = text

    def start(self, tag: str, attributes: Mapping[str, str | None]) -> None:
        path = self._open
        if tag != "html" or len(path) > 1:
            self._flush()
            if len(path) + self._folded > MAX_UNCLOSED:
                raise ValueError(f"The page leaves more than {MAX_UNCLOSED:,} tags unclosed")
            if len(path) >= _FOLD_AT:
                self._folded += len(path) - _OUTER_LEVELS - _INNER_LEVELS
                del path[_OUTER_LEVELS:-_INNER_LEVELS]
                path[_OUTER_LEVELS - 1].append(path[_OUTER_LEVELS])
            name = tag if tag.isalnum() else _NOT_IN_A_TAG.sub("_", tag)
            path.append(etree.SubElement(path[-1], name.lower()))
            self._last = None
        for name, value in attributes.items():
            # lxml would take a template's {{x}} for a namespace, and refuses control characters.
            if name[0] != "{" and name.isprintable():
                path[-1].set(name.lower(), _storable(value or ""))

    def end(self, tag: str) -> None:
        if self._folded and len(self._open) == _OUTER_LEVELS:
            self._folded -= 1
        elif len(self._open) > 1:
            self._flush()
            self._last = self._open.pop()

    def data(self, text: str) -> None:
        self._text.append(text)

    def comment(self, text: str) -> None:
        self._flush()
        self._last = html.HtmlComment("")
        self._last.text = _storable(text)  # The constructor would refuse "--".
        self._open[-1].append(self._last)

    def close(self) -> Any:
        self._flush()
        return self._open[0]


def build_deep(markup: bytes, root: Any) -> Any:
    """Fill `root` by libxml2's rules, however deep the page nests."""
    target: Any = TreeBuilder(root)
    parser = html.HTMLParser(target=target, recover=True, encoding="utf-8", huge_tree=True)
    return etree.fromstring(markup, parser)


def build_html5(markup: bytes, root: Any) -> Any:
    """Fill `root` by the rules of the HTML standard.

    The nodes are copied. Were they written out for libxml2 to read, it would apply its own rules
    again, and move a `<p>` out of a `<b>` or a table out of a link.
    """
    from selectolax.lexbor import LexborHTMLParser

    if markup.count(b"<") > 2 * MAX_UNCLOSED:
        build_deep(markup, root.makeelement("html"))  # lexbor has no limit of its own.
    builder = TreeBuilder(root)
    parents: list[Any] = []
    node: Any = LexborHTMLParser(markup).root
    while True:
        if node is None:
            node = parents.pop()
            builder.end("")
            if not parents:
                return builder.close()
        elif node.is_text_node:
            builder.data(node.text_content)
        elif node.is_element_node:
            builder.start(tag := node.tag, node.attributes)
            parents.append(node)
            fragments = node.template_fragments() if tag == "template" else ()
            node = (fragments[0] if fragments else node).first_child
            continue
        elif node.is_comment_node:
            builder.comment(node.html[4:-3])
        node = node.next
