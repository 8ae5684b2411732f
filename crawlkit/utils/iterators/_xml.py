"""Stream XML, an element at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from lxml import etree

from crawlkit.selector import Selector
from crawlkit.selector.xmltext import mended_xml
from crawlkit.utils.iterators._text import Source, feed_text


def xml_events(text: str, *, recover: bool = False) -> Iterator[tuple[str, Any]]:
    """Yield ("start", element) and ("end", element), then raise XMLSyntaxError if it is broken.

    With `recover`, parsing goes on past faults, and the first is raised at the end. No entity
    that the document declares is resolved, and nothing is fetched.
    """
    parser: Any = etree.XMLPullParser(
        ("start", "end"), encoding="utf-8", recover=recover, resolve_entities=False, huge_tree=True
    )
    try:
        for chunk in mended_xml(text):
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
    text, open_nodes = feed_text(obj), 0
    for event, element in xml_events(text) if text else ():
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
