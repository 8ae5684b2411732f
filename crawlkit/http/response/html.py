"""A response that holds HTML."""

from crawlkit.http.response.text import TextResponse


class HtmlResponse(TextResponse):
    """A text response that selectors parse as HTML."""

    selector_type = "html"
    _base_scan_limit = None
