"""Read scrapy.cfg, component dicts and command-line values."""

from __future__ import annotations

import configparser
import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from numbers import Real
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any

from crawlkit.exceptions import SetupError, UsageError
from crawlkit.settings import BaseSettings
from crawlkit.settings.parsing import SettingError

ENVVAR = "SCRAPY_SETTINGS_MODULE"
CONFIG_FILE = "scrapy.cfg"
logger = logging.getLogger(__name__)


class MissingModule(SetupError, ModuleNotFoundError):
    """A setting names a module that does not exist."""


def import_configured(path: str, origin: str) -> ModuleType:
    """Import the module that `origin` names. An error inside the module keeps its traceback."""
    try:
        return import_module(path)
    except ModuleNotFoundError as error:
        if not f"{path}.".startswith(f"{error.name}."):
            raise
        raise MissingModule(f"{origin} names {path}, which is not there: {error}") from None


def build_component_list(
    compdict: Mapping[Any, Any],
    custom: Mapping[Any, Any] | list[Any] | tuple[Any, ...] | None = None,
    convert: Callable[[Any], Any] = lambda key: key,
) -> list[Any]:
    """Return the keys of a component dict by order, less those set to None."""
    if isinstance(custom, list | tuple):
        return list(_converted(dict.fromkeys(custom), convert))
    orders = _converted(compdict, convert) | _converted(custom or {}, convert)
    enabled = {key: order for key, order in orders.items() if order is not None}
    for key, order in enabled.items():
        if not isinstance(order, Real):
            raise SettingError(
                f"Invalid value {order!r} for component {key}: an order is a number or None."
            )
    return sorted(enabled, key=enabled.__getitem__)


def _converted(orders: Mapping[Any, Any], convert: Callable[[Any], Any]) -> dict[Any, Any]:
    """Convert the keys. Where two become one, the higher priority wins."""
    given = BaseSettings(orders)
    merged = BaseSettings()
    for key, attribute in given.attributes.items():
        name = convert(key)
        if merged.getpriority(name) == attribute.priority:
            raise SettingError(f"Some paths in {list(orders)!r} convert to the same object.")
        merged.set(name, attribute.value, attribute.priority)
    return dict(merged)


def arglist_to_dict(arglist: Iterable[str]) -> dict[str, str]:
    """Turn ["a=1", "b=2"] into a dict. Raise ValueError for an entry with no "="."""
    return dict(argument.split("=", 1) for argument in arglist)


def closest_scrapy_cfg(path: str | os.PathLike[str] = ".") -> str:
    """Return the path of the scrapy.cfg in or above `path`, or "" if there is none."""
    start = Path(path).resolve()
    candidates = (folder / CONFIG_FILE for folder in (start, *start.parents))
    return next((str(file) for file in candidates if file.exists()), "")


def get_sources(use_closest: bool = True) -> list[str]:
    """Return the configuration files to read; later ones win."""
    user_folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    shared = [
        f"/etc/{CONFIG_FILE}",
        rf"c:\scrapy\{CONFIG_FILE}",
        os.path.join(user_folder, CONFIG_FILE),
        os.path.expanduser(f"~/.{CONFIG_FILE}"),
    ]
    return [*shared, closest_scrapy_cfg()] if use_closest else shared


def get_config(use_closest: bool = True) -> configparser.ConfigParser:
    config = configparser.ConfigParser()
    for source in get_sources(use_closest):
        try:
            config.read(source, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError) as error:
            raise SetupError(f"Cannot read {source} as an INI file in UTF-8: {error}") from None
    return config


def init_env(project: str = "default", set_syspath: bool = True) -> None:
    """Name the project's settings module in the environment and make it importable."""
    module = get_config().get("settings", project, fallback=None)
    if module:
        os.environ[ENVVAR] = module
    if set_syspath:
        add_project_to_path()


def add_project_to_path() -> None:
    root = os.path.dirname(closest_scrapy_cfg())
    if root and root not in sys.path:
        sys.path.append(root)


