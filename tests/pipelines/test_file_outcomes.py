"""How each file ends in the account, and what a job does with an item whose file was lost."""

import errno
import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

from twisted.internet.defer import Deferred, inlineCallbacks
from twisted.trial.unittest import TestCase

from crawlkit import Request, Spider, signals
from crawlkit.crawler import CrawlerRunner
from crawlkit.exceptions import DropItem, IgnoreRequest
from crawlkit.frontier.stores import open_store
from crawlkit.pipelines.files import FileException, FilesPipeline
from crawlkit.pipelines.media import MediaPipeline
from crawlkit.testing import Page, Refused
from crawlkit.utils.defer import maybe_deferred_to_future
from tests.pipelines.support import SITE, MediaCase, temporary_folder
from tests.support import child_environment

URL = f"{SITE}/a"


class AccountTests(MediaCase):
    pipeline = FilesPipeline

    def account(self, reply, url=URL, **options):
        items = [{"file_urls": [url]} for _ in range(2)]
        options |= {"FILES_EXPIRES": -1, "RETRY_TIMES": 0}
        crawl = self.crawl({"/a": reply}, *items, **options)
        self.assertEqual(len(crawl.items), 2)
        counts = crawl.crawler.outcomes.counts.items()
        return {f"{how} {why}".strip(): n for (kind, how, why), n in counts if kind == "file"}

    def test_a_file_that_items_share_counts_once_by_its_reply(self):
        for status, outcome in {
            **dict.fromkeys((200, 201, 203), "done"),
            **{status: f"filtered HTTP {status}" for status in (204, 403, 404)},
            **{status: f"lost HTTP {status}" for status in (202, 429, 503)},
            206: "lost ResponseDataLossError",
        }.items():
            self.assertEqual(self.account(Page(b"tea", status)), {outcome: 1})
        self.assertEqual(self.account(b""), {"filtered empty file": 1})
        self.assertRegex(*self.account(Refused), "^lost .*Refused")
        self.assertEqual(
            self.account(Page("", 302, {"Location": URL})), {"lost too many redirects": 1}
        )

    def test_a_malformed_url_is_lost_and_none_is_not(self):
        self.assertEqual(self.account(b"", "/relative"), {"lost malformed URL": 2})
        self.assertEqual(self.account(b"", None), {"filtered malformed URL": 2})

    def test_a_filter_gives_its_reason(self):
        class Refuser:
            def process_request(self, request, spider):
                if request.url == URL:
                    raise IgnoreRequest(reason="paywall")

        found = self.account(b"tea", DOWNLOADER_MIDDLEWARES={Refuser: 1})
        self.assertEqual(found, {"filtered paywall": 1})

    def test_a_subclass_hides_no_loss_unless_it_copes(self):
        def refuse(*_, **__):
            raise FileException("no")

        for hooks, outcome in [
            ({"item_completed": lambda self, results, item, info: item}, "^lost .*Refused"),
            ({"media_failed": lambda *_: None}, "^lost .*Refused"),
            ({"media_failed": lambda _, failure, *__: failure}, "^lost .*Refused"),
            ({"media_failed": refuse}, "^lost .*Refused"),
            ({"media_failed": lambda *_: {"path": "stand-in"}}, "^done"),
            ({"media_failed": lambda _, failure, *__: setattr(failure, "handled", True)}, "^done"),
            ({"media_to_download": refuse}, "^filtered FileException"),
        ]:
            pipeline = type("Mine", (FilesPipeline,), hooks)
            self.assertRegex(*self.account(Refused, pipeline=pipeline), outcome)

    def test_a_bare_media_pipeline_counts_too(self):
        class Bare(MediaPipeline):
            def get_media_requests(self, item, info):
                return Request(URL)

        self.assertEqual(self.account(Page("", 503), pipeline=Bare), {"lost HTTP 503": 1})
        self.assertEqual(self.account("tea", pipeline=Bare), {"done": 1})


class Demanding(FilesPipeline):
    def item_completed(self, results, item, info):
        if not all(succeeded for succeeded, _ in results):
            raise DropItem("no file")
        return super().item_completed(results, item, info)


class Shelf(Spider):
    name = "shelf"
    start_urls = ["data:,page"]

    def parse(self, response):
        yield {"id": "plain"}
        yield {"id": "filed", "file_urls": ["data:,tea"]}


class StartShelf(Shelf):
    def start_requests(self):
        return self.parse(None)


