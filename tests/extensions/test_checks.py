import json
import math
import subprocess
import sys
from pathlib import Path

from crawlkit import Request, Spider
from crawlkit.exceptions import DropItem, SetupError
from crawlkit.extensions.feedexport.files import LocalFile
from crawlkit.testing import run_crawl
from tests.commands.support import FolderTestCase
from tests.exporters.test_tables import query
from tests.extensions.feedexport.support import FeedCase, crawl
from tests.frontier.support import InRedis, InSqlite
from tests.support import child_environment

OLD = b'{"old": 1}\n'


def faults(items, **settings):
    class One(Spider):
        name, start_urls = "one", ["http://tea.example/"]

        def parse(self, response):
            yield from items

    crawler = run_crawl(One, lambda _: "Tea", settings).crawler
    assert crawler.exit_status == (3 if crawler.outcomes.failed_checks else 0)
    return crawler.outcomes.failed_checks


class Unchanged(DropItem):
    reason = "unchanged"


class Dropping:
    def process_item(self, item):
        if item["n"] % 2:
            raise Unchanged if item["n"] < 99 else DropItem
        return item


class VerdictTests(FeedCase):
    def test_items_is_a_minimum(self):
        self.assertEqual(faults([{}] * 2, EXPECT_ITEMS="2"), [])
        self.assertRegex(faults([{}], EXPECT_ITEMS=2, LOSS_TOLERANCE=1)[0], "1 item, .* least 2")
        self.assertRegex(faults([], EXPECT_ITEMS=1)[0], "gave none: http://tea.example/$")

    def test_what_a_value_is(self):
        values = [0, False, 0.0, "a", [None]]
        self.assertEqual(faults([{"a": each} for each in values], EXPECT_FIELDS={"a": 1}), [])
        blanks = [{}, *({"a": each} for each in (None, "", " \n", [], {}, math.nan))]
        (fault,) = faults(blanks, EXPECT_FIELDS={"a": 0.01})
        self.assertRegex(fault, "'a' has a value in 0 of 7 items.* at: http://tea.example/$")

    def test_shares(self):
        items = [{"a": 1, "b": 1}] * 8 + [{"a": 1}, {}]
        for fields in ["a", "b"], "a, b", '["a", "b"]', {"a": None, "b": 0.81}, '{"b": 1}':
            (fault,) = faults(items, EXPECT_FIELDS=fields)
            self.assertIn("'b' has a value in 8 of 10", fault)
        self.assertEqual(faults(items, EXPECT_FIELDS={"b": 0.8, "c": 0}), [])
        self.assertEqual(len(faults([], EXPECT_FIELDS="a", EXPECT_ITEMS=1)), 2)

    def test_unchanged_items_count_and_other_dropped_ones_do_not(self):
        items = [{"n": n} for n in (0, 1, 99)]
        (fault,) = faults(items, EXPECT_ITEMS=3, ITEM_PIPELINES={Dropping: 0})
        self.assertIn("2 items", fault)

    def test_a_wrong_setting_stops_the_start(self):
        wrong = {"EXPECT_ITEMS": ["many", -1, 1.5], "EXPECT_FIELDS": [{"a": 90}, "{a", 5, [1]]}
        for name, values in wrong.items():
            for value in values:
                with self.assertRaisesRegex(SetupError, f"{name} must"):
                    faults([], **{name: value})


