"""Read where a redirect or a meta refresh leads, and whether it is one to follow."""

from __future__ import annotations

import logging
import re
import string
from typing import TYPE_CHECKING
from urllib.parse import quote_from_bytes

from frostwork import navigation

from crawlkit.http.urls import join_url, mask_url, safe_url, split_url

if TYPE_CHECKING:
    from crawlkit.http import HtmlResponse, Request, Response

logger = logging.getLogger("crawlkit.downloadermiddlewares.redirect")

#: A meta refresh counts within this many bytes of the top of a page.
REFRESH_WINDOW = 12 * 1024
#: A page that stays up this many seconds before it reloads itself is meant to be read.
READING_TIME = 10

_VISIBLE = re.compile(r"[!-~]+")
_HOST = re.compile(rb"(?:https?:)?//[\w.\x80-\xff-]+", re.IGNORECASE)


def location(request: Request, response: Response) -> str | None:
    """Where the response leads, if that is a web address."""
    value = response.headers.get(b"Location")
    if value is None:
        return None
    # Escaping the bytes as they came suits the server, whichever encoding it meant.
    # A host is left as text, to become its IDNA form.
    host = _HOST.match(value := value.strip())
    end = host.end() if host else 0
    reference = value[:end].decode(errors="replace")
    reference += quote_from_bytes(value[end:], safe=string.punctuation)
    if reference.startswith("///"):
        reference = "//" + reference.lstrip("/")
    try:
        url = join_url(request.url, reference)
    except ValueError:
        url = reference
    if not is_followable(url, response):
        return None
    _, mark, fragment = request.url.partition("#")
    return url if "#" in reference else url.partition("#")[0] + mark + fragment


def is_followable(url: str, response: Response) -> bool:
    try:
        parts = split_url(safe_url(url, "utf-8"))
        if parts.scheme in ("http", "https") and _VISIBLE.fullmatch(parts.netloc) and parts.host:
            return True
    except ValueError:
        pass
    logger.info("Not following %s to %.200r: that is no http or https URL", response, mask_url(url))
    return False


def keeps_fresh(response: HtmlResponse, delay: float) -> bool:
    """Say whether a page that refreshes to itself is for reading, rather than a waiting room."""
    if delay >= READING_TIME:
        return True
    if delay <= 1 and b"Set-Cookie" in response.headers:
        return False
    contents = response.css("meta[http-equiv]").xpath(
        "self::*[re:test(@http-equiv, 'refresh', 'i')]/@content"
    )
    return not contents.get("").strip("0123456789.;, ")  # It names no URL.


def may_refresh(body: bytes) -> bool:
    """Look for a refresh cheaply: the page's encoding and URL matter only to where it leads."""
    found = navigation(body[:REFRESH_WINDOW], "http://a/", "utf-8", base_url=False, scripting=False)
    return found.meta_refresh is not None
