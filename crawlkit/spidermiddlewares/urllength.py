"""Drop requests for very long URLs, which usually come from a crawler trap."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from crawlkit.exceptions import NotConfigured
from crawlkit.http.urls import mask_url
from crawlkit.spidermiddlewares.base import LinkMiddleware, RequestStep

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.http import Request, Response
    from crawlkit.settings import BaseSettings

logger = logging.getLogger(__name__)


class UrlLengthMiddleware(LinkMiddleware):
    """Drop each link that is longer than URLLENGTH_LIMIT. A start request is no trap."""

    _never_called = ("_filter",)

    def __init__(self, maxlength: int) -> None:
        self.maxlength = maxlength

    @classmethod
    def from_settings(cls, settings: BaseSettings) -> Self:
        if not (limit := settings.getint("URLLENGTH_LIMIT")):
            raise NotConfigured("URLLENGTH_LIMIT is 0")
        return cls(limit)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        middleware = cls.from_settings(crawler.settings)
        middleware.crawler = crawler
        return middleware

    def _prepare(self, response: Response) -> RequestStep:
        return self._admit

    def _admit(self, request: Request) -> Request | None:
        if len(request.url) <= self.maxlength:
            return request
        logger.info(
            "Ignoring link (url length > %(maxlength)d): %(url)s (see URLLENGTH_LIMIT)",
            {"maxlength": self.maxlength, "url": mask_url(request.url)},
            extra={"spider": self.crawler.spider},
        )
        self.crawler.stats.inc_value("urllength/request_ignored_count")
        self.crawler.outcomes.filter("request", "URL length")
        return None

    def _links_alike_up_to(self) -> float:
        return self.maxlength
