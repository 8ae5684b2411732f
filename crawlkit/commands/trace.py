"""`crawlkit trace URL`"""

from __future__ import annotations

import io
import json
import logging
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import Any

from crawlkit import signals
from crawlkit.commands import (
    ScrapyCommand,
    add_spider_arguments_option,
    only_argument,
    parse_pairs,
)
from crawlkit.commands._spiders import leave_project_data_alone, spider_for, starting_with
from crawlkit.crawler import Crawler
from crawlkit.exceptions import IgnoreRequest, SetupError
from crawlkit.extensions.masking import Secrets, printable
from crawlkit.extensions.trace import Trace
from crawlkit.extensions.trace.records import FORMAT_VERSION, Leg, scrubbed
from crawlkit.extensions.trace.text import render
from crawlkit.extensions.trace.tracer import Tracer
from crawlkit.extensions.wording import counted, from_users_code
from crawlkit.http import Request, Response
from crawlkit.link import Link
from crawlkit.settings import default_settings
from crawlkit.spiders import CrawlSpider, Spider
from crawlkit.utils.log import get_scrapy_root_handler
from crawlkit.utils.spider import DefaultSpider

#: After this many, a middleware that keeps asking for other requests is taken to be in a loop.
MAX_REQUESTS = 50


class Command(ScrapyCommand):
    reports_losses = False

    def syntax(self) -> str:
        return "[options] <url>"

    def short_desc(self) -> str:
        return "Fetch one page and show every hook that it passes"

    def long_desc(self) -> str:
        return (
            "Fetch one page and show each hook called on its way, through retries, redirects, the "
            "callback and the pipelines. Links are not followed, and no feed or job is touched."
        )

    def add_options(self, parser: ArgumentParser) -> None:
        super().add_options(parser)
        add_spider_arguments_option(parser)
        add = parser.add_argument
        add("--spider", help="use this spider, not the one that handles the URL")
        add("-c", "--callback", metavar="NAME", help="the spider's method that gets the response")
        add("--errback", metavar="NAME", help="the spider's method that gets a failure")
        add("--no-pipelines", action="store_true", help="keep the items out of the pipelines")
        add("--json", action="store_true", help="print JSON, for programs")

    def process_options(self, args: list[str], opts: Namespace) -> None:
        blank = ["LOG_FILE", "RECORD_FILE", *(["ITEM_PIPELINES"] if opts.no_pipelines else [])]
        leave_project_data_alone(self.settings, *blank)
        # The project's own scheduler and filter may keep a crawl's state on a server.
        own = {name: getattr(default_settings, name) for name in ("SCHEDULER", "DUPEFILTER_CLASS")}
        self.settings.setdict({**own, "LOG_LEVEL": "WARNING"}, priority=35)
        super().process_options(args, opts)

    def run(self, args: list[str], opts: Namespace) -> None:
        url = only_argument(args, "URL")
        process = self.crawler_process
        spider_class = spider_for(process.spider_loader, opts.spider, url) or _PageSpider
        for name in filter(None, (opts.callback, opts.errback)):
            if not callable(getattr(spider_class, name, None)):
                raise SetupError(f"The spider {spider_class.name} has no method {name!r}.")
        journey = _Journey(url, opts.callback, opts.errback)
        crawler = process.create_crawler(starting_with(spider_class, journey.first_request))
        crawler.signals.connect(journey.watch, signals.spider_opened)
        try:
            with redirect_stdout(sys.stderr):  # What the spider prints is no part of the trace.
                process.crawl(crawler, **parse_pairs("-a", opts.spargs))
                process.start()
        finally:  # Also after a second Ctrl-C, when the step that hangs is the news.
            legs = journey.legs()
            if legs:
                _print(spider_class.name, legs, journey.not_followed, opts.json)
        if not legs:
            raise SetupError("The request never reached the downloader. -L DEBUG may say why.")


class _PageSpider(DefaultSpider):
    def parse(self, response: Response) -> None:
        """With no spider for the URL, the way ends here."""


class _Journey:
    """Lets through one request and those that take its place, and gathers their legs."""

    def __init__(self, url: str, callback: str | None, errback: str | None) -> None:
        self.not_followed = 0
        self._url = url
        self._methods = {"callback": callback, "errback": errback}
        self._legs: list[Leg] = []
        self._tracer: Tracer | None = None
        self._awaiting_first = False
        self._admitted = 0

    def first_request(self, spider: Spider) -> Iterator[Request]:
        request = _as_the_spider_would(spider, self._url)
        for role, name in self._methods.items():
            if name:
                setattr(request, role, getattr(spider, name))
        self._awaiting_first = True
        yield request

    def watch(self, sender: Crawler) -> None:
        connections = sender.signals
        if sender.get_extension(Trace):
            connections.disconnect_all(signals.trace_requested)
        self._tracer = Tracer(sender, self._legs.append)
        connections.connect(self._admit, signals.request_scheduled)
        # Its receivers would feed the crawl from a queue, or keep it open.
        connections.connect(
            lambda: connections.disconnect_all(signals.spider_idle), signals.engine_started
        )
        if handler := get_scrapy_root_handler():
            handler.setFormatter(_SafeFormatter(handler.formatter, self._tracer.secrets))

    def _admit(self, request: Request) -> None:
        assert self._tracer is not None
        if not (self._awaiting_first or self._tracer.is_successor(request)):
            self.not_followed += 1
            raise IgnoreRequest("a trace fetches one page")
        self._awaiting_first = False
        self._admitted += 1
        if self._admitted > MAX_REQUESTS:
            logging.getLogger(__name__).warning("Gave up after %d requests", MAX_REQUESTS)
            raise IgnoreRequest("too many requests for one page")
        request.meta["trace"] = True

    def legs(self) -> list[Leg]:
        if self._tracer is None:
            return []
        self._tracer.close()
        legs: list[Leg] = scrubbed(self._legs, self._tracer.secrets)
        return legs


def _as_the_spider_would(spider: Spider, url: str) -> Request:
    """The spider's start is not run for this, since it may take work from a queue."""
    if url in getattr(spider, "start_urls", ()):
        return spider.make_requests_from_url(url)
    if isinstance(spider, CrawlSpider):
        for index, rule in enumerate(spider._rules):
            if rule.link_extractor.matches(url):
                return spider._build_request(index, Link(url))
    return Request(url)


class _SafeFormatter(logging.Formatter):
    """Holds the log beside a trace to the trace's own rules."""

    def __init__(self, inner: logging.Formatter | None, secrets: Secrets) -> None:
        super().__init__()
        self._inner = inner or logging.Formatter()
        self._secrets = secrets

    def format(self, record: logging.LogRecord) -> str:
        if record.exc_info and record.exc_info[1]:  # Tracing adds two frames for each hook.
            kind, error, frames = record.exc_info
            record.exc_info = (kind, error, from_users_code(frames))
        lines = self._secrets.mask(self._inner.format(record)).split("\n")
        return "\n".join(map(printable, lines))


def _print(spider_name: str, legs: list[Leg], not_followed: int, as_json: bool) -> None:
    if as_json:
        report: dict[str, Any] = {"version": FORMAT_VERSION, "spider": spider_name}
        report |= {"legs": [asdict(leg) for leg in legs], "not_followed": not_followed}
        print(json.dumps(report, indent=2, default=str))
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    print("\n\n".join(map(render, legs)))
    if not_followed:
        print(f"=> {counted(not_followed, 'request')} for the scheduler, not followed")
