"""Crawls whose Redis restarts, freezes, refuses writes or loses keys."""

import random
import signal
import subprocess
import sys
import time

from twisted.internet.task import Clock, deferLater
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider
from crawlkit.exceptions import DropItem, SetupError
from crawlkit.frontier.stores.base import StoreDown
from crawlkit.testing import Page
from tests.frontier.support import InRedis, RedisServer, temporary_folder, wait_until

URL = "http://a.test/"
COUNT = 30
ALL = [f"{number}{half}" for number in range(COUNT) for half in "ab"]


class Once:
    """A pipeline that remembers in memory."""

    def __init__(self):
        self.seen = set()

    def process_item(self, item):
        if item["id"] in self.seen:
            raise DropItem("seen")
        self.seen.add(item["id"])
        return item


class Remembering(Spider):
    """Makes no request and no item a second time, and waits between the items of a page."""

    name = "job"
    start_urls = [URL]
    custom_settings = {"ITEM_PIPELINES": {Once: 1}, "FRONTIER_MAX_CRASHES": 999}

    def __init__(self):
        self.asked = set()

    def parse(self, response):
        for number in set(range(COUNT)) - self.asked:
            self.asked.add(number)
            yield Request(f"{URL}{number}", self.leaf, dont_filter=bool(number % 2))

    async def leaf(self, response):
        number = response.url.removeprefix(URL)
        yield {"id": number + "a", "at": self.crawler.reactor.seconds()}
        await deferLater(self.crawler.reactor, int(number) % 3 / 5)
        yield {"id": number + "b", "at": self.crawler.reactor.seconds()}


def site(request):
    return Page("ok", delay=0.3)


def session_of(run):
    return run.crawler.engine.scheduler._frontier.session


