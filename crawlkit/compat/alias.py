"""The import hook that answers for Scrapy's names with crawlkit's modules."""

from __future__ import annotations

import logging
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any

import crawlkit
from crawlkit.compat import names

if TYPE_CHECKING:
    from importlib.abc import Loader
else:

    class Loader:  # importlib.abc takes 9 ms to import, and this is all that it would add.
        def create_module(self, spec):
            return None


# Plugins choose their code path by version. This is the last one with Deferred-style methods.
SCRAPY_VERSION = (2, 13, 4)


def install() -> None:
    """Put the finder before all others, or back there."""
    others = [finder for finder in sys.meta_path if not isinstance(finder, AliasFinder)]
    sys.meta_path[:] = [AliasFinder(), *others]
    for name, module in list(sys.modules.items()):
        if name.startswith("crawlkit.") and _needs_old_names(name, hasattr(module, "__path__")):
            _add_old_names(module, name)


class AliasFinder:
    """Find scrapy.*, and under crawlkit.* also the modules that Scrapy moved or removed."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == "scrapy":
            return ModuleSpec(name, _TopLevelLoader(), is_package=True)
        if name.startswith("scrapy."):
            spec = _alias_spec(name)
            if spec is None:  # Returning None would let a real Scrapy answer.
                raise ModuleNotFoundError(f"crawlkit lacks Scrapy's module {name!r}", name=name)
            return spec
        if not name.startswith("crawlkit."):
            return None
        if names.current_module(name) != name:
            return _alias_spec(name)
        spec = PathFinder.find_spec(name, path)
        if spec is None:
            return _alias_spec(name) if names.is_gone_package(name) else None
        if _needs_old_names(name, spec.submodule_search_locations is not None):
            spec.loader = _OldNamesLoader(spec.loader)  # type: ignore[assignment]
        return spec

    def find_distributions(self, context: Any = None) -> list[Any]:
        """Answer only to the name, so that no list of installed packages gains a Scrapy."""
        if (getattr(context, "name", None) or "").lower() != "scrapy":
            return []
        from crawlkit.compat.metadata import AliasDistribution

        return [AliasDistribution(import_module("scrapy").__version__)]

    def invalidate_caches(self) -> None:
        """There are none."""


def _alias_spec(name: str) -> ModuleSpec | None:
    current = names.current_module(name)
    if names.is_gone_package(current):
        return ModuleSpec(name, _GonePackageLoader(), is_package=True)
    try:
        real = find_spec(current)
    except ModuleNotFoundError:
        return None
    if real is None:
        return None
    is_package = real.submodule_search_locations is not None
    return ModuleSpec(name, _SameModuleLoader(real), origin=real.origin, is_package=is_package)


class _SameModuleLoader(Loader):
    """Put the real module in the place of the blank one that Python made."""

    def __init__(self, real: ModuleSpec) -> None:
        self._real = real

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self._real.name)

    def get_code(self, name: str) -> CodeType:
        """Serve `python -m scrapy.cmdline`."""
        code: CodeType = self._real.loader.get_code(self._real.name)  # type: ignore[union-attr]
        return code


class _OldNamesLoader:
    """Load a module as usual, then add the names that it used to have."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _add_old_names(module, module.__name__)


class _GonePackageLoader(Loader):
    """Load a package, such as scrapy.contrib, that holds nothing but old names."""

    def exec_module(self, module: ModuleType) -> None:
        _add_old_names(module, names.respell(module.__name__, "crawlkit"))


class _TopLevelLoader(Loader):
    """Load `scrapy` itself, a module apart from `crawlkit` only so as to have its own version."""

    def exec_module(self, module: ModuleType) -> None:
        classes = ["Field", "FormRequest", "Item", "Request", "Selector", "Spider"]
        vars(module).update(
            __all__=classes,
            __dir__=lambda: [*vars(module), *classes],
            __file__=crawlkit.__file__,
            __getattr__=lambda attribute: getattr(crawlkit, attribute),
            __path__=list(crawlkit.__path__),
            __version__=".".join(map(str, SCRAPY_VERSION)),
            optional_features={"ssl", "http11"},
            version_info=SCRAPY_VERSION,
        )
        _add_old_names(module, "crawlkit")


def _needs_old_names(name: str, is_package: bool) -> bool:
    return is_package or name in names.MODULES_WITH_OLD_NAMES


def _add_old_names(module: ModuleType, name: str) -> None:
    """Give `module` its removed attributes, and its submodules without an import.

    Scrapy imports nearly all of itself, so code gets by with `scrapy.utils.url.x` after a
    bare `import scrapy`.
    """
    own_getattr = vars(module).get("__getattr__")

    def __getattr__(attribute: str) -> Any:
        dotted = f"{name}.{attribute}"
        if own_getattr is not None:
            try:
                return own_getattr(attribute)
            except AttributeError:
                pass
        if target := names.current_object(dotted):
            path, _, member = target.partition(":")
            return getattr(import_module(path), member)
        if "__path__" in vars(module) and not attribute.startswith("_") and find_spec(dotted):
            return import_module(dotted)
        raise AttributeError(f"module {name!r} has no attribute {attribute!r}")

    vars(module)["__getattr__"] = __getattr__


def share_loggers() -> None:
    """Make each logger named scrapy.X and its crawlkit.X twin one logger."""
    manager = logging.root.manager
    registry = manager.loggerDict
    plain_get_logger = manager.getLogger

    def get_logger(name: str) -> logging.Logger:
        if not _is_shared(name):
            return plain_get_logger(name)
        # Filed under Scrapy's name, so that a dictConfig naming it spares its children.
        # Parents come first because logging links late ones by comparing names.
        if "." in name:
            get_logger(name.rpartition(".")[0])
        logger = plain_get_logger(names.respell(name, "scrapy"))
        logger.name = names.respell(name, "crawlkit")
        return logger

    earlier = [registry.pop(name) for name in sorted(filter(_is_shared, registry))]
    manager.getLogger = get_logger  # type: ignore[method-assign]
    for logger in earlier:
        if isinstance(logger, logging.Logger):
            _merge(logger, into=get_logger(logger.name))


def _is_shared(name: object) -> bool:
    return isinstance(name, str) and (
        names.in_package(name, "scrapy") or names.in_package(name, "crawlkit")
    )


def _merge(logger: logging.Logger, into: logging.Logger) -> None:
    into.setLevel(logger.level or into.level)
    into.propagate &= logger.propagate
    into.disabled |= logger.disabled
    into.handlers += logger.handlers
    into.filters += logger.filters
    logger.__dict__ = into.__dict__  # Whoever holds the earlier object stays in control.
