"""Base classes of commands. Each public module of this package is the command of that name."""

from __future__ import annotations

import logging
import os
import sys
from argparse import Action, ArgumentParser, HelpFormatter, Namespace
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crawlkit.exceptions import SetupError, UsageError
from crawlkit.utils.conf import arglist_to_dict, feed_process_params_from_cli

if TYPE_CHECKING:
    from crawlkit.crawler import CrawlerProcess
    from crawlkit.settings import Settings

ScrapyHelpFormatter = HelpFormatter
_OPTPARSE_TYPES = {"string": str, "str": str, "int": int, "float": float, "choice": str}


class ScrapyCommand:
    """A subcommand. `run` is called last, after `add_options` and `process_options`."""

    requires_project = False
    requires_crawler_process = True
    #: Whether it runs even when the project's settings do not import.
    standalone = False
    #: Whether losses in the crawls of `crawler_process`, or a stop, give the exit status.
    reports_losses = True
    default_settings: dict[str, Any] = {}
    exitcode = 0

    #: Set by the command line.
    settings: Settings = None  # type: ignore[assignment]

    @cached_property
    def crawler_process(self) -> CrawlerProcess:
        """Made before `run` if `requires_crawler_process` is set, and otherwise on first use."""
        from crawlkit.crawler.command import process_for_command

        return process_for_command(self.settings)

    def syntax(self) -> str:
        """Return the usage line, without the command's name."""
        return ""

    def short_desc(self) -> str:
        """Return one line for the list of commands."""
        return ""

    def long_desc(self) -> str:
        """Return the text that -h shows."""
        return self.short_desc()

    def help(self) -> str:
        """The command's long help."""
        return self.long_desc()

    def add_options(self, parser: ArgumentParser) -> None:
        """Add the global options. An override calls this, and then adds its own."""
        add = parser.add_argument_group("global options").add_argument
        add("--logfile", metavar="FILE", help="log to FILE instead of standard error")
        add("-L", "--loglevel", metavar="LEVEL", help="DEBUG, INFO, WARNING, ERROR or CRITICAL")
        add("--nolog", action="store_true", help="log nothing")
        add("--profile", metavar="FILE", help="save cProfile statistics in FILE")
        add("--pidfile", metavar="FILE", help="save the process id in FILE")
        add(
            "-s",
            "--set",
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="change a setting; can be repeated",
        )
        add("--pdb", action="store_true", help="open the debugger when an exception is logged")

    def _split_words(self, parser: ArgumentParser, words: list[str]) -> tuple[Namespace, list[str]]:
        """Split the words after the command's name into options and arguments."""
        joined: list[str] = []
        for word in words:
            if word.startswith("-:") and joined:  # argparse takes `-o -:csv` for two options.
                joined[-1] += f"={word}"
            else:
                joined.append(word)
        return parser.parse_known_args(joined)

    def process_options(self, args: list[str], opts: Namespace) -> None:
        """Apply the global options to `settings`."""
        # A subclass may have left the global options out.
        given = vars(opts).get
        changes: dict[str, Any] = parse_pairs("-s", given("set") or [])
        if given("logfile"):
            changes.update(LOG_ENABLED=True, LOG_FILE=opts.logfile)
        if given("loglevel"):
            changes.update(LOG_ENABLED=True, LOG_LEVEL=_log_level(opts.loglevel))
        if given("nolog"):
            changes.update(LOG_ENABLED=False)
        self.settings.setdict(changes, "cmdline")
        if given("pidfile") and self.settings["FRONTIER_WORKER"] is None:  # Not in each worker.
            _write_pid(opts.pidfile)
        if given("pdb"):
            logging.root.addHandler(_PostMortem())

    def run(self, args: list[str], opts: Namespace) -> None:
        """Do the work. Raise UsageError for bad arguments; set `exitcode` for a failure."""
        raise NotImplementedError


class BaseRunSpiderCommand(ScrapyCommand):
    """A command that takes spider arguments (`opts.spargs`) and feeds."""

    def add_options(self, parser: ArgumentParser) -> None:
        super().add_options(parser)
        add_spider_arguments_option(parser)
        parser.add_argument(
            "-o",
            "--output",
            metavar="FILE",
            action="append",
            help="add the items to FILE (- is standard output); FILE:FORMAT names the format",
        )
        parser.add_argument(
            "-O",
            "--overwrite-output",
            metavar="FILE",
            action="append",
            help="like -o, but replace the file",
        )
        parser.add_argument(
            "-t", "--output-format", metavar="FORMAT", help="the format of a FILE that names none"
        )

    def process_options(self, args: list[str], opts: Namespace) -> None:
        super().process_options(args, opts)
        opts.spargs = parse_pairs("-a", opts.spargs)
        if opts.output or opts.overwrite_output:
            feeds = feed_process_params_from_cli(
                self.settings, opts.output, opts.output_format, opts.overwrite_output
            )
            self.settings.set("FEEDS", feeds, "cmdline")


def add_spider_arguments_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-a",
        dest="spargs",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="pass an argument to the spider; can be repeated",
    )


def parse_pairs(flag: str, pairs: list[str]) -> dict[str, str]:
    try:
        return arglist_to_dict(pairs)
    except ValueError:
        raise UsageError(f"Invalid {flag} value, use {flag} NAME=VALUE", print_help=False) from None


def only_argument(args: list[str], what: str) -> str:
    """Return the one argument that a command takes."""
    refuse_unknown_options(args)
    if not args:
        raise UsageError(f"The {what} is missing.")
    if len(args) > 1:
        stray_pair = any("=" in word for word in args[1:])
        hint = " Each NAME=VALUE needs a -a or -s of its own." if stray_pair else ""
        raise UsageError(f"Give one {what}, not {len(args)}.{hint}")
    return args[0]


def no_arguments(args: list[str]) -> None:
    refuse_unknown_options(args)
    if args:
        raise UsageError(f"Unexpected argument: {args[0]}")


def refuse_unknown_options(args: list[str]) -> None:
    for word in args:
        if word.startswith("-"):
            raise UsageError(f"Unknown option: {word.partition('=')[0]}")


def _log_level(text: str) -> int | str:
    if text.isdecimal():
        return int(text)
    if not isinstance(logging.getLevelName(text.upper()), int):
        raise UsageError(f"Unknown log level {text}. Use DEBUG, INFO, WARNING, ERROR or CRITICAL.")
    return text.upper()


def _write_pid(path: str) -> None:
    try:
        Path(path).write_text(f"{os.getpid()}\n", encoding="ascii")
    except OSError as error:
        raise SetupError(f"Cannot write the --pidfile: {error}") from error


class _PostMortem(logging.Handler):
    """Open the debugger where a logged exception was raised."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[2]:
            import pdb

            print(f"{record.getMessage()}: {record.exc_info[1]!r}", file=sys.stderr)
            pdb.post_mortem(record.exc_info[2])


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
