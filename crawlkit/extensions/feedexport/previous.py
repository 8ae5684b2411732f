"""Keep a copy of each file that a feed overwrites, until a run has ended well."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from crawlkit.extensions.feedexport.files import beside

logger = logging.getLogger(__name__)

#: How a worker tells the process that started it which files to settle.
STAT = "feedexport/overwritten"


def previous_of(path: str) -> Path:
    return Path(beside(path, "previous"))


def keep_copy(path: str) -> None:
    """Made before the file is touched, since a killed process has no later chance."""
    import shutil

    previous = previous_of(path)
    if previous.exists() or not os.path.getsize(path):
        return  # A copy that is there already is of a better run than the one that left it.
    draft = previous.with_name(f"{previous.name}.part")
    try:
        draft.touch(0o600)
    except PermissionError:
        logger.warning("No copy of %s is kept, since its folder cannot be written.", path)
        return
    try:
        shutil.copyfile(path, draft)
        with draft.open("ab") as file:
            os.fsync(file.fileno())
        shutil.copystat(path, draft)
        draft.replace(previous)
    finally:
        draft.unlink(missing_ok=True)


def leave_to_parent(paths: list[str], stats: Any) -> None:
    """A worker does not know how the whole run ends."""
    stats.set_value(STAT, paths)


def settle(paths: Iterable[str], exit_status: int) -> None:
    """Once nothing more can fail, remove the copies of these files, or say that they are kept."""
    copies = [(path, copy) for path in paths if (copy := previous_of(path)).is_file()]
    if exit_status and copies:
        others = f", and {len(copies) - 1} more likewise" if copies[1:] else ""
        message = "This run is not complete, so the earlier %s is kept as %s%s."
        logger.warning(message, *copies[0], others)
        return
    for _, copy in copies:
        try:
            copy.unlink(missing_ok=True)
        except OSError as error:
            logger.warning("Cannot remove %s: %s", copy, error.strerror)
