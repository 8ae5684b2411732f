"""Parse HTML into the tree that parsel would build, with less work and without its losses."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from lxml import etree, html

if TYPE_CHECKING:
    from crawlkit.http import TextResponse

_MAX_DEPTH = 2048  # Here libxml2 stops reading, without a word.
_FORM_CLASSES = {
    "form": html.FormElement,
    "input": html.InputElement,
    "label": html.LabelElement,
    "select": html.SelectElement,
    "textarea": html.TextareaElement,
}


def _html_parser() -> Any:
    """Return a parser like lxml.html's that picks each node's class without calling Python."""
    lxml: Any = etree  # Its stubs lack the look-up classes.
    by_kind = lxml.ElementDefaultClassLookup(
        element=html.HtmlElement,
        comment=html.HtmlComment,
        pi=html.HtmlProcessingInstruction,
        entity=html.HtmlEntity,
    )
    by_name = lxml.ElementNamespaceClassLookup(by_kind)
    by_name.get_namespace(None).update(_FORM_CLASSES)
    parser = html.HTMLParser(recover=True, encoding="utf-8", huge_tree=True)
    parser.set_element_class_lookup(by_name)
    return parser


_PARSER = _html_parser()  # lxml locks a parser while it is in use, so threads may share it.


def _new_root(url: Any) -> Any:
    return etree.fromstring(b"<html></html>", _PARSER, base_url=url)


def _whole(root: Any, markup: Callable[[], bytes]) -> Any:
    """Return `root`, or a new tree if libxml2 gave this one up as too deep."""
    node, depth = root, 1
    while len(node):
        node, depth = node[-1], depth + 1
    if depth < _MAX_DEPTH - 1:
        return root
    from crawlkit.selector._builder import build_deep

    return build_deep(markup(), _new_root(root.base_url))


def _after_the_body(root: Any) -> list[Any]:
    """Return the elements and text that libxml2 put after `<body>`, or in a second `<html>`."""
    texts, nodes = [], []
    for body in root.iterchildren("body"):
        texts.append(body.tail)
        nodes += body.itersiblings()
        break
    for second_root in root.itersiblings("html"):
        texts.append(second_root.text)
        nodes += second_root
    texts += [node.tail for node in nodes]
    elements = [node for node in nodes if isinstance(node.tag, str)]
    return elements + [text for text in texts if text and not text.isspace()]


def _keep_the_body_open(name: bytes, tag: bytes) -> bytes:
    if name in (b"/body", b"/html"):
        return b"</ignored>"
    return tag[:-1] + b" >" if name in (b"body", b"html") and tag.endswith(b"/>") else tag


def completed(root: Any, markup: Callable[[], bytes]) -> Any:
    """Return `root`, which libxml2 made of `markup()`, or a new tree with what that left out."""
    root = _whole(root, markup)
    strays = _after_the_body(root)
    if not strays:
        return root
    body = root.find("body")
    if body is not None and all(getattr(stray, "tag", None) == "script" for stray in strays):
        body.extend(strays)  # This is common, and not worth a second parse.
        return root
    from crawlkit.selector.tags import replace_tags

    # A browser ignores those end tags, so what follows them goes into whichever element is open.
    mended = replace_tags(markup(), _keep_the_body_open)
    return _whole(etree.fromstring(mended, _PARSER, base_url=root.base_url), lambda: mended)


def parse_html(markup: bytes, url: str, parser: str) -> Any:
    """Return the root element, or None if there is none. `parser` is a `SELECTOR_PARSER`."""
    if parser == "html5":
        from crawlkit.selector._builder import build_html5

        return build_html5(markup, _new_root(url))
    root = etree.fromstring(markup, _PARSER, base_url=url) if markup else None
    return root if root is None else completed(root, lambda: markup)


def text_markup(text: str) -> bytes:
    return text.strip().replace("\0", "").encode()


def page_markup(response: TextResponse) -> bytes:
    """Return the trimmed text of `response` in UTF-8, which is usually its body as it stands."""
    text = response.text
    built_in = "selector_type" in type(response).__dict__  # A subclass may redefine its text.
    if built_in and response.encoding == "utf-8" and "\ufffd" not in text:
        body = response.body.strip()
        if body[:1] == b"<" and body[-1:] == b">" and 0 not in body:
            return body
    return text_markup(text)
