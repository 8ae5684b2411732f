"""Point out a spider that copies a whole `response.meta` into new requests."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from crawlkit.http.meta import AUTH_PROXY, DONT_CACHE, SCHEME_PROXY
from crawlkit.spidermiddlewares.base import BaseSpiderMiddleware

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.http import Request, Response

logger = logging.getLogger(__name__)


class MetaCopyDetectionMiddleware(BaseSpiderMiddleware):
    """Warn, once a crawl, about a new request that carries another download's bookkeeping."""

    _INTERNAL_KEYS = frozenset(
        {"download_latency", "retry_times", DONT_CACHE, SCHEME_PROXY, AUTH_PROXY}
        | {f"redirect_{name}" for name in ("times", "ttl", "urls", "reasons")}
    )

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._watched = set(self._INTERNAL_KEYS)
        self._watched.difference_update(crawler.settings.getlist("META_COPY_WARN_SKIP_KEYS"))

    def get_processed_request(self, request: Request, response: Response | None) -> Request | None:
        if response is not None and not self._watched.isdisjoint(request.meta):
            logger.warning(
                "%s, made from %s, has the meta keys %s, which describe an earlier download. "
                "Copy only the keys you need from response.meta, or list these in "
                "META_COPY_WARN_SKIP_KEYS.",
                request,
                response,
                sorted(self._watched.intersection(request.meta)),
                extra={"spider": self.crawler.spider},
            )
            self._watched.clear()
        return request
