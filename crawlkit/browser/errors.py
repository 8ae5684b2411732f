"""Why a page could not be rendered."""

from crawlkit.exceptions import DownloadFailedError


class BrowserError(DownloadFailedError):
    """The browser or its driver crashed or would not start. The request is retried."""


class BrowserScriptError(Exception):
    """The request's `script` threw, or its `wait_for` is no selector. It is not retried."""
