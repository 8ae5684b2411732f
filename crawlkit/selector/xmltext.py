"""Prepare XML for the parser: take out entities, and mend the slips that have one meaning.

Left to itself, libxml2 expands the entities that a document declares, and after one bare
ampersand it silently drops every later `&amp;` and `&lt;`.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator

logger = logging.getLogger(__package__)

_PIECE = 16_384
_VERBATIM_OR_AMPERSAND = re.compile(
    r"<!\[CDATA\[.*?(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)|<\?[^>]*"
    r"|&#(?:x0*[dD][89a-fA-F][0-9a-fA-F]{2}|0*5[5-7][0-9]{3});"
    r"|&(?!(?:amp|lt|gt|quot|apos|#[0-9]+|#x[0-9a-fA-F]+);)([\w.:-]+;)?",
    re.DOTALL,
)
_DECLARATION = re.compile(r"<!ENTITY\s+([\w.:-]+)")
_FORBIDDEN = bytes(set(range(32)) - set(b"\t\n\r"))


def _pieces(text: str) -> Iterator[str]:
    """Cut `text` into pieces that split no reference and no CDATA section."""
    start = 0
    while start < len(text):
        end = text.find("<", start + _PIECE)
        if end >= 0 and text.rfind("<![CDATA[", start, end) > text.rfind("]]>", start, end):
            end = text.find("]]>", end)
        end = len(text) if end < 0 else end
        yield text[start:end]
        start = end


def mended_xml(text: str) -> Iterator[bytes]:
    """Yield `text` in UTF-8, with no control character, bare `&` or entity beyond XML's five."""
    declared = set(_DECLARATION.findall(text))
    left_out: set[str] = set()

    def mend(match: re.Match[str]) -> str:
        found, name = match[0], match[1]
        if found[0] == "<":
            return found
        if found.startswith("&#"):  # Half a surrogate pair would leave text that lxml cannot read.
            code = int(found[3:-1], 16) if found[2] == "x" else int(found[-6:-1])
            return "\ufffd" if 0xD800 <= code <= 0xDFFF else found
        from html.entities import html5  # A large table, which sound XML never needs.

        if name in html5:
            return "".join(f"&#{ord(character)};" for character in html5[name])
        if name and name[:-1] in declared:
            left_out.add(found)
            return ""
        return "&amp;" + found[1:]

    for piece in _pieces(text.lstrip()):
        escaped = _VERBATIM_OR_AMPERSAND.sub(mend, piece) if "&" in piece else piece
        yield escaped.encode().translate(None, _FORBIDDEN)
    if left_out:
        logger.warning(
            "XML entities are not resolved; left out %.200s", ", ".join(sorted(left_out))
        )
