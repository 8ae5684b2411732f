"""Jobs in real processes, which are really killed."""

import json
import os
import signal
import subprocess
import sys
import time
from datetime import datetime

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.extensions.mergestats import merge_stats
from tests.commands.support import FolderTestCase
from tests.frontier.support import RedisServer, wait_until
from tests.support import child_environment
from tests.support.servers import reply, serve_raw

PAGES = 400

SPIDER = f"""
    import os, signal, time
    import scrapy

    class Tree(scrapy.Spider):
        name = "tree"
        poison = nap = None

        def start_requests(self):
            yield scrapy.Request(self.site + "0", dont_filter=True)

        def parse(self, response):
            page = int(response.text)
            if self.poison == response.text:
                os.kill(os.getpid(), signal.SIGKILL)
            if self.nap == response.text:
                time.sleep(2)
            yield {{"page": page, "pid": os.getpid()}}
            for child in range(4 * page + 1, min(4 * page + 5, {PAGES})):
                yield response.follow(str(child), dont_filter=child % 2)
"""

LATE_SPIDER = """
    import os, time
    import scrapy

    class Late(scrapy.Spider):
        name = "late"
        start_urls = ["data:,"]

        @classmethod
        def from_crawler(cls, crawler):
            while crawler.settings["FRONTIER_WORKER"][0] == "0" and not os.path.exists("over"):
                time.sleep(0.01)
            return super().from_crawler(crawler)

        def parse(self, response):
            yield {}

        def closed(self, reason):
            open("over", "w").close()
"""


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return "Z" not in subprocess.getoutput(f"ps -o stat= -p {pid}")


class ProcessTestCase(FolderTestCase):
    #: The site holds back its replies once it has served so many.
    allowed = float("inf")

    def setUp(self):
        super().setUp()
        self.write("tree.py", SPIDER)
        self.site = serve_raw(self, self.answer)
        self.addCleanup(setattr, self, "allowed", float("inf"))
        self.words = ["runspider", "tree.py", "-a", f"site={self.site.url()}", "-L", "INFO"]

    def answer(self, visit):
        wait_until(lambda: len(self.site.visits) <= self.allowed)
        time.sleep(0.005)
        return reply(visit.target[1:].encode())

    def spawn(self, *words):
        with open(self.folder / "log", "a") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "crawlkit", *self.words, *words],
                cwd=self.folder,
                env=child_environment(),
                stderr=log,
            )
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def serve_until(self, count):
        self.allowed = count
        wait_until(lambda: len(self.site.visits) > count)

    def assert_each_page_once(self, name="out.json", but=()):
        items = json.loads(self.read(name))
        self.assertEqual(sorted(item["page"] for item in items), sorted({*range(PAGES)} - {*but}))
        return items


