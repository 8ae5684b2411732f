"""The job folder."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from crawlkit.exceptions import SetupError

if TYPE_CHECKING:
    from crawlkit.settings import BaseSettings


def job_dir(settings: BaseSettings) -> str | None:
    """The `JOBDIR` folder, made for its owner alone if it is missing; None if there is none."""
    if not settings["JOBDIR"]:
        return None
    folder = os.path.expanduser(str(settings["JOBDIR"]))
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
    except OSError as error:
        raise SetupError(f"JOBDIR {folder} cannot be used as a folder: {error.strerror}") from None
    return folder


def writes_feeds(settings: BaseSettings) -> bool:
    """False in all but the first of the processes that `--workers` starts."""
    return str(settings["FRONTIER_WORKER"] or "0,").startswith("0,")


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open` that makes a file which only its owner can read."""
    return os.open(path, flags, 0o600)
