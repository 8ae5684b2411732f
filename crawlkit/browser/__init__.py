"""Render pages in Chromium, for requests with `meta["browser"]`.

The browser has no network of its own. Whatever it asks for is downloaded by the crawl and handed
back, so the crawl's rules on certificates, proxies, addresses and sizes hold for it unchanged.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from crawlkit.exceptions import DownloadFailedError
from crawlkit.http import Headers, HtmlResponse, Request, Response
from crawlkit.responsetypes import responsetypes


class BrowserError(DownloadFailedError):
    """The browser or its driver crashed or would not start. The request is retried."""


class BrowserScriptError(Exception):
    """The request's `script` threw, or its `wait_for` is no selector. It is not retried."""


class BrowserActionError(BrowserScriptError):
    """One of the request's `actions` could not be done. It is not retried."""


class BrowserResponse(HtmlResponse):
    """A rendered page, with the PNG `screenshot` and the `script_result` that were asked for."""

    attributes = (*HtmlResponse.attributes, "screenshot", "script_result", "exchanges")

    def __init__(
        self,
        *args: Any,
        screenshot: bytes | None = None,
        script_result: Any = None,
        exchanges: Iterable[dict[str, Any]] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.screenshot: bytes | Any = screenshot  # It is None only if none was asked for.
        self.script_result = script_result
        #: `captured` as plain data, which is all that the HTTP cache stores.
        self.exchanges = list(exchanges)

    @cached_property
    def captured(self) -> list[Response]:
        """The replies whose URL matched `capture`, in the order in which the page asked."""
        return [_as_response(**exchange) for exchange in self.exchanges]


def as_exchange(request: Request, response: Response) -> dict[str, Any]:
    # Cookies reach the jar through the browser.
    names = (name for name in response.headers if name != b"Set-Cookie")
    return {
        "url": request.url,
        "method": request.method,
        "sent": request.body,
        "status": response.status,
        "fields": {name: response.headers.getlist(name) for name in names},
        "body": response.body,
    }


def _as_response(
    url: str, method: str, sent: bytes, status: int, fields: dict[bytes, list[bytes]], body: bytes
) -> Response:
    headers, request = Headers(fields), Request(url, method=method, body=sent)
    cls = responsetypes.from_args(headers=headers, url=url, body=body)
    response: Response = cls(url, status=status, headers=headers, body=body, request=request)
    return response
