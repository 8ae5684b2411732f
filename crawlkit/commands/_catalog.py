"""Find commands by name, importing only the one that is asked for."""

from __future__ import annotations

import pkgutil
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from crawlkit import commands
from crawlkit.commands import ScrapyCommand
from crawlkit.exceptions import SetupError
from crawlkit.settings import BaseSettings
from crawlkit.utils.conf import import_configured

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUPS = ("scrapy.commands", "crawlkit.commands")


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
