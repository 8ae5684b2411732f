"""The base class of download handlers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import succeed

from crawlkit.utils.eras import parameters

if TYPE_CHECKING:
    from crawlkit.http import Request


def construct(cls: Any, crawler: Any) -> Any:
    """Call a handler's constructor: `(crawler)`, `(settings, crawler)`, `(settings)` or `()`."""
    names = list(parameters(cls))
    if not names:
        return cls()
    if names[0] != "settings":
        return cls(crawler)
    return cls(crawler.settings, crawler=crawler) if "crawler" in names else cls(crawler.settings)


class BaseDownloadHandler(ABC):
    """Fetches the URLs of one scheme.

    The built-in handlers return Deferreds, which a subclass may chain on, yield or await.
    """

    lazy = False
    crawler: Any = None

    def __init__(self, crawler: Any = None) -> None:
        self.crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Any) -> Any:
        handler = construct(cls, crawler)
        handler.crawler = crawler  # An older constructor may have had no way to pass it on.
        return handler

    @abstractmethod
    def download_request(self, request: Request) -> Any:
        """Give the Response to `request`."""

    def close(self) -> Any:
        """Release whatever the handler holds."""
        return succeed(None)
