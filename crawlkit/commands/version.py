"""`crawlkit version`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from crawlkit import __version__
from crawlkit.commands import ScrapyCommand
from crawlkit.utils.versions import get_versions


class Command(ScrapyCommand):
    standalone = True
    requires_crawler_process = False

    def syntax(self) -> str:
        return "[-v]"

    def short_desc(self) -> str:
        return "Print crawlkit's version"

    def add_options(self, parser: ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument(
            "-v", "--verbose", action="store_true", help="add those of Python and the libraries"
        )

    def run(self, args: list[str], opts: Namespace) -> None:
        if not opts.verbose:
            print(f"crawlkit {__version__}")
            return
        for name, version in get_versions():
            print(f"{name:<12} : {version}")
