"""Render pages in Chromium, for requests with `meta["browser"]`.

The browser has no network of its own. Whatever it asks for is downloaded by the crawl and handed
back, so the crawl's rules on certificates, proxies, addresses and sizes hold for it unchanged.
"""

from __future__ import annotations

from typing import Any

from crawlkit.exceptions import DownloadFailedError
from crawlkit.http import HtmlResponse


class BrowserError(DownloadFailedError):
    """The browser or its driver crashed or would not start. The request is retried."""


class BrowserScriptError(Exception):
    """The request's `script` threw, or its `wait_for` is no selector. It is not retried."""


class BrowserResponse(HtmlResponse):
    """A rendered page, with the PNG `screenshot` and the `script_result` that were asked for."""

    attributes = (*HtmlResponse.attributes, "screenshot", "script_result")

    def __init__(
        self, *args: Any, screenshot: bytes | None = None, script_result: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.screenshot = screenshot
        self.script_result = script_result
