"""`crawlkit job` beside a crawl on the fake clock, in each store."""

import io
import json
import logging
import os
from argparse import ArgumentParser
from contextlib import redirect_stdout
from itertools import pairwise
from unittest import mock

from twisted.internet.task import Clock, deferLater
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider, signals
from crawlkit.commands.job import Command
from crawlkit.exceptions import SetupError, UsageError
from crawlkit.extensions.steering import extension, reports, table
from crawlkit.extensions.steering.orders import change_orders
from crawlkit.frontier.stores import redis
from crawlkit.http import Response
from crawlkit.settings import Settings
from tests.frontier.support import InRedis, InSqlite, wait_until

URL = "https://a.test/"
PAGES = 60


class Pages(Spider):
    name = "job"
    start_urls = [URL]

    def parse(self, response):
        yield {"url": response.url}
        if response.url == URL:
            yield from (Request(f"{URL}{number}") for number in range(1, PAGES))


class WithoutQuery:
    def fingerprint(self, request):
        return request.url.partition("?")[0].encode()


class Site:
    """Takes a while over each reply, and notes when each request came and how many were open."""

    def __init__(self, clock, latency):
        self.clock, self.latency = clock, latency
        self.times, self.loads, self.open = [], [], 0

    def __call__(self, request):
        self.open += 1
        self.times.append(self.clock.seconds())
        self.loads.append(self.open)
        return deferLater(self.clock, self.latency, self._reply, request)

    def _reply(self, request):
        self.open -= 1
        return Response(request.url)

    def forget(self):
        self.times, self.loads = [], []

    def gaps(self):
        return {round(later - earlier, 3) for earlier, later in pairwise(self.times)}


