"""Read the lists that rotation draws on."""

from __future__ import annotations

import json
import logging
import re
from typing import TYPE_CHECKING

from crawlkit.exceptions import SetupError

if TYPE_CHECKING:
    from crawlkit.settings import BaseSettings

logger = logging.getLogger(__name__)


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
