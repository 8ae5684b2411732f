"""Answer simple queries in one pass over a page, with no tree, where the tree would agree.

frostwork does the scanning. `can_scan` and `translate` keep to the pages and the queries on which
it gives what lxml gives. Their patterns are compiled on first use, which a short crawl never makes.
"""

from __future__ import annotations

import re
from functools import cache
from html.entities import html5
from typing import Literal, NamedTuple

import frostwork

from crawlkit.panics import catch_panics
from crawlkit.selector._queries import Query, compile_css, compile_xpath

# frostwork's time grows with the square of a page's depth, and its answers with depth times size.
MAX_SIZE = 1024 * 1024
MAX_TAGS = 40_000
MAX_DEPTH = 64
#: A page is harmless at any depth if it has fewer tags, and fewer tags times bytes, than these.
_FEW_TAGS, _SMALL = 1000, 30_000_000
#: More queries than this are probably made up anew for each page.
MAX_QUERIES = 64

# Pages

_ATTRIBUTES = rb"""(?:[ \t\r\n]+[\w:-]+(?:="[^"]*"|='[^']*'|=[\w-]+)?)*[ \t\r\n]*>"""
_ODD_TAG = (
    rb"<(?:bgsound|embed|keygen|source|track|wbr"  # libxml2 2.14 lets these have content.
    rb"|frameset"  # Beside one, content may stand outside the body.
    rb"|!---?>"  # In a script, they disagree on whether this opens a comment.
    rb"|(?:html|head|body)\b(?!%s)"  # It may close itself, which only libxml2 heeds.
    rb"|/(?:html|body)(?!>[ \t\r\n]*(?:</html>)?\Z))" % _ATTRIBUTES  # What follows must be moved.
)


@cache
def _oddities() -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    """Odd tags, and references: those to two characters, and those to white space."""
    names = [name.lower() for name, text in html5.items() if len(text) > 1 or text in "\t\n"]
    spaces = r"#0*(?:9|1[023]|32)(?![0-9])|#x0*(?:[9acd]|20)(?![0-9a-f])"
    usual = "amp|quot|lt|gt|nbsp"  # Passing over these saves trying each name.
    reference = f"&(?!{usual})(?:{'|'.join([spaces, *names])})"
    return re.compile(_ODD_TAG), re.compile(reference.encode())


@cache
def _depth_probe() -> frostwork.Page:
    return frostwork.Page().many("too deep", ">".join("*" * (MAX_DEPTH + 1)), {})


@catch_panics
def can_scan(markup: bytes) -> bool:
    """Whether frostwork reads this UTF-8 quickly, and as the tree would have it."""
    if len(markup) > MAX_SIZE or markup[:1] != b"<" or b"\f" in markup:
        return False
    (odd_tag, odd_reference), lowered = _oddities(), markup.lower()
    if odd_tag.search(lowered) or odd_reference.search(lowered):
        return False
    tags = markup.count(b"<")
    if tags < _FEW_TAGS and tags * len(markup) < _SMALL:
        return True
    return tags <= MAX_TAGS and not _depth_probe().extract(markup, "utf-8").value("too deep")


# Queries

_NAME = r"[a-z][a-z0-9-]{0,40}"
_WORD = r"[A-Za-z_][A-Za-z0-9_-]*"
_STRING = r"""(?:"[\w /.:?=&#%-]+"|'[\w /.:?=&#%-]+')"""
_TEST = rf"(?:[.#]{_WORD}|\[{_NAME}(?:[*^$]?=(?:{_STRING}|{_WORD}))?\])"
_CSS = (
    rf"(?:(?:{_NAME}{_TEST}*|{_TEST}+)(?: +| *> *))*(?:(?P<tag>{_NAME}){_TEST}*|{_TEST}+)"
    rf"(?P<text> ?::text|::attr\({_NAME}\))?"
)
_PREDICATE = rf"(?:\[(?:@{_NAME}(?:={_STRING})?|contains\(@{_NAME}, ?{_STRING}\))\])?"
_XPATH = (
    rf"\.?(?://?{_NAME}{_PREDICATE})*"
    rf"(?://?(?:(?P<text>text\(\)|@{_NAME})|(?P<tag>{_NAME}){_PREDICATE}))"
)