class HeldFeedTests(FeedCase):
    def setUp(self):
        super().setUp()
        self.path = self.folder / "x.jsonl"
        self.path.write_bytes(OLD)

    def test_a_failed_check_leaves_the_file_alone(self):
        before = self.path.stat().st_mtime_ns
        for items, overwrite in ([{"n": 1}], True), ([{"n": 2}], False), ([], True):
            crawler = crawl(items, self.path, {"EXPECT_ITEMS": 2}, overwrite=overwrite)
            self.assertEqual(crawler.exit_status, 3)
            self.assertEqual(self.names(), ["x.jsonl", "x.rejected.jsonl"])
            self.assertEqual([*map(json.loads, self.read("x.rejected.jsonl").splitlines())], items)
        self.assertEqual((self.read("x.jsonl"), self.path.stat().st_mtime_ns), (OLD, before))

    def test_a_check_that_passes_writes_it(self):
        crawl([{"n": 1}], self.path, {"EXPECT_ITEMS": 1}, overwrite=False)
        self.assertEqual(self.read("x.jsonl"), OLD + b'{"n": 1}\n')
        self.assertEqual(crawl([{"n": 2}], self.path, {"EXPECT_ITEMS": 1}).exit_status, 0)
        self.assertEqual((self.names(), self.read("x.jsonl")), (["x.jsonl"], b'{"n": 2}\n'))

    def test_batches_wait_too(self):
        items = [{"n": n} for n in range(3)]
        crawl(items, self.folder / "%(batch_id)d.parquet", {"EXPECT_ITEMS": 4}, batch_item_count=2)
        self.assertEqual(self.names(), ["1.rejected.parquet", "2.rejected.parquet", "x.jsonl"])
        self.assertEqual(query(self.folder / "2.rejected.parquet"), items[2:])

    def test_an_item_that_the_feed_cannot_write_is_lost_with_its_url(self):
        crawler = crawl([{"n": object()}, {"n": 1}], self.path, {"EXPECT_ITEMS": 1})
        self.assertEqual(crawler.outcomes.examples["item", "TypeError"].url, "http://tea.example/")
        self.assertEqual(self.read("x.jsonl"), b'{"n": 1}\n')

    def test_a_feed_that_cannot_be_opened_still_stops_the_start(self):
        with self.assertRaisesRegex(SetupError, "not an SQLite"):
            crawl([], self.path, {"EXPECT_ITEMS": 1}, format="sqlite")
        self.assertEqual(self.names(), ["x.jsonl"])

    def test_rows_are_kept_if_the_feed_can_no_longer_be_opened(self):
        def items():
            (self.folder / "x.sqlite").write_bytes(OLD)
            yield {"n": 1}

        crawler = crawl(items(), self.folder / "x.sqlite", {"EXPECT_ITEMS": 1})
        self.assertEqual(crawler.exit_status, 1)
        self.assertEqual(query(self.folder / "x.rejected.sqlite"), [{"n": 1}])

    def test_rows_are_kept_if_a_users_check_gives_no_verdict(self):
        class Mute:
            @classmethod
            def from_crawler(cls, crawler):
                crawler.outcomes.checks_pending = True
                return cls()

        crawler = crawl([{"n": 1}], self.path, {"EXTENSIONS": {Mute: 0}})
        self.assertEqual((crawler.exit_status, self.read("x.jsonl")), (1, OLD))
        self.assertEqual(self.read("x.rejected.jsonl"), b'{"n": 1}\n')


class Chain(Spider):
    name, start_urls = "job", ["http://tea.example/0"]

    def parse(self, response):
        n = int(response.url.rpartition("/")[2])
        yield {"n": n, "price": n or None}
        if n < 7:
            yield Request(f"http://tea.example/{n + 1}")


