"""`crawlkit crawl SPIDER`"""

from __future__ import annotations

from argparse import Namespace

from crawlkit.commands import only_argument
from crawlkit.commands._crawling import CrawlingCommand
from crawlkit.commands._spiders import load_spider


class Command(CrawlingCommand):
    requires_project = True

    def syntax(self) -> str:
        return "[options] <spider>"

    def short_desc(self) -> str:
        return "Run one of the project's spiders"

    def run(self, args: list[str], opts: Namespace) -> None:
        name = only_argument(args, "spider name")
        self._crawl(load_spider(self.crawler_process.spider_loader, name), opts)
