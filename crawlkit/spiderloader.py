"""Find a project's spiders by name."""

from __future__ import annotations

import builtins
import traceback
import warnings
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Protocol

from zope.interface import implementer

from crawlkit.interfaces import ISpiderLoader
from crawlkit.utils.conf import import_configured
from crawlkit.utils.misc import load_setting
from crawlkit.utils.spider import iter_spider_classes

if TYPE_CHECKING:
    from crawlkit.http import Request
    from crawlkit.settings import BaseSettings
    from crawlkit.spiders import Spider


class SpiderLoaderProtocol(Protocol):
    """What SPIDER_LOADER_CLASS must provide."""

    @classmethod
    def from_settings(cls, settings: BaseSettings) -> SpiderLoaderProtocol:
        """Build the loader."""

    def load(self, spider_name: str) -> type[Spider]:
        """Return the spider class of that name, or raise KeyError."""

    def list(self) -> builtins.list[str]:
        """Return the names of all spiders."""

    def find_by_request(self, request: Request) -> builtins.list[str]:
        """Return the names of the spiders that handle `request`."""


def get_spider_loader(settings: BaseSettings) -> SpiderLoaderProtocol:
    """Build the loader that SPIDER_LOADER_CLASS names."""
    loader_class: type[SpiderLoaderProtocol] = load_setting(
        settings["SPIDER_LOADER_CLASS"], "SPIDER_LOADER_CLASS"
    )
    return loader_class.from_settings(settings.frozencopy())


@implementer(ISpiderLoader)
class SpiderLoader:
    """Load every spider in the SPIDER_MODULES packages."""

    def __init__(self, settings: BaseSettings) -> None:
        self.spider_modules = settings.getlist("SPIDER_MODULES")
        self.warn_only = settings.getbool("SPIDER_LOADER_WARN_ONLY")
        found = [spider for path in self.spider_modules for spider in self._spiders_in(path)]
        self._spiders = {spider.name: spider for spider in found}
        _warn_of_shared_names(found)

    @classmethod
    def from_settings(cls, settings: BaseSettings) -> SpiderLoader:
        return cls(settings)

    def load(self, spider_name: str) -> type[Spider]:
        if spider_name not in self._spiders:
            raise KeyError(f"Spider not found: {spider_name}")
        return self._spiders[spider_name]

    def list(self) -> builtins.list[str]:
        return [*self._spiders]

    def find_by_request(self, request: Request) -> builtins.list[str]:
        return [name for name, spider in self._spiders.items() if spider.handles_request(request)]

    def _spiders_in(self, path: str) -> builtins.list[type[Spider]]:
        try:
            module = import_configured(path, "SPIDER_MODULES")
        except (ImportError, SyntaxError):
            if not self.warn_only:
                raise
            message = f"Could not load spiders from module {path!r}:\n{traceback.format_exc()}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return []
        spiders = [*iter_spider_classes(module)]
        for child in iter_modules(getattr(module, "__path__", []), f"{path}."):
            spiders += self._spiders_in(child.name)
        return spiders


class DummySpiderLoader(SpiderLoader):
    """A loader that imports nothing and so finds no spider."""

    def _spiders_in(self, path: str) -> list[type[Spider]]:
        return []


def _warn_of_shared_names(spiders: list[type[Spider]]) -> None:
    by_name: dict[str, list[type[Spider]]] = {}
    for spider in dict.fromkeys(spiders):
        by_name.setdefault(spider.name, []).append(spider)
    clashes = [
        f"  {spider.__name__} named {name!r} (in {spider.__module__})"
        for name, namesakes in by_name.items()
        if len(namesakes) > 1
        for spider in namesakes
    ]
    if clashes:
        heading = "There are several spiders with the same name, and the last of each is used:"
        warnings.warn("\n".join([heading, *clashes]), UserWarning, stacklevel=3)
