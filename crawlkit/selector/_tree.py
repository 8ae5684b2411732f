"""Parse HTML into the tree that parsel would build, with less work."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lxml import etree, html

if TYPE_CHECKING:
    from crawlkit.http import TextResponse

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


def _as_utf8(response: TextResponse) -> bytes:
    """Return the trimmed text of `response` in UTF-8, which is usually its body as it stands."""
    text = response.text
    built_in = "selector_type" in type(response).__dict__  # A subclass may redefine its text.
    if built_in and response.encoding == "utf-8" and "\ufffd" not in text:
        body = response.body.strip()
        if body[:1] == b"<" and body[-1:] == b">" and 0 not in body:
            return body
    return text.strip().replace("\0", "").encode()


def parse_html(response: TextResponse) -> Any:
    """Return the root element of `response`, or None if it has no element."""
    markup = _as_utf8(response)
    return etree.fromstring(markup, _PARSER, base_url=response._base_url()) if markup else None
