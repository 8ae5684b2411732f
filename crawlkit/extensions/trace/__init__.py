"""Log the journey of each request that has `meta={"trace": True}`."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from crawlkit import signals

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.extensions.trace.records import Leg
    from crawlkit.http import Request

logger = logging.getLogger(__name__)


class Trace:
    """Loads nothing and observes nothing until the first request asks to be traced."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        crawler.signals.connect(self._start, signals.trace_requested)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def _start(self, request: Request) -> None:
        from crawlkit.extensions.trace.tracer import Tracer

        self._crawler.signals.disconnect(self._start, signals.trace_requested)
        Tracer(self._crawler, self._log).begin(request)

    def _log(self, leg: Leg) -> None:
        from crawlkit.extensions.trace.text import render

        logger.info("Trace:\n%s", render(leg), extra={"spider": self._crawler.spider})