class SteeringChecks:
    def begin(self, spider=Pages, latency=1, clock=None, **settings):
        self.clock = clock or Clock()
        self.site = self.site if clock else Site(self.clock, latency)
        own = {"CONCURRENT_REQUESTS_PER_DOMAIN": 2, "RANDOMIZE_DOWNLOAD_DELAY": False}
        settings = {"JOB_POLL_INTERVAL": 0.5, **own, **settings}
        return self.start(spider, self.site, settings, clock=self.clock)

    def job_command(self, action, *words):
        command, parser = Command(), ArgumentParser()
        command.settings = Settings(self.job)
        command.add_options(parser)
        opts, args = parser.parse_known_args([action, "job", *words])
        with redirect_stdout(io.StringIO()) as printed:
            command.run(args, opts)
        return printed.getvalue()

    def status(self, *names):
        status = json.loads(self.job_command("status", "--json"))
        return [status[name] for name in names]

    def assert_complete(self, run, *more):
        self.assertEqual(run.finish().crawler.exit_status, 0)
        wanted = [URL, *(f"{URL}{number}" for number in range(1, PAGES)), *more]
        self.assertCountEqual([item["url"] for item in self.committed()], wanted)
        counts = self.status("state", "queued", "leased", "done", "failed", "workers")
        self.assertEqual(counts, ["finished", 0, 0, len(wanted), 0, []])

    def test_a_pause_holds_even_a_request_that_waits_out_its_delay(self):
        run = self.begin(DOWNLOAD_DELAY=5)
        run.advance(11)
        self.assertEqual(self.status("state"), ["running"])
        self.job_command("pause")
        run.advance(60)
        self.assertEqual(self.site.times, [0, 5, 10])
        self.assertEqual(self.status("state", "done"), ["paused", 3])
        self.assertEqual(set(self.status("rates")[0].values()), {0})
        self.job_command("resume")
        run.advance(0.5)
        self.assertEqual(len(self.site.times), 4)
        self.assertEqual(self.status("state"), ["running"])
        self.assert_complete(run)

    def test_a_stop_ends_this_run_and_its_pause_and_not_the_next(self):
        run = self.begin()
        run.advance(3)
        self.job_command("pause")
        run.advance(1)
        self.assertIn("stopping", self.job_command("stop"))
        self.site.forget()
        run.advance(1.5)
        self.assertEqual((run.crawler.crawling, run.crawler.exit_status), (False, 3))
        self.assertEqual(self.site.times, [])
        state, queued, leased, done = self.status("state", "queued", "leased", "done")
        self.assertEqual((state, queued + done, leased), ("stopped", PAGES, 0))
        self.assertIn("No crawl is running", self.job_command("stop"))
        self.assert_complete(self.begin())

    def test_a_paused_crawl_that_is_told_to_close_ends_its_own_downloads(self):
        class Enriching(Pages):
            async def parse(self, response):
                await deferLater(self.crawler.reactor, 2)
                yield {"url": (await self.crawler.engine.download(Request(URL + "more"))).url}

        run = self.begin(Enriching)
        self.job_command("pause")
        run.advance(30)
        self.assertEqual(len(self.site.times), 1)
        run.crawler.engine.close_spider(reason="enough")
        self.assertEqual(run.finish().items, [{"url": URL + "more"}])

    def test_a_pause_and_settings_outlast_a_kill(self):
        run = self.begin()
        run.advance(3)
        self.job_command("pause")
        self.job_command("set", "DOWNLOAD_DELAY=3")
        self.kill(run)
        state, paused, leased, workers = self.status("state", "paused", "leased", "workers")
        self.assertEqual((state, paused, leased, workers), ("stopped", True, 0, []))
        self.assertIn("next run starts paused", self.job_command("status"))
        run = self.begin()
        run.advance(30)
        self.assertEqual((self.site.times, self.status("state")), ([], ["paused"]))
        self.job_command("resume")
        self.assert_complete(run)
        self.assertEqual(self.site.gaps(), {3})
        self.assertIn("nothing to pause", self.job_command("pause"))
        self.assertEqual(self.status("paused"), [False])

    def test_a_delay_is_set_shortened_while_it_is_waited_for_and_undone(self):
        run = self.begin(latency=0.1, DOWNLOAD_DELAY=1)
        for text, gap in (("2", 2), ("1000", None), ("0.25", 0.25), ("", 1)):
            self.job_command("set", f"DOWNLOAD_DELAY={text}")
            run.advance(0.6)
            self.site.forget()
            run.advance(5)
            self.assertEqual(self.site.gaps(), {gap} - {None})
        self.assertEqual(self.status("settings"), [{}])
        self.assert_complete(run)

    def test_autothrottle_keeps_to_a_delay_that_was_set(self):
        run = self.begin(latency=0.1, AUTOTHROTTLE_ENABLED=True)
        self.job_command("set", "DOWNLOAD_DELAY=7")
        self.assert_complete(run)
        self.assertEqual(self.site.gaps(), {7})

    def test_concurrency_goes_up_and_down(self):
        run = self.begin(CONCURRENT_REQUESTS=1, CONCURRENT_REQUESTS_PER_DOMAIN=1)
        for pairs, most in (
            (["CONCURRENT_REQUESTS=20", "CONCURRENT_REQUESTS_PER_DOMAIN=5"], 5),
            (["CONCURRENT_REQUESTS=3"], 3),
            (["CONCURRENT_REQUESTS_PER_IP=2"], 2),
            (["CONCURRENT_REQUESTS_PER_IP=0", "CONCURRENT_REQUESTS_PER_DOMAIN=1"], 1),
        ):
            self.job_command("set", *pairs)
            run.advance(1.7)
            self.site.forget()
            run.advance(2)
            self.assertEqual(max(self.site.loads), most, pairs)
        self.assert_complete(run)

    def test_a_limit_set_during_a_pause_waits_for_its_end_and_a_slots_own_limits_stay(self):
        run = self.begin(DOWNLOAD_SLOTS={"a.test": {"concurrency": 9, "delay": 0}})
        self.job_command("pause")
        run.advance(1)
        pairs = "CONCURRENT_REQUESTS=4", "CONCURRENT_REQUESTS_PER_DOMAIN=1", "DOWNLOAD_DELAY=9"
        self.job_command("set", *pairs)
        run.advance(5)
        self.assertEqual(len(self.site.times), 1)
        self.job_command("resume")
        self.assert_complete(run)
        self.assertEqual(max(self.site.loads), 4)

    def test_the_log_level_changes_and_components_hear_of_it(self):
        handler, heard = logging.NullHandler(logging.INFO), []
        self.patch(extension, "get_scrapy_root_handler", lambda: handler)
        run = self.begin(LOG_LEVEL="INFO")
        receiver = lambda name, value: heard.append((name, value, handler.level))  # noqa: E731
        run.crawler.signals.connect(receiver, signals.setting_changed)
        for text in ("error", ""):
            self.job_command("set", f"LOG_LEVEL={text}")
            run.advance(0.5)
        self.assertEqual(heard, [("LOG_LEVEL", "ERROR", 40), ("LOG_LEVEL", "INFO", 20)])
        self.assert_complete(run)

    def test_added_urls_reach_a_crawl_that_has_nothing_queued(self):
        class One(Pages):
            def parse(self, response):
                yield {"url": response.url}

        run = self.begin(One, latency=100)
        run.advance(5)
        urls = [URL + "a?b=c", "http://b.test/"]
        self.assertEqual(self.job_command("add", *urls), "Queued 2 URLs.\n")
        run.advance(0.6)
        self.assertCountEqual([each.url for each in run.requests], [URL, *urls])
        self.assertEqual(len(run.finish().items), 3)

    def test_added_urls_and_links_know_each_other(self):
        run = self.begin()
        self.assertIn("Left out 1 ", self.job_command("add", URL + "7", URL + "7", URL + "new"))
        self.assert_complete(run, URL + "new")
        self.assertIn("Queued 0 URLs.\nLeft out 1 ", self.job_command("add", URL + "8"))
        self.assertEqual(self.status("state"), ["finished"])
        self.assertIn("No crawl is running", self.job_command("add", "--again", URL + "8"))
        self.assertEqual(self.status("state", "queued"), ["stopped", 1])
        self.assert_complete(self.begin(), URL + "new", URL + "8")

    def test_added_urls_go_through_the_projects_fingerprinter(self):
        self.job["REQUEST_FINGERPRINTER_CLASS"] = WithoutQuery
        run = self.begin()
        self.assertIn("Queued 1 ", self.job_command("add", URL + "7"))
        self.assert_complete(run)
        self.assertIn("Left out 1 ", self.job_command("add", URL + "8?again"))
        self.job["REQUEST_FINGERPRINTER_CLASS"] = "no.such.Class"
        error = self.assertRaises(SetupError, self.job_command, "add", URL)
        self.assertIn("--again", str(error))
        self.assertIn("Queued 1 ", self.job_command("add", "--again", URL))

    def test_a_login_outlasts_a_pause(self):
        class Member(Pages):
            async def log_in(self, session):
                await session.fetch(URL + "form")
                await session.fetch(URL + "submit")

        run = self.begin(Member, latency=2, SESSIONS_ENABLED=True, SESSIONS_LOGIN_TIMEOUT=6)
        run.advance(1)
        self.job_command("pause")
        run.advance(30)
        self.job_command("resume")
        self.assertEqual((len(run.finish().items), run.stats["sessions/logins"]), (PAGES, 1))

    def test_done_counts_pages(self):
        class Start(Pages):
            def start_requests(self):
                for name in ("flaky", "moved", "broken", "alias", "alias2"):
                    yield Request(URL + name)

        def to(path):
            return Response("", status=301, headers={"Location": path})

        site = {
            URL + "flaky": [500, 500, "ok"],
            URL + "broken": 500,
            URL + "target": "ok",
            URL + "moved": to("/hop"),
            URL + "hop": to("/target"),
            URL + "alias": to("/target"),
            URL + "alias2": to("/target"),
        }
        self.assertEqual(len(self.crawl(Start, site).items), 2)
        counts = self.status("state", "queued", "leased", "done", "failed")
        self.assertEqual(counts, ["finished", 0, 0, 2, 1])

    def test_rates_hosts_and_workers(self):
        run = self.begin(latency=0.25, DOWNLOAD_DELAY=0.5)
        run.crawler.stats.set_value("rate/learnt/a.test", 4.5)
        run.advance(15.1)
        rates, hosts, (worker,) = self.status("rates", "hosts", "workers")
        self.assertEqual(rates, {"pages": 2, "items": 2, "errors": 0})
        self.assertEqual(worker["rates"], rates)
        self.assertEqual(worker["pid"], os.getpid())
        del hosts["a.test"]["in_flight"]
        host = {"responses": 30, "rate": 2, "delay": 0.5, "learnt_rate": 4.5}
        self.assertEqual(hosts, {"a.test": host})
        self.assertRegex(self.job_command("status"), r"(?m)^a\.test +30 +2 +\d +0\.5 +4\.5$")
        self.assert_complete(run)

    def test_stats_add_up_over_stops_and_kills_and_take_no_more_room_for_it(self):
        for is_killed in (False, True, False, False):
            run = self.begin(latency=0.01, DOWNLOAD_DELAY=0.1)
            run.crawler.stats.set_value("rate/learnt/a.test", 3.0)
            run.crawler.stats.set_value("mine", {"not", "a number"})
            run.advance(0.88)
            self.assertEqual(self.status("hosts")[0]["a.test"]["learnt_rate"], 3)
            if is_killed:
                self.kill(run)
            else:
                run.crawler.stop()
                run.finish()
        self.assert_complete(self.begin())
        stats, hosts = self.status("stats", "hosts")
        for name in ("downloader/response_count", "response_received_count", "item_scraped_count"):
            self.assertEqual(stats[name], PAGES, name)
        self.assertEqual(stats["request_depth_max"], 1)
        self.assertGreater(hosts["a.test"]["responses"], PAGES - 10)
        self.assertIsNone(hosts["a.test"]["learnt_rate"])
        self.assertEqual(len(self.store().notes()), 3)  # Earlier runs, the killed one, the last.

    def test_commands_at_one_moment_lose_none_of_each_others_orders(self):
        store, meanwhile = self.store(create=True), ["DOWNLOAD_DELAY=2"]

        def pause(orders):
            if meanwhile:
                self.job_command("set", meanwhile.pop())
            orders.paused = True

        change_orders(store, pause)
        self.assertEqual(self.status("paused", "settings"), [True, {"DOWNLOAD_DELAY": 2}])

    def test_the_notes_of_format_1_are_read(self):
        notes = {
            "orders": b'{"paused": true, "settings": {"LOG_LEVEL": "INFO"}, '
            b'"stop": [], "serial": 2}',
            "report box:7:0a": b'{"in_flight": 0, "rates": {"pages": 1, "items": 1, "errors": 0}, '
            b'"hosts": {"a.test": {"responses": 3, "rate": 1, "in_flight": 0, "delay": 0}}, '
            b'"time": 9, "seconds": 4}\n{"retry/count": 2}',
            "report of earlier runs": b'{"time": 5, "seconds": 1, "has_ended": true, '
            b'"hosts": {"a.test": {"responses": 4}}}\n{"retry/count": 1}',
        }
        self.store(create=True).write_notes(notes, {})
        paused, settings, hosts, stats = self.status("paused", "settings", "hosts", "stats")
        self.assertEqual((paused, settings), (True, {"LOG_LEVEL": "INFO"}))
        self.assertEqual(hosts["a.test"]["responses"], 7)
        self.assertEqual((stats["retry/count"], stats["elapsed_time_seconds"]), (3, 5))


