"""Crawls that are killed, stopped or retried, in both stores that outlive a process."""

import itertools
import random
import threading
import time
from collections import Counter
from unittest.mock import patch
from uuid import uuid4

from twisted.internet.task import deferLater
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider
from crawlkit.frontier.job import state
from crawlkit.testing import Page, Refused
from tests.frontier.support import InRedis, InSqlite
from tests.frontier.test_frontiers import Links, anything, pages

URL = "http://a.test/"
NONCES = itertools.count()


def outcomes(run, kind):
    prefix = f"outcomes/{kind}/"
    return {key.removeprefix(prefix): n for key, n in run.stats.items() if key.startswith(prefix)}


class Unprintable:
    def __reduce__(self):
        raise TypeError("no copies")

    def __repr__(self):
        raise TypeError("no text")


class Unruly(Spider):
    """A tree in which every way of losing or doubling a request is tried.

    Siblings share a URL and are not filtered, come in another order each time, and are yielded
    slowly enough for a kill to fall among them. Some hold a new value each time, and some
    cannot be stored.
    """

    name = "job"

    async def start(self):
        async for output in self.children(""):
            yield output

    async def parse(self, response, path, stamp=None):
        yield {"path": path, "stamp": next(NONCES)}
        if len(path) < 3:
            async for output in self.children(path):
                yield output

    async def children(self, path):
        for letter in self.dice.sample("abcde", 5):
            url, options = URL + path, {"dont_filter": True, "cb_kwargs": {"path": path + letter}}
            if letter == "c":
                url += "/stamped"
                options["cb_kwargs"]["stamp"] = next(NONCES)
            elif letter == "d":
                url += "/filtered"
                options["dont_filter"] = False
            elif letter == "e":
                url += "/live"
                options["meta"] = {"lock": threading.Lock()}
            yield Request(url, **options)
            if self.dice.random() < 0.3:
                await deferLater(self.crawler.reactor, 0.1)


def all_paths():
    return ["".join(path) for size in (1, 2, 3) for path in itertools.product("abcde", repeat=size)]


