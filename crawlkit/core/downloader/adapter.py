"""Let the engine drive a DOWNLOADER that has only Scrapy's interface."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred, maybeDeferred

from crawlkit.core.downloader import Downloader
from crawlkit.utils.defer import as_deferred
from crawlkit.utils.eras import spider_optional

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.http import Request
    from crawlkit.middleware.hooks import HookWrapper


def adapt_downloader(downloader: Any, crawler: Crawler) -> Downloader | DownloaderAdapter:
    """`downloader` itself if its `fetch` is crawlkit's, and otherwise an adapter."""
    if isinstance(downloader, Downloader) and type(downloader).fetch is Downloader.fetch:
        return downloader
    return DownloaderAdapter(downloader, crawler)


class DownloaderAdapter:
    """Needs `fetch`, in either era's style, and `needs_backout`. Uses the rest if it is there."""

    def __init__(self, downloader: Any, crawler: Crawler) -> None:
        self.needs_backout: Callable[[], bool] = downloader.needs_backout
        self.on_room: Callable[[str], None] = lambda key: None
        self._downloader = downloader
        self._crawler = crawler
        self._fetch = spider_optional(downloader.fetch, 1)
        self._fetches: dict[Deferred[Any], Request] = {}
        self._is_ours = isinstance(downloader, Downloader)
        if self._is_ours:
            downloader.on_room = lambda key: self.on_room(key)

    def fetch(self, request: Request, spider: Any) -> Deferred[Any]:
        def ended(result: Any) -> Any:
            del self._fetches[outcome]
            return result

        reactor = self._crawler.reactor
        outcome = maybeDeferred(lambda: as_deferred(self._fetch(request, spider), reactor))
        self._fetches[outcome] = request
        return outcome.addBoth(ended)

    @property
    def active(self) -> set[Request]:
        return set(self._fetches.values())

    def is_idle(self) -> bool:
        return not self._fetches

    def spare_capacity(self) -> int:
        return int(self._downloader.spare_capacity()) if self._is_ours else 1

    def waiting(self) -> set[Request]:
        return set(self._downloader.waiting() if self._is_ours else ())

    def cancel(self, requests: set[Request]) -> None:
        if self._is_ours:
            self._downloader.cancel(requests)
        for outcome, request in list(self._fetches.items()):
            if request in requests:
                outcome.cancel()

    def wrap_hooks(self, wrap: HookWrapper) -> None:
        if self._is_ours:
            self._downloader.wrap_hooks(wrap)
