"""The handler that projects name to get HTTP/2."""

from __future__ import annotations

from crawlkit.core.downloader.handlers.http11 import HTTP11DownloadHandler


class H2DownloadHandler(HTTP11DownloadHandler):
    """Prefers HTTP/2 whatever DOWNLOAD_HTTP2 says, and speaks HTTP/1.1 where it is not on offer."""

    _prefers_http2 = True
