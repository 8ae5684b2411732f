"""Every loss of a job is listed, and can be made good."""

import gc
import io
import threading
import time
from argparse import ArgumentParser
from contextlib import redirect_stderr, redirect_stdout
from datetime import datetime, timezone

from twisted.internet.task import deferLater
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider, signals
from crawlkit.commands.job import Command
from crawlkit.exceptions import CloseSpider, DropItem, RequestLost
from crawlkit.frontier.job.leases import JobLease
from crawlkit.settings import Settings
from crawlkit.testing import Page, Refused
from tests.frontier.job.test_resuming import Unprintable
from tests.frontier.support import InRedis, InSqlite
from tests.frontier.test_frontiers import Links, anything

URL = "http://a.test/"


class Shop(Spider):
    """Each letter of a page is an item."""

    name = "job"
    start_urls = (URL,)
    down = ""

    def parse(self, response):
        for letter in response.text:
            yield {"page": letter, "at": datetime.now().isoformat()}


class Opening(Shop):
    def start_requests(self):
        for letter in self.letters:
            yield {"page": letter}


class Dedupe:
    def process_item(self, item, spider):
        seen = spider.state.setdefault("seen", set())
        if item["page"] in seen:
            raise DropItem("seen")
        seen.add(item["page"])
        return item


class Database:
    def process_item(self, item, spider):
        item["row"] = 1
        if item["page"] in spider.down:
            raise (KeyError if item["page"] == "k" else OSError)(f"no room for {item['page']}")
        return item


class SlowDatabase(Database):
    async def process_item(self, item, spider):
        await deferLater(spider.crawler.reactor, 1)
        return super().process_item(item, spider)


def piped(*pipelines):
    return {"ITEM_PIPELINES": {pipeline: order for order, pipeline in enumerate(pipelines)}}


