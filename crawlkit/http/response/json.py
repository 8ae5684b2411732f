"""A response that holds JSON."""

from crawlkit.http.response.text import TextResponse


class JsonResponse(TextResponse):
    """A text response that selectors parse as JSON."""

    selector_type = "json"
