"""What the commands that run a whole crawl share."""

from __future__ import annotations

import logging
import sys
from argparse import ArgumentParser, Namespace

from crawlkit import Spider, signals
from crawlkit.commands import BaseRunSpiderCommand
from crawlkit.crawler import Crawler
from crawlkit.exceptions import UsageError
from crawlkit.utils.job import writes_feeds

logger = logging.getLogger(__name__)


class CrawlingCommand(BaseRunSpiderCommand):
    def add_options(self, parser: ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument(
            "--workers", type=int, default=1, metavar="N", help="share the crawl among N processes"
        )
        parser.add_argument("--report", metavar="FILE", help="keep a report in this HTML file")

    def process_options(self, args: list[str], opts: Namespace) -> None:
        super().process_options(args, opts)
        if getattr(opts, "report", None):
            self.settings.set("REPORT_FILE", opts.report, "cmdline")

    def _split_words(self, parser: ArgumentParser, words: list[str]) -> tuple[Namespace, list[str]]:
        self._command_line = [parser.prog.split()[-1], *words]
        return super()._split_words(parser, words)

    def _crawl(self, spider_class: type[Spider], opts: Namespace) -> None:
        workers = getattr(opts, "workers", 1)
        if workers < 1:
            raise UsageError("--workers must be 1 or more.")
        if workers > 1 and sys.platform == "win32":
            raise UsageError(
                "--workers does not run on Windows. Leave it out, or start the command several "
                "times with one FRONTIER_URL."
            )
        if workers == 1:
            crawler = self.crawler_process.create_crawler(spider_class)
            if (opts.output or opts.overwrite_output) and writes_feeds(self.settings):
                crawler.signals.connect(_warn_if_nothing_exports, signals.engine_started)
            if self.settings["FRONTIER_WORKER"] is not None:
                from crawlkit.pipelines.sharing import watch_file_writers

                watch_file_writers(crawler)
            self.crawler_process.crawl(crawler, **opts.spargs)
            self.crawler_process.start()
            return
        from crawlkit.workers import run_workers

        settings = self.settings.copy()
        spider_class.update_settings(settings)
        name, arguments = spider_class.name, {**vars(spider_class), **opts.spargs}
        self.exitcode = run_workers(workers, settings, name, self._command_line, arguments)


def _warn_if_nothing_exports(sender: Crawler) -> None:
    from crawlkit.extensions.feedexport import FeedExporter

    if sender.get_extension(FeedExporter) is None:
        logger.warning("-o and -O write nothing: the FeedExporter extension is not enabled.")
