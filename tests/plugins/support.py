"""Run a small Scrapy project in a child process, against a shop on loopback."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

from twisted.trial.unittest import SynchronousTestCase

from tests.frontier.support import temporary_folder
from tests.support import child_environment
from tests.support.servers import reply, serve_raw

TEAS = ["assam", "oolong", "sencha"]


def shop(teas):
    """Replies by path: a front page that links to each tea, and teas that link to the first."""
    links = [f'<a href="/teas/{tea}">{tea}</a>' for tea in teas]
    pages = {f"/teas/{tea}": f"<h1>{tea}</h1>{links[0]}" for tea in teas}
    return {path: reply(page.encode()) for path, page in {"/": "".join(links), **pages}.items()}


def names(items):
    return sorted(item["name"] for item in items)


class PluginTestCase(SynchronousTestCase):
    """A subclass gives the project's `settings`. Adding to `pages` changes the shop."""

    if not os.environ.get("CRAWLKIT_TEST_PLUGINS"):
        skip = "The plugins are tested by `tox -e plugins`"

    settings = {}

    def setUp(self):
        self.folder = temporary_folder(self)
        self.pages = shop(TEAS)
        self.site = serve_raw(self, self.pages)
        self.witness_file = self.folder / "witness.json"

    def visited(self):
        return sorted(visit.target for visit in self.site.visits)

    def settings_module(self, **overrides):
        """The text of the project's settings.py."""
        settings = {**self.settings, **overrides, "WITNESS_FILE": str(self.witness_file)}
        witness = {"tests.plugins.witness.Witness": 0}
        settings["EXTENSIONS"] = settings.get("EXTENSIONS", {}) | witness
        return "".join(f"{name} = {value!r}\n" for name, value in settings.items())

    def launch(self, *words):
        """Start `crawlkit WORDS` in the project's folder, with its output in output.log."""
        with (self.folder / "output.log").open("w") as output:
            process = subprocess.Popen(
                [sys.executable, "-B", "-m", "crawlkit", *words],
                cwd=self.folder,
                env=child_environment(),
                stdout=output,
                stderr=output,
            )
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def output(self):
        return (self.folder / "output.log").read_text()

    def start_crawl(self, spider, url=None, **settings):
        self.witness_file.unlink(missing_ok=True)
        (self.folder / "scrapy.cfg").write_text("[settings]\ndefault = shop_settings\n")
        (self.folder / "shop_settings.py").write_text(self.settings_module(**settings))
        return self.launch("crawl", spider, "-a", f"url={url or self.site.url()}")

    def finish_crawl(self, process, errors=0, status=0):
        self.assertEqual(process.wait(timeout=120), status, self.output())
        return self.witnessed(self.output(), errors)

    def crawl(self, spider, url=None, errors=0, status=0, **settings):
        return self.finish_crawl(self.start_crawl(spider, url, **settings), errors, status)

    def witnessed(self, log, errors=0):
        """The items, stats and log of a crawl that crawlkit ran, though Scrapy is installed."""
        self.assertTrue(self.witness_file.exists(), log)
        report = json.loads(self.witness_file.read_text())
        self.assertEqual(report["engine"], "crawlkit.core.engine")
        self.assertEqual(report["scrapy_files"], [])
        self.assertEqual(report["stats"].get("log_count/ERROR", 0), errors, log)
        return SimpleNamespace(items=report["items"], stats=report["stats"], log=log)
