"""`crawlkit check [SPIDER...]`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from unittest import TestResult, TextTestRunner

from crawlkit import Spider
from crawlkit.commands import (
    ScrapyCommand,
    add_spider_arguments_option,
    parse_pairs,
    refuse_unknown_options,
)
from crawlkit.commands._spiders import leave_project_data_alone, load_spider, starting_with
from crawlkit.contracts import ContractsManager
from crawlkit.utils.misc import load_setting, set_environ


class Command(ScrapyCommand):
    reports_losses = False
    requires_project = True
    default_settings = {"LOG_LEVEL": "ERROR"}

    def syntax(self) -> str:
        return "[options] [spider...]"

    def short_desc(self) -> str:
        return "Check the spiders' contracts"

    def add_options(self, parser: ArgumentParser) -> None:
        super().add_options(parser)
        add_spider_arguments_option(parser)
        parser.add_argument("-l", "--list", action="store_true", help="only list the callbacks")
        parser.add_argument("-v", "--verbose", action="store_true", help="name every check")

    def process_options(self, args: list[str], opts: Namespace) -> None:
        super().process_options(args, opts)
        opts.spargs = parse_pairs("-a", opts.spargs)
        leave_project_data_alone(self.settings, "ITEM_PIPELINES")

    def run(self, args: list[str], opts: Namespace) -> None:
        refuse_unknown_options(args)
        orders = self.settings.get_component_priority_dict_with_base("SPIDER_CONTRACTS")
        manager = ContractsManager(
            load_setting(key, "SPIDER_CONTRACTS") for key in sorted(orders, key=orders.__getitem__)
        )
        with set_environ(SCRAPY_CHECK="true"):
            loader = self.crawler_process.spider_loader
            spiders = [load_spider(loader, name) for name in args or sorted(loader.list())]
            if opts.list:
                _list_callbacks(manager, spiders, opts.verbose)
            else:
                self._check(manager, spiders, opts)

    def _check(
        self, manager: ContractsManager, spiders: list[type[Spider]], opts: Namespace
    ) -> None:
        def crawl(results: TestResult) -> None:
            for spider_class in filter(manager.tested_methods_from_spidercls, spiders):
                checked = starting_with(
                    spider_class, lambda spider: filter(None, manager.from_spider(spider, results))
                )
                self.crawler_process.crawl(checked, **opts.spargs)
            try:
                self.crawler_process.start()
            except SystemExit:  # A crawl failed and has logged why. The report is still wanted.
                self.exitcode = 1

        results = TextTestRunner(verbosity=2 if opts.verbose else 1).run(crawl)  # type: ignore[arg-type]
        self.exitcode |= not results.wasSuccessful()


def _list_callbacks(manager: ContractsManager, spiders: list[type[Spider]], verbose: bool) -> None:
    for spider in spiders:
        callbacks = manager.tested_methods_from_spidercls(spider)
        if callbacks or verbose:
            print("\n  * ".join([spider.name, *callbacks]))
