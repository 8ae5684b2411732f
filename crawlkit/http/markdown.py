"""Write a page's main content as Markdown, by html-to-markdown."""

from __future__ import annotations

import re
from itertools import islice
from typing import Any

from lxml import etree

from crawlkit.http.content import main_content, remove
from crawlkit.panics import catch_panics

#: Stands for a backslash, which the library would double. Unicode keeps it for internal use.
_ESCAPE = "\ufdd0"
#: What in HTML's text would be read as Markdown. The library escapes either none of it, or every
#: underscore, dot and bracket. Starting with a set of characters makes the search quick.
_MARKUP = re.compile(
    r"""[`&(*~_](?:
        (?<=`) | (?<=&)(?=lt;[A-Za-z/!?]|amp;\#?\w+;) | (?<=\]\() | (?<=\*)(?=\S) | (?<=\S\*)
        | (?<=~)(?=~) | (?<=_)(?<![^\W_]_)(?=\S)
    )""",
    re.VERBOSE,
)
_VERBATIM = re.compile(r"(<(?:(pre|code|kbd|samp)[ >][^<]*.*?</\2|\w+ [^>]*)>)", re.DOTALL)
_INLINE = ("a", "b", "strong", "i", "em", "code", "kbd", "samp", "tt", "var", "small", "span")
_LANGUAGE = re.compile(r"\b(?:language|lang|highlight(?:-source)?)-(?!default|none|text)([\w+#]+)")
_LINE_NUMBERS = re.compile(r"(?:^| )(?:linenos?|lnt?|(?:rouge-)?gutter|line-number)(?: |$)")
_PERMALINK_SIGNS = " \n\t\u200b¶#§🔗"
_NEEDLESS = ("class", "id", "role", "title")
#: A closed tab or section is content all the same.
_HIDING = ("hidden", "aria-hidden", "style")
_SCRIPT = re.compile(r"\s*javascript:", re.IGNORECASE)
_CREDENTIALS = re.compile(r"^(\w+://)[^/?#]*@")

_text: Any = etree.XPath("string()", smart_strings=False)


def converter() -> Any:
    """The library, or an ImportError that says how to get it."""
    try:
        import html_to_markdown
    except ImportError as error:
        raise ImportError(
            "Markdown needs crawlkit's `markdown` extra: pip install html-to-markdown"
        ) from error
    return html_to_markdown


@catch_panics
def to_markdown(root: Any, base_url: str) -> str:
    """The main content of the tree under `root`, which is used up."""
    library = converter()
    content = main_content(root)
    languages = _simplify_code(content)
    _simplify_links(content)
    # The library's time goes by the number of elements and attributes.
    etree.strip_tags(content, "span", "font")
    etree.strip_attributes(content, *_NEEDLESS, *_HIDING)
    for block, language in languages.items():
        block.set("class", f"language-{language}")
    _simplify_tables(content)
    options = library.ConversionOptions(
        base_url=_CREDENTIALS.sub(r"\1", base_url),
        br_in_tables=True,
        # The library has a quicker way, which these two options and several others rule out.
        compact_tables=content.find(".//table") is not None,
        sup_symbol="" if content.find(".//sup") is None else "^",
        extract_metadata=False,
        highlight_style="none",
        preprocessing=library.PreprocessingOptions(enabled=False),
    )
    markup = etree.tostring(content, encoding="unicode", method="html")
    result = library.convert(_escape_text(markup), options)
    for warning in result.warnings:
        if "depth limit" in warning.message:
            raise ValueError(f"The page is nested too deeply for Markdown: {warning.message}")
    markdown: str = result.content or ""
    return markdown.replace(_ESCAPE, "\\")


def _simplify_code(content: Any) -> dict[Any, str]:
    """Make each code block plain text with nothing inline around it, and give their languages."""
    languages = {}
    for block in list(content.iter("pre")):
        around = list(islice(block.iterancestors(), 2))
        if any(map(_is_line_numbers, (block, *around))):
            remove(block)
            continue
        marked = (*block.iterchildren("code"), block, *around)
        if language := _LANGUAGE.search(" ".join(each.get("class", "") for each in marked)):
            languages[block] = language[1]
        if any(map(_is_line_numbers, islice(block.iter("span"), 3))):
            for span in list(filter(_is_line_numbers, block.iter("span"))):
                remove(span)
        etree.strip_tags(block, "pre", "img", *_INLINE)
        for each in list(block.iterancestors(*_INLINE)):
            each.tag = "div"
    for code in content.iter("tt"):
        code.tag = "code"
    return languages


def _is_line_numbers(element: Any) -> bool:
    is_marked = _LINE_NUMBERS.search(element.get("class", ""))
    return bool(is_marked) and "".join(_text(element).split()).isdigit()


def _simplify_tables(content: Any) -> None:
    """A Markdown table has a header, and no blocks in its cells. Any other becomes its cells."""
    for table in list(content.iter("table")):
        parts = list(table.iterchildren("thead", "tbody", "tfoot", "caption"))
        rows = [row for part in (table, *parts) for row in part.iterchildren("tr")]
        cells = [cell for row in rows for cell in row.iterchildren("td", "th")]
        has_header = any(cell.tag == "th" for cell in cells)
        blocks = ("table",) if has_header else ("table", "h1", "h2", "h3", "ul", "ol", "dl")
        if (
            next(table.iterdescendants(*blocks), None) is not None
            or any(not has_header or _has_lines(block) for block in table.iter("pre"))
            or (len(cells) <= len(rows) and not has_header)
        ):
            for each in (table, *parts, *rows, *cells):
                each.tag = "div"
        elif not has_header:  # Or the library may take it for layout, and write a list.
            for cell in rows[0].iterchildren("td"):
                cell.tag = "th"


def _has_lines(block: Any) -> bool:
    return "\n" in _text(block).strip() or len(block) > 0


def _simplify_links(content: Any) -> None:
    for link in content.iter("a"):
        target = link.get("href")
        if not target or _SCRIPT.match(target):
            link.tag = "span"
        elif target[0] == "#" and not len(link) and not (link.text or "").strip(_PERMALINK_SIGNS):
            link.tag = "template"
    etree.strip_elements(content, "template", with_tail=False)
    for image in content.iter("img"):
        if source := image.get("data-src"):  # Its src is then a placeholder.
            image.set("src", _printable(source))
        elif image.get("src", "").startswith("data:"):
            image.tag, image.text = "span", _printable(image.get("alt", ""))


def _printable(text: str) -> str:
    """lxml reads control characters from a page, but refuses to be given them."""
    return "".join(each if each.isprintable() else " " for each in text).strip()


def _escape_text(markup: str) -> str:
    """Mark what needs a backslash, outside code and attributes."""
    parts = _VERBATIM.split(markup.replace(_ESCAPE, ""))
    del parts[2::3]
    # A dash that began a line of the source would begin a list.
    text = "\0".join(parts[::2]).replace("\n", " ")
    parts[::2] = _MARKUP.sub(rf"{_ESCAPE}\g<0>", text).split("\0")
    return "".join(parts)
