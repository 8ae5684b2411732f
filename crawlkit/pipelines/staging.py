"""The folder in which a media pipeline's downloads wait for their store."""

from __future__ import annotations

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from crawlkit.core.downloader.handlers.draft import Draft
from crawlkit.pipelines.stores import FSFilesStore
from crawlkit.utils.files import remove
from crawlkit.utils.job import job_dir

FOLDER_NAME = ".partial"


class Staging:
    """Workers and other crawls may share the folder. The last one to leave clears it up.

    Every method but `new_path` waits for the disk.
    """

    def __init__(self, store: Any, settings: Any) -> None:
        self._lock: int | None = None
        # In the store itself, a file can be moved to its place without being copied.
        home = store.basedir if isinstance(store, FSFilesStore) else job_dir(settings, create=False)
        self._is_shared = bool(home)
        home = home or os.path.expanduser(settings["DOWNLOAD_FILE_DIR"] or tempfile.gettempdir())
        name = FOLDER_NAME if self._is_shared else f"crawlkit-{uuid4().hex}"
        self._folder = Path(home, name).absolute()
        self.had_leftovers = False
        with suppress(OSError):  # Each download will then say why it cannot be written.
            self._enter()
            self.had_leftovers = bool(os.listdir(self._folder))

    def new_path(self) -> Path:
        return self._folder / uuid4().hex

    def discard(self, path: Path, draft_name: str | None) -> None:
        """Remove a download, and with `draft_name` whatever a broken one has left."""
        remove(path)
        if draft_name:
            draft = Draft(path, draft_name, source="")
            with suppress(OSError):
                draft.find()
            draft.close(keep=False)

    def close(self) -> None:
        """Remove what killed crawls have left, except the drafts that can be continued."""
        with suppress(OSError):
            if self._lock is not None and sys.platform != "win32":
                import fcntl

                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for path in self._folder.iterdir():
                    if not (self._is_shared and path.with_suffix(".resume").exists()):
                        remove(path)
            self._folder.rmdir()
        lock, self._lock = self._lock, None
        if lock is not None:
            os.close(lock)

    def _enter(self) -> None:
        while True:
            self._folder.mkdir(0o777 if self._is_shared else 0o700, parents=True, exist_ok=True)
            if sys.platform == "win32":
                return
            import fcntl

            with suppress(FileNotFoundError):  # Another crawl was just leaving.
                self._lock = os.open(self._folder, os.O_RDONLY)
                fcntl.flock(self._lock, fcntl.LOCK_SH)
                if os.path.samestat(os.fstat(self._lock), self._folder.stat()):
                    return
            if self._lock is not None:
                os.close(self._lock)
                self._lock = None
