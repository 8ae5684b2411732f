"""The argument parser that commands are given."""

from __future__ import annotations

from argparse import Action, ArgumentParser
from collections.abc import Iterable
from typing import Any

_OPTPARSE_TYPES = {"string": str, "str": str, "int": int, "float": float, "choice": str}


class CommandParser(ArgumentParser):
    def __init__(self, name: str, syntax: str, description: str | None) -> None:
        super().__init__(
            prog=f"crawlkit {name}",
            usage=f"%(prog)s {syntax.replace('%', '%%')}",
            description=description,
            conflict_handler="resolve",
        )

    def add_option(self, *flags: str, **options: Any) -> Action:
        """Take an option as optparse did, which commands used until Scrapy 2.6."""
        if "type" in options:
            options["type"] = _OPTPARSE_TYPES.get(options["type"], options["type"])
        if options.get("help"):
            escaped = options["help"].replace("%", "%%")
            options["help"] = escaped.replace("%%default", "%(default)s")
        return self.add_argument(*flags, **options)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a sentence, led by a space, that suggests the nearest choice, or ""."""
    from difflib import get_close_matches

    return "".join(f" Did you mean {near}?" for near in get_close_matches(word, list(choices), n=1))
