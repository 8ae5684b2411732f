"""Read and check the FEEDS setting, and fill in a feed's URI."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from crawlkit.exceptions import SetupError
from crawlkit.http.urls import mask_url
from crawlkit.utils.conf import feed_complete_default_values_from_settings
from crawlkit.utils.misc import arg_to_iter, load_setting

if TYPE_CHECKING:
    from crawlkit.settings import BaseSettings

_PARAMETER = re.compile(r"%%|%\((\w+)\)[-#0 +]*\d*(?:\.\d+)?[a-zA-Z]")
# One letter before a colon is a Windows drive.
_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+):")


class ItemFilter:
    """Lets through the instances of a feed's `item_classes`, or everything if it lists none."""

    item_classes: tuple[type, ...] = ()

    def __init__(self, feed_options: Mapping[str, Any] | None) -> None:
        self.feed_options = feed_options
        listed = arg_to_iter((feed_options or {}).get("item_classes"))
        self.item_classes = tuple(load_setting(path, "FEEDS item_classes") for path in listed)

    def accepts(self, item: Any) -> bool:
        classes = self.item_classes
        # An item from a job's log may be a stand-in for one of its class.
        return (
            not classes
            or isinstance(item, classes)
            or issubclass(getattr(type(item), "stands_for", object), classes)
        )


def scheme_of(uri: str) -> str:
    match = _SCHEME.match(uri)
    return match[1].lower() if match else ""


def parameters_in(uri_template: str) -> set[str]:
    return set(filter(None, _PARAMETER.findall(uri_template)))


def apply_uri_params(uri_template: str, uri_params: Mapping[str, Any]) -> str:
    """Fill in `%(name)s` and the like. Other percent signs, as in `%20`, are left alone."""
    names = parameters_in(uri_template)
    if missing := [name for name in sorted(names) if name not in uri_params]:
        raise SetupError(
            f"The feed {mask_url(uri_template)} names %({missing[0]})s, which is not an attribute "
            "of the spider, nor one of time, batch_time and batch_id."
        )
    if not names:
        return uri_template
    return _PARAMETER.sub(lambda match: match[0] % uri_params if match[1] else "%", uri_template)


def read_feeds(settings: BaseSettings, formats: Iterable[str]) -> dict[str, dict[str, Any]]:
    """The complete options of each feed, by URI template."""
    listed = settings.getdict("FEEDS")
    if settings["FEED_URI"]:
        listed = {settings["FEED_URI"]: {"format": settings["FEED_FORMAT"]}, **listed}
    feeds = {}
    for key, given in listed.items():
        uri = os.path.abspath(key) if isinstance(key, os.PathLike) else str(key)
        try:
            feeds[uri] = _complete(uri, given, settings, list(formats))
        except (LookupError, TypeError, ValueError) as error:
            raise SetupError(f"FEEDS: {mask_url(uri)}: {error}") from None
    return feeds


def own_file(settings: BaseSettings, name: str) -> Path:
    """The file that the setting `name` gives, which no feed may replace."""
    path = Path(settings[name]).expanduser().absolute()
    for uri in filter(None, [*settings.getdict("FEEDS"), settings["FEED_URI"]]):
        if os.path.realpath(str(uri).removeprefix("file://")) == os.path.realpath(path):
            raise SetupError(f"{name} and a feed are both {path}. Give each a file of its own")
    return path


def _complete(uri: str, given: Any, settings: BaseSettings, formats: list[str]) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise TypeError(f"expected options such as {{'format': 'jsonlines'}}, got {given!r}")
    options = feed_complete_default_values_from_settings(given, settings)
    options.setdefault("format", PurePath(uri.lower()).suffix[1:])
    if options["format"] not in formats:
        raise ValueError(
            f"the format {options['format']!r} is not one of {', '.join(formats)}. "
            "FEED_EXPORTERS adds formats."
        )
    codecs.lookup(options["encoding"] or "utf-8")
    if isinstance(options["fields"], str):
        options["fields"] = [name.strip() for name in options["fields"].split(",")]
    options["batch_item_count"] = int(options["batch_item_count"] or 0)
    if options["batch_item_count"] > 0 and not parameters_in(uri) & {"batch_id", "batch_time"}:
        raise ValueError(
            "with batch_item_count or FEED_EXPORT_BATCH_ITEM_COUNT, the URI needs %(batch_id)d or "
            "%(batch_time)s, or each batch would take the place of the last"
        )
    # Someone who asks for empty feeds gets one even from a crawl that had errors.
    if options["store_empty"] and ("store_empty" in given or _is_set(settings, "FEED_STORE_EMPTY")):
        options["replace_with_empty"] = True
    return options


def _is_set(settings: BaseSettings, name: str) -> bool:
    return bool(settings.getpriority(name))
