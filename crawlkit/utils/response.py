"""Read, restore and show responses."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from html import escape
from pathlib import Path
from typing import Any

from crawlkit.http import HtmlResponse, Response, TextResponse
from crawlkit.panics import catch_panics
from crawlkit.responsetypes import responsetypes
from crawlkit.utils.misc import load_object

_DOCTYPE = re.compile(r"(?:\s*<!doctype[^>]*>)?", re.IGNORECASE)


def get_base_url(response: TextResponse) -> str:
    """The URL that relative links start from: the page's own, or that of its `<base>`."""
    return response._base_url()


@catch_panics
def get_meta_refresh(
    response: TextResponse, ignore_tags: Iterable[str] = ("script", "noscript")
) -> tuple[float, str] | tuple[None, None]:
    """The delay and URL of the page's `<meta http-equiv="refresh">`, or two Nones."""
    from w3lib.html import get_meta_refresh

    try:
        return get_meta_refresh(response.body, response.url, response.encoding, ignore_tags)
    except ValueError:  # Before 2.6, which needs Python 3.11, w3lib raises for a malformed URL.
        return None, None


def response_from_dict(d: dict[str, Any]) -> Response:
    """The response that `Response.to_dict` described."""
    if "_class" not in d:
        guess = responsetypes.from_args(d.get("headers"), d["url"], body=d.get("body"))
        return guess.from_dict(d)
    cls = load_object(d["_class"])
    if not (isinstance(cls, type) and issubclass(cls, Response)):
        raise TypeError(f"{d['_class']} is not a Response class")
    return cls.from_dict(d)


def response_status_message(status: bytes | float | str) -> str:
    """A status with its reason phrase, such as `404 Not Found`."""
    from twisted.web.http import RESPONSES

    code = int(status)
    return f"{code} {RESPONSES.get(code, b'Unknown Status').decode()}"


def response_httprepr(response: Response) -> bytes:
    """Roughly the bytes that were received for the response."""
    status = response_status_message(response.status).removesuffix("Unknown Status")
    lines = [f"HTTP/1.1 {status}".encode()]
    if headers := response.headers.to_string():
        lines.append(headers)
    return b"\r\n".join([*lines, b"", response.body])


def _standalone_html(response: HtmlResponse) -> bytes:
    """The page as a file that needs no URL or headers to find its links and its encoding."""
    base = f'<base href="{escape(get_base_url(response))}">'
    page = _DOCTYPE.sub(lambda doctype: doctype[0] + base, response.text, count=1)
    return page.encode("ascii" if page.isascii() else "utf-8-sig")


def open_in_browser(response: Response, _openfunc: Callable[[str], Any] | None = None) -> Any:
    """Save the body in a temporary file and show it, as the spider got it, in a web browser."""
    import webbrowser
    from mimetypes import guess_extension
    from tempfile import NamedTemporaryFile

    body, suffix = response.body, None
    if isinstance(response, HtmlResponse):
        body, suffix = _standalone_html(response), ".html"
    elif isinstance(response, TextResponse):
        suffix = ".txt"
    elif content_type := response.headers.get("Content-Type"):
        suffix = guess_extension(content_type.decode("latin-1").partition(";")[0].strip())
    if suffix is None:
        raise TypeError(f"Unsupported response type: {type(response).__name__}")
    with NamedTemporaryFile(suffix=suffix, delete=False) as file:
        file.write(body)
    return (_openfunc or webbrowser.open)(Path(file.name).as_uri())
