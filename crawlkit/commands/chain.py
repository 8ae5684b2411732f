"""`crawlkit chain [SPIDER]`"""

from __future__ import annotations

import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any, NamedTuple

from crawlkit.commands import (
    ScrapyCommand,
    add_spider_arguments_option,
    only_argument,
    parse_pairs,
)
from crawlkit.commands._spiders import leave_project_data_alone, load_spider
from crawlkit.crawler import Crawler
from crawlkit.extensions.wording import WIDTH
from crawlkit.middleware.components import Entry, plan_components
from crawlkit.pipelines import ItemPipelineManager
from crawlkit.settings import SETTINGS_PRIORITIES, BaseSettings
from crawlkit.utils.misc import own_path
from crawlkit.utils.spider import DefaultSpider

NAME_WIDTH = 28
MARKS_AT = NAME_WIDTH + 7
DOWN, UP = "v", "^"
_SET_BY = {
    SETTINGS_PRIORITIES["addon"]: "an add-on",
    SETTINGS_PRIORITIES["spider"]: "the spider",
    SETTINGS_PRIORITIES["cmdline"]: "-s",
}


class Column(NamedTuple):
    """One kind of hook. Of a hook with two names, a component may have either."""

    direction: str
    hooks: tuple[str, ...]
    title: str


DOWNLOADER_COLUMNS = (
    Column(DOWN, ("process_request",), "process_request: down, to the site"),
    Column(UP, ("process_response",), "process_response: up, to the spider"),
    Column(UP, ("process_exception",), "process_exception: up, to the errback"),
)
SPIDER_COLUMNS = (
    Column(UP, ("process_start", "process_start_requests"), "process_start[_requests]: up"),
    Column(DOWN, ("process_spider_input",), "process_spider_input: down, to callbacks"),
    Column(
        UP,
        ("process_spider_output", "process_spider_output_async"),
        "process_spider_output[_async]: up",
    ),
    Column(UP, ("process_spider_exception",), "process_spider_exception: up"),
)


class Command(ScrapyCommand):
    reports_losses = False

    def syntax(self) -> str:
        return "[options] [<spider>]"

    def short_desc(self) -> str:
        return "Show the middlewares in the order in which they run"

    def long_desc(self) -> str:
        return (
            "Build the downloader and spider middlewares as a crawl would, without crawling, and "
            "show their order, their hooks, the setting that each came from, and what is off."
        )

    def add_options(self, parser: ArgumentParser) -> None:
        super().add_options(parser)
        add_spider_arguments_option(parser)

    def process_options(self, args: list[str], opts: Namespace) -> None:
        leave_project_data_alone(self.settings, "LOG_FILE", "RECORD_FILE")
        self.settings.set("LOG_LEVEL", "WARNING", priority=35)
        super().process_options(args, opts)

    def run(self, args: list[str], opts: Namespace) -> None:
        spider_class: Any = DefaultSpider
        if args:
            name = only_argument(args, "spider name")
            spider_class = load_spider(self.crawler_process.spider_loader, name)
        crawler = _IdleCrawler(spider_class, self.settings, init_reactor=True)
        try:
            crawler._assemble((), parse_pairs("-a", opts.spargs))
        except Exception:
            if not crawler.failures:
                raise
            self.exitcode = 1  # The crawler has logged why.
            return
        downloader, spiders = crawler.engine.downloader.middleware, crawler.engine.scraper.spidermw
        sections = [
            _chain("Downloader middlewares", downloader, DOWNLOADER_COLUMNS, crawler.settings),
            _chain("Spider middlewares", spiders, SPIDER_COLUMNS, crawler.settings),
            _pipelines(crawler.settings),
        ]
        print("\n\n".join(filter(None, ("\n".join(section) for section in sections))))
        if not args and self.crawler_process.spider_loader.list():
            print("\nA spider's own settings may change this: run `crawlkit chain SPIDER`.")


class _IdleCrawler(Crawler):
    """Builds no pipelines, since many open their output for writing as they are made."""

    def _freeze_settings(self) -> None:
        self.settings.set("ITEM_PROCESSOR", lambda: ItemPipelineManager(), priority=100)
        super()._freeze_settings()


def _chain(
    title: str, manager: Any, columns: tuple[Column, ...], settings: BaseSettings
) -> Iterator[str]:
    for index, column in enumerate(columns):
        yield f"{'' if index else title:<{MARKS_AT}}{'| ' * index}{column.title}"
    yield _row("order", "name", " ".join("|" * len(columns)), "from")
    for entry in manager.entries:
        if entry.off is None:
            own = {name for name in manager.hooks if _has_hook(manager, entry, name)}
            marks = [each.direction if own.intersection(each.hooks) else "." for each in columns]
            yield from _entry(entry, " ".join(marks), settings)
    yield from _off(manager.entries, settings)


def _has_hook(manager: Any, entry: Entry, name: str) -> bool:
    return any(hook.owner is entry.component for hook in manager.hooks[name])


def _pipelines(settings: BaseSettings) -> Iterator[str]:
    entries = plan_components(settings, "ITEM_PIPELINES")
    if entries:
        yield "Item pipelines".ljust(MARKS_AT) + "process_item: down, to the feeds"
    for entry in entries:
        if entry.off is None:
            yield from _entry(
                entry, DOWN if hasattr(entry.factory, "process_item") else ".", settings
            )
    yield from _off(entries, settings)


def _entry(entry: Entry, marks: str, settings: BaseSettings) -> Iterator[str]:
    """A built-in goes by its class alone, and any other component by its whole path."""
    name = _name(entry)
    if len(name) > NAME_WIDTH:
        yield f"{entry.order!s:>5} {name}"
        yield _row("", "", marks, entry.source + _set_by(entry, settings))
    else:
        yield _row(entry.order, name, marks, entry.source + _set_by(entry, settings))


def _off(entries: list[Entry], settings: BaseSettings) -> Iterator[str]:
    off = [entry for entry in entries if entry.off is not None]
    if off:
        yield "Off:"
    for entry in off:
        why = str(entry.off).removeprefix("NotConfigured: ")
        if why == "NotConfigured":
            why = "it raised NotConfigured"
        elif entry.order is None:
            why += _set_by(entry, settings)
        yield from textwrap.wrap(
            _row("-" if entry.order is None else entry.order, _name(entry), "", "") + why,
            WIDTH,
            subsequent_indent=" " * MARKS_AT,
        )


def _name(entry: Entry) -> str:
    return entry.path.rpartition(".")[2] if entry.path.startswith("crawlkit.") else entry.path


def _set_by(entry: Entry, settings: BaseSettings) -> str:
    """Who set the row, if not the defaults or the project's settings."""
    rows = settings[entry.source]
    priorities = [settings.getpriority(entry.source)]
    if isinstance(rows, BaseSettings):
        priorities = [rows.getpriority(key) for key in rows if _names(key, entry)]
    who = _SET_BY.get(priorities[-1] or 0) if priorities else None
    return f", by {who}" if who else ""


def _names(key: Any, entry: Entry) -> bool:
    return key is entry.factory or (isinstance(key, str) and own_path(key) == entry.path)


def _row(order: Any, name: str, marks: str, source: str) -> str:
    return f"{order!s:>5} {name:<{NAME_WIDTH}} {f'{marks}  {source}' if marks else ''}"
