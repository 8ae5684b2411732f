"""A response that holds XML."""

from crawlkit.http.response.text import TextResponse


class XmlResponse(TextResponse):
    """A text response that selectors parse as XML."""

    selector_type = "xml"
