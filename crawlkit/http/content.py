"""Find a page's main content. What may be either content or boilerplate is kept."""

from __future__ import annotations

import re
from copy import deepcopy
from functools import cached_property
from itertools import islice
from typing import Any

from lxml import etree

from crawlkit.http.memo import memoize

#: So many characters outside links are more than a menu, a banner or a notice has.
MUCH_TEXT = 500
#: A block within so many suspect blocks is kept unread, or each level would read the page again.
MAX_NESTING = 8

#: Not the head: on a page with no <body> tag, libxml2 leaves <main> and its like in there.
_UNSEEN = (
    *("title", "meta", "link", "base", "script", "style", "template", etree.Comment),
    *("svg", "input", "select", "datalist"),
)
_BLOCKS = (
    *("div", "section", "header", "footer", "nav", "aside", "dialog", "form", "button", "noscript"),
    *("ul", "ol", "menu", "table"),
)
#: These are too many to look at, and too seldom boilerplate, in a part that is marked as main.
_MINOR_BLOCKS = ("p", "td", "center")
_ROLE_OF_TAG = {"nav": "navigation", "header": "banner", "footer": "contentinfo", "aside": "aside"}
_CONTROLS = {"navigation", "search", "menu", "menubar", "toolbar", "dialog", "alertdialog"}
_TEXT_HOLDERS = ("main", "article", "section", "blockquote", "figure")
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[\W_\d]+")
#: Words of a class or id that mark boilerplate: whatever it holds, or only if that is mostly links.
_BOILERPLATE = re.compile(
    r"\b(?:(?:site|page|nav|sphinx)?(?:footer|sidebar)|navheader|navbar|masthead|breadcrumbs?"
    r"|(?:cookies?|consent|gdpr) (?:banner|notice|consent|bar|popup|modal)|site header)\b"
)
_LINK_LISTS = re.compile(
    r"\b(?:\w*(?:nav|navigation|menu)|(?:top|side|tool) ?bar|header|banner|foot|bottom"
    r"|pagination|pager|related|share|sharing|social|skip|breadcrumbs?|sidebar|footer|navbar)\b"
)
_COPYRIGHT = re.compile(r"©|\(c\) *\d{4}|copyright:? *\d{4}|all rights reserved", re.I)

_text: Any = etree.XPath("normalize-space()", smart_strings=False)


def main_content(root: Any) -> Any:
    """What the tree under `root` has to say, without menus, banners and footers. It is used up."""
    title = page_title(root)
    etree.strip_elements(root, *_UNSEEN, with_tail=False)
    for part in root.iterchildren("head", "body"):
        part.tag = "div"
        part.set("class", "")  # It may speak of a sidebar that is somewhere within.
        part.set("id", "")
    marked = {
        each: None
        for each in root.iter("main", "div", "section", "article")
        if (each.tag == "main" or each.get("role") == "main") and each.get("hidden") is None
    }
    mains = [main for main in marked if marked.keys().isdisjoint(main.iterancestors())]
    heading = _heading_outside(root, mains, title)
    # Some sites mark only a heading or an empty shell as main.
    is_sure = any(_is_long(main) or _prose(main) > MUCH_TEXT for main in mains)
    main = _gather(root, heading + (mains if is_sure else list(map(deepcopy, mains))))
    _remove_boilerplate(main, in_main=True)
    if is_sure:
        return main
    page = _gather(root, [deepcopy(root)])
    _remove_boilerplate(page, in_main=False)
    _remove_margins(page)
    if _has_body(main) and _prose(page) <= _prose(main) + 2 * MUCH_TEXT:
        return main
    return _gather(root, [root]) if _is_empty(page) else page


def page_title(root: Any) -> str:
    """The page's title, or else its first heading."""
    if title := " ".join((root.findtext("head/title") or "").split()):  # With no search.
        return title
    names = (e for tag in ("title", "h1") for e in root.iter(tag) if not _has_ancestor(e, "svg"))
    return next(filter(None, map(_text, names)), "")


def remove(element: Any) -> None:
    """Take `element` out of its tree, but not the text that follows it."""
    element.clear(keep_tail=True)
    element.tag = "span"


def _gather(root: Any, elements: list[Any]) -> Any:
    if len(elements) == 1:  # Moving a large tree takes long.
        elements[0].tag, elements[0].tail = "div", None
        elements[0].attrib.clear()
        return elements[0]
    holder = root.makeelement("div")
    for element in elements:
        element.tail = None
        holder.append(element)
    return holder


