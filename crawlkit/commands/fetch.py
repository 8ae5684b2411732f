"""`crawlkit fetch URL`"""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import suppress

from twisted.python.failure import Failure

from crawlkit.commands import ScrapyCommand, only_argument
from crawlkit.commands._spiders import leave_project_data_alone, spider_for, starting_with
from crawlkit.exceptions import SetupError
from crawlkit.http import Headers, Request, Response
from crawlkit.spidermiddlewares.httperror import HttpError
from crawlkit.utils.spider import DefaultSpider


class Command(ScrapyCommand):
    reports_losses = False

    def syntax(self) -> str:
        return "[options] <url>"

    def short_desc(self) -> str:
        return "Download a URL as a spider would, and print it"

    def add_options(self, parser: ArgumentParser) -> None:
        super().add_options(parser)
        add_download_options(parser)
        parser.add_argument(
            "--headers", action="store_true", help="print both sides' headers, not the body"
        )

    def process_options(self, args: list[str], opts: Namespace) -> None:
        leave_project_data_alone(self.settings, "ITEM_PIPELINES")
        super().process_options(args, opts)

    def run(self, args: list[str], opts: Namespace) -> None:
        url = only_argument(args, "URL")
        process = self.crawler_process
        spider_class = spider_for(process.spider_loader, opts.spider, url) or DefaultSpider
        outcomes: list[Response | Failure] = []

        def keep(outcome: Response | Failure) -> None:
            refused = isinstance(outcome, Failure) and isinstance(outcome.value, HttpError)
            outcomes.append(outcome.value.response if refused else outcome)  # type: ignore[union-attr]

        meta = {"dont_redirect": True} if opts.no_redirect else {}
        request = Request(url, callback=keep, errback=keep, meta=meta, dont_filter=True)
        process.crawl(starting_with(spider_class, lambda spider: [request]))
        process.start()
        if not outcomes:
            raise SetupError(f"No response for {request}. The log says why.")
        if isinstance(outcomes[0], Failure):
            raise SetupError(f"No response for {request}: {outcomes[0].value!r}")
        self._print_response(outcomes[0], opts)

    def _print_response(self, response: Response, opts: Namespace) -> None:
        if opts.headers:
            assert response.request is not None
            sent = _header_lines(b">", response.request.headers)
            lines = [*sent, b">", *_header_lines(b"<", response.headers), b""]
            _write(b"\n".join(lines))
        else:
            _write(response.body)


def add_download_options(parser: ArgumentParser) -> None:
    parser.add_argument("--spider", help="use this spider, not the one that handles the URL")
    parser.add_argument("--no-redirect", action="store_true", help="do not follow redirects")


def _write(output: bytes) -> None:
    with suppress(BrokenPipeError):  # As under `| head`: the download itself went well.
        sys.stdout.buffer.write(output)


def _header_lines(prefix: bytes, headers: Headers) -> Iterator[bytes]:
    for name, values in headers.items():
        for value in values:
            yield b"%s %s: %s" % (prefix, name, value)
