"""A response that holds HTML."""

from copy import deepcopy

from crawlkit.http.response.text import TextResponse


class HtmlResponse(TextResponse):
    """A text response that selectors parse as HTML."""

    selector_type = "html"
    _base_scan_limit = None

    def markdown(self) -> str:
        """The page's main content as Markdown, with absolute links. Needs the `markdown` extra."""
        from crawlkit.http.markdown import to_markdown

        return to_markdown(deepcopy(self.selector.root), self._base_url())
