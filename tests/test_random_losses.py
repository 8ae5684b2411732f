"""Random sites, faults and stops: nothing vanishes, and a job can always be made whole."""

import contextlib
import json
import random
from collections import Counter
from unittest.mock import patch

from twisted.internet.task import deferLater
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider, signals
from crawlkit.downloadermiddlewares.retry import get_retry_request
from crawlkit.exceptions import CloseSpider, DropItem
from crawlkit.exporters import JsonLinesItemExporter
from crawlkit.extensions.feedexport import FeedExporter
from crawlkit.frontier.stores.base import SessionLost, StoreBusy, StoreDown, StoreError
from crawlkit.pipelines.files import FilesPipeline, FSFilesStore
from crawlkit.testing import Page, Refused, Reset, Timeout
from tests.frontier.support import InMemory, InRedis, InSqlite, temporary_folder

PAGES = 14
BAD_REPLIES = (500, 503, 429, Refused, Reset, Timeout)


class Shop:
    """A site, and the spider and components that crawl it. All faults end with `mend`."""

    def __init__(self, seed, feed):
        dice = self.dice = random.Random(seed)
        self.feed = feed
        # Each page is linked from an earlier one, so all can be reached.
        self.links = {page: dice.sample(range(PAGES), 2) for page in range(PAGES)}
        for page in range(1, PAGES):
            self.links[dice.randrange(page)].append(page)
        self.links[0].append(PAGES)  # It is not there, which is an answer.
        self.items = {n: [f"{n}.{i}" for i in range(dice.randrange(4))] for n in range(PAGES)}
        ids = [each for ids in self.items.values() for each in ids]
        self.unwanted = set(dice.sample(ids, 2))
        self.wanted = sorted(set(ids) - self.unwanted)
        # Some items have a file, and some of them the same one.
        self.files = {each: str(dice.randrange(6)) for each in ids if dice.random() < 0.3}
        odds = dice.choice([0, 0.03, 0.15])
        kinds = {"download": range(PAGES), "callback": range(PAGES), "pipeline": ids, "export": ids}
        kinds |= dict.fromkeys(("file", "disk"), sorted(set(self.files.values())))
        kinds["ban"] = range(PAGES)
        self.faults = {
            (kind, n): dice.random() for kind in kinds for n in kinds[kind] if dice.random() < odds
        }
        self.yielded = self.faults_met = self.retries = 0

    def mend(self):
        self.faults = {}

    def meets(self, *fault):
        self.faults_met += fault in self.faults
        return fault in self.faults

    def site(self, request):
        name = request.url.rpartition("/")[2]
        if "files.test" in request.url:
            is_bad = self.meets("file", name)
            return self.dice.choice(BAD_REPLIES) if is_bad else Page(name, delay=self.dice.random())
        page = int(name)
        if self.meets("ban", page):
            return "banned"
        if self.meets("download", page):
            return self.dice.choice(BAD_REPLIES)
        return Page(str(page), delay=self.dice.random()) if page < PAGES else 404

    def item(self, name):
        urls = [f"http://files.test/{self.files[name]}"] if name in self.files else []
        return {"id": name, "file_urls": urls}

    def spider(shop):
        class Crawl(Spider):
            name = "job"

            def start_requests(self):
                self.crawler.signals.connect(self.scheduled, signals.request_scheduled)
                yield self.request(0)

            def scheduled(self, request):
                shop.retries += "retry_times" in request.meta

            def request(self, page):
                errback = self.only_logs if page % 2 else None
                return Request(f"http://{page % 3}.test/{page}", errback=errback)

            def only_logs(self, failure):
                self.logger.info("Skipped %s", failure.request)

            async def parse(self, response):
                if response.text == "banned":
                    return
                page = int(response.text)
                output = [shop.item(each) for each in shop.items[page]]
                output += map(self.request, shop.links[page])
                shop.dice.shuffle(output)
                breaks_at = int(shop.faults.get(("callback", page), -1) * len(output))
                for position, value in enumerate(output):
                    if position == breaks_at and shop.meets("callback", page):
                        raise shop.dice.choice([ValueError(), KeyError(), CloseSpider("banned")])
                    shop.yielded += isinstance(value, dict)
                    yield value
                    if shop.dice.random() < 0.1:
                        await deferLater(self.crawler.reactor, 0.3)

        return Crawl

    def settings(shop):
        class Pipeline:
            def process_item(self, item, spider):
                if shop.dice.random() < 0.3:
                    return deferLater(spider.crawler.reactor, 0.2, self.judge, item)
                return self.judge(item)

            def judge(self, item):
                if item["id"] in shop.unwanted:
                    raise DropItem
                if shop.meets("pipeline", item["id"]):
                    raise OSError("the database is down")
                return item

        class Bans:
            def process_response(self, request, response, spider):
                is_ban = response.body == b"banned"
                return (is_ban and get_retry_request(request, spider=spider)) or response

        class Store(FSFilesStore):
            def persist_file(self, path, *arguments, **options):
                if shop.meets("disk", path):
                    raise OSError("the disk is full")
                return super().persist_file(path, *arguments, **options)

        class Files(FilesPipeline):
            STORE_SCHEMES = {"": Store, "file": Store}

            def file_path(self, request, response=None, info=None, *, item=None):
                return request.url.rpartition("/")[2]

        class Exporter(JsonLinesItemExporter):
            def export_item(self, item):
                if shop.meets("export", item["id"]):
                    raise TypeError("cannot write that")
                super().export_item(item)

        return {
            "FEEDS": {str(shop.feed): {"format": "jsonl", "overwrite": True, "store_empty": True}},
            "FEED_EXPORTERS": {"jsonl": Exporter},
            "ITEM_PIPELINES": {Pipeline: 1, Files: 2},
            "FILES_STORE": str(shop.feed.with_name("files")),
            "DOWNLOADER_MIDDLEWARES": {Bans: 560},
            "RETRY_TIMES": 1,
            "DOWNLOAD_TIMEOUT": 3,
            "SHUTDOWN_TIMEOUT": shop.dice.choice([0.1, 10]),
        }

    def rows(self):
        return map(json.loads, self.feed.read_text().splitlines() if self.feed.exists() else ())

    def delivered(self):
        return sorted(row["id"] for row in self.rows())

    def lacking_files(self):
        """The delivered items whose file is not listed, or not whole in the store."""
        store = self.feed.with_name("files")
        return [
            row["id"]
            for row in self.rows()
            if [(store / file["path"]).read_text() for file in row["files"]]
            != [url.rpartition("/")[2] for url in row["file_urls"]]
        ]


