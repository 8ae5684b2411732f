"""Crawls whose items refer to media."""

import tempfile
from pathlib import Path

from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Spider
from crawlkit.testing import run_crawl

SITE = "http://a.test"


class Lister(Spider):
    name = "lister"
    start_urls = [f"{SITE}/"]

    def parse(self, response):
        return self.items


def temporary_folder(test):
    folder = tempfile.TemporaryDirectory()
    test.addCleanup(folder.cleanup)
    return Path(folder.name)


class MediaCase(SynchronousTestCase):
    pipeline = None

    def setUp(self):
        self.folder = temporary_folder(self)
        self.store = self.folder / "store"

    def crawl(self, site, *items, pipeline=None, allow_errors=False, **settings):
        """`site` has replies by path."""
        stores = dict.fromkeys(("FILES_STORE", "IMAGES_STORE"), self.store)
        settings = {"ITEM_PIPELINES": {pipeline or self.pipeline: 1}, **stores, **settings}
        pages = {SITE + path: reply for path, reply in {"/": "", **site}.items()}
        return run_crawl(Lister, pages, settings, allow_errors=allow_errors, items=items)

    def stored(self):
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return sorted(path.relative_to(self.store).as_posix() for path in files)
