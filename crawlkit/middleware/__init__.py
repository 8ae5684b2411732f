"""The base of every ordered list of components."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterable
from types import GeneratorType
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from crawlkit.exceptions import NotConfigured
from crawlkit.middleware.components import Entry, plan_components
from crawlkit.middleware.hooks import (
    Hook,
    HookWrapper,
    MethodList,
    find_hook,
    warn_of_near_misses,
    warn_of_wrong_chain,
)
from crawlkit.settings import BaseSettings
from crawlkit.utils.defer import as_deferred
from crawlkit.utils.log import Pretty
from crawlkit.utils.misc import class_path, create_instance, load_object
from crawlkit.utils.reactor import installed_reactor

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

logger = logging.getLogger(__name__)

ManagerT = TypeVar("ManagerT", bound="MiddlewareManager")


class MiddlewareManager:
    """Builds the components that a setting lists, and binds their hooks once."""

    component_name = "middleware"
    setting: ClassVar[str]
    ascending: ClassVar[tuple[str, ...]] = ()
    descending: ClassVar[tuple[str, ...]] = ()

    def __init__(self, *middlewares: Any, crawler: Crawler | None = None) -> None:
        self.crawler = crawler
        self.middlewares = middlewares
        #: Every row of the setting, including those that are off.
        self.entries: list[Entry] = []
        #: The hooks of each name, in the order in which they run.
        self.hooks: dict[str, list[Hook]] = defaultdict(list)
        self._warned: set[Hook] = set()
        for middleware in middlewares:
            self._add_middleware(middleware)

    @classmethod
    def from_crawler(cls: type[ManagerT], crawler: Crawler) -> ManagerT:
        return cls.from_settings(crawler.settings, crawler)

    @classmethod
    def from_settings(
        cls: type[ManagerT], settings: BaseSettings, crawler: Crawler | None = None
    ) -> ManagerT:
        entries = [_as_entry(row) for row in cls._get_mwlist_from_settings(settings)]
        for entry in entries:
            if entry.off is None:
                _build(entry, settings, crawler)
        enabled = [entry for entry in entries if entry.off is None]
        logger.info(
            "Enabled %ss:\n%s",
            cls.component_name,
            Pretty([entry.path for entry in enabled]),
            extra={"crawler": crawler},
        )
        manager = cls(*(entry.component for entry in enabled), crawler=crawler)
        manager.entries = entries
        return manager

    @classmethod
    def _get_mwlist_from_settings(cls, settings: BaseSettings) -> Iterable[Any]:
        """What to build, in order. An override may give plain paths or classes."""
        return plan_components(settings, cls.setting)

    def _add_middleware(self, mw: Any) -> None:
        names = (*self.ascending, *self.descending)
        warn_of_near_misses(mw, names)
        warn_of_wrong_chain(mw, names)
        for name in names:
            if hook := find_hook(mw, name):
                hooks = self.hooks[name]
                hooks.insert(0 if name in self.descending else len(hooks), hook)

    @property
    def methods(self) -> dict[str, MethodList]:
        """The components' own methods of each name, in the order in which they run."""
        names = (*self.ascending, *self.descending)
        return {name: MethodList(self.hooks[name], name) for name in names}

    def wrap_hooks(self, wrap: HookWrapper) -> None:
        """Put an observer around every hook, from now on."""
        for hooks in self.hooks.values():
            for hook in hooks:
                hook.call = wrap(hook)

    def warn_once(self, hook: Hook, message: str, level: int = logging.WARNING) -> None:
        if hook not in self._warned:
            self._warned.add(hook)
            logger.log(level, "%s %s", hook.label, message, extra={"crawler": self.crawler})

    def as_deferred(self, result: Any) -> Any:
        """What a hook returned, with anything awaitable turned into a Deferred."""
        if type(result) is GeneratorType or not hasattr(type(result), "__await__"):
            return result
        return as_deferred(result, self.crawler.reactor if self.crawler else installed_reactor())

    def _spider(self, given: Any = None) -> Any:
        return self.crawler.spider if given is None and self.crawler else given


def _as_entry(row: Any) -> Entry:
    if isinstance(row, Entry):
        return row
    factory = load_object(row)
    return Entry(class_path(factory), factory, 0, "")


def _build(entry: Entry, settings: BaseSettings, crawler: Crawler | None) -> None:
    try:
        entry.component = create_instance(entry.factory, settings, crawler)
    except NotConfigured as reason:
        entry.off = f"NotConfigured: {reason}" if reason.args else "NotConfigured"
        if reason.args:
            # A built-in that is off by default is no news.
            level = logging.DEBUG if entry.source.endswith("_BASE") else logging.WARNING
            logger.log(level, "Disabled %s: %s", entry.path, reason, extra={"crawler": crawler})