class Losses:
    endings = ("end", "end", "stop", "limit")

    def crawl_once(self, shop, stops=True):
        """One run, which may be stopped or limited. Checks what must hold for any run."""
        dice, settings = shop.dice, shop.settings()
        shop.yielded = shop.faults_met = 0
        ending = dice.choice(self.endings) if stops else "end"
        if ending == "limit":
            settings["CLOSESPIDER_PAGECOUNT"] = dice.randrange(1, PAGES)
        run = self.start(shop.spider(), shop.site, settings)
        if ending in ("stop", "kill"):
            run.advance(dice.uniform(0, 3 if ending == "stop" else 6))
            if ending == "kill" and run.crawler.crawling:
                self.kill(run)
                return run
            run.crawler.stop()
        run.finish(allow_errors=True)
        outcomes, status = run.crawler.outcomes, run.crawler.exit_status
        delivered = shop.delivered()
        self.assertEqual([each for each, n in Counter(delivered).items() if n > 1], [])
        self.assertLessEqual(set(delivered), set(shop.wanted))
        if status == 0 or self.job:
            self.assertEqual(shop.lacking_files(), [])
        if status == 0:
            self.assertEqual(outcomes.total("lost"), 0)
            if run.finish_reason == "finished":
                self.assertEqual(delivered, shop.wanted)
        return run

    def test_random_crawls(self):
        statuses = Counter()
        for seed in self.seeds:
            with self.subTest(seed=seed):
                statuses.update(self.scenario(Shop(seed, temporary_folder(self) / "items.jsonl")))
        self.assertLessEqual({0, 3}, set(statuses))


class MemoryTests(Losses, InMemory, SynchronousTestCase):
    seeds = range(60)

    def scenario(self, shop):
        run = self.crawl_once(shop)
        total, stats = run.crawler.outcomes.total, run.stats
        ends = ("done", "filtered", "lost", "left")
        self.assertEqual(sum(total(end, "item") for end in ends), shop.yielded)
        self.assertEqual(total("done", "item"), len(shop.delivered()))
        offered = stats.get("scheduler/enqueued", 0) + stats.get("dupefilter/filtered", 0)
        offered -= shop.retries
        self.assertEqual(sum(total(end, "request") for end in ends), offered)
        if run.finish_reason == "finished":
            self.assertEqual(run.crawler.exit_status, 3 if shop.faults_met else 0)
        return [run.crawler.exit_status]


class JobLosses(Losses):
    endings = (*Losses.endings, "kill", "kill")

    def kill(self, run):
        """The system would also close the feed, and free its lock."""
        super().kill(run)
        for writer in run.crawler.get_extension(FeedExporter)._writers:
            writer._cursor_file.release()
            if writer.slot:
                writer.slot.output.local.file.close()

    def scenario(self, shop):
        self.wipe()
        store_class = type(self.store(create=True))
        exchange = store_class.exchange

        def unreliable(store, worker, batch):
            if shop.faults and shop.dice.random() < 0.03:
                error = shop.dice.choice(self.store_errors)
                if error is SessionLost:  # Its leases run out.
                    self.store().leave(worker, crashed=True)
                    return exchange(store, worker, batch)
                if error is StoreDown and shop.dice.random() < 0.5:
                    exchange(store, worker, batch)  # Only the reply is lost.
                raise error("a made-up fault")
            return exchange(store, worker, batch)

        statuses = []
        with patch.object(store_class, "exchange", unreliable):
            for _ in range(shop.dice.randrange(1, 4)):
                with contextlib.suppress(StoreError):  # The crawl could not start.
                    statuses.append(self.crawl_once(shop).crawler.exit_status)
        shop.mend()
        self.store().retry()
        self.assertEqual(self.crawl_once(shop, stops=False).crawler.exit_status, 0)
        self.assertEqual(shop.delivered(), shop.wanted)
        return statuses


class SqliteTests(JobLosses, InSqlite, SynchronousTestCase):
    seeds = range(100, 115)
    store_errors = (StoreBusy, StoreError)


class RedisTests(JobLosses, InRedis, SynchronousTestCase):
    seeds = range(200, 210)
    store_errors = (SessionLost, StoreDown, StoreError)
