"""The job folder."""

from __future__ import annotations

import os
from shlex import quote
from stat import S_IWGRP, S_IWOTH
from typing import TYPE_CHECKING

from crawlkit.exceptions import SetupError

if TYPE_CHECKING:
    from crawlkit.settings import BaseSettings

#: The folder itself, and the files in it that hold pickles.
_TRUSTED = ("", "job.sqlite", "job.sqlite-wal", "spider.state")


def job_dir(settings: BaseSettings, create: bool = True) -> str | None:
    """The `JOBDIR` folder, made for its owner alone if it is missing; None if there is none."""
    if not settings["JOBDIR"]:
        return None
    folder = os.path.expanduser(str(settings["JOBDIR"]))
    try:
        if create:
            os.makedirs(folder, mode=0o700, exist_ok=True)
        # Windows has no owner or mode to go by.
        if hasattr(os, "geteuid") and settings.getbool("JOBDIR_CHECK_PERMISSIONS"):
            _refuse_other_writers(folder)
    except OSError as error:
        raise SetupError(f"JOBDIR {folder} cannot be used as a folder: {error.strerror}") from None
    return folder


def _refuse_other_writers(folder: str) -> None:
    for name in _TRUSTED:
        try:
            found = os.stat(os.path.join(folder, name))
        except FileNotFoundError:
            continue
        if found.st_uid not in (os.geteuid(), 0):
            problem, remedy = "belongs to another user", "run as that user"
        elif found.st_mode & S_IWOTH or (found.st_mode & S_IWGRP and _has_others(found.st_gid)):
            problem, remedy = "can be written by others", f"run `chmod -R go-w {quote(folder)}`"
        else:
            continue
        raise SetupError(
            f"JOBDIR {os.path.join(folder, name)} {problem}, and whoever can write a job can run "
            f"code in your crawl. If you trust what it holds, {remedy}. For a new job, name a "
            "folder that does not exist yet."
        )


def _has_others(gid: int) -> bool:
    """False for the group that many systems give each user alone, with a umask of 002."""
    import grp
    import pwd

    try:
        group, user = grp.getgrgid(gid), pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return True
    return gid == 0 or {group.gr_name, *group.gr_mem} != {user}


def is_temporary(settings: BaseSettings) -> bool:
    """Whether the job is gone when the crawl ends, so that nothing in it can be retried."""
    return settings.getbool("JOBDIR_TEMPORARY")


def writes_feeds(settings: BaseSettings) -> bool:
    """False in all but the first of the processes that `--workers` starts."""
    return str(settings["FRONTIER_WORKER"] or "0,").startswith("0,")


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open` that makes a file which only its owner can read."""
    return os.open(path, flags, 0o600)
