"""A page as the browser had it."""

from __future__ import annotations

from typing import Any

from crawlkit.http import HtmlResponse


class BrowserResponse(HtmlResponse):
    """A rendered page, with the PNG `screenshot` and the `script_result` that were asked for."""

    attributes = (*HtmlResponse.attributes, "screenshot", "script_result")

    def __init__(
        self, *args: Any, screenshot: bytes | None = None, script_result: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.screenshot = screenshot
        self.script_result = script_result
