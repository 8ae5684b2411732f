"""A response's selector, which builds no tree for as long as scanning the page can answer.

A callback mostly makes the same queries on each page. They are learnt as they come, and one scan
answers them all. Anything else builds the tree, and the selectors at hand become ordinary ones.
"""

from __future__ import annotations

import re
import weakref
from collections.abc import Mapping
from functools import lru_cache
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import parsel
from lxml import etree

from crawlkit.selector._scan import Field, Key, Rows, Schema, can_scan
from crawlkit.selector._tree import page_markup, parse_html
from crawlkit.selector.unified import Selector, SelectorList, selected

if TYPE_CHECKING:
    from crawlkit.http import TextResponse

#: A callback's first pages get a tree, since learning its queries would not pay for a few.
WARM_UP = 20
#: Scanning ends for a callback once so many more of its pages have needed the tree than not.
PATIENCE = 10
# Other versions build other trees from sloppy markup.
_SAME_RULES = etree.LIBXML_VERSION[:2] == (2, 14)

_new = object.__new__
_set_root = vars(parsel.Selector)["root"].__set__


class _Habits:
    """What is known of one callback."""

    def __init__(self) -> None:
        self.pages = 0
        #: The pages that needed no tree, less those that did.
        self.lead = 0
        self.schema: Schema | None = None


@lru_cache(maxsize=256)
def _habits_of(code: object) -> _Habits:
    return _Habits()


def selector_for(response: TextResponse) -> Selector:
    """Return a selector for `response` to store, which does not keep it alive in return.

    Such a cycle would hold each page's tree, which Python cannot weigh, until a collection.
    """
    if page := _page_to_scan(response):
        selector: Selector = _scanned(page, "", 0, None)
        selector._text = response.text
    else:
        selector = Selector(response)
    selector._response = weakref.ref(response)
    return selector


def _page_to_scan(response: TextResponse) -> _Page | None:
    is_plain_html = response.selector_type == "html" and response.selector_parser == "lxml"
    if not (_SAME_RULES and is_plain_html and hasattr(response.request, "callback")):
        return None
    habits = _habits_of(getattr(response.request.callback, "__code__", None))
    habits.pages += 1
    if habits.pages <= WARM_UP or habits.lead <= -PATIENCE:
        return None
    if not can_scan(markup := page_markup(response)):
        habits.lead -= 1
        return None
    habits.lead += 1
    return _Page(habits, markup, response._base_url())


class _Page:
    """The answers for one page, and its tree once that is needed."""

    __slots__ = ("_base_url", "_elements", "_fields", "_habits", "_markup", "rows")

    def __init__(self, habits: _Habits, markup: bytes, base_url: str) -> None:
        self._habits = habits
        self._markup = markup
        self._base_url = base_url
        #: The queries that `rows` answers.
        self._fields: dict[Key, Field] = {}
        self.rows: Rows = {}
        self._elements: dict[str, list[Any]] | None = None

    def field(self, key: Key) -> Field | None:
        """Have `rows` answer this query and the callback's others. None if it takes the tree."""
        if field := self._fields.get(key):
            return field
        if self._elements is not None:
            return None
        schema = self._habits.schema or Schema({})
        if self._fields and [*schema.fields][: len(self._fields)] != [*self._fields]:
            schema = Schema(self._fields)  # Two threads have learnt at once.
        if key not in schema.fields:
            if (larger := schema.with_query(key)) is None:
                return None
            schema = self._habits.schema = larger
        self.rows = schema.scan(self._markup)
        self._fields = schema.fields
        return self._fields[key]

    def element(self, selector: str, index: int) -> Any:
        if self._elements is None:
            self._habits.lead -= 2
            root = parse_html(self._markup, self._base_url, "lxml")
            root = Selector(text="", base_url=self._base_url).root if root is None else root
            # All are looked up now, before the caller can change the tree.
            groups = [field for field in self._fields.values() if field.gives == "elements"]
            self._elements = {"": [root], **{f.selector: f.query[1](root) for f in groups}}
            self._fields = {}
        return self._elements[selector][index]


@lru_cache(maxsize=256)
def _names_in(outline: str) -> tuple[str, list[str]] | None:
    """The tag's name and its attributes', from a start tag with one quote for each value."""
    if not re.fullmatch(r'<[a-z][a-z0-9]{0,40}(?:[ \t\n]+[a-z][a-z0-9_-]{0,40}=")* ?/?', outline):
        return None
    tag, *names = re.findall(r"[\w-]+", outline)
    return (tag, names) if len(set(names)) == len(names) else None


def _scanned(page: _Page, selector: str, index: int, xpath: str | None) -> ScannedSelector:
    part = _new(ScannedSelector)
    part._place = page, selector, index
    part.type, part._expr = "html", xpath
    part._namespaces = part._response = part._text = None
    return part


class ScannedSelector(Selector):
    """A page, or one of its elements, that turns into a `Selector` when its `root` is used."""

    __slots__ = ()

    @property
    def root(self) -> Any:
        page, selector, index = self._place
        self.root = root = page.element(selector, index)
        return root

    @root.setter
    def root(self, root: Any) -> None:
        _set_root(self, root)
        self.__class__ = Selector  # type: ignore[assignment]

    def _with_tree(self) -> Selector:
        self.root = self.root
        return self

    def css(self, query: str) -> SelectorList:  # type: ignore[override]
        found = self._look_up("css", query)
        return self._with_tree().css(query) if found is None else found

    def xpath(  # type: ignore[override]
        self, query: str, namespaces: Mapping[str, str] | None = None, **kwargs: Any
    ) -> SelectorList:
        found = None if namespaces or kwargs else self._look_up("xpath", query)
        return self._with_tree().xpath(query, namespaces, **kwargs) if found is None else found

    def _look_up(self, syntax: str, query: str) -> SelectorList | None:
        page, parent, index = self._place
        field = page.field((parent, syntax, query))
        if field is None or self._namespaces is not None:
            return None
        selector, gives, (xpath, _), column = field
        if gives == "elements":
            count = len(page.rows[selector])
            return SelectorList([_scanned(page, selector, n, xpath) for n in range(count)])
        texts = page.rows[parent][index][column]
        if gives == "one text":
            texts = ["".join(texts)]
        elif gives == "one trimmed text":
            texts = [re.sub("[ \t\r\n]+", " ", "".join(texts)).strip(" ")]
        return selected(texts, "html", xpath, None)

    def table(self, css: str, *xpaths: str) -> list[Any] | None:
        """What two or more `xpaths` give on each element that `css` selects, if a scan can tell."""
        page, parent, _ = self._place
        if (elements := page.field((parent, "css", css))) is None:
            return None
        columns = []
        for xpath in xpaths:
            if (field := page.field((elements.selector, "xpath", xpath))) is None:
                return None
            columns.append(field.column)
        return list(map(itemgetter(*columns), page.rows[elements.selector]))

    def start_tag(self) -> tuple[str, dict[str, str]]:
        """The element's name and attributes, from its source if they are written plainly."""
        page, parent, index = self._place
        if field := parent and page.field((parent, "source", "")):
            source = page.rows[parent][index][field.column][0].partition(">")[0]
            if len(source) < 4096 and "&" not in source.replace("&amp;", ""):
                pieces = source.replace("&amp;", "&").split('"')
                if names := _names_in('"'.join(pieces[::2])):
                    return names[0], dict(zip(names[1], pieces[1::2], strict=True))
        return self._with_tree().root.tag, self.attrib

    @property
    def attrib(self) -> dict[str, str]:
        return self.start_tag()[1]

    def __bool__(self) -> bool:
        return True