class WorkersTests(ProcessTestCase):
    def test_one_feed_and_merged_stats_with_no_job_folder(self):
        self.allowed = 50
        process = self.spawn("--workers", "2", "-O", "out.json")
        wait_until(lambda: self.read("log").count("Spider opened") == 2)
        time.sleep(0.5)
        self.allowed = float("inf")
        self.assertEqual(process.wait(60), 0)
        self.assertEqual(len({item["pid"] for item in self.assert_each_page_once()}), 2)
        self.assertEqual(self.read("log").count("Dumping Scrapy stats"), 1)
        self.assertIn(f"'item_scraped_count': {PAGES},", self.read("log"))

    def test_killed_and_interrupted_runs_resume(self):
        words = ["--workers", "2", "-s", "JOBDIR=job", "-o", "out.json"]
        self.allowed = 100
        process = self.spawn(*words)
        self.serve_until(100)
        self.assertIn("in use", self.refusal(*self.words, *words))
        workers = subprocess.getoutput(f"pgrep -P {process.pid}").split()
        self.assertEqual(len(workers), 2)
        process.kill()
        wait_until(lambda: not any(is_alive(int(pid)) for pid in workers))

        self.allowed = 250
        process = self.spawn(*words)
        self.serve_until(250)
        process.send_signal(signal.SIGINT)
        wait_until(lambda: "Closing spider (shutdown)" in self.read("log"))
        self.allowed = float("inf")
        self.assertEqual(process.wait(60), 130)
        done = self.crawlkit("job", "status", "-s", "JOBDIR=job").stdout
        self.assertRegex(done, rf"items +{len(json.loads(self.read('out.json')))}\n")

        self.crawlkit(*self.words, *words[2:])
        self.assert_each_page_once()

    def test_a_request_that_kills_workers_is_set_aside_and_can_be_retried(self):
        words = [*self.words, "--workers", "2", "-s", "JOBDIR=job", "-O", "out.json"]
        log = self.crawlkit(*words, "-a", "poison=300", status=3).stderr
        self.assertIn("'workers/crashed': 4", log)
        self.assertIn(f" {PAGES - 1} items, 1 error\n4 workers died.", log)
        self.assert_each_page_once(but=[300])
        status = self.crawlkit("job", "status", "-s", "JOBDIR=job").stdout
        self.assertRegex(status, r"(?s)failed +1\n.*/300  set aside: 4 workers died")
        self.assertIn("Queued 1 ", self.crawlkit("job", "retry", "-s", "JOBDIR=job").stdout)
        self.crawlkit(*words)
        self.assert_each_page_once()

    def test_a_frozen_worker_is_replaced_and_one_that_blocks_is_not(self):
        words = ["--workers", "2", "-s", "JOBDIR=job", "-O", "out.json", "-s", "FRONTIER_LEASE=1.5"]
        self.allowed = 100
        process = self.spawn(*words, "-a", "nap=300")
        self.serve_until(100)
        wait_until(lambda: self.read("log").count("Crawled 0 pages") == 2)
        first = min(map(int, subprocess.getoutput(f"pgrep -P {process.pid}").split()))
        os.kill(first, signal.SIGSTOP)
        self.addCleanup(lambda: is_alive(first) and os.kill(first, signal.SIGKILL))
        self.allowed = float("inf")
        self.assertEqual(process.wait(60), 0)
        self.assertEqual(self.read("log").count("has been frozen"), 1)
        self.assert_each_page_once()

    def test_a_late_worker_does_not_take_the_job_for_one_that_had_finished(self):
        self.write("late.py", LATE_SPIDER)
        words = ["runspider", "late.py", "--workers=2", "-s", "JOBDIR=job", "-O", "out.json"]
        self.assertNotIn("Nothing to resume", self.crawlkit(*words).stderr)
        os.remove(self.folder / "over")
        self.crawlkit(*words, "-s", "FRONTIER_RERUN_START=1")
        self.assertEqual(len(json.loads(self.read("out.json"))), 2)

    def test_a_job_resumes_from_another_working_folder(self):
        self.write("below/empty")
        feeds = ["out.json", "at-%(time)s.json"]
        first = [word for name in feeds for word in ("-o", name)]
        self.crawlkit(*self.words, *first, "-s", "JOBDIR=job", "-s", "CLOSESPIDER_ITEMCOUNT=5")
        top, self.folder = self.folder, self.folder / "below"
        self.words[1] = "../tree.py"
        again = [word for name in feeds for word in ("-o", f"../{name}")]
        self.crawlkit(*self.words, *again, "-s", "JOBDIR=../job")
        self.folder = top
        [timed] = top.rglob("at-*.json")
        self.assert_each_page_once(), self.assert_each_page_once(timed.name)

    def test_a_failed_start_ends_all_the_workers(self):
        self.write("file")
        self.assertIn(
            "file/out.json", self.refusal(*self.words, "--workers=2", "-O", "file/out.json")
        )


SHOP = """
    import os, scrapy

    class Shop(scrapy.Spider):
        name, bad = "shop", None
        start_urls = [f"data:,{n}" for n in range(10)]

        def parse(self, response):
            if response.text == self.bad:
                raise ValueError("no price")
            yield {"command": " ".join(__import__("sys").orig_argv)}
"""