class OutageTests(InRedis, SynchronousTestCase):
    def use(self, *options, **keywords):
        self.server = RedisServer(self, *options, **keywords)
        self.job = {"FRONTIER_URL": self.server.url}

    def under_way(self, settings=None, clock=None):
        run = self.start(Remembering, site, settings, clock)
        run.advance(0.8)
        return run

    def expire(self, run):
        self.store().leave(session_of(run).name, crashed=True)

    def assert_whole(self):
        self.assertCountEqual([item["id"] for item in self.committed()], ALL)
        self.assertEqual(self.store().status()[:4], (0, 0, COUNT + 1, 0))

    def test_a_restart_fetches_nothing_again_and_a_feed_waits_however_long(self):
        self.use(durable=True)
        feed = temporary_folder(self) / "feed.jsonl"
        run = self.under_way({"FEEDS": {str(feed): {"format": "jsonl"}}})
        self.server.kill()
        run.advance(100)
        self.server.start()
        run.finish()
        self.assert_whole()
        self.assertEqual((len(run.urls), len(feed.read_text().splitlines())), (COUNT + 1, len(ALL)))
        self.assertEqual(run.crawler.exit_status, 0)

    def test_output_outlives_its_lease(self):
        run = self.under_way()
        self.expire(run)
        run.finish()
        self.assert_whole()

    def test_output_is_stored_once_when_another_worker_has_taken_the_request(self):
        run = self.under_way()
        self.expire(run)
        self.crawl(Remembering, site)
        run.finish()
        self.assert_whole()

    def test_random_cuts_and_expiries_lose_and_double_nothing(self):
        for seed in range(8):
            dice, clock = random.Random(seed), Clock()
            runs = [self.start(Remembering, site, clock=clock) for _ in range(1 + seed % 2)]
            for run in runs:
                self.make_flaky(run, dice)
            for run in runs:
                run.finish()
            self.assert_whole()
            self.wipe()

    def make_flaky(self, run, dice):
        store = session_of(run).store
        send, cuts = store._run, iter(range(12))

        def flaky(action, *arguments):
            if action != "exchange" or dice.random() < 0.7 or next(cuts, None) is None:
                return send(action, *arguments)
            if dice.random() < 0.6:
                send(action, *arguments)
            if dice.random() < 0.6:
                send("leave", session_of(run).name, 1, 0)
            raise StoreDown("cut")

        store._run = flaky

    def test_an_outage_longer_than_the_lease_evicts_nobody(self):
        clock = Clock()
        runs = [self.start(Remembering, site, clock=clock) for _ in range(2)]
        runs[0].advance(0.8)
        # In one command, or a heartbeat could find only one of them overdue.
        overdue = [part for run in runs for part in (1, session_of(run).name)]
        self.server.command("ZADD", "crawlkit:{job}:workers", *overdue)
        self.assertEqual(sum(len(run.finish().urls) for run in runs), COUNT + 1)

    def check_pause(self, begin, end):
        run = self.under_way()
        self.server.command(*begin.split())
        with self.assertLogs("crawlkit.frontier.job", "WARNING") as logs:
            run.advance(10)
        self.assertIn("The crawl pauses", logs.output[0])
        self.assertTrue(run.crawler.crawling)
        self.server.command(*end.split())
        self.assertEqual(len(run.finish().urls), COUNT + 1)
        self.assert_whole()

    def test_too_few_replicas_pause_the_crawl(self):
        self.check_pause("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0")

    def test_a_full_server_pauses_the_crawl(self):
        self.check_pause("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0")

    def test_a_server_that_has_become_a_replica_pauses_the_crawl(self):
        master = RedisServer(self, "--requirepass", "so-it-never-syncs")
        for serves_reads in ("yes", "no"):  # READONLY, then MASTERDOWN.
            self.use("--replica-serve-stale-data", serves_reads)
            self.check_pause(f"REPLICAOF 127.0.0.1 {master.port}", "REPLICAOF NO ONE")

    def test_every_passing_refusal_is_an_outage(self):
        store = self.store(create=True)
        codes = "CLUSTERDOWN TRYAGAIN LOADING BUSY MISCONF MASTERDOWN NOREPLICAS READONLY OOM"
        for code in codes.split():
            # Before Redis 7, a script's errors come wrapped.
            for reply in (f"{code} no", f"ERR Error running script: @user_script:1: -{code} no"):
                with self.assertRaises(StoreDown), store._translate_errors():
                    store._client.eval("return redis.error_reply(ARGV[1])", 0, reply)

    def failure_of(self, run):
        run.finish(allow_errors=True)
        self.assertEqual((run.finish_reason, run.crawler.exit_status), ("job_error", 1))
        return run.crawler.failures[0]

    def test_a_batch_that_is_too_large_stops_the_crawl_until_the_limit_is_raised(self):
        class Large(Remembering):
            def parse(self, response):
                yield {"id": "x" * 3_000_000}

        for limit in ("proto-max-bulk-len", "client-query-buffer-limit"):
            self.use(f"--{limit}", "1mb")
            self.assertIn(limit, self.failure_of(self.start(Large, site)))
            self.server.command("CONFIG", "SET", limit, "9mb")
            self.crawl(Large, site)
            self.assertEqual(len(self.committed()), 1)

    def test_a_restart_that_loses_commits_stops_the_crawl_and_it_resumes(self):
        run = self.start(Remembering, site)
        run.advance(0.1)
        self.server.command("SAVE")
        run.advance(0.9)
        self.server.kill()
        self.server.start()
        self.assertIn("lost commits", self.failure_of(run))
        self.crawl(Remembering, site)
        self.assert_whole()

    def test_a_key_that_vanishes_stops_the_crawl(self):
        for name in ("job", "seen", "slots", "heads", "queue:*", "held:*", "workers", "items"):
            run = self.under_way()
            [key] = self.server.command("KEYS", "crawlkit:{job}:" + name)
            self.server.command("DEL", key)
            self.assertIn("no longer has", self.failure_of(run), name)
            self.wipe()

    def test_a_server_that_evicts_is_refused(self):
        for disabled in ((), ("--rename-command", "CONFIG", ""), ("--rename-command", "INFO", "")):
            self.use("--maxmemory-policy", "allkeys-lru", *disabled)
            with self.assertRaisesRegex(SetupError, "allkeys-lru.*noeviction"):
                self.crawl(Remembering, site)
            self.assertEqual(self.server.command("DBSIZE"), 0)

    def test_a_server_that_evicts_only_expiring_keys_or_will_not_say_is_used(self):
        silent = ("--rename-command", "CONFIG", "", "--rename-command", "INFO", "")
        for options in (("--maxmemory-policy", "volatile-lru"), silent):
            self.use(*options)
            self.crawl(Remembering, site)
            self.assert_whole()

    def test_a_frozen_server_does_not_hold_a_stop(self):
        """No call times out here, so the crawl ends only by giving up on them."""
        folder = temporary_folder(self)
        (folder / "endless.py").write_text(ENDLESS)
        command = [sys.executable, "-m", "crawlkit", "runspider", "endless.py", "-o", "feed.jsonl"]
        command += ["-s", f"FRONTIER_URL={self.server.url}?socket_timeout=9999"]
        process = subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True)
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        wait_until(lambda: self.server.command("LLEN", "crawlkit:{job}:items"))
        self.server.freeze()
        time.sleep(1)  # For a commit, a feed's read and a renewal to get stuck.
        process.send_signal(signal.SIGTERM)
        self.assertIn("will be done again", process.communicate(timeout=60)[1])
        self.assertEqual(process.returncode, 1)


ENDLESS = """
import crawlkit

class Endless(crawlkit.Spider):
    name = "job"
    start_urls = ["data:,"]
    custom_settings = {"FRONTIER_LEASE": 1, "LOG_LEVEL": "INFO"}

    def parse(self, response):
        yield {}
        yield response.request.replace(dont_filter=True)
"""
