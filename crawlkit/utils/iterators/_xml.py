"""Stream XML, mending the slips that have only one possible meaning."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator
from html.entities import html5
from typing import Any

from lxml import etree

from crawlkit.selector import Selector
from crawlkit.utils.iterators._text import Source, text_of

logger = logging.getLogger(__package__)

_CHUNK = 16_384
_CDATA_OR_AMPERSAND = re.compile(
    r"<!\[CDATA\[.*?(?:\]\]>|\Z)|&(?!(?:amp|lt|gt|quot|apos|#[0-9]+|#x[0-9a-fA-F]+);)([\w.:-]+;)?",
    re.DOTALL,
)
_DECLARATION = re.compile(r"<!ENTITY\s+([\w.:-]+)")
_FORBIDDEN = bytes(set(range(32)) - set(b"\t\n\r"))


def _chunks(text: str) -> Iterator[str]:
    """Cut `text` into pieces that split no reference and no CDATA section."""
    start = 0
    while start < len(text):
        end = text.find("<", start + _CHUNK)
        if end >= 0 and text.rfind("<![CDATA[", start, end) > text.rfind("]]>", start, end):
            end = text.find("]]>", end)
        end = len(text) if end < 0 else end
        yield text[start:end]
        start = end


def _mended(text: str) -> Iterator[bytes]:
    """Yield `text` without control characters, bare ampersands or entities beyond XML's five."""
    declared = set(_DECLARATION.findall(text))
    left_out: set[str] = set()

    def mend(match: re.Match[str]) -> str:
        found, name = match[0], match[1]
        if found[0] == "<":
            return found
        if name in html5:
            return "".join(f"&#{ord(character)};" for character in html5[name])
        if name and name[:-1] in declared:
            left_out.add(found)
            return ""
        return "&amp;" + found[1:]

    for chunk in _chunks(text.lstrip()):
        escaped = _CDATA_OR_AMPERSAND.sub(mend, chunk) if "&" in chunk else chunk
        yield escaped.encode().translate(None, _FORBIDDEN)
    if left_out:
        logger.warning(
            "XML entities are not resolved; left out %.200s", ", ".join(sorted(left_out))
        )


def xml_events(text: str, *, recover: bool = False) -> Iterator[tuple[str, Any]]:
    """Yield ("start", element) and ("end", element), then raise XMLSyntaxError if it is broken.

    With `recover`, parsing goes on past faults, and the first is raised at the end. No entity
    that the document declares is resolved, and nothing is fetched.
    """
    parser: Any = etree.XMLPullParser(
        ("start", "end"), encoding="utf-8", recover=recover, resolve_entities=False, huge_tree=True
    )
    try:
        for chunk in _mended(text):
            parser.feed(chunk)
            yield from parser.read_events()
    except etree.XMLSyntaxError:
        yield from parser.read_events()
        raise
    parser.close()
    last_events = list(parser.read_events())
    fault = next(iter(parser.feed_error_log.filter_from_fatals()), None)
    while fault and last_events and last_events[-1][0] == "end":
        last_events.pop()  # The parser made these ends up, for elements that were cut short.
    yield from last_events
    if fault:
        message = f"{fault.message.splitlines()[0]}, line {fault.line}"
        raise etree.XMLSyntaxError(message, fault.type, fault.line, fault.column)  # type: ignore[call-arg]


def release(element: Any) -> None:
    """Free a finished element and those before it, so that memory stays flat."""
    element.clear(keep_tail=True)
    if (parent := element.getparent()) is not None:
        while element.getprevious() is not None:
            del parent[0]


def _nodes(obj: Source, is_wanted: Callable[[Any], bool], prefix: str) -> Iterator[Selector]:
    open_nodes = 0
    for event, element in xml_events(text_of(obj)):
        if not is_wanted(element):
            continue
        if event == "start":
            open_nodes += 1
            continue
        open_nodes -= 1
        node = Selector(
            text=etree.tostring(element, encoding="unicode", with_tail=False), type="xml"
        )
        if prefix:
            node.register_namespace(prefix, element.nsmap[element.prefix])
        if not open_nodes:
            release(element)
        yield node


def xmliter(obj: Source, nodename: str) -> Iterator[Selector]:
    """Yield each element that the feed writes as `nodename`, such as "entry" or "g:item".

    Each is a document of its own.
    """
    prefix, _, name = nodename.rpartition(":")

    def is_wanted(element: Any) -> bool:
        return element.tag.rpartition("}")[2] == name and (element.prefix or "") == prefix

    return _nodes(obj, is_wanted, prefix)


def xmliter_lxml(
    obj: Source, nodename: str, namespace: str | None = None, prefix: str = "x"
) -> Iterator[Selector]:
    """Like `xmliter`, but a plain name is sought in `namespace`, which queries call `prefix`."""
    if ":" in nodename and not namespace:
        return xmliter(obj, nodename)
    tag = f"{{{namespace}}}{nodename.rpartition(':')[2]}" if namespace else nodename
    return _nodes(obj, lambda element: element.tag == tag, prefix if namespace else "")