class AsOneProcessTests(FolderTestCase):
    words = ("runspider", "shop.py", "--workers=2", "-O", "out.jl", "-L", "INFO")

    def setUp(self):
        super().setUp()
        self.write("shop.py", SHOP)

    def test_a_loss_is_judged_over_the_whole_and_keeps_the_earlier_feed(self):
        self.write("out.jl", "old")
        log = self.crawlkit(*self.words, "-a", "bad=3", status=3).stderr
        self.assertIn("1 request: ValueError. The first: data:,3: no price", log)
        self.assertNotIn("crawlkit job retry -s", log)
        self.assertEqual(log.count("kept as out.previous.jl"), 1)
        self.assertEqual(self.read("out.previous.jl"), "old")
        self.crawlkit(*self.words, "-a", "bad=3", "-s", "LOSS_TOLERANCE=0.1")
        self.assertFalse((self.folder / "out.previous.jl").exists())

    def test_no_argument_is_in_a_workers_command_line(self):
        self.crawlkit(*self.words, "-s", "API_KEY=hush", "-a", "password=hush")
        self.assertEqual(self.read("out.jl").count("--as-worker"), 10)
        self.assertNotIn("hush", self.read("out.jl"))

    def test_a_recording_is_refused(self):
        self.assertIn("without --workers", self.refusal(*self.words, "-s", "RECORD_FILE=x"))

    def test_a_pipeline_that_opens_a_file_through_a_library_is_stopped_before_it_does(self):
        self.write("own", "old")
        pipeline = """
    class Copier:
        def open_spider(self, spider):
            __import__("shutil").copyfile("shop.py", "own")

    Shop.custom_settings = {"ITEM_PIPELINES": {Copier: 1}}
"""
        self.write("shop.py", SHOP + pipeline)
        self.assertIn("Copier writes own", self.refusal(*self.words))
        self.assertEqual(self.read("own"), "old")

    def test_the_job_may_be_named_in_the_environment(self):
        job = {"FRONTIER_URL": RedisServer(self).url}
        log = self.crawlkit(*self.words, "-a", "bad=3", status=3, **job).stderr
        self.assertIn("crawlkit job retry shop\n", log)
        self.assertIn("Queued 1 ", self.crawlkit("job", "retry", "shop", **job).stdout)
        self.crawlkit("export", "shop", "-O", "all.jl", **job)
        self.assertEqual(self.read("all.jl").count("\n"), 9)


class RedisWorkersTests(ProcessTestCase):
    def setUp(self):
        super().setUp()
        self.redis = RedisServer(self, durable=True)
        self.job = ["-s", f"FRONTIER_URL={self.redis.url}", "-s", "FRONTIER_LEASE=1"]

    def test_three_workers_outlive_a_kill_and_a_restart_of_redis(self):
        self.allowed = 30
        victim, *others = [self.spawn(*self.job) for _ in range(3)]
        wait_until(lambda: self.redis.command("ZCARD", "crawlkit:{tree}:workers") == 3)
        for count in range(60, 200, 10):
            self.serve_until(count)
            time.sleep(0.1)
            if self.redis.command("KEYS", f"crawlkit:{{tree}}:held:*:{victim.pid}:*"):
                break
        else:
            self.fail("the worker to kill never held a request")
        victim.kill()
        self.serve_until(250)
        self.redis.kill()
        self.allowed = float("inf")
        wait_until(lambda: self.read("log").count("The crawl pauses") >= 2)
        self.redis.start()
        self.assertEqual([process.wait(60) for process in others], [0, 0], self.read("log"))
        self.crawlkit("export", "tree", *self.job, "-O", "out.json")
        self.assert_each_page_once()
        status = self.crawlkit("job", "status", "tree", *self.job).stdout
        self.assertRegex(status, rf"queued +0\nleased +0\ndone +{PAGES}\nfailed +0\n")

    def test_leases_are_renewed_while_a_callback_blocks(self):
        workers = [self.spawn(*self.job, "-a", "nap=300", "-O", f"{n}.json") for n in range(2)]
        self.assertEqual([process.wait(60) for process in workers], [0, 0])
        self.assertEqual(len(self.site.visits), PAGES)
        self.assert_each_page_once("0.json"), self.assert_each_page_once("1.json")


class JobCommandTests(FolderTestCase):
    def test_mistakes_are_explained(self):
        self.assertIn("Did you mean status?", self.refusal("job", "stats", status=2))
        self.assertIn("-s JOBDIR=", self.refusal("job", "status"))
        self.assertIn("no job in", self.refusal("job", "retry", "-s", "JOBDIR=absent"))
        self.assertEqual(list(self.folder.iterdir()), [])


class MergeStatsTests(SynchronousTestCase):
    def test_each_kind_of_value(self):
        early, late = datetime(2020, 1, 1), datetime(2020, 1, 2)
        names = ["count", "request_depth_max", "memusage/startup", "elapsed_time_seconds"]
        merged = merge_stats(
            [
                {**dict.fromkeys(names, 3), "start_time": early, "finish_time": late, "own": "x"},
                {**dict.fromkeys(names, 2), "start_time": late, "finish_time": early},
            ]
        )
        expected = {**dict.fromkeys(names, 3), "count": 5, "own": "x"}
        self.assertEqual(merged, {**expected, "start_time": early, "finish_time": late})