class JobChecks:
    def run_job(self, **settings):
        feeds = {"FEEDS": {str(self.folder / "x.sqlite"): {"overwrite": True}}}
        return self.crawl(Chain, lambda _: "", feeds | settings).crawler

    def tables(self):
        return {path.name: len(query(path)) for path in self.folder.glob("x.*")}

    def test_a_paused_job_is_checked_as_a_whole_once_it_finishes(self):
        checks = {"EXPECT_ITEMS": 8, "EXPECT_FIELDS": ["price"]}
        paused = self.run_job(**checks, CLOSESPIDER_ITEMCOUNT=3)
        self.assertEqual((paused.exit_status, self.tables()), (0, {}))
        self.assertTrue(paused.outcomes.checks_pending)

        finished = self.run_job(**checks)
        self.assertEqual((finished.exit_status, self.tables()), (3, {"x.rejected.sqlite": 8}))
        (fault,) = finished.outcomes.failed_checks
        self.assertRegex(fault, "7 of 8 items.* at: http://tea.example/0$")

        for _ in range(2):
            self.assertEqual(self.run_job(EXPECT_ITEMS=8).exit_status, 0)
            self.assertEqual(self.tables()["x.sqlite"], 8)

    def test_another_crawl_of_the_job_may_be_writing_the_rejected_file(self):
        self.addCleanup(LocalFile(str(self.folder / "x.rejected.sqlite")).close)
        self.assertEqual(self.run_job(EXPECT_ITEMS=9).exit_status, 3)

    def test_unchanged_items_of_earlier_runs_count(self):
        settings = {"EXPECT_ITEMS": 9, "ITEM_PIPELINES": {Dropping: 0}}
        self.run_job(**settings, CLOSESPIDER_ITEMCOUNT=3)
        self.assertIn("8 items", self.run_job(**settings).outcomes.failed_checks[0])


class SqliteJobTests(JobChecks, InSqlite, FeedCase):
    def setUp(self):
        InSqlite.setUp(self)
        FeedCase.setUp(self)


class RedisJobTests(JobChecks, InRedis, FeedCase):
    def setUp(self):
        InRedis.setUp(self)
        FeedCase.setUp(self)


SPIDER = """
    import crawlkit

    class Many(crawlkit.Spider):
        name = "many"
        start_urls = [f"data:,{n}" for n in range(60)]

        def parse(self, response):
            yield {"n": int(response.text), "price": None if response.text == "41" else 0}
"""


class CommandTests(FolderTestCase):
    def test_workers_and_export(self):
        self.write("many.py", SPIDER)
        self.write("x.jsonl", OLD.decode())
        job = "-s", "JOBDIR=job"
        checks = "-s", "EXPECT_ITEMS=60", "-s", 'EXPECT_FIELDS={"price": 1}'
        watch = "--report", "report.html", "-s", "METRICS_FILE=m.prom"
        words = "runspider", "many.py", "--workers", "2", "-O", "x.jsonl", "-O", "x.parquet"
        log = self.crawlkit(*words, *job, *checks, *watch, status=3).stderr
        self.assertRegex(log, r"Failed checks:\n- EXPECT_FIELDS: [^-]*59 of 60[^-]*data:,41\n")
        self.assertNotIn("EXPECT_ITEMS:", log)
        self.assertIn("59 of 60 items", self.read("report.html"))
        self.assertRegex(self.read("m.prom"), r"crawlkit_failed_checks\S* 1")
        self.assertEqual(self.read("x.jsonl"), OLD.decode())
        self.assertEqual(len(query(Path(self.folder, "x.rejected.parquet"))), 60)

        self.crawlkit("export", "many", *job, "-O", "y.sqlite", "-O", "y.parquet")
        self.crawlkit("export", "many", *job, *checks, "-O", "z.sqlite", status=3)
        for name in "y.sqlite", "y.parquet", "z.rejected.sqlite":
            numbers = sorted(row["n"] for row in query(Path(self.folder, name)))
            self.assertEqual(numbers, [*range(60)])

    def test_the_result_of_the_library_has_them(self):
        self.write("many.py", SPIDER)
        program = """
            import crawlkit, many
            print(crawlkit.crawl_blocking(many.Many, {"EXPECT_ITEMS": 61}).failed_checks)
        """
        self.write("main.py", program)
        done = subprocess.run(
            [sys.executable, "main.py"],
            cwd=self.folder,
            env=child_environment(),
            capture_output=True,
            text=True,
            timeout=60,
        )
        self.assertIn("EXPECT_ITEMS: 60 items", done.stdout)
