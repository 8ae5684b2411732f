"""Load objects by path and build components from them."""

from __future__ import annotations

import hashlib
import inspect
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import IO, Any

from crawlkit.exceptions import SetupError
from crawlkit.utils.eras import more_derived, parameters
from crawlkit.utils.overrides import warn_of_dead_overrides


class MissingDependency(SetupError, ImportError):
    """An optional dependency is not installed."""


def own_path(path: str) -> str:
    """`path` with a leading `scrapy.` read as `crawlkit.`."""
    return "crawlkit" + path[6:] if path.startswith("scrapy.") else path


def class_path(cls: Any) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def load_object(path: Any) -> Any:
    """The object that a dotted path names. A class or function stands for itself."""
    if callable(path):
        return path
    if not isinstance(path, str):
        raise TypeError(f"Expected a dotted path, a class or a function, got {path!r}")
    home, _, name = own_path(path).rpartition(".")
    if not home:
        raise ValueError(f"{path!r} is not a full path such as 'package.module.Name'")
    module = import_module(home)
    try:
        return getattr(module, name)
    except AttributeError:
        raise NameError(f"Module {home!r} has nothing named {name!r}") from None


def load_setting(path: Any, setting: str) -> Any:
    """`load_object`, with an error that names the setting that `path` came from."""
    try:
        return load_object(path)
    except (ImportError, NameError, TypeError, ValueError) as error:
        raise SetupError(f"{setting}: cannot load {path!r}: {error}{_place(error)}") from error


def _place(error: Exception) -> str:
    """Where an import failed, if that was inside the module being imported."""
    from traceback import extract_tb

    lines = [frame for frame in extract_tb(error.__traceback__) if frame.name == "<module>"]
    return f" ({lines[-1].filename}, line {lines[-1].lineno})" if lines else ""


def require(module: str, purpose: str) -> Any:
    """Import an optional dependency, or say what to install."""
    try:
        return import_module(module)
    except ImportError as error:
        top = module.partition(".")[0]
        package = {"PIL": "pillow", "botocore": "boto3"}.get(top, top)
        raise MissingDependency(f"{purpose} needs {package}: pip install {package}") from error


def build_from_crawler(objcls: Any, crawler: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Build a component by its `from_crawler`, its `from_settings` or its constructor."""
    if hasattr(objcls, "from_crawler") and not _prefers_settings(objcls):
        return _build(objcls, "from_crawler", (crawler, *args), kwargs)
    if hasattr(objcls, "from_settings"):
        return _build(objcls, "from_settings", (crawler.settings, *args), kwargs)
    return _build(objcls, "__new__", args, kwargs)


def create_instance(objcls: Any, settings: Any, crawler: Any, *args: Any, **kwargs: Any) -> Any:
    """`build_from_crawler`, for callers that may have only settings."""
    if settings is None and crawler is None:
        raise ValueError("A component is built from settings or a crawler, and both are None")
    if crawler is not None and (settings is None or hasattr(objcls, "from_crawler")):
        return build_from_crawler(objcls, crawler, *args, **kwargs)
    if hasattr(objcls, "from_settings"):
        return _build(objcls, "from_settings", (settings, *args), kwargs)
    return _build(objcls, "__new__", args, kwargs)


def _build(objcls: Any, factory: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    unbound = inspect.getattr_static(objcls, factory, None) if isinstance(objcls, type) else None
    if inspect.isfunction(unbound) and list(parameters(unbound))[:1] in (["cls"], ["self"]):
        raise SetupError(f"{objcls.__qualname__}.{factory} needs @classmethod above it")
    component = (objcls if factory == "__new__" else getattr(objcls, factory))(*args, **kwargs)
    if component is None:
        raise TypeError(
            f"{getattr(objcls, '__qualname__', objcls)}.{factory} returned None. Return the "
            "component, or raise NotConfigured to leave it out."
        )
    warn_of_dead_overrides(component)
    return component


def _prefers_settings(objcls: Any) -> bool:
    """Whether an older subclass's `from_settings` overrides a built-in's `from_crawler`."""
    inherited = str(getattr(objcls.from_crawler, "__module__", "")).startswith("crawlkit.")
    return inherited and more_derived(objcls, "from_crawler", "from_settings") == "from_settings"


def arg_to_iter(arg: Any) -> Iterable[Any]:
    """None as nothing, a collection as it is, and text or an item as a list of one."""
    if arg is None:
        return []
    if isinstance(arg, Iterable) and not isinstance(arg, str | bytes | Mapping):
        return arg
    return [arg]


def walk_modules_iter(path: str) -> Iterator[ModuleType]:
    """Import a module and, if it is a package, everything below it."""
    from pkgutil import iter_modules

    module = import_module(path)
    yield module
    for child in iter_modules(getattr(module, "__path__", [])):
        yield from walk_modules_iter(f"{path}.{child.name}")


def walk_modules(path: str) -> list[ModuleType]:
    return list(walk_modules_iter(path))


def md5sum(file: IO[bytes]) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    while block := file.read(1024 * 1024):
        digest.update(block)
    return digest.hexdigest()


def rel_has_nofollow(rel: str | None) -> bool:
    return "nofollow" in (rel or "").lower().replace(",", " ").split()


@contextmanager
def set_environ(**kwargs: str) -> Iterator[None]:
    """Set environment variables for the length of a `with` block."""
    before = {name: os.environ[name] for name in kwargs if name in os.environ}
    os.environ.update(kwargs)
    try:
        yield
    finally:
        for name in kwargs:
            os.environ.pop(name, None)
        os.environ.update(before)
