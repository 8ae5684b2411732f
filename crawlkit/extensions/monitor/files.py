"""A file that others read while it is written again and again."""

from __future__ import annotations

import logging
import os
from contextlib import suppress
from pathlib import Path

from crawlkit.exceptions import SetupError
from crawlkit.extensions.feedexport.files import move_into_place
from crawlkit.settings import BaseSettings

logger = logging.getLogger(__name__)


class WholeFile:
    """The file that a setting names. A reader finds the old content or the new, never a part."""

    def __init__(self, settings: BaseSettings, setting: str, spider: str) -> None:
        name = str(settings[setting]).replace("%(name)s", spider.replace(os.sep, "_"))
        self.path = Path(os.path.realpath(os.path.expanduser(name)))
        self._setting = setting
        self._is_failing = False
        if self.path.exists() and not self.path.is_file():
            raise SetupError(f"{setting}: {name} is not a regular file")

    def write(self, content: bytes) -> None:
        part = self.path.with_name(f".{self.path.name}.{os.getpid()}.part")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            part.write_bytes(content)
            move_into_place(part, self.path)
        except OSError as error:
            with suppress(OSError):
                part.unlink()
            problem = f"{self._setting}: cannot write to {self.path}: {error.strerror}"
            raise SetupError(problem) from None

    def refresh(self, content: bytes) -> None:
        """`write`, for content that a later one replaces, so that a failure stops nothing."""
        try:
            self.write(content)
        except SetupError as error:
            if not self._is_failing:
                logger.warning("%s. The crawl goes on, and will try again", error)
            self._is_failing = True
        else:
            self._is_failing = False
