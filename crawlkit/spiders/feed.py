"""Spiders that read a feed record by record."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from crawlkit.core.output import watch_return
from crawlkit.exceptions import NotSupported, RequestLost
from crawlkit.http import Response, TextResponse
from crawlkit.selector import Selector
from crawlkit.spiders._base import SelfParsingSpider
from crawlkit.utils.iterators import csviter, text_of, xmliter, xmliter_lxml
from crawlkit.utils.misc import arg_to_iter

__all__ = ["CSVFeedSpider", "XMLFeedSpider"]

_COMMENT_OR_TAG = re.compile(r"<!--.*?(?:-->|\Z)|<([^\W\d][\w.:-]*)[^<>]*", re.DOTALL)


def _is_open(text: str, name: str) -> bool:
    """Whether `text` ends inside the last element of that local name."""
    tags = re.findall(rf"<(/?)(?:[\w.-]+:)?{re.escape(name)}(?![\w.:-])([^<>]*)", text, re.I)
    return bool(tags) and not (tags[-1][0] or tags[-1][1].endswith("/"))


def _whole_nodes(text: str, nodes: Sequence[Selector]) -> Iterator[Selector]:
    """A forgiving parser closes what a feed that breaks off left open, and so hides the loss."""
    root = next((found[1] for found in _COMMENT_OR_TAG.finditer(text) if found[1]), "")
    # HTML may leave tags open, in a page or in a server's warning before the feed.
    is_html = root.lower() in ("html", "head", "meta", "body", "p", "br", "hr")
    if is_html or not root or not _is_open(text, root.rpartition(":")[2]):
        yield from nodes
        return
    is_cut = nodes and _is_open(text, nodes[-1].xpath("local-name()").get(""))
    yield from nodes[:-1] if is_cut else nodes
    raise RequestLost(f"the feed ends before </{root}>", reason="unreadable XML")


def _require_content(response: Response) -> None:
    """A failed export leaves a blank file. A feed with no records still has a root or a header."""
    is_blank = response.body_size < 1024 and not text_of(response).strip()
    if is_blank and response.status == 200:
        raise RequestLost("the feed is blank", reason="empty feed")


class _FeedSpider(SelfParsingSpider):
    def adapt_response(self, response: Response) -> Response:
        """Override to change a response before it is read."""
        return response

    def process_results(self, response: Response, results: Iterable[Any]) -> Iterable[Any]:
        """Override to change the items and requests made from one record."""
        return results

    def _record_output(self, response: Response, result: Any) -> Iterable[Any]:
        return self.process_results(response, arg_to_iter(watch_return(result, response.request)))


class XMLFeedSpider(_FeedSpider):
    """Call `parse_node` for each `itertag` element of a feed.

    `iterator` is "iternodes", which streams, or "xml" or "html", which load the whole document
    and forgive broken markup. `namespaces` holds (prefix, URI) pairs for `itertag` and queries.
    """

    iterator = "iternodes"
    itertag = "item"
    namespaces: Sequence[tuple[str, str]] = ()

    def parse_node(self, response: Any, selector: Selector) -> Any:
        """Override to return the items and requests for one element."""
        if not hasattr(self, "parse_item"):  # Its name in the oldest spiders.
            raise NotImplementedError(f"{type(self).__name__}.parse_node is not defined")
        return self.parse_item(response, selector)

    def parse_nodes(self, response: Response, nodes: Iterable[Selector]) -> Iterator[Any]:
        """Pass each node through `parse_node` and `process_results`."""
        for node in nodes:
            yield from self._record_output(response, self.parse_node(response, node))

    def _parse(self, response: Response, **kwargs: Any) -> Any:
        response = self.adapt_response(response)
        _require_content(response)
        if self.iterator == "iternodes":
            return self.parse_nodes(response, self._iternodes(response))
        if self.iterator not in ("xml", "html"):
            raise NotSupported(
                f"Unsupported node iterator {self.iterator!r}: use 'iternodes', 'xml' or 'html'"
            )
        if not isinstance(response, TextResponse):
            raise ValueError("Response content isn't text; iterator = 'iternodes' can read it")
        document = Selector(response, type=self.iterator)
        self._register_namespaces(document)
        nodes = document.xpath(f"//{self.itertag}")
        return self.parse_nodes(response, _whole_nodes(response.text, nodes))

    def _iternodes(self, response: Response) -> Iterator[Selector]:
        prefix = self.itertag.rpartition(":")[0]
        if namespace := dict(self.namespaces).get(prefix):
            nodes = xmliter_lxml(response, self.itertag, namespace, prefix)
        else:
            nodes = xmliter(response, self.itertag)
        for node in nodes:
            self._register_namespaces(node)
            yield node

    def _register_namespaces(self, selector: Selector) -> None:
        for prefix, uri in self.namespaces:
            selector.register_namespace(prefix, uri)


class CSVFeedSpider(_FeedSpider):
    """Call `parse_row` for each row of a feed. The attributes are the arguments of `csviter`."""

    delimiter: str | None = None
    quotechar: str | None = None
    headers: list[str] | None = None

    def parse_row(self, response: Any, row: dict[str, str]) -> Any:
        """Override to return the items and requests for one row."""
        raise NotImplementedError(f"{type(self).__name__}.parse_row is not defined")

    def parse_rows(self, response: Response) -> Iterator[Any]:
        """Pass each row through `parse_row` and `process_results`."""
        for row in csviter(response, self.delimiter, self.headers, quotechar=self.quotechar):
            yield from self._record_output(response, self.parse_row(response, row))

    def _parse(self, response: Response, **kwargs: Any) -> Any:
        response = self.adapt_response(response)
        if not self.headers:
            _require_content(response)
        return self.parse_rows(response)