class SqliteTests(SteeringChecks, InSqlite, SynchronousTestCase):
    def test_mistakes_change_nothing(self):
        store = self.store(create=True)
        for words, message in {
            ("set", "DOWNLOAD_DELAY=1", "USER_AGENT=x"): "USER_AGENT cannot be changed",
            ("set", "JOBDIR="): "JOBDIR cannot be changed",
            ("set", "DOWNLOAD_DELAY=-1"): "number of seconds",
            ("set", "DOWNLOAD_DELAY=nan"): "number of seconds",
            ("set", "DOWNLOAD_DELAY=inf"): "number of seconds",
            ("set", "CONCURRENT_REQUESTS=0"): "whole number from 1",
            ("set", "CONCURRENT_REQUESTS_PER_DOMAIN=1.5"): "whole number from 1",
            ("set", "LOG_LEVEL=loud"): "use DEBUG",
            ("set", "DOWNLOAD_DELAY", "2"): "NAME=VALUE",
            ("add", URL, "a.test/page"): "nothing was added",
            ("add", "localhost:8000/page"): "nothing was added",
            ("add", "http://a.test:port/"): "nothing was added",
            ("add", "http://[::1/"): "nothing was added",
            ("add", "http:///page"): "nothing was added",
            ("pause", "--json"): "does not go with pause",
            ("stop", "now"): "at most the spider's name",
        }.items():
            self.assertIn(message, str(self.assertRaises(UsageError, self.job_command, *words)))
        self.assertEqual((store.notes(), store.status().queued), ({}, 0))

    def test_urls_come_from_a_file_as_people_save_it(self):
        self.store(create=True)
        text = f"\ufeff{URL}é \r\n\r\n{URL}b".encode()
        with mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(text))):
            self.assertIn("Queued 2 ", self.job_command("add", "-"))
        self.assert_complete(self.begin(), URL + "%C3%A9", URL + "b")

    def test_damaged_orders_are_reported_and_the_crawl_goes_on(self):
        run = self.begin()
        self.store().write_notes({"orders": b'{"paused'}, {})
        self.assertEqual(len(run.finish().items), PAGES)
        self.assertEqual(run.crawler.stats.get_value("log_count/ERROR"), 1)
        self.assertRaises(SetupError, self.job_command, "pause")

    def test_an_idle_crawl_writes_nothing(self):
        run = self.begin()
        self.job_command("pause")
        run.advance(20)
        database = self.store()._db
        before = database.execute("PRAGMA data_version").fetchall()
        run.advance(20)
        self.assertEqual(database.execute("PRAGMA data_version").fetchall(), before)
        self.kill(run)

    def test_many_hosts_fit_the_report_and_the_window_and_their_names_stay_text(self):
        class Wide(Pages):
            def start_requests(self):
                for number in range(50):
                    yield Request(URL + "1", meta={"download_slot": f"\x1b[2J{number:0200}"})

            custom_settings = {"DUPEFILTER_CLASS": "crawlkit.dupefilters.BaseDupeFilter"}

        run = self.begin(Wide, CONCURRENT_REQUESTS=50)
        run.advance(0.6)
        status = reports.job_status(self.store())
        run.finish()
        self.assertEqual(len(status["hosts"]), reports.MAX_HOSTS)
        with mock.patch.dict(os.environ, COLUMNS="70", LINES="18"):
            drawn = table.screen(status, "job")
        *lines, _ = drawn.removeprefix("\x1b[H").split("\x1b[K\n")
        self.assertEqual((len(lines), max(map(len, lines)), lines[-4]), (17, 69, "and 18 more"))
        self.assertTrue("".join(lines).isprintable())
        with mock.patch.dict(os.environ, COLUMNS="40"):
            self.assertIn(
                ["host", "responses", "per", "s"], map(str.split, table.status_lines(status))
            )


class RedisTests(SteeringChecks, InRedis, SynchronousTestCase):
    def test_a_silent_worker_is_not_live_long_before_its_lease_ends(self):
        run = self.begin(FRONTIER_LEASE=600)
        run.advance(2)
        run.crawler.engine.scheduler.job_frontier.session.store.close()
        self.patch(redis, "SILENCE", 0.05)
        wait_until(lambda: self.status("state", "leased", "workers") == ["stopped", 0, []], 10)

    def test_a_delay_that_is_set_holds_across_workers(self):
        first = self.begin(CONCURRENT_REQUESTS_PER_DOMAIN=8)
        second = self.begin(clock=self.clock, CONCURRENT_REQUESTS_PER_DOMAIN=8)
        first.advance(3.2)
        self.assertEqual(len(self.status("workers")[0]), 2)
        self.job_command("set", "DOWNLOAD_DELAY=2")
        first.advance(3)
        self.site.forget()
        first.advance(20)
        self.assertEqual((min(self.site.gaps()), len(self.site.times) > 5), (2, True))
        self.job_command("stop")
        self.assertEqual([run.finish().crawler.exit_status for run in (first, second)], [3, 3])
