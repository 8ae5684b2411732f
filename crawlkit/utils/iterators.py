"""Read XML and CSV feeds one record at a time."""

from __future__ import annotations

import csv
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from lxml import etree

from crawlkit.exceptions import RequestLost
from crawlkit.http import Response, TextResponse
from crawlkit.selector import Selector
from crawlkit.selector.xmltext import mended_xml
from crawlkit.utils.python import to_unicode

logger = logging.getLogger(__name__)

Source = Response | str | bytes

_DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 50
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_NUMBER = re.compile(r"\W*\d[\d\W]*")  # Also a price, a date or a time.
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[\r\n]')


def text_of(source: Source, encoding: str | None = None) -> str:
    """Return `source` as text. `encoding` is for bytes, and for a response that is not text."""
    if isinstance(source, TextResponse):
        return source.text
    data = source.body if isinstance(source, Response) else source
    if not isinstance(data, (str, bytes)):
        raise TypeError(f"A feed must be a Response, str or bytes, not {type(data).__name__}")
    if isinstance(data, str) or encoding:
        return to_unicode(data, encoding).removeprefix("\ufeff")
    if isinstance(source, Response):
        return TextResponse(source.url, headers=source.headers, body=data).text
    return TextResponse("about:blank", body=data).text


def feed_text(source: Source, encoding: str | None = None) -> str:
    """Like `text_of`, but a blank feed, which is what a failed export leaves, is reported."""
    text = text_of(source, encoding)
    if text and not text.isspace():
        return text
    logger.warning("%s is empty", source if isinstance(source, Response) else "The feed")
    return ""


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


class UnreadableCsv(csv.Error, RequestLost):
    """Rows of a feed cannot be read. Raised through a callback, it makes the page a loss."""

    reason = "unreadable CSV"


class _Dialect(NamedTuple):
    delimiter: str
    quotechar: str
    skipinitialspace: bool = False


class _Row(NamedTuple):
    line: int
    cells: list[str]


def _rows(text: str, dialect: _Dialect) -> Iterator[_Row]:
    """Yield the rows that hold anything."""
    ran_out = False

    def lines() -> Iterator[str]:
        nonlocal ran_out
        yield from (line[0] for line in _LINE.finditer(text))
        ran_out = True

    reader = csv.reader(lines(), **dialect._asdict())
    line = 1
    try:
        for cells in reader:
            if ran_out:
                raise csv.Error(f"a field opens with {dialect.quotechar} and is never closed")
            if any(map(str.strip, cells)):
                yield _Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise UnreadableCsv(f"Cannot read the CSV row at line {line}: {error}") from None


def _sample(text: str, dialect: _Dialect) -> list[list[str]]:
    sample: list[list[str]] = []
    with suppress(csv.Error):  # The reading proper reports it, after the rows before it.
        sample.extend(row.cells for row in islice(_rows(text, dialect), _SAMPLE_ROWS))
    return sample


def _is_title(cells: list[str]) -> bool:
    return not any(map(str.strip, cells[1:]))


def _titles(sample: list[list[str]]) -> int:
    """Count the rows of one cell that stand above a table of several columns."""
    count = next((index for index, cells in enumerate(sample) if not _is_title(cells)), 0)
    below = sample[count:]
    is_table = len(below) > 1 and 2 * sum(map(_is_title, below)) < len(below)
    return count if is_table else 0


def _find_dialect(text: str, quotechar: str) -> _Dialect:
    """Choose the delimiter that gives the most rows of the header's width. Commas win ties."""
    best, best_fit = _Dialect(",", quotechar), 0
    for delimiter in _DELIMITERS:
        dialect = _Dialect(delimiter, quotechar)
        sample = _sample(text, dialect)
        table = sample[_titles(sample) :]
        if not table or len(table[0]) == 1:
            continue
        fit = sum(len(cells) == len(table[0]) for cells in table)
        if fit > best_fit:
            is_spaced = all(name.startswith(" ") for name in table[0][1:])
            best, best_fit = dialect._replace(skipinitialspace=is_spaced), fit
    return best


