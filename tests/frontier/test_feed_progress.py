"""A feed that owes items: how the job lists that, and how it is stored.

Run this module to store the progress in a new format. Never rewrite an earlier one. Format 1 is
part of the jobs in `formats/1`.
"""

import json
import os
import shutil
from pathlib import Path
from unittest import mock

from crawlkit import Spider
from crawlkit.commands.job import _print_status
from crawlkit.exporters import JsonLinesItemExporter
from crawlkit.extensions.feedexport.job import _VERSION
from crawlkit.extensions.steering.reports import job_status
from crawlkit.frontier.stores import open_store
from crawlkit.settings import Settings
from crawlkit.testing import run_crawl
from tests.frontier.formats import FOLDER


class Numbers(Spider):
    name, start_urls = "numbers", ["http://a.test/"]

    def parse(self, response):
        return [{"n": number} for number in range(3)]


def crawl(folder, refused=None):
    class Exporter(JsonLinesItemExporter):
        def export_item(self, item):
            if item["n"] == refused:
                raise TypeError("not that one")
            super().export_item(item)

    settings = {
        "JOBDIR": str(folder / "job"),
        "FEEDS": {str(folder / "%(batch_id)d.jsonl"): {"format": "jsonl", "batch_item_count": 9}},
        "FEED_EXPORTERS": {"jsonl": Exporter},
    }
    return run_crawl(Numbers, lambda _: "ok", settings, allow_errors=True).crawler.exit_status


def test_job_status_lists_a_refused_item_until_it_is_written(tmp_path, capsys):
    def status():
        store = open_store(Settings({"JOBDIR": str(tmp_path / "job")}), "numbers")
        _print_status(store, 10, lambda reason: True)
        failed = job_status(store)["failed"]
        store.close()
        return failed, ".jsonl  TypeError: not that one (item 2 of" in capsys.readouterr().out

    for _ in range(2):
        assert (crawl(tmp_path, refused=1), status()) == (3, (1, True))
    assert (crawl(tmp_path), status()) == (0, (0, False))


def test_stored_progress_still_brings_the_item_that_it_owes(tmp_path):
    for number in range(2, _VERSION + 1):
        folder = shutil.copytree(FOLDER / f"feed-progress-{number}", tmp_path / str(number))
        assert crawl(folder) == 0
        batches = [path.read_text().splitlines() for path in sorted(folder.glob("*.jsonl"))]
        assert [[json.loads(line)["n"] for line in batch] for batch in batches] == [[0, 2], [1]]


if __name__ == "__main__":
    (new := FOLDER / f"feed-progress-{_VERSION}").mkdir()
    os.chdir(new)  # So that no path of this machine is stored.
    with mock.patch("crawlkit.frontier.job.session.worker_name", lambda: "worker"):
        crawl(Path(), refused=1)
    for lock in new.rglob("*.lock"):
        lock.unlink()