def _heading_outside(root: Any, mains: list[Any], title: str) -> list[Any]:
    """A copy of the page's own heading, if the main part lacks it."""
    if not mains or any(next(main.iter("h1"), None) is not None for main in mains):
        return []
    return [deepcopy(h) for h in root.iter("h1") if _prose(h) and title.startswith(_text(h))][:1]


def _remove_boilerplate(content: Any, in_main: bool) -> None:
    blocks = content.iterdescendants(*_BLOCKS, *(() if in_main else _MINOR_BLOCKS))
    suspects = {block: kind for block in blocks if (kind := _kind(block))}
    judge = _Judge(content, in_main)
    for block in [each for each in suspects if judge.is_boilerplate(each, suspects)]:
        remove(block)


def _kind(block: Any) -> str | None:
    """What sort of boilerplate `block` may be, by its tag and attributes."""
    tag = block.tag
    role = block.get("role") or _ROLE_OF_TAG.get(tag)
    if tag in ("button", "noscript"):
        return str(tag)
    if tag == "dialog" or role in _CONTROLS:
        return "control"
    if role in ("banner", "contentinfo"):
        return str(role)
    is_named, is_list, is_note = _read_name(f"{block.get('class', '')} {block.get('id', '')}")
    if role in ("aside", "complementary") and not is_note:
        return "aside"
    return "named" if is_named else "links" if is_list else None


class _Judge:
    """Decides on the suspect blocks of one page, before any is removed."""

    def __init__(self, content: Any, in_main: bool) -> None:
        self._content = content
        self._in_main = in_main

    def is_boilerplate(self, block: Any, suspects: dict[Any, str]) -> bool:
        if sum(each in suspects for each in block.iterancestors()) > MAX_NESTING:
            return False
        kind = suspects[block]
        return self._looks_it(block, kind) and not self._holds_content(block, kind)

    def _looks_it(self, block: Any, kind: str) -> bool:
        if kind == "control":
            return True
        if kind == "button":  # One that opens a section names it.
            opens = block.get("aria-expanded") is not None or block.get("role") == "tab"
            return not (opens or _has_ancestor(block, "dt", "summary", "th", *_HEADINGS))
        if kind == "noscript":  # Either a plea for JavaScript, or the page as it is without.
            block.tag = "div"
            return _prose(block) <= MUCH_TEXT and block.find(".//img[@alt]") is None
        if kind == "links":
            return _is_links(block) and block.find(".//th") is None
        if self._is_part_of_the_text(block, kind):
            return _is_links(block)
        return True

    def _is_part_of_the_text(self, block: Any, kind: str) -> bool:
        if self._in_main or _has_ancestor(block, *_TEXT_HOLDERS):
            return True
        neighbours = (block.getprevious(), block.getnext())
        is_by_text = any(each is not None and each.tag in ("p", "pre") for each in neighbours)
        if kind == "banner" and next(block.iter(*_HEADINGS), None) is not None:
            return is_by_text or block is not self._first_header
        return (kind == "aside" and is_by_text) or _is_named_for_its_heading(block)

    def _holds_content(self, block: Any, kind: str) -> bool:
        """A wrapper may be named for a sidebar in it, and an unclosed menu takes in the page."""
        if next(block.iterdescendants("pre", "main"), None) is not None:
            return True
        if kind == "contentinfo":
            return False
        ends = self._top_headings[:1] + self._top_headings[-1:]
        holds_all = ends and all(block in heading.iterancestors() for heading in ends)
        if holds_all and (ends[0].tag == "h1" or (kind == "named" and self._is_most(block))):
            return True
        return _prose(block) > MUCH_TEXT and self._is_most(block)

    def _is_most(self, block: Any) -> bool:
        return 2 * _prose(block) >= self._all_prose

    @cached_property
    def _all_prose(self) -> int:
        return _prose(self._content)

    @cached_property
    def _first_header(self) -> Any:
        return next(self._content.iter("header"), None)

    @cached_property
    def _top_headings(self) -> list[Any]:
        ranks = (list(filter(_prose, self._content.iter(tag))) for tag in ("h1", "h2"))
        return next(filter(None, ranks), [])