def feed_complete_default_values_from_settings(
    feed: Mapping[str, Any], settings: BaseSettings, uri: str | None = None
) -> dict[str, Any]:
    """Return a feed's options, with the FEED_* settings and its URI's format filled in."""
    unindented = settings["FEED_EXPORT_INDENT"] is None
    defaults = {
        "batch_item_count": settings.getint("FEED_EXPORT_BATCH_ITEM_COUNT"),
        "encoding": settings["FEED_EXPORT_ENCODING"],
        "fields": settings.getdictorlist("FEED_EXPORT_FIELDS") or None,
        "indent": None if unindented else settings.getint("FEED_EXPORT_INDENT"),
        "item_export_kwargs": {},
        "store_empty": settings.getbool("FEED_STORE_EMPTY"),
        "uri_params": settings["FEED_URI_PARAMS"],
    }
    if uri is not None:
        defaults["format"] = _suffix(uri) if _suffix(uri) in _formats(settings) else None
    return {**defaults, **feed}


def feed_process_params_from_cli(
    settings: BaseSettings,
    output: Iterable[str] | None,
    output_format: str | None = None,
    overwrite_output: Iterable[str] | None = None,
) -> dict[Any, dict[str, Any]]:
    """Return the FEEDS setting with the feeds of -o and -O added."""
    if output and overwrite_output:
        raise UsageError("Please use only one of -o/--output and -O/--overwrite-output")
    feeds = settings.getdict("FEEDS")
    for argument in overwrite_output or output or ():
        uri, options = _parse_output(argument, output_format, _formats(settings))
        if overwrite_output:
            options["overwrite"] = True
        feeds[uri] = {**feeds.get(uri, {}), **options}
    return feeds


def _formats(settings: BaseSettings) -> list[str]:
    exporters = settings.getwithbase("FEED_EXPORTERS")
    return [name for name, exporter in exporters.items() if exporter is not None]


def _suffix(uri: str) -> str:
    return PurePath(uri.lower().removesuffix(".gz")).suffix[1:]


def _parse_output(
    argument: str, output_format: str | None, formats: list[str]
) -> tuple[str, dict[str, Any]]:
    uri, colon, label = argument.rpartition(":")
    # The colon of a scheme, a port or a drive is followed by more than one word.
    if not colon or not label.replace("-", "_").isidentifier():
        uri, label = argument, output_format or ""
    label = label or _suffix(uri)
    if label not in formats:
        raise UsageError(
            f"Unrecognized output format {label!r}. End the file's name with one of "
            f"{', '.join(formats)}, or add it after a colon, as in -o items.txt:csv."
        )
    options: dict[str, Any] = {"format": label}
    if uri.lower().endswith(".gz"):
        options["postprocessing"] = ["crawlkit.extensions.postprocessing.GzipPlugin"]
    return "stdout:" if uri == "-" else uri, options


def status_list(settings: BaseSettings, name: str) -> list[int]:
    listed = settings.getlist(name)
    try:
        return list(map(int, listed))
    except (TypeError, ValueError):
        raise SettingError(
            f"Setting {name} must list statuses, such as 500,503, not {listed!r}."
        ) from None


def rotation_list(settings: BaseSettings, name: str, separator: str = "\n") -> list[str]:
    """The entries of a setting that is a list, or text: a JSON list, or separated entries.

    Many Scrapy projects have a setting of the same name, in a shape of their own, for a
    middleware or spider of their own. Such a setting gives no entries.
    """
    value = settings.get(name) or []
    if isinstance(value, str):
        try:
            value = json.loads(value) if value.lstrip()[:1] == "[" else re.split(separator, value)
        except ValueError as error:
            raise SetupError(f"{name} starts like a JSON list, but is not one: {error}") from None
    if isinstance(value, list | tuple | set | frozenset) and all(isinstance(e, str) for e in value):
        entries = sorted(value) if isinstance(value, set | frozenset) else value
        return [entry.strip() for entry in entries if entry.strip()]
    if all(order is None for order in settings.getdict("DOWNLOADER_MIDDLEWARES").values()):
        logger.warning("%s is not a list of strings, so crawlkit does not rotate it.", name)
    return []
