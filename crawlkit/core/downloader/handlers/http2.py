"""The handler that projects name to get HTTP/2."""

from __future__ import annotations

import logging
from typing import Any

from crawlkit.core.downloader.handlers.http11 import HTTP11DownloadHandler

logger = logging.getLogger(__name__)


class H2DownloadHandler(HTTP11DownloadHandler):
    """Falls back to HTTP/1.1, as a browser does where HTTP/2 is not on offer."""

    def __init__(self, settings: Any = None, crawler: Any = None) -> None:
        super().__init__(settings, crawler)
        logger.warning("crawlkit does not speak HTTP/2: H2DownloadHandler will use HTTP/1.1")