Gives = Literal["elements", "texts", "one text", "one trimmed text"]


class Field(NamedTuple):
    """A query as frostwork takes it."""

    selector: str
    gives: Gives
    #: The same for the tree.
    query: Query
    #: Where its texts are in a row, once it is in a schema.
    column: int = 0


_WHOLE_TEXT: dict[str, Gives] = {
    **dict.fromkeys(("string()", "string(.)"), "one text"),
    **dict.fromkeys(("normalize-space()", "normalize-space(.)"), "one trimmed text"),
}


def translate(syntax: str, text: str, is_whole: bool) -> Field | None:
    """The field for a query on the whole page or on an element, or None if it needs the tree."""
    if syntax == "source":  # The element's markup, as the page has it.
        return Field(".", "texts", ("", list))
    query = compile_css(text, "html") if syntax == "css" else compile_xpath(text)
    if query is None or len(text) > 200:
        return None
    if syntax == "css":
        match = re.fullmatch(_CSS, text)
        if re.fullmatch(rf"{_NAME}(?: *, *{_NAME})+", text):
            return _elements(f":is({text})", query, text.replace(",", " ").split(), is_whole)
    elif is_whole:
        match = re.fullmatch(_XPATH, text) if text.startswith("//") else None
    elif text in _WHOLE_TEXT:
        return Field(".//text()", _WHOLE_TEXT[text], query)
    else:
        text = text if text.startswith(".") else f"./{text}"
        match = None if query[0].startswith("/") else re.fullmatch(_XPATH, text)
    if match is None:
        return None
    if match["text"]:
        return Field(text, "texts", query)
    return _elements(text, query, [match["tag"] or ""], is_whole)


def _elements(selector: str, query: Query, tags: list[str], is_whole: bool) -> Field | None:
    # frostwork has one level of groups, and no source for elements that a page may leave implied.
    if not is_whole or not {"html", "head", "body"}.isdisjoint(tags):
        return None
    return Field(selector, "elements", query)


# Both

#: The selector of the elements that a query is made on ("" for the page), its syntax and its text.
Key = tuple[str, str, str]
#: By such a selector, a row for each element, with a column for each query. The page has one row.
Rows = dict[str, list[list[list[str]]]]


class Schema:
    """Queries that are answered together. It never changes, so threads may share it."""

    def __init__(self, fields: dict[Key, Field]) -> None:
        self.fields: dict[Key, Field] = {}
        self._flat: list[str] = []
        self._groups: dict[str, list[tuple[str, str]]] = {}
        for key, field in fields.items():
            if field.gives == "elements":
                self._groups.setdefault(field.selector, [])
            elif key[0]:
                columns = self._groups[key[0]]
                field = field._replace(column=len(columns))
                columns.append((str(field.column), field.selector))
            else:
                field = field._replace(column=len(self._flat))
                self._flat.append(field.selector)
            self.fields[key] = field

    def with_query(self, key: Key) -> Schema | None:
        """This and one more query, or None if that needs the tree."""
        parent, syntax, text = key
        field = translate(syntax, text, not parent) if len(self.fields) < MAX_QUERIES else None
        if field is None:
            return None
        schema = Schema({**self.fields, key: field})
        return schema if frostwork.check(schema._flat, [*schema._groups.items()]).ok else None

    @catch_panics
    def scan(self, markup: bytes) -> Rows:
        groups = self._groups
        flat, rows = frostwork.extract_grouped(
            markup, self._flat, groups.items(), "utf-8", strict=False
        )
        return dict(zip([*groups, ""], [*rows, [flat]], strict=True))
