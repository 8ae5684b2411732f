"""`crawlkit settings`"""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace

from crawlkit.commands import ScrapyCommand, no_arguments
from crawlkit.exceptions import UsageError
from crawlkit.settings import BaseSettings

READERS = {
    "get": "as it is",
    "getbool": "as a boolean",
    "getint": "as an integer",
    "getfloat": "as a float",
    "getlist": "as a list",
}


class Command(ScrapyCommand):
    requires_crawler_process = False

    def syntax(self) -> str:
        return "[options]"

    def short_desc(self) -> str:
        return "Print the value of a setting"

    def add_options(self, parser: ArgumentParser) -> None:
        super().add_options(parser)
        for reader, how in READERS.items():
            parser.add_argument(f"--{reader}", metavar="SETTING", help=f"print SETTING {how}")

    def run(self, args: list[str], opts: Namespace) -> None:
        no_arguments(args)
        asked = [(reader, name) for reader in READERS if (name := getattr(opts, reader))]
        if not asked:
            raise UsageError("Name a setting, as in --get BOT_NAME.")
        for reader, name in asked:
            value = getattr(self.settings, reader)(name)
            nested = isinstance(value, BaseSettings)
            print(json.dumps(value.copy_to_dict(), default=str) if nested else value)
