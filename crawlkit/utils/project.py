"""The project around the working directory: its settings and its data folder."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Iterator
from importlib import import_module
from pathlib import Path

from crawlkit.exceptions import NotConfigured
from crawlkit.settings import Settings
from crawlkit.utils.conf import (
    CONFIG_FILE,
    ENVVAR,
    add_project_to_path,
    closest_scrapy_cfg,
    get_config,
    import_configured,
    init_env,
)

__all__ = [
    "ENVVAR",
    "data_path",
    "find_projects",
    "get_project_settings",
    "inside_project",
    "project_data_dir",
]

DATA_FOLDER = ".scrapy"
# The SCRAPY_ variables that also become settings.
ENVIRONMENT_SETTINGS = ("CHECK", "PROJECT", "PYTHON_SHELL", "SETTINGS_MODULE")


def inside_project() -> bool:
    """Tell whether the environment names a settings module, or a scrapy.cfg is in reach."""
    if module := os.environ.get(ENVVAR):
        try:
            import_module(module)
        except ImportError as error:
            warnings.warn(f"Cannot import {module}, which {ENVVAR} names: {error}", stacklevel=2)
        else:
            return True
    return bool(closest_scrapy_cfg())


def get_project_settings() -> Settings:
    """Return the defaults with the project's settings module, if any, laid over them."""
    origin = ENVVAR if ENVVAR in os.environ else CONFIG_FILE
    if origin == ENVVAR:
        add_project_to_path()
    else:
        init_env(os.environ.get("SCRAPY_PROJECT", "default"))
    settings = Settings()
    if module := os.environ.get(ENVVAR):
        settings.setmodule(import_configured(module, origin), "project")
    for name in ENVIRONMENT_SETTINGS:
        if (value := os.environ.get(f"SCRAPY_{name}")) is not None:
            settings.set(name, value, "project")
    if url := os.environ.get("FRONTIER_URL"):  # Its password then shows in no command line.
        settings.set("FRONTIER_URL", url, "project")
    return settings


def project_data_dir(project: str = "default") -> str:
    """Return the project's data folder, made if need be."""
    if not inside_project():
        raise NotConfigured("Not inside a project")
    folder = get_config().get("datadir", project, fallback=None)
    if folder is None:
        config_file = closest_scrapy_cfg()
        if not config_file:
            raise NotConfigured(f"No {CONFIG_FILE} shows where the project's data folder is")
        folder = str(Path(config_file).with_name(DATA_FOLDER))
    os.makedirs(folder, exist_ok=True)
    return folder


def data_path(path: str | os.PathLike[str], createdir: bool = False) -> str:
    """Place a relative `path` in the project's data folder, or in ./.scrapy outside one."""
    full = Path(path)
    if not full.is_absolute():
        try:
            full = project_data_dir() / full
        except NotConfigured:
            full = DATA_FOLDER / full
    if createdir:
        full.mkdir(parents=True, exist_ok=True)
    return str(full)


def find_projects(
    path: str | os.PathLike[str] = ".",
    *,
    max_depth: int | None = None,
    ignored_dirs: Collection[str] = (),
) -> Iterator[Path]:
    """Yield the folders in or under `path` that hold a project."""
    for name, folders, files in os.walk(path):
        folder = Path(name)
        if CONFIG_FILE in files:
            yield folder
        too_deep = max_depth is not None and len(folder.relative_to(path).parts) >= max_depth
        if CONFIG_FILE in files or "pyvenv.cfg" in files or too_deep:
            folders.clear()
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f not in ignored_dirs)
