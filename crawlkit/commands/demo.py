"""`crawlkit demo`"""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from twisted.internet.error import CannotListenError

from crawlkit import signals
from crawlkit.commands import BaseRunSpiderCommand, no_arguments
from crawlkit.exceptions import SetupError
from crawlkit.extensions.wording import counted
from crawlkit.http.urls import mask_url
from crawlkit.settings import Settings
from crawlkit.utils.reactor import global_reactor, install_reactor

SERVE_PORT = 8000
SETTINGS = {"HTTPPROXY_ENABLED": False, "LOG_LEVEL": "WARNING"}
ITEMS_SHOWN = 5
NEXT_STEPS = """
Save the items:     crawlkit demo -O teas.csv
See the log:        crawlkit demo -L INFO
Write your spider:  crawlkit startproject NAME"""


class Command(BaseRunSpiderCommand):
    standalone = True
    requires_crawler_process = False

    def syntax(self) -> str:
        return "[options]"

    def short_desc(self) -> str:
        return "Crawl a small bundled site"

    def long_desc(self) -> str:
        return "Serve a small shop on loopback, crawl it and show some items. -O saves them all."

    def add_options(self, parser: ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument("--serve", action="store_true", help="only serve the site")
        parser.add_argument(
            "--port", type=int, help=f"the site's port; 0 picks one (with --serve: {SERVE_PORT})"
        )

    def process_options(self, args: list[str], opts: Namespace) -> None:
        # The project around the working directory has no say in the demo.
        self.settings = Settings(SETTINGS)
        super().process_options(args, opts)

    def run(self, args: list[str], opts: Namespace) -> None:
        no_arguments(args)
        if opts.serve:
            print(_serve(SERVE_PORT if opts.port is None else opts.port), flush=True)
            global_reactor().run()
            return
        from crawlkit.demo.spider import TeaSpider

        process = self.crawler_process
        install_reactor(self.settings["TWISTED_REACTOR"])
        url = _serve(opts.port or 0)
        feeds = list(self.settings.getdict("FEEDS"))
        out = sys.stderr if feeds else sys.stdout  # A feed may be on standard output.
        items: list[dict[str, Any]] = []

        def keep(item: dict[str, Any]) -> None:
            items.append(item)

        crawler = process.create_crawler(TeaSpider)
        crawler.signals.connect(keep, signals.item_scraped)
        print(f"Crawling a small tea shop, served for this demo at {url}", file=out, flush=True)
        process.crawl(crawler, **{"start_urls": [url], **opts.spargs})
        process.start()
        if items:
            print(_report(items, feeds), file=out)


def _report(items: list[dict[str, Any]], feeds: list[str]) -> str:
    lines = ["", f"The spider followed the shop's links and scraped {counted(len(items), 'item')}:"]
    for item in sorted(items, key=lambda item: item["name"])[:ITEMS_SHOWN]:
        lines.append("  {name:<14} {kind:<7} {origin:<10} {price:6.2f}".format(**item))
    if len(items) > ITEMS_SHOWN:
        lines.append(f"  and {len(items) - ITEMS_SHOWN} more")
    saved = ", ".join(map(mask_url, feeds))
    return "\n".join([*lines, f"\nThey are all in {saved}" if feeds else NEXT_STEPS])


def _serve(port: int) -> str:
    """Listen on loopback and return the site's URL."""
    from twisted.web.server import Site

    from crawlkit.demo.site import DemoSite

    site = Site(DemoSite())  # type: ignore[no-untyped-call]
    try:
        listener = global_reactor().listenTCP(port, site, interface="127.0.0.1")
    except (CannotListenError, OverflowError) as error:
        raise SetupError(f"{error} Choose another with --port; 0 picks a free one.") from error
    return f"http://127.0.0.1:{listener.getHost().port}/"
