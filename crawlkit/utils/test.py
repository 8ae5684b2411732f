"""Scrapy's helper for testing one component. `crawlkit.testing` runs whole crawls."""

from __future__ import annotations

from typing import Any

from crawlkit.utils.misc import load_object


def get_crawler(
    spidercls: Any = None,
    settings_dict: Any = None,
    prevent_warnings: bool = True,
    *,
    reactor: Any = None,
) -> Any:
    """A Crawler that is ready to build components, and has not started."""
    # Loaded by name, as they stand above this layer.
    runner = load_object("crawlkit.crawler.CrawlerRunner")(settings_dict, reactor=reactor)
    crawler = runner.create_crawler(spidercls or load_object("crawlkit.utils.spider.DefaultSpider"))
    crawler._apply_settings()
    return crawler
