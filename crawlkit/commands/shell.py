"""`crawlkit shell [URL]`"""

from __future__ import annotations

import threading
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from crawlkit import Spider, signals
from crawlkit.commands import ScrapyCommand, only_argument
from crawlkit.commands._spiders import (
    leave_project_data_alone,
    load_spider,
    spider_for,
    starting_with,
)
from crawlkit.commands.fetch import add_download_options
from crawlkit.exceptions import DontCloseSpider, SetupError
from crawlkit.shell import Shell
from crawlkit.utils.spider import DefaultSpider
from crawlkit.utils.url import guess_scheme

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler


class Command(ScrapyCommand):
    reports_losses = False
    default_settings = {"LOGSTATS_INTERVAL": 0, "STATS_DUMP": False}

    def syntax(self) -> str:
        return "[options] [url or file]"

    def short_desc(self) -> str:
        return "Try selectors on a page in an interactive console"

    def add_options(self, parser: ArgumentParser) -> None:
        super().add_options(parser)
        add_download_options(parser)
        parser.add_argument("-c", dest="code", help="print the value of this expression and exit")

    def process_options(self, args: list[str], opts: Namespace) -> None:
        leave_project_data_alone(self.settings, "ITEM_PIPELINES")
        super().process_options(args, opts)

    def update_vars(self, vars: dict[str, Any]) -> None:
        """Override this to add names to the console."""

    def run(self, args: list[str], opts: Namespace) -> None:
        url = guess_scheme(only_argument(args, "URL or file")) if args else None
        loader = self.crawler_process.spider_loader
        if url:
            spider_class = spider_for(loader, opts.spider, url)
        else:
            spider_class = load_spider(loader, opts.spider) if opts.spider else None
        with self._idle_crawl(spider_class or DefaultSpider) as crawler:
            Shell(crawler, self.update_vars, opts.code).start(url, redirect=not opts.no_redirect)

    @contextmanager
    def _idle_crawl(self, spider_class: type[Spider]) -> Iterator[Crawler]:
        """Keep a crawl with no requests open in another thread."""
        process = self.crawler_process
        crawler = process.create_crawler(starting_with(spider_class, lambda spider: ()))
        settled = threading.Event()

        def stay_open() -> None:
            settled.set()
            raise DontCloseSpider

        def run_reactor() -> None:
            with suppress(SystemExit):
                process.start(install_signal_handlers=False)
            settled.set()

        crawler.signals.connect(stay_open, signals.spider_idle)
        process.crawl(crawler)
        thread = threading.Thread(target=run_reactor, daemon=True)
        thread.start()
        settled.wait()
        if process.failed:
            raise SetupError("The crawl behind the shell did not start. The log says why.")
        try:
            yield crawler
        finally:
            crawler.reactor.callFromThread(process.stop)
            thread.join()
