"""Build an lxml tree node by node: a deeper one than libxml2 would, or the one that lexbor made."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from io import BytesIO
from typing import Any

from lxml import etree, html

from crawlkit.selector.tags import replace_tags

#: A page with more elements open at once is refused, since parsers search them at every tag.
MAX_UNCLOSED = 20_000
#: So is one that has a parser pass over more open elements in sum, which takes it about a second.
MAX_SEARCHED = 300_000_000
_SHALLOW = 2048  # Searches of so few are not counted, so that no page is refused for its length.
# Queries slow down with depth, so a path that gets this long keeps only its two ends.
_FOLD_AT, _OUTER_LEVELS, _INNER_LEVELS = 2000, 512, 256

_INLINE = {"a", "b", "br", "em", "font", "i", "img", "input", "small", "span", "strong"}
#: Roots of foreign content, and the void elements that libxml2 does not know as such.
_CLOSED_ANYWAY = {b"svg", b"math", b"embed", b"source", b"track", b"wbr"}
_END_TAG = re.compile(rb"</([a-z][^\t\n\f\r />]*)")
_NOT_IN_TEXT = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_NOT_IN_A_TAG = re.compile(r"""[\0- &<>/"'{\ufffe\uffff]""")


def _storable(text: str) -> str:
    return text if text.isprintable() else _NOT_IN_TEXT.sub("", text.replace("\f", " "))


def _check_depth(unclosed: int) -> None:
    if unclosed > MAX_UNCLOSED:
        raise ValueError(f"The page leaves more than {MAX_UNCLOSED:,} tags unclosed")


class _DryRun:
    """Refuses a page that would take quadratic time. It is libxml2's input and its target.

    A parser searches the open elements for each end tag that closes nothing. By the HTML standard
    it does so for the start of a block too.
    """

    def __init__(self, markup: bytes, html5: bool) -> None:
        self._input = BytesIO(markup)
        self._html5 = html5
        self._depth = self._searched = 0
        self._strays: Counter[bytes] = Counter()

    def read(self, size: int) -> bytes:
        _check_depth(self._depth - 1)
        self._search(self._strays.total())
        if self._searched > MAX_SEARCHED:
            raise ValueError(f"The page has too many tags inside {self._depth:,} unclosed ones")
        chunk = self._input.read(size)
        self._strays = Counter(_END_TAG.findall(chunk.lower()))
        return chunk

    def _search(self, times: int) -> None:
        self._searched += times * max(self._depth - _SHALLOW, 0)

    def start(self, tag: str, attributes: object) -> None:
        self._depth += 1
        if self._html5 and tag not in _INLINE:
            self._search(1)

    def end(self, tag: str) -> None:
        self._depth -= 1
        if self._strays[name := tag.encode()]:
            self._strays[name] -= 1

    def close(self) -> None:
        """There is no result."""


def _refuse_if_too_deep(markup: bytes, html5: bool) -> None:
    if markup.count(b"<") > MAX_UNCLOSED:
        if html5 and markup.count(b"/>") > _SHALLOW:
            markup = _without_self_closing(markup)
        run: Any = _DryRun(markup, html5)
        etree.parse(run, _parser(run))


def _without_self_closing(markup: bytes) -> bytes:
    """libxml2 closes a `<div/>`. The standard heeds the slash only in SVG and MathML."""
    foreign = 0

    def replace(name: bytes, tag: bytes) -> bytes:
        nonlocal foreign
        if not tag.endswith(b"/>"):
            foreign = max(0, foreign + (name in (b"svg", b"math")) - (name in (b"/svg", b"/math")))
        elif not (foreign or name in _CLOSED_ANYWAY):
            return tag[:-2] + b" >"
        return tag

    return replace_tags(markup, replace)


def _parser(target: Any) -> Any:
    return html.HTMLParser(target=target, recover=True, encoding="utf-8", huge_tree=True)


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
            _check_depth(len(path) + self._folded)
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
    _refuse_if_too_deep(markup, html5=False)
    return etree.fromstring(markup, _parser(TreeBuilder(root)))


def build_html5(markup: bytes, root: Any) -> Any:
    """Fill `root` by the rules of the HTML standard.

    The nodes are copied. Were they written out for libxml2 to read, it would apply its own rules
    again, and move a `<p>` out of a `<b>` or a table out of a link.
    """
    from selectolax.lexbor import LexborHTMLParser

    _refuse_if_too_deep(markup, html5=True)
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
