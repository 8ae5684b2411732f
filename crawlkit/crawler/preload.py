"""Import ahead of time what a first crawl would import while it held its host's reactor."""

from __future__ import annotations

from importlib import import_module

from crawlkit.middleware.components import is_switched_off
from crawlkit.settings import BaseSettings, default_settings

#: What most crawls come to need, though no table of components names it.
_ON_FIRST_USE = (
    "crawlkit.core.downloader.contextfactory",
    "crawlkit.crawler.guest",
    "crawlkit.dupefilters",
    "crawlkit.pipelines",
    "crawlkit.pqueues",
    "crawlkit.selector.scanned",
    "crawlkit.squeues",
    "frostwork.page",
)


def preload(settings: BaseSettings) -> None:
    """Only built-ins, since a project's own modules may install a reactor as they are imported."""
    paths = [
        *default_settings.DOWNLOADER_MIDDLEWARES_BASE,
        *default_settings.SPIDER_MIDDLEWARES_BASE,
        *default_settings.EXTENSIONS_BASE,
        *default_settings.DOWNLOAD_HANDLERS_BASE.values(),
    ]
    for path in paths:
        if not is_switched_off(settings, path):
            import_module(path.rpartition(".")[0])
    for name in _ON_FIRST_USE:
        import_module(name)
