"""Steer and watch a running job through its store, with `crawlkit job`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from crawlkit.exceptions import NotConfigured

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.extensions.steering.crawl import SteeredCrawl


class Steering:
    """Loads the rest only for a crawl that has a job."""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> SteeredCrawl:
        if not (crawler.settings["JOBDIR"] or crawler.settings["FRONTIER_URL"]):
            raise NotConfigured
        from crawlkit.extensions.steering.crawl import SteeredCrawl

        return SteeredCrawl(crawler)
