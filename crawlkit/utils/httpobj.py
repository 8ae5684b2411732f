"""Parse the URL of a request or response once."""

from __future__ import annotations

from typing import TYPE_CHECKING
from urllib.parse import ParseResult, urlparse

if TYPE_CHECKING:
    from crawlkit.http import Request, Response


def urlparse_cached(request_or_response: Request | Response) -> ParseResult:
    """`urlparse` of the object's URL, kept on the object."""
    url = request_or_response.url
    attributes = vars(request_or_response)
    parsed: tuple[str, ParseResult] | None = attributes.get("_parsed_url")
    if parsed is None or parsed[0] != url:
        parsed = attributes["_parsed_url"] = url, urlparse(url)
    return parsed[1]
