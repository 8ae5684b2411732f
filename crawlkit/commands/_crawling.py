"""What the commands that run a whole crawl share."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from crawlkit import Spider
from crawlkit.commands import BaseRunSpiderCommand
from crawlkit.exceptions import UsageError


class CrawlingCommand(BaseRunSpiderCommand):
    def add_options(self, parser: ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument(
            "--workers", type=int, default=1, metavar="N", help="share the crawl among N processes"
        )

    def parse_arguments(
        self, parser: ArgumentParser, words: list[str]
    ) -> tuple[Namespace, list[str]]:
        self._command_line = [parser.prog.split()[-1], *words]
        return super().parse_arguments(parser, words)

    def _crawl(self, spider_class: type[Spider], opts: Namespace) -> None:
        workers = getattr(opts, "workers", 1)
        if workers < 1:
            raise UsageError("--workers must be 1 or more.")
        if workers == 1:
            self.crawler_process.crawl(spider_class, **opts.spargs)
            self.crawler_process.start()
            return
        from crawlkit.workers import run_workers

        settings = self.settings.copy()
        spider_class.update_settings(settings)
        self.exitcode = run_workers(workers, settings, spider_class.name, self._command_line)
