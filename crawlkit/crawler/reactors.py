"""Spot older programs that the asyncio reactor would break."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from crawlkit.settings import BaseSettings
from crawlkit.utils.defer import running_loop

COMPONENTS = ("DOWNLOADER_MIDDLEWARES", "SPIDER_MIDDLEWARES", "ITEM_PIPELINES", "EXTENSIONS")


def rules_out_asyncio(spidercls: type, settings: BaseSettings) -> bool:
    """Whether this thread's loop is taken, or Django's ORM would refuse to run inside one."""
    if running_loop() is not None:
        return True
    return "django.db" in sys.modules and not any(
        map(_mentions_asyncio, _users_modules(spidercls, settings))
    )


def _users_modules(spidercls: type, settings: BaseSettings) -> Iterator[str]:
    keys = [*spidercls.__mro__, *settings.getdict("DOWNLOAD_HANDLERS").values()]
    keys += [key for name in COMPONENTS for key in settings[name] or ()]
    for key in filter(None, keys):
        module = key.rpartition(".")[0] if isinstance(key, str) else key.__module__
        if module.partition(".")[0] not in ("crawlkit", "scrapy"):
            yield module


def _mentions_asyncio(module: str) -> bool:
    """Reads the source, since importing a component may install a reactor."""
    with suppress(ImportError, OSError, TypeError, ValueError, AttributeError):
        loaded = sys.modules.get(module)
        path = loaded.__file__ if loaded else getattr(find_spec(module), "origin", None)
        return bool(re.search(rb"async def |asyncio", Path(path or "").read_bytes()))
    return False
