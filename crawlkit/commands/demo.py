"""`crawlkit demo`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from twisted.internet.error import CannotListenError

from crawlkit.commands import BaseRunSpiderCommand, no_arguments
from crawlkit.crawler import CrawlerProcess
from crawlkit.exceptions import SetupError
from crawlkit.settings import Settings
from crawlkit.utils.reactor import global_reactor, install_reactor

SERVE_PORT = 8000
SETTINGS = {"HTTPPROXY_ENABLED": False, "LOG_LEVEL": "INFO"}


class Command(BaseRunSpiderCommand):
    standalone = True
    requires_crawler_process = False

    def syntax(self) -> str:
        return "[options]"

    def short_desc(self) -> str:
        return "Crawl a small bundled site"

    def long_desc(self) -> str:
        return "Serve a small shop on loopback, crawl it and print the items, or save them with -O."

    def add_options(self, parser: ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument("--serve", action="store_true", help="only serve the site")
        parser.add_argument(
            "--port", type=int, help=f"the site's port; 0 picks one (with --serve: {SERVE_PORT})"
        )

    def process_options(self, args: list[str], opts: Namespace) -> None:
        # The project around the working directory has no say in the demo.
        self.settings = Settings(SETTINGS)
        if not opts.output and not opts.overwrite_output:
            opts.output = ["-:jsonlines"]
        super().process_options(args, opts)

    def run(self, args: list[str], opts: Namespace) -> None:
        no_arguments(args)
        if opts.serve:
            print(_serve(SERVE_PORT if opts.port is None else opts.port), flush=True)
            global_reactor().run()
            return
        from crawlkit.demo.spider import TeaSpider

        process = CrawlerProcess(self.settings)
        install_reactor(self.settings["TWISTED_REACTOR"])
        process.crawl(TeaSpider, **{"start_urls": [_serve(opts.port or 0)], **opts.spargs})
        process.start()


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
