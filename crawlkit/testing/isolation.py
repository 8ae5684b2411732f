"""Keep a crawl under test away from the spider's and the project's real data."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import weakref
from typing import Any
from uuid import uuid4

from crawlkit.crawler import Crawler
from crawlkit.settings import Settings, SettingsAttribute
from crawlkit.utils.project import ENVVAR

#: Settings that name something to write to, each with the value that turns it off.
OUTPUTS: dict[str, Any] = {
    "DELTA_FILE": None,
    "DELTA_KEY": [],
    "FEEDS": {},
    "FEED_URI": None,
    "FRONTIER_URL": None,
    "JOBDIR": None,
    "MEMUSAGE_NOTIFY_MAIL": [],
    "METRICS_FILE": None,
    "METRICS_PORT": None,
    "RECORD_FILE": None,
    "REPORT_FILE": None,
    "STATSMAILER_RCPTS": [],
    "WARC_FILE": None,
    "WARC_REPLAY": None,
}
#: Folders that a component cannot work without, so that a temporary one stands in.
FOLDERS = ("FILES_STORE", "IMAGES_STORE", "HTTPCACHE_DIR")
#: Where a relative `download_to` leads, which is otherwise the working folder.
_FILE_DIR = "DOWNLOAD_FILE_DIR"
_CACHE = ("HTTPCACHE_ENABLED", "HTTPCACHE_DIR")
_ABOVE_ALL = 100


def keep_from_real_data(crawler: Crawler, passed: Any) -> None:
    """Leave each output as the test `passed` it, whatever the spider says, or else harmless."""
    settings, own = crawler.settings, _own_settings(passed)

    def force(name: str, value: Any) -> None:
        settings.attributes[name] = SettingsAttribute(value, _ABOVE_ALL)

    for name, off in OUTPUTS.items():
        force(name, own.get(name, off.copy() if off is not None else None))
    if not own.keys() & _CACHE:
        force("HTTPCACHE_ENABLED", False)  # Its storage may be a database.
    for name in FOLDERS:
        if name in own:
            force(name, own[name])
        elif settings[name] and settings.getpriority(name):
            folder = tempfile.mkdtemp(prefix="crawlkit-test-")
            weakref.finalize(crawler, shutil.rmtree, folder, ignore_errors=True)
            force(name, folder)
    # It is made only if a file goes there.
    unmade = os.path.join(tempfile.gettempdir(), f"crawlkit-test-{uuid4().hex}")
    weakref.finalize(crawler, shutil.rmtree, unmade, ignore_errors=True)
    force(_FILE_DIR, own.get(_FILE_DIR, unmade))


def _own_settings(passed: Any) -> dict[str, Any]:
    """What a test passed, less the defaults and the project's if it handed those on whole."""
    given, project = Settings(passed), Settings()
    module = sys.modules.get(os.environ.get(ENVVAR, ""))
    if module and all(name in (passed or ()) for name in dir(module) if name.isupper()):
        project.setmodule(module)
    names = (*OUTPUTS, *FOLDERS, _FILE_DIR, *_CACHE)
    return {name: given[name] for name in names if given[name] != project[name]}
