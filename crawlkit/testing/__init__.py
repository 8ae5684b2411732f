"""Test spiders and middlewares with no reactor and no sockets. See `docs/testing.md`."""

from crawlkit.testing.case import CrawlTestCase
from crawlkit.testing.crawl import CrawlStuck, run_crawl, start_crawl
from crawlkit.testing.parts import Output, run_callback, run_middleware
from crawlkit.testing.result import Call, CrawlRecord
from crawlkit.testing.site import Page, Refused, Replay, Reset, Timeout, UnrecordedRequest

__all__ = [
    "Call",
    "CrawlRecord",
    "CrawlStuck",
    "CrawlTestCase",
    "Output",
    "Page",
    "Refused",
    "Replay",
    "Reset",
    "Timeout",
    "UnrecordedRequest",
    "run_callback",
    "run_crawl",
    "run_middleware",
    "start_crawl",
]