def _unnamed(header: list[str], table: list[list[str]]) -> list[int]:
    """The columns with values that `header` leaves blank, or names like a later one."""
    filled = sorted({index for cells in table for index, cell in enumerate(cells) if cell.strip()})
    names = {index: header[index].strip() for index in filled if index < len(header)}
    last = {name: index for index, name in names.items() if name}
    return [index for index, name in names.items() if last.get(name) != index]


def _has_numbers(cells: list[str]) -> bool:
    return any(map(_NUMBER.fullmatch, cells))


def _read_header(rows: Iterator[_Row], sample: list[list[str]]) -> list[str]:
    """Take the header from `rows`, passing over titles and a row that only groups columns."""
    titles = _titles(sample)
    for title in islice(rows, titles):
        logger.info("Taking line %d for a title: %.80r", title.line, title.cells[0])
    line, header = next(rows, _Row(0, []))
    below = sample[titles + 1 :]
    unnamed = _unnamed(header, below)
    if not unnamed or (unnamed == [0] and not header[0].strip()):  # Row labels have no heading.
        return header
    if len(below) > 1 and not _unnamed(below[0], below) and not _has_numbers(below[0]):
        has_gaps = any(not header[index].strip() for index in unnamed)
        second_stands_out = all(map(_has_numbers, below[1:]))
        if has_gaps and second_stands_out:
            logger.info("Taking line %d for groups of columns: %.80r", line, header)
            return next(rows).cells
        if has_gaps or second_stands_out:
            raise UnreadableCsv(
                f"Line {line} does not name each CSV column, so the header may be the row below "
                f"it: {below[0]!r:.200}. Name the columns with `headers`"
            )
    return header


def _distinct(names: Sequence[str]) -> list[str]:
    """The last column of a name keeps it, as in Scrapy. Earlier ones get their number added."""
    distinct, taken = list(names), set(names)
    last = {name: index for index, name in enumerate(names)}
    for index, name in enumerate(names):
        if last[name] != index:
            while distinct[index] in taken:
                distinct[index] += f"_{index + 1}"
            taken.add(distinct[index])
    return distinct


def csviter(
    obj: Source,
    delimiter: str | None = None,
    headers: Sequence[str] | None = None,
    encoding: str | None = None,
    quotechar: str | None = None,
) -> Iterator[dict[str, str]]:
    """Yield each row of a CSV feed as a dict, keyed by `headers` or else by the header row.

    Without a `delimiter`, it is a comma, semicolon, tab or bar, whichever fits. Empty rows and
    titles above the header are passed over. Missing cells at the end of a row are empty. Rows with
    too many are skipped, and after the last row `csv.Error` is raised for them.
    """
    text, quotechar = feed_text(obj, encoding), quotechar or '"'
    if hint := _EXCEL_HINT.match(text):
        text, delimiter = text[hint.end() - 1 :], delimiter or hint[1]
    dialect = _Dialect(delimiter, quotechar) if delimiter else _find_dialect(text, quotechar)
    rows = _rows(text, dialect)
    headers = headers or _read_header(rows, _sample(text, dialect))
    width = len(headers)
    named_width = max((index + 1 for index, name in enumerate(headers) if name), default=0)
    keys = _distinct(headers)
    nameless = [keys[index] for index, name in enumerate(headers) if not name and keys[index]]
    too_wide = []
    for line, cells in rows:
        if any(map(str.strip, cells[width:])):
            logger.warning("ignoring row %d (length: %d, should be: %d)", line, len(cells), width)
            too_wide.append(line)
            continue
        cells += [""] * (named_width - len(cells))
        names = keys if any(cells[named_width:]) else keys[:named_width]
        row = dict(zip(names, cells, strict=False))
        for key in nameless:  # A column with no heading may be only a gap.
            if not row.get(key):
                row.pop(key, None)
        yield row
    if too_wide:
        more = f", as do {len(too_wide) - 1} more" if too_wide[1:] else ""
        raise UnreadableCsv(f"The CSV row at line {too_wide[0]} has over {width} cells{more}")