class ResumingContract:
    def setUp(self):
        super().setUp()
        self.job.update(FRONTIER_MAX_CRASHES=99, RETRY_TIMES=99, RETRY_BACKOFF=0)

    def committed_pages(self):
        return [item["page"] for item in self.committed()]

    def test_kills_at_random_moments_lose_and_double_nothing(self):
        for seed in range(3):
            dice = random.Random(seed)

            def site(request, dice=dice):
                return Page("ok", dice.choice([200] * 5 + [503]), delay=dice.random() / 5)

            for _ in range(5):
                run = self.start(Unruly, site, dice=dice)
                run.advance(dice.random() * 0.6)
                self.assertTrue(run.crawler.crawling)
                self.kill(run)
            self.crawl(Unruly, site, dice=dice)
            self.assertCountEqual([item["path"] for item in self.committed()], all_paths(), seed)
            self.assertEqual(self.store().status()[:2], (0, 0))
            self.wipe()

    def test_a_new_start_request_takes_the_place_that_an_old_one_leaves(self):
        class Same(Spider):
            name = "job"

            def start_requests(self):
                for letter in self.letters:
                    yield Request(URL, dont_filter=True, cb_kwargs={"letter": letter})

            def parse(self, response, letter):
                yield {"page": letter}

        self.crawl(Same, anything, letters="a")
        self.assertCountEqual(pages(self.crawl(Same, anything, letters="bca")), "bc")
        self.assertEqual(pages(self.crawl(Same, anything, letters="cab")), [])

    def test_a_start_request_that_replaces_another_is_new_unless_only_chance_changed_it(self):
        class Search(Spider):
            name = "job"

            def start_requests(self):
                meta = {"at": time.time(), "id": uuid4().hex, "lot": random.random() + 1 / 3}
                options = {
                    "meta": meta,
                    "cb_kwargs": {},
                    "headers": {"User-Agent": str(uuid4())[:8]},
                }
                options[self.place]["word"] = self.words[0]
                yield Request(URL, dont_filter=True, **options)

            def parse(self, response, word=None):
                yield {"page": self.words[0]}

        for place in ("meta", "cb_kwargs", "headers"):
            runs = [self.crawl(Search, anything, place=place, words=[word]) for word in "aabba"]
            self.assertEqual([pages(run) for run in runs], [["a"], [], ["b"], [], []], place)
            self.wipe()
        self.crawl(Search, anything, {"CLOSESPIDER_PAGECOUNT": 1}, place="meta", words="a")
        self.assertEqual(pages(self.crawl(Search, anything, place="meta", words="b")), ["b"])

    def test_start_items_are_stored_once(self):
        class Items(Spider):
            name = "job"

            async def start(self):
                for number in range(self.count):
                    yield {"page": number, "stamp": time.time()}

        self.crawl(Items, anything, count=2)
        self.crawl(Items, anything, count=3)
        self.assertEqual(self.committed_pages(), [0, 1, 2])

    def test_items_commit_only_with_their_request(self):
        class Stalling(Links):
            async def parse(self, response):
                yield {"page": "early"}
                await deferLater(self.crawler.reactor, 10)

        run = self.start(Stalling, anything)
        run.advance(5)
        self.assertEqual((pages(run), self.committed()), (["early"], []))
        run.finish()
        self.assertEqual(self.committed_pages(), ["early"])

    def test_a_request_from_engine_crawl_that_cannot_be_stored_holds_its_caller(self):
        class Calling(Links):
            def parse(self, response):
                self.crawler.engine.crawl(Request(URL + "x", lambda response: [{"page": "x"}]))

        run = self.start(Calling, {URL + "root": "ok", URL + "x": Page("ok", delay=9)})
        run.advance(5)
        self.kill(run)
        self.crawl(Calling, anything)
        self.assertEqual(self.committed_pages(), ["x"])

    def test_the_field_that_cannot_be_stored_is_named(self):
        class Locking(Links):
            def start_requests(self):
                yield Request(URL, meta={"fine": 1, "lock": threading.Lock()})

        with self.assertLogs("crawlkit.frontier.job.frontier", "WARNING") as logs:
            run = self.crawl(Locking, anything)
        self.assertIn("its meta['lock'] ", logs.output[0])
        self.assertEqual((run.stats["scheduler/unserializable"], len(self.committed())), (1, 1))

    def test_a_stopped_crawl_resumes_without_fetching_anything_twice(self):
        links = {"root": [str(number) for number in range(50)]}
        first = self.crawl(Links, anything, {"CLOSESPIDER_PAGECOUNT": 10}, links=links)
        self.assertEqual(self.store().status().leased, 0)
        second = self.crawl(Links, anything, links=links)
        self.assertLess(len(first.items), 30)
        self.assertCountEqual(pages(first) + pages(second), ["root", *links["root"]])

    def test_the_start_runs_before_any_resumed_callback(self):
        class Prepared(Links):
            def start_requests(self):
                self.prepared = True
                yield from super().start_requests()

            def parse(self, response):
                assert self.prepared
                return super().parse(response)

        links = {"root": [str(number) for number in range(99)]}
        self.crawl(Prepared, anything, {"CLOSESPIDER_PAGECOUNT": 2}, links=links)
        self.crawl(Prepared, anything, {"CONCURRENT_REQUESTS": 2}, links=links)
        self.assertEqual(len(self.committed()), 100)

    def test_a_finished_job_says_so(self):
        self.crawl(Links, anything)
        with self.assertLogs("crawlkit.frontier.job.session", "WARNING") as logs:
            self.assertEqual(self.crawl(Links, anything).urls, [])
        self.assertIn("already finished (1 requests done, 0 failed, 1 items)", logs.output[0])

    def test_a_finished_job_can_look_for_new_pages_from_its_start(self):
        class Growing(Links):
            def start_requests(self):
                yield Request(URL + "root", dont_filter=True)

        settings = {"FRONTIER_RERUN_START": True}
        self.crawl(Growing, anything, settings, links={"root": "a"})
        site = {URL + "root": "ok", URL + "b": Page("ok", delay=9)}
        run = self.start(Growing, site, settings, links={"root": "ab"})
        run.advance(1)
        self.kill(run)
        self.crawl(Growing, site, settings, links={"root": "ab"})
        self.assertEqual(self.committed_pages(), ["root", "a", "root", "b"])

    def test_a_retry_adds_only_what_the_failure_left_out(self):
        class Flaky(Links):
            def start_requests(self):
                yield Request(URL + "bug")
                yield Request(URL + "down", self.child, errback=self.failed)

            def parse(self, response):
                yield {"page": "before"}
                yield Request(URL + "child", self.child, dont_filter=True)
                yield {"page": 1 // self.divisor}

            def child(self, response):
                yield {"page": response.url.rpartition("/")[2]}

            def failed(self, failure):
                yield {"page": "errback"}
                failure.raiseException()

        site = {URL + "bug": "ok", URL + "child": "ok", URL + "down": Refused}
        self.crawl(Flaky, site, {"RETRY_TIMES": 0}, allow_errors=True, divisor=0)
        reasons = [reason.partition(":")[0] for _, reason in self.store().failures(9)]
        self.assertCountEqual(reasons, ["ZeroDivisionError", "DownloadConnectionRefusedError"])
        self.assertEqual(self.store().retry(), 2)
        self.crawl(Flaky, anything, divisor=1)
        self.assertCountEqual(self.committed_pages(), ["before", "child", "errback", 1, "down"])

    def test_a_run_is_incomplete_for_as_long_as_the_job_holds_a_failure(self):
        site = {URL + "root": "ok", URL + "a": Refused}
        for _ in range(2):
            run = self.crawl(
                Links, site, {"RETRY_TIMES": 0}, allow_errors=True, links={"root": "a"}
            )
            account = run.crawler.outcomes
            self.assertEqual((account.job_failed, account.job_done), (1, 1))
            self.assertFalse(account.is_complete("finished"))
        self.store().retry()
        self.assertTrue(self.crawl(Links, anything).crawler.outcomes.is_complete("finished"))

    def test_a_request_whose_callback_is_gone_is_set_aside_until_it_is_back(self):
        class Before(Links):
            def parse(self, response):
                yield Request(URL + "x", self.renamed)
                self.crawler.engine.close_spider(self, "paused")

            def renamed(self, response):
                yield {"page": "x"}

        self.crawl(Before, anything)
        with self.assertLogs("crawlkit.frontier.job.frontier", "ERROR") as logs:
            run = self.crawl(Links, anything)
        self.assertRegex(logs.output[0], "Set aside http://a.test/x. .*'renamed'")
        loss = run.crawler.outcomes.examples["request", "set aside"]
        self.assertEqual((loss.url, str(loss)), (URL + "x", self.store().failures(1)[0][1]))
        self.store().retry()
        self.assertEqual(pages(self.crawl(Before, anything)), ["x"])

    def test_a_dupefilter_that_raises_fails_the_request_and_the_crawl_ends(self):
        def fingerprint(request):
            return bytes(1 // ("bad" not in request.url))

        with patch("crawlkit.utils.request.fingerprint", fingerprint):
            run = self.crawl(Links, anything, allow_errors=True, links={"root": ["bad"]})
        self.assertIn("Could not queue <GET http://a.test/bad>", run.crawler.failures[0])
        self.assertEqual(self.store().status()[:4], (0, 0, 0, 1))
        self.assertEqual(outcomes(run, "request"), {"done": 1, "lost/not queued": 1})

    def test_an_item_that_cannot_be_stored_is_lost_and_fails_its_request(self):
        class Awkward(Links):
            def parse(self, response):
                yield {"page": Unprintable()}
                yield {"page": "fine"}

        run = self.crawl(Awkward, anything, allow_errors=True)
        self.assertEqual(outcomes(run, "item"), {"done": 1, "lost/not stored": 1})
        loss = run.crawler.outcomes.examples["item", "not stored"]
        self.assertEqual((loss.url, str(loss)), (URL + "root", self.store().failures(1)[0][1]))
        self.assertEqual(self.committed_pages(), ["fine"])

    def test_requests_that_the_store_refuses_count_as_filtered(self):
        class Starting(Spider):
            name = "job"
            pages = "ab"

            def start_requests(self):
                yield Request(URL + "filtered")
                for page in self.pages:
                    yield Request(URL, meta={"page": page}, dont_filter=True)

            def parse(self, response):
                pass

        self.crawl(Starting, anything)
        self.assertEqual(
            outcomes(self.crawl(Starting, anything, pages="cab"), "request"),
            {"done": 1, "filtered/duplicate": 1, "filtered/already in the job": 2},
        )

    def count_pages_in_state(self):
        class Counting(Links):
            def parse(self, response):
                self.state.setdefault("pages", Counter())[response.url] += 1
                self.state.pop("first", None)
                if response.url.endswith("root"):
                    self.state["first"] = True
                return super().parse(response)

            def closed(self, reason):
                self.state["closed"] = reason

        links = {"root": [str(number) for number in range(200)]}
        for moment in (0.143, 0.217):
            self.wipe()
            run = self.start(Counting, anything, links=links)
            run.advance(moment)
            self.kill(run)
            self.assertLess(len(self.crawl(Counting, anything, links=links).items), 201)
            state = self.crawl(Links, anything).spider.state
            self.assertEqual(list(state.pop("pages").values()), [1] * 201)
            self.assertEqual(state, {"closed": "finished"})

    def test_state_commits_with_the_requests(self):
        self.count_pages_in_state()

    def test_a_state_that_is_slow_to_save_holds_back_the_requests(self):
        with patch.object(state, "thread_time", itertools.count(step=0.003).__next__):
            self.count_pages_in_state()

    def test_a_spiders_own_state_attribute_is_left_alone(self):
        self.assertEqual(self.crawl(Links, anything, state="Ohio").spider.state, "Ohio")

    def test_cookies_survive_a_kill(self):
        class Jars(Links):
            def start_requests(self):
                yield Request(URL + "in", meta={"cookiejar": ("user", 1)})

            def parse(self, response):
                page = {"in": "out", "out": "slow"}.get(response.url.rpartition("/")[2])
                if page:
                    yield Request(URL + page, meta={"cookiejar": ("user", 1)})

        site = {
            URL + "in": Page(headers={"Set-Cookie": ["kept=1", "gone=1"]}),
            URL + "out": Page(headers={"Set-Cookie": "gone=; Max-Age=0"}, delay=1),
            URL + "slow": Page(delay=9),
        }
        run = self.start(Jars, site)
        run.advance(5)
        self.kill(run)
        [request] = self.crawl(Jars, site).requests
        self.assertEqual((request.url, request.headers["Cookie"]), (URL + "slow", b"kept=1"))


class SqliteResumingTests(ResumingContract, InSqlite, SynchronousTestCase):
    pass


class RedisResumingTests(ResumingContract, InRedis, SynchronousTestCase):
    pass
