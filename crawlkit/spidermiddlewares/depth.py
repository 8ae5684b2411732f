"""Track how many links separate each request from a start request."""

from __future__ import annotations

import logging
import math
from typing import TYPE_CHECKING

from crawlkit.http.urls import mask_url
from crawlkit.spidermiddlewares.base import LinkMiddleware, RequestStep
from crawlkit.utils.eras import spider_optional

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.basespider import Spider
    from crawlkit.crawler import Crawler
    from crawlkit.http import Request, Response
    from crawlkit.statscollectors import StatsCollector

logger = logging.getLogger(__name__)


class DepthMiddleware(LinkMiddleware):
    """Set `meta["depth"]`, and apply DEPTH_LIMIT and DEPTH_PRIORITY by it."""

    _never_called = ("_filter",)

    def __init__(
        self, maxdepth: int, stats: StatsCollector, verbose_stats: bool = False, prio: int = 1
    ) -> None:
        self.maxdepth = maxdepth
        self.stats = stats
        self.verbose_stats = verbose_stats
        self.prio = prio
        self._deepest = -1
        self._explained = False
        self._begin_output = spider_optional(self._init_depth, 1)  # type: ignore[method-assign]

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        settings = crawler.settings
        middleware = cls(
            settings.getint("DEPTH_LIMIT"),
            crawler.stats,
            settings.getbool("DEPTH_STATS_VERBOSE"),
            settings.getint("DEPTH_PRIORITY"),
        )
        middleware.crawler = crawler
        return middleware

    def _init_depth(self, response: Response, spider: Spider | None = None) -> None:
        meta = response.meta
        if "depth" not in meta:
            meta["depth"] = 0
            if self.verbose_stats:
                self.stats.inc_value("request_depth_count/0")

    def _links_alike_up_to(self) -> float:
        return 0 if self.verbose_stats else math.inf

    def _prepare(self, response: Response) -> RequestStep:
        parent_meta = response.meta

        def descend(request: Request) -> Request | None:
            meta = request.meta
            # Read for each link: callbacks rewrite it between yields to restart the count.
            depth = parent_meta.get("depth", 0) + 1
            if meta and meta.pop("depth_reset", False):
                depth = 0
            meta["depth"] = depth
            if self.prio:
                request.priority -= depth * self.prio
            if self.maxdepth and depth > self.maxdepth:
                self._note_too_deep(request)
                return None
            if self.verbose_stats:
                self.stats.inc_value(f"request_depth_count/{depth}")
            if depth > self._deepest:
                self._deepest = depth
                self.stats.max_value("request_depth_max", depth)
            return request

        return descend

    def _note_too_deep(self, request: Request) -> None:
        self.stats.inc_value("depth/request_ignored_count")
        if crawler := getattr(self, "crawler", None):
            crawler.outcomes.filter("request", "depth")
        if not self._explained:
            self._explained = True
            logger.debug(
                "Ignoring link (depth > %(maxdepth)d): %(requrl)s (see DEPTH_LIMIT; "
                "further links are only counted)",
                {"maxdepth": self.maxdepth, "requrl": mask_url(request.url)},
                extra={"spider": crawler and crawler.spider},
            )
