"""One crawl (`Crawler`), and the classes that run crawls in a program or as one."""

from crawlkit.crawler.base import Crawler
from crawlkit.crawler.process import AsyncCrawlerProcess, CrawlerProcess, CrawlerProcessBase
from crawlkit.crawler.runner import AsyncCrawlerRunner, CrawlerRunner, CrawlerRunnerBase

__all__ = [
    "AsyncCrawlerProcess",
    "AsyncCrawlerRunner",
    "Crawler",
    "CrawlerProcess",
    "CrawlerProcessBase",
    "CrawlerRunner",
    "CrawlerRunnerBase",
]
