"""The spider classes."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from crawlkit.basespider import Spider
from crawlkit.http import Request

if TYPE_CHECKING:
    from crawlkit.spiders.crawl import CrawlSpider, Rule
    from crawlkit.spiders.feed import CSVFeedSpider, XMLFeedSpider
    from crawlkit.spiders.sitemap import SitemapSpider

__all__ = [
    "CSVFeedSpider",
    "CrawlSpider",
    "Request",
    "Rule",
    "SitemapSpider",
    "Spider",
    "XMLFeedSpider",
]

_HOMES = {
    "CSVFeedSpider": "feed",
    "CrawlSpider": "crawl",
    "Rule": "crawl",
    "SitemapSpider": "sitemap",
    "XMLFeedSpider": "feed",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