@memoize
def _read_name(name: str) -> tuple[bool, bool, bool]:
    """Whether a class or id speaks of boilerplate, of a list of links, and of a note."""
    words = _WORD_BREAK.sub(" ", name).lower()
    return bool(_BOILERPLATE.search(words)), bool(_LINK_LISTS.search(words)), "note" in words


def _is_named_for_its_heading(block: Any) -> bool:
    """As is `<div id="footer"><h2>Footer</h2>`, in a manual that explains footers."""
    heading = next(block.iter(*_HEADINGS), None)
    if heading is None or not (name := _WORD_BREAK.sub("", block.get("id", "")).lower()):
        return False
    return name == _WORD_BREAK.sub("", _text(heading)).lower()


def _remove_margins(page: Any) -> None:
    """Remove unmarked menus from before the heading and beside the text, and a footer."""
    heading = next((h for tag in _HEADINGS[:3] for h in page.iter(tag) if _prose(h)), None)
    if heading is not None:
        before = [b for e in (heading, *heading.iterancestors()) for b in _before(e)]
        menus = [block for block in before if _is_menu(block)]
        if heading.tag == "h1" or _prose(page) > sum(len(_text(menu)) for menu in menus):
            for menu in menus:
                remove(menu)
    for cell in list(page.iter("td")):  # A column of links, in a page that a table lays out.
        beside = (each for each in (cell.getprevious(), cell.getnext()) if each is not None)
        if any(map(_is_whole_text, beside)) and _is_menu(cell):
            remove(cell)
    for _ in range(3):  # A row of links, a notice and its second line.
        if (footer := _last_lines(page)) is not None:
            remove(footer)


def _last_lines(page: Any) -> Any:
    """The last block, if it is a copyright notice or a row of links after the text."""
    block = page
    while (block := next((e for e in reversed(block) if _has_text(e)), None)) is not None:
        if block.tag in ("article", "section", "pre", "blockquote") or (block.tail or "").strip():
            break
        previous = next((e for e in _before(block) if _has_text(e)), None)
        if previous is None or _is_long(block) or len(_text(block)) > MUCH_TEXT:
            continue
        if previous.tag in _HEADINGS or _text(previous).endswith(":"):
            break
        if next(block.iter("pre", "th", "h1", "h2"), None) is not None:
            continue
        if block.tag not in ("div", "p", "center", "address", "small"):
            continue
        is_short = len(block.findall(".//p")) <= 2 and _prose(block) < MUCH_TEXT // 3
        is_row = block.tag != "p" and _is_menu(block) and block.find(".//li") is None
        if (is_short and _COPYRIGHT.search(_text(block))) or (is_row and previous.tag != block.tag):
            return block
    return None


def _is_whole_text(cell: Any) -> bool:
    return next(cell.iter("p", *_HEADINGS), None) is not None and _prose(cell) > MUCH_TEXT


def _before(element: Any) -> Any:
    return element.itersiblings(preceding=True)


def _is_menu(block: Any) -> bool:
    return len(block.findall(".//a[@href]")) >= 2 and _is_links(block, 0.8)


def _is_links(block: Any, share: float = 0.5) -> bool:
    """Whether so much of the text is in links, the headings and punctuation aside."""

    def letters(*elements: Any) -> int:
        return sum(len(_WORD_BREAK.sub("", _text(element))) for element in elements)

    linked = letters(*block.iterfind(".//a[@href]"))
    titles = letters(*(h for h in block.iter(*_HEADINGS[1:]) if h.find(".//a") is None))
    return linked > 0 and linked >= share * (letters(block) - titles)


def _has_ancestor(element: Any, *tags: str) -> bool:
    return next(element.iterancestors(*tags), None) is not None


def _has_body(element: Any) -> bool:
    """Whether it holds more than the heading."""
    return bool(element.xpath("(.//text()[normalize-space()][not(ancestor::h1)] | .//img)[1]"))


def _has_text(element: Any) -> bool:
    return any(map(str.strip, element.itertext()))


def _is_empty(element: Any) -> bool:
    return not _has_text(element) and element.find(".//img") is None


def _prose(element: Any) -> int:
    """How many characters are outside links."""
    return max(len(_text(element)) - sum(len(_text(a)) for a in element.iterfind(".//a[@href]")), 0)


def _is_long(element: Any) -> bool:
    """Whether it has twenty paragraphs or entries, which is quicker to tell than its `_prose`."""
    return next(islice(element.iter("p", "li", "pre"), 20, None), None) is not None