class FailuresContract:
    def crawl(self, spider, site, settings=None, **options):
        settings = {"RETRY_TIMES": 0, **(settings or {})}
        return super().crawl(spider, site, settings, allow_errors=True, **options)

    def command(self, line):
        command, parser = Command(), ArgumentParser()
        command.settings = Settings(self.job)
        command.add_options(parser)
        action, *options = line.split()
        with redirect_stdout(io.StringIO()) as said:
            command.run([action, "job"], parser.parse_args(options))
        return said.getvalue()

    def listed(self, options=""):
        return sorted(self.command(f"status {options}").replace(URL, "/").splitlines()[9:])

    def pages(self):
        return "".join(sorted(item["page"] for item in self.committed()))

    def test_failures_are_listed_and_retried_by_status_or_cause(self):
        site = {URL + str(status): Page(status=status) for status in (429, 500, 503)}
        site |= {URL + "root": "ok", URL + "down": Refused}
        self.crawl(Links, site, links={"root": ["429", "500", "503", "down"]})
        self.assertEqual(self.listed("--status 5xx"), ["/500  HTTP 500", "/503  HTTP 503"])
        self.assertEqual(len(self.listed()), 4)
        self.assertRegex(self.command("retry --status 404"), "Queued 0 .*\n4 more stay failed")
        self.command("retry --status 429,503")
        self.assertCountEqual(self.crawl(Links, anything).urls, [URL + "429", URL + "503"])
        self.command("retry --cause timeout --cause refused")
        self.assertEqual(self.crawl(Links, anything).urls, [URL + "down"])
        self.assertEqual(self.listed(), ["/500  HTTP 500"])
        self.assertEqual(self.store().status()[:4], (0, 0, 4, 1))

    def test_a_status_that_is_none_is_refused(self):
        with redirect_stderr(io.StringIO()) as said:
            self.assertRaises(SystemExit, self.command, "retry --status busy")
        self.assertIn("is not like 503", said.getvalue())

    def test_each_loss_of_a_page_is_listed_and_its_items_come_once(self):
        self.crawl(Shop, {URL: "abkd"}, piped(Database), down="bk")
        self.assertEqual(
            self.listed(), ["/  KeyError: 'no room for k'", "/  OSError: no room for b"]
        )
        self.assertIn("Queued 1", self.command("retry --cause KeyError"))
        self.crawl(Shop, {URL: "xabkd"}, piped(Database))
        self.assertEqual((self.pages(), self.listed()), ("abdkx", []))

    def test_a_pipeline_that_remembers_does_not_drop_what_was_lost_after_it(self):
        for database in (Database, SlowDatabase):
            self.wipe()
            for down, kept in (("bc", "ad"), ("c", "abd"), ("", "abcd")):
                run = self.crawl(Shop, {URL: "abcdca"}, piped(Dedupe, database), down=down)
                self.assertEqual((self.pages(), len(self.listed())), (kept, len(down)))
                self.store().retry()
            self.assertEqual(run.crawler.outcomes.total("filtered", "item"), 5)
            self.assertEqual(self.store().values("passed "), [])

    def test_a_pipeline_that_remembers_does_not_drop_what_the_job_could_not_store(self):
        class Attach:
            def process_item(self, item, spider):
                return {**item, "more": Unprintable() if spider.down else ""}

        for down in ("a", ""):
            self.crawl(Shop, {URL: "a"}, piped(Dedupe, Attach), down=down)
            self.assertEqual(self.store().retry(), len(down))
        self.assertEqual(self.pages(), "a")

    def test_a_lost_item_is_made_good_though_its_retry_is_redirected(self):
        self.crawl(Shop, {URL: "a"}, piped(Dedupe, Database), down="a")
        self.store().retry()
        site = {URL: Page(status=302, headers={"Location": "/moved"}), URL + "moved": "a"}
        self.crawl(Shop, site, piped(Dedupe, Database))
        self.assertEqual(self.pages(), "a")

    def test_a_pipeline_that_forgets_still_drops_a_duplicate_of_what_was_lost(self):
        class Forgetful(Shop):
            def start_requests(self):
                self.state.clear()
                return super().start_requests()

        for down in ("a", ""):
            self.crawl(Forgetful, {URL: "aa"}, piped(Dedupe, Database), down=down)
            self.store().retry()
        self.assertEqual(self.pages(), "a")

    def test_a_pipeline_that_was_changed_to_drop_the_item_is_obeyed(self):
        class Check:
            def process_item(self, item, spider):
                return item

        class Changed:
            def process_item(self, item, spider):
                raise DropItem("malformed")

        self.crawl(Shop, {URL: "a"}, piped(Check, Database), down="a")
        self.store().retry()
        self.crawl(Shop, {URL: "a"}, piped(Changed, Database), down="a")
        self.assertEqual((self.pages(), self.listed()), ("", []))

    def test_a_lost_start_item_is_listed_until_a_run_delivers_it(self):
        pipelines = piped(Dedupe, Database)
        for _ in range(2):
            run = self.crawl(Opening, {}, pipelines, letters="ab", down="b")
            self.assertEqual(self.listed(), ["the start  OSError: no room for b"])
            self.assertEqual(run.crawler.outcomes.job_failed, 1)
        self.assertRegex(self.command("status"), "failed +1\n")
        self.assertIn("next run also tries again", self.command("retry"))
        run = self.crawl(Opening, {}, pipelines, letters="ab")
        self.assertEqual((self.pages(), self.listed()), ("ab", []))
        self.assertTrue(run.crawler.outcomes.is_complete("finished"))

    def test_a_lost_start_item_is_made_good_though_its_start_was_stopped(self):
        class Stopping(Shop):
            def start_requests(self):
                yield {"page": "a"}
                raise CloseSpider

        self.crawl(Stopping, {}, piped(Dedupe, Database), down="a")
        self.assertEqual(len(self.listed()), 1)
        self.crawl(Opening, {}, piped(Dedupe, Database), letters="a")
        self.assertEqual((self.pages(), self.listed()), ("a", []))

    def test_new_start_items_are_stored_wherever_they_stand(self):
        for letters in ("ab", "cd", "eabb"):
            self.crawl(Opening, {}, letters=letters)
        self.assertEqual(self.pages(), "abbcde")

    def test_start_items_that_differ_only_by_the_clock_are_stored_once(self):
        class Stamping(Shop):
            def start_requests(self):
                now = datetime.now(timezone.utc)
                stamps = [now, now.astimezone().replace(tzinfo=None), [str(now)], time.time()]
                for stamp in (*stamps, time.time() * 1000, now.isoformat()[:-6] + "Z"):
                    yield {"page": "n", "at": stamp}
                yield {"page": "o", "at": datetime(self.year, 1, 1)}

        for year in (2001, 2002):
            self.crawl(Stamping, {}, year=year)
        self.assertEqual(self.pages(), "nnnnnnoo")

    def test_an_item_is_known_again_whatever_the_order_of_a_set(self):
        class Varying(Shop):
            def start_requests(self):
                yield {"page": "a", "more": {"tags": set(self.tags), "at": time.time()}}

        for tags, pages in (([0, 8, 16], "a"), ([16, 8, 0], "a"), ([16, 8], "aa")):
            self.crawl(Varying, {}, tags=tags)
            self.assertEqual(self.pages(), pages)

    def test_a_request_that_cannot_be_stored_is_listed_with_what_led_to_it(self):
        class Live(Shop):
            def start_requests(self):
                yield Request(URL + "first", lambda response: [{"page": "f"}])
                yield Request(URL, self.front)

            def front(self, response):
                yield {"page": "p"}
                yield Request(URL + "via", lambda _: [Request(URL + "x", lambda r: self.parse(r))])

        busy = Page(status=503)
        self.crawl(Live, {URL: "", URL + "via": "", URL + "first": busy, URL + "x": busy})
        self.assertEqual(
            self.listed(), ["/first  HTTP 503  (from the start)", "/x  HTTP 503  (from /)"]
        )
        self.command("retry --status 503")
        self.crawl(Live, lambda request: "x")
        self.assertEqual((self.pages(), self.listed()), ("fpx", []))

    def test_what_comes_from_outside_a_callback_is_stored_or_listed(self):
        class Outside(Opening):
            letters = ""

            def start_requests(self):
                self.crawler.signals.connect(self.idle, signals.spider_idle)
                return ()

            def idle(self):
                self.crawler.signals.disconnect(self.idle, signals.spider_idle)
                engine = self.crawler.engine
                engine.crawl(Request(URL, lambda response: [{"page": "r"}]))
                for letter in "ab":
                    engine.scraper.start_itemproc({"page": letter})

        self.crawl(Outside, {URL: Page(status=503)}, piped(Database), down="b")
        self.assertEqual((self.pages(), len(self.listed())), ("a", 2))
        self.crawl(Outside, anything, piped(Database))
        self.assertEqual((self.pages(), self.listed()), ("abr", []))

    def test_a_request_that_is_lost_as_it_is_queued_fails_its_page(self):
        class Guarded(Links):
            def start_requests(self):
                self.crawler.signals.connect(self.guard, signals.request_scheduled)
                return super().start_requests()

            def guard(self, request):
                if request.url.endswith("x"):
                    raise RequestLost(reason="over quota")

        self.crawl(Guarded, anything, links={"root": "x"})
        self.assertEqual(self.listed(), ["/x  over quota  (from /root)"])

    def test_a_page_that_closes_the_spider_stays_queued_and_its_output_comes_once(self):
        class Banned(Shop):
            def parse(self, response):
                for item in super().parse(response):
                    if item["page"] in "!.":
                        raise CloseSpider("banned" if item["page"] == "!" else "finished")
                    if item["page"] == ">":
                        yield Request(URL + "next", dont_filter=True)
                    else:
                        yield item

        for _ in range(2):
            self.crawl(Banned, {URL: "a>w!", URL + "next": "n"})
            self.assertEqual(self.pages().replace("n", ""), "aw")
            self.assertEqual(self.store().status().leased, 0)
        self.crawl(Banned, {URL: "bca>", URL + "next": "n"})
        self.assertEqual((self.pages(), self.store().status()[:4]), ("abcnw", (0, 0, 2, 0)))
        self.wipe()
        self.crawl(Banned, {URL: "a."})
        self.assertEqual((self.pages(), self.store().status()[:4]), ("a", (0, 0, 1, 0)))

    def test_a_chain_of_requests_that_cannot_be_stored_lets_go_of_its_pages(self):
        counts = []

        class Chain(Shop):
            def parse(self, response, number=0):
                if number % 30 == 0:  # A lease holds its request, which may hold a page.
                    gc.collect()
                    counts.append(sum(type(each) is JobLease for each in gc.get_objects()))
                if number < 30:
                    live = {"meta": {"lock": threading.Lock()}, "cb_kwargs": {"number": number + 1}}
                    yield Request(f"{URL}{number}", **live)

        self.crawl(Chain, anything)
        self.assertLess(counts[1] - counts[0], 5)
        self.assertEqual(self.store().status()[:4], (0, 0, 1, 0))


class SqliteTests(FailuresContract, InSqlite, SynchronousTestCase):
    pass


class RedisTests(FailuresContract, InRedis, SynchronousTestCase):
    pass
