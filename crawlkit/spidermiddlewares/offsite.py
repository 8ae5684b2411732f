"""Drop a callback's offsite requests before they reach the scheduler."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from crawlkit.downloadermiddlewares.offsite import DomainFilter, PortWarning, URLWarning
from crawlkit.spidermiddlewares.base import LinkMiddleware, RequestStep

if TYPE_CHECKING:
    from crawlkit.basespider import Spider
    from crawlkit.http import Request, Response

__all__ = ["OffsiteMiddleware", "PortWarning", "URLWarning"]


class OffsiteMiddleware(DomainFilter, LinkMiddleware):
    """Drop each link to a host outside the spider's `allowed_domains`."""

    _never_called = ("_filter",)
    _spider: Spider | None = None

    def spider_opened(self, spider: Spider) -> None:
        self._spider = spider
        super().spider_opened(spider)

    def _links_alike_up_to(self) -> float:
        return math.inf

    def _prepare(self, response: Response) -> RequestStep:
        spider = self._spider or self.crawler.spider
        by_host = type(self).should_follow is DomainFilter.should_follow
        onsite: set[str] = set()

        def admit(request: Request) -> Request | None:
            host = request.url_parts.host
            if host in onsite:
                return request
            if by_host and self.should_follow(request, spider):
                onsite.add(host)
                return request
            if self.admits(request, spider):
                return request
            if crawler := getattr(spider, "crawler", None):
                crawler.outcomes.filter("request", "offsite", host)
            return None

        return admit
