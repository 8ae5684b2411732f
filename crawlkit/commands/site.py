"""`crawlkit site URL`"""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from crawlkit.commands import only_argument
from crawlkit.commands._crawling import CrawlingCommand
from crawlkit.exceptions import SetupError, UsageError
from crawlkit.http import Request
from crawlkit.http.urls import mask_url
from crawlkit.settings import Settings
from crawlkit.utils.url import add_http_if_no_scheme

#: How the settings begin that are about a project's own items, or where its crawls keep things.
_NOT_FROM_THE_PROJECT = (
    *("CLOSESPIDER_", "DELTA_", "DEPTH_", "EXPECT_", "FEEDS", "FEED_EXPORT_FIELDS", "FEED_URI"),
    *("FRONTIER_RECRAWL", "FRONTIER_URL", "ITEM_PIPELINES", "JOBDIR", "RECORD_FILE"),
    *("SPIDER_MIDDLEWARES", "WARC_"),
)
_CHOOSE_FIELDS = ("FEED_EXPORT_FIELDS", "ITEM_PIPELINES", "SPIDER_MIDDLEWARES")


class Command(CrawlingCommand):
    default_settings = {
        "LOG_LEVEL": "WARNING",
        "SPIDER_LOADER_CLASS": "crawlkit.spiderloader.DummySpiderLoader",
    }

    def syntax(self) -> str:
        return "[options] <url>"

    def short_desc(self) -> str:
        return "Turn a site into Markdown"

    def long_desc(self) -> str:
        return (
            "Give the url, title and markdown of each page under the URL's folder. "
            "With no -o, -O or --folder they go to standard output, as JSON lines."
        )

    def add_options(self, parser: ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        patterns = {"include": "give only the pages", "exclude": "never fetch the pages"}
        for name, effect in patterns.items():
            text = f"{effect} whose URL holds REGEX; can be repeated"
            add(f"--{name}", action="append", type=_pattern, metavar="REGEX", help=text)
        add("--depth", type=int, metavar="N", help="go at most N links from the URL")
        add("--limit", type=int, metavar="N", help="stop after N pages")
        add("--browser", action="store_true", help="render each page in Chromium")
        add("--folder", metavar="DIR", help="write each page to a .md file in DIR")

    def process_options(self, args: list[str], opts: Namespace) -> None:
        defaults = Settings()
        for name in list(self.settings):
            is_projects = self.settings.getpriority(name) and not name.endswith("_BASE")
            if is_projects and name.startswith(_NOT_FROM_THE_PROJECT):
                self.settings.attributes.pop(name)
                if name in defaults:
                    self.settings.attributes[name] = defaults.attributes[name]
        super().process_options(args, opts)
        if not any(self.settings[name] for name in _CHOOSE_FIELDS):  # For a table with no rows.
            self.settings.set("FEED_EXPORT_FIELDS", ["url", "title", "markdown"], "command")
        if not (opts.folder or self.settings.getdict("FEEDS")):
            self.settings.set("FEEDS", {"stdout:": {"format": "jsonlines"}}, "cmdline")

    def run(self, args: list[str], opts: Namespace) -> None:
        from crawlkit.spiders.site import SiteSpider

        url = _web_url(only_argument(args, "URL"))
        if (opts.depth or 0) < 0 or (opts.limit is not None and opts.limit < 1):
            raise UsageError("--depth must be 0 or more, and --limit 1 or more.")
        SiteSpider.check(self.settings)
        if opts.folder:
            try:
                Path(opts.folder).expanduser().mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise SetupError(f"--folder {opts.folder} is no folder: {error.strerror}") from None
        options = {name: getattr(opts, name) for name in ("include", "exclude", "depth", "folder")}
        opts.spargs |= {"url": url, "limit": opts.limit or 0, "browser": opts.browser, **options}
        self._crawl(SiteSpider, opts)


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def _web_url(text: str) -> str:
    try:
        request = Request(add_http_if_no_scheme(text))
    except ValueError as error:
        raise UsageError(f"{mask_url(text)} is no URL: {error}") from None
    if request.url_parts.scheme not in ("http", "https") or not request.url_parts.host:
        raise UsageError(f"{mask_url(text)} is no http or https URL.")
    return request.url
