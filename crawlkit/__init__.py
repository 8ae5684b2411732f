"""A Deferred-driven web crawling framework on Twisted that runs Scrapy code of any age.

..
   PYTEST_DONT_REWRITE: `crawlkit run` imports this before pytest starts, which pytest warns of.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from crawlkit.version import __version__, version_info

if TYPE_CHECKING:
    from crawlkit.basespider import Spider
    from crawlkit.http import FormRequest, Request
    from crawlkit.item import Field, Item
    from crawlkit.library import Crawl, CrawlResult, crawl, crawl_blocking, stream
    from crawlkit.selector import Selector

__all__ = [
    "Crawl",
    "CrawlResult",
    "Field",
    "FormRequest",
    "Item",
    "Request",
    "Selector",
    "Spider",
    "__version__",
    "crawl",
    "crawl_blocking",
    "stream",
    "version_info",
]

# Imported on first use, so that a program pays only for what it touches.
_HOMES = {
    "Crawl": "library",
    "CrawlResult": "library",
    "Field": "item",
    "FormRequest": "http",
    "Item": "item",
    "Request": "http",
    "Selector": "selector",
    "Spider": "basespider",
    "crawl": "library",
    "crawl_blocking": "library",
    "stream": "library",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        globals()[name] = getattr(import_module(f"crawlkit.{_HOMES[name]}"), name)
        return globals()[name]
    # Scrapy code reaches `scrapy.exceptions`, `scrapy.http` and so on without importing them.
    try:
        return import_module(f"crawlkit.{name}")
    except ModuleNotFoundError as error:
        if error.name != f"crawlkit.{name}":
            raise
    raise AttributeError(f"module 'crawlkit' has no attribute {name!r}")
