"""The `crawlkit` program: pick a command, give it its settings and options, and run it."""

from __future__ import annotations

import gc
import os
import pkgutil
import sys
from argparse import Namespace
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, NoReturn

from crawlkit import __version__, commands, compat
from crawlkit.commands import CommandParser, ScrapyCommand, did_you_mean
from crawlkit.compat import conf
from crawlkit.exceptions import SetupError, UsageError
from crawlkit.settings import BaseSettings, Settings
from crawlkit.utils.conf import import_configured
from crawlkit.utils.lazytls import import_reactor_base
from crawlkit.utils.project import get_project_settings, inside_project

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

USAGE_ERROR = 2
INTERRUPTED = 130
PIPE_CLOSED = 141
ENTRY_POINT_GROUPS = ("scrapy.commands", "crawlkit.commands")


def execute(argv: list[str] | None = None, settings: Settings | None = None) -> NoReturn:
    """Run the command in `argv`, whose first word is the program's name, and exit."""
    compat.install()
    if argv is None and sys.argv[1:2] in (["crawl"], ["runspider"]):
        _import_framework()
    try:
        status = _dispatch(list(sys.argv if argv is None else argv)[1:], settings)
    except SetupError as error:
        status = _complain(str(error), status=1)
    except KeyboardInterrupt:
        status = INTERRUPTED
    except BrokenPipeError:
        from crawlkit.utils.log import reader_has_gone

        if not (reader_has_gone(1) or reader_has_gone(2)):
            raise
        status = PIPE_CLOSED
    finally:
        _flush_output()
    sys.exit(status)


def _flush_output() -> None:
    """Python flushes again at exit, and would complain then of a reader that has gone."""
    for stream in (sys.__stdout__, sys.__stderr__):
        try:
            if stream and not stream.closed:
                stream.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # type: ignore[union-attr]
        except OSError:  # Such as a full disk, which that second flush reports.
            pass


def _import_framework() -> None:
    """Import what every crawl needs and hide it from the collector: a fifth less start-up time.

    This comes before the project's code, whose unclosed files must still be collected at exit.
    """
    gc.disable()
    try:
        import_module("crawlkit.crawler")
        import_reactor_base()
        gc.freeze()
    finally:
        gc.enable()


def _dispatch(words: list[str], settings: Settings | None) -> int:
    if words == ["--version"]:
        words = ["version"]
    name = next((word for word in words if not word.startswith("-")), None)
    environment = dict(os.environ)
    if settings is None:
        settings = _project_settings(name)
    if name is None:
        _print_overview(settings)
        return 0
    command = load_command(name, settings)
    if command is None:
        hint = did_you_mean(name, command_names(settings))
        return _complain(f"Unknown command: {name}.{hint} Run `crawlkit` for the list.")
    if command.requires_project and not inside_project():
        return _complain(
            f"The {name} command needs a project, and there is no scrapy.cfg in or above this "
            "folder. `crawlkit runspider FILE` needs none; `crawlkit startproject NAME` makes one."
        )
    if command.standalone:
        os.environ.clear()
        os.environ.update(environment)
    words.remove(name)
    return _run(command, name, words, settings)


def _project_settings(command_name: str | None) -> Settings:
    try:
        settings = get_project_settings()
    except Exception:
        settings = Settings()
        command = load_command(command_name, settings) if command_name else None
        if command is None or not command.standalone:
            raise
    if editor := os.environ.get("EDITOR"):
        settings["EDITOR"] = editor
    return settings


def _run(command: ScrapyCommand, name: str, words: list[str], settings: Settings) -> int:
    settings.setdict(command.default_settings, "command")
    command.settings = conf.settings = settings
    parser = CommandParser(name, command.syntax(), command.long_desc())
    command.add_options(parser)
    options, arguments = command._split_words(parser, words)
    try:
        command.process_options(arguments, options)
        if command.requires_crawler_process:
            if settings.getbool("LOG_JSON"):  # Importing the spiders may warn, or fail.
                from crawlkit.utils.log import configure_logging

                configure_logging(settings)
            command.crawler_process  # noqa: B018 - making it sets up the log
        _call(command, arguments, options)
    except UsageError as error:
        if str(error):
            parser.error(str(error))
        if error.print_help:
            parser.print_help()
        return USAGE_ERROR
    except SetupError as error:
        from crawlkit.utils import log

        if not (log.get_scrapy_root_handler() and log.logs_json_to_stderr(settings)):
            raise
        log.logger.critical("%s", error)
        return 1
    process = vars(command).get("crawler_process")
    if command.reports_losses and command.settings.getbool("EXIT_ON_FAILURE"):
        return command.exitcode or getattr(process, "exit_status", 0)
    return command.exitcode


def _call(command: ScrapyCommand, arguments: list[str], options: Namespace) -> None:
    profile_file = getattr(options, "profile", None)
    if not profile_file:
        command.run(arguments, options)
        return
    import cProfile

    profiler = cProfile.Profile()
    try:
        profiler.runcall(command.run, arguments, options)
    finally:
        profiler.dump_stats(profile_file)


def _print_overview(settings: Settings) -> None:
    in_project = inside_project()
    project = f"active project: {settings['BOT_NAME']}" if in_project else "no active project"
    print(f"crawlkit {__version__} - {project}\n")
    print("Usage: crawlkit <command> [options] [args]\n\nAvailable commands:")
    for name in command_names(settings):
        if command := load_command(name, settings):
            note = " (needs a project)" if command.requires_project and not in_project else ""
            print(f"  {name:<13} {command.short_desc()}{note}")
    print("\nRun `crawlkit <command> -h` for a command's options.")


def _complain(message: str, status: int = USAGE_ERROR) -> int:
    print(f"crawlkit: error: {message}", file=sys.stderr)
    return status


def command_names(settings: BaseSettings) -> list[str]:
    return sorted({*_project_modules(settings), *_built_in_modules(), *_entry_points()})


def load_command(name: str, settings: BaseSettings) -> ScrapyCommand | None:
    """Return the project's command of that name, or else crawlkit's, or else a plugin's."""
    for modules in (_project_modules(settings), _built_in_modules()):
        if name in modules and (command_class := _command_in(import_module(modules[name]))):
            return command_class()
    entry_point = _entry_points().get(name)
    if entry_point is None:
        return None
    loaded = entry_point.load()
    if not _is_command(loaded):
        raise SetupError(f"The entry point of the command {name} must name a ScrapyCommand class.")
    command: ScrapyCommand = loaded()
    return command


def _built_in_modules() -> dict[str, str]:
    names = (module.name for module in pkgutil.iter_modules(commands.__path__))
    return {name: f"{commands.__name__}.{name}" for name in names if not name.startswith("_")}


def _project_modules(settings: BaseSettings) -> dict[str, str]:
    root = settings["COMMANDS_MODULE"]
    if not root:
        return {}
    folders = getattr(import_configured(root, "COMMANDS_MODULE"), "__path__", [])
    paths = [root, *(module.name for module in pkgutil.walk_packages(folders, f"{root}."))]
    return {path.rpartition(".")[2]: path for path in paths}


def _entry_points() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points  # Slow, so asked last.

    return {
        entry.name: entry for group in ENTRY_POINT_GROUPS for entry in entry_points(group=group)
    }


def _command_in(module: ModuleType) -> type[ScrapyCommand] | None:
    found = reversed([*filter(_is_command, vars(module).values())])
    return next((value for value in found if value.__module__ == module.__name__), None)


def _is_command(value: object) -> bool:
    return isinstance(value, type) and ScrapyCommand in value.__mro__


if __name__ == "__main__":
    execute()
