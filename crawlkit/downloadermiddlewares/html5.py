"""Have selectors work on the tree that a browser builds."""

from __future__ import annotations

from typing import TYPE_CHECKING

from crawlkit.exceptions import NotConfigured, SetupError
from crawlkit.http import HtmlResponse
from crawlkit.utils.misc import require

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.http import Request, Response
    from crawlkit.spiders import Spider


class Html5Middleware:
    """With `SELECTOR_PARSER = "html5"`, tell each HTML response to use that parser."""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        parser = crawler.settings["SELECTOR_PARSER"]
        if parser in (None, "lxml"):
            raise NotConfigured('SELECTOR_PARSER is not "html5"')
        if parser != "html5":
            raise SetupError(f'SELECTOR_PARSER must be "lxml" or "html5", not {parser!r}')
        require("selectolax.lexbor", 'SELECTOR_PARSER = "html5"')
        return cls()

    def process_response(
        self, request: Request, response: Response, spider: Spider | None = None
    ) -> Response:
        if isinstance(response, HtmlResponse):
            response.selector_parser = "html5"
            response._cached_selector = None  # An earlier middleware may have queried it.
        return response