class JobTests(TestCase):
    def setUp(self):
        folder = temporary_folder(self)
        self.feed, self.statuses = folder / "items.jsonl", []

        class Outage:
            def process_response(_, request, response, spider):
                is_down = self.statuses and request.url.endswith("tea")
                return response.replace(status=self.statuses.pop()) if is_down else response

        self.settings = {
            "ITEM_PIPELINES": {Demanding: 1},
            "DOWNLOADER_MIDDLEWARES": {Outage: 1},
            "FILES_STORE": folder / "files",
            "JOBDIR": str(folder / "job"),
            "FEEDS": {str(self.feed): {"format": "jsonlines"}},
        }

    @inlineCallbacks
    def crawl(self, spider=Shelf):
        """The exit status, and each item's id with how many files it has."""
        runner = CrawlerRunner(self.settings)
        self.crawler = runner.create_crawler(spider)
        yield runner.crawl(self.crawler)
        items = map(json.loads, self.feed.read_text().splitlines())
        return self.crawler.exit_status, sorted((i["id"], len(i["files"])) for i in items)

    @inlineCallbacks
    def assert_retry_mends(self, spider=Shelf, items=(("filed", 1), ("plain", 0))):
        store = open_store(self.crawler.settings, "shelf")
        store.retry()
        store.close()
        self.assertEqual((yield self.crawl(spider)), (0, list(items)))

    @inlineCallbacks
    def test_an_item_waits_for_a_retry_of_its_file(self):
        self.statuses = [503]
        self.assertEqual((yield self.crawl()), (3, [("plain", 0)]))
        loss = self.crawler.outcomes.examples["item", "HTTP 503"]
        self.assertEqual((loss.url, loss.status), ("data:,page", 503))
        self.assertIn("data:,tea", loss.message)
        yield self.assert_retry_mends()

    @inlineCallbacks
    def test_an_item_whose_file_is_up_to_date_by_the_retry_comes_once(self):
        class Two(Shelf):
            def parse(self, response):
                yield {"id": "cocoa", "file_urls": ["data:,cocoa"]}
                yield {"id": "tea", "file_urls": ["data:,tea"]}

        self.statuses = [503]
        self.assertEqual((yield self.crawl(Two)), (3, [("cocoa", 1)]))
        yield self.assert_retry_mends(Two, [("cocoa", 1), ("tea", 1)])

    @inlineCallbacks
    def test_a_start_item_waits_too(self):
        self.statuses = [503]
        self.assertEqual((yield self.crawl(StartShelf)), (3, [("plain", 0)]))
        yield self.assert_retry_mends(StartShelf)

    @inlineCallbacks
    def test_a_full_disk(self):
        with mock.patch.object(Path, "write_bytes", side_effect=OSError(errno.ENOSPC, "Full")):
            self.assertEqual((yield self.crawl()), (3, [("plain", 0)]))
        yield self.assert_retry_mends()

    @inlineCallbacks
    def test_a_loss_is_not_remembered(self):
        class Twice(Shelf):
            async def parse(self, response):
                lost = Deferred()
                self.crawler.signals.connect(
                    lambda loss: loss.kind == "item" and lost.callback(None), signals.loss_recorded
                )
                yield {"id": "first", "file_urls": ["data:,tea"]}
                await maybe_deferred_to_future(lost)
                yield {"id": "later", "file_urls": ["data:,tea"]}

        self.statuses = [503]
        self.assertEqual((yield self.crawl(Twice)), (3, [("later", 1)]))

    def test_workers_without_a_job_hold_nothing_back(self):
        folder = self.feed.parent
        (folder / "shelf.py").write_text(
            "import crawlkit\n"
            "class Shelf(crawlkit.Spider):\n"
            "    name, start_urls = 'shelf', ['data:,']\n"
            "    def parse(self, response): yield {'file_urls': ['/relative']}\n"
        )
        command = [sys.executable, "-m", "crawlkit", "runspider", "shelf.py", "--workers", "2"]
        command += ["-O", self.feed.name, "-s", "FILES_STORE=files"]
        command += ["-s", 'ITEM_PIPELINES={"crawlkit.pipelines.files.FilesPipeline": 1}']
        run = subprocess.run(command, cwd=folder, env=child_environment(), capture_output=True)
        self.assertEqual((run.returncode, json.loads(self.feed.read_text())["files"]), (3, []))

    @inlineCallbacks
    def test_a_file_that_is_gone_holds_nothing_back(self):
        self.statuses, self.settings["ITEM_PIPELINES"] = [404], {FilesPipeline: 1}
        self.assertEqual((yield self.crawl()), (0, [("filed", 0), ("plain", 0)]))
