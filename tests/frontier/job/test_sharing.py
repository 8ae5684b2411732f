"""Several workers on one Redis, all on one clock."""

from itertools import pairwise
from types import SimpleNamespace

from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider
from crawlkit.core.downloader import Downloader
from crawlkit.exceptions import SetupError
from crawlkit.frontier.job import commits
from crawlkit.frontier.stores.base import StoreDown
from crawlkit.testing import Page
from tests.frontier.support import InRedis, RedisServer
from tests.frontier.test_frontiers import Links, anything, pages
from tests.support.certificates import trust_authority

URL = "http://a.test/"


def fan(count):
    return {"root": [str(number) for number in range(count)]}


class SharingTests(InRedis, SynchronousTestCase):
    def setUp(self):
        super().setUp()
        self.clock = Clock()
        self.departures = []

    def workers(self, count, site, settings=None, spider=Links, **options):
        return [self.start(spider, site, settings, self.clock, **options) for _ in range(count)]

    def slow_site(self, request):
        if request.url.endswith("robots.txt"):
            return Page("User-agent: *\nCrawl-delay: 2\n", delay=0.3)
        self.departures.append(self.clock.seconds())
        return Page("ok", delay=0.3)

    def least_gap(self):
        return round(min(after - before for before, after in pairwise(self.departures)), 6)

    def test_workers_split_the_work_and_all_finish(self):
        runs = [run.finish() for run in self.workers(3, anything, links=fan(300))]
        self.assertEqual([run.finish_reason for run in runs], ["finished"] * 3)
        self.assertCountEqual(
            [page for run in runs for page in pages(run)], ["root", *fan(300)["root"]]
        )
        self.assertGreater(min(len(run.items) for run in runs), 20)
        self.assertEqual(self.store().status(), (0, 0, 301, 0, 301, 0))
        self.assertEqual(self.clock.getDelayedCalls(), [])

    def test_concurrency_holds_across_workers(self):
        settings = {"CONCURRENT_REQUESTS_PER_DOMAIN": 4}
        for run in self.workers(3, self.slow_site, settings, links=fan(60)):
            run.finish()
        in_flight = [sum(0 <= now - t < 0.299 for t in self.departures) for now in self.departures]
        self.assertEqual((len(self.departures), max(in_flight)), (61, 4))

    def test_a_delay_holds_across_workers_that_come_and_go(self):
        settings = {"DOWNLOAD_DELAY": 1, "RANDOMIZE_DOWNLOAD_DELAY": False}
        first, second, third = self.workers(3, self.slow_site, settings, links=fan(20))
        first.advance(5.5)
        self.assertTrue(first.items)
        first.crawler.stop()
        second.finish(), third.finish()
        self.assertEqual((len(self.departures), self.least_gap()), (21, 1))

    def test_a_delay_holds_across_workers_when_slots_go_by_address(self):
        settings = {"DOWNLOAD_DELAY": 1, "RANDOMIZE_DOWNLOAD_DELAY": False}
        settings["CONCURRENT_REQUESTS_PER_IP"] = 2
        self.patch(Downloader, "resolver", SimpleNamespace(resolve=lambda host: ["192.0.2.1"]))
        with self.assertLogs("crawlkit.frontier.job.prefetch", "WARNING"):
            runs = self.workers(3, self.slow_site, settings, links=fan(20))
        for run in runs:
            run.finish()
        self.assertEqual((len(self.departures), self.least_gap()), (21, 1))

    def test_a_crawl_delay_holds_across_workers(self):
        starts = [str(number) for number in range(20)]
        for run in self.workers(3, self.slow_site, {"ROBOTSTXT_OBEY": True}, starts=starts):
            run.finish()
        self.assertEqual((len(self.departures), self.least_gap()), (20, 2))

    def test_a_worker_that_was_taken_for_dead_doubles_nothing(self):
        class Unfiltered(Links):
            def request(self, target):
                return super().request(target).replace(dont_filter=True)

        [stalled] = self.workers(1, self.slow_site, spider=Unfiltered, links=fan(5))
        session = stalled.crawler.engine.scheduler._frontier.session
        self.store().leave(session.name, crashed=True)
        self.crawl(Unfiltered, anything, links=fan(5))
        with self.assertLogs("crawlkit.frontier.job.session", "WARNING") as logs:
            stalled.finish()
        self.assertEqual(pages(stalled), ["root"])
        self.assertIn("its leases ran out", logs.output[0])
        self.assertEqual(self.store().status()[:5], (0, 0, 6, 0, 6))

    def test_a_long_callback_waits_while_redis_is_down(self):
        yielded = []

        class Flood(Spider):
            name = "job"
            start_urls = [URL]

            def parse(spider, response):
                if not yielded:
                    store = spider.crawler.engine.scheduler._frontier.session.store
                    self.outage = self.patch(store, "_run", unreachable)
                for number in range(1000):
                    yielded.append(number)
                    self.clock.rightNow += 0.001  # A callback is paused only between time slices.
                    yield Request(f"{URL}{number}", spider.leaf)

            def leaf(self, response):
                yield {"page": response.url}

        def unreachable(*arguments):
            raise StoreDown("down")

        self.patch(commits, "MAX_BACKLOG", 300)
        [run] = self.workers(1, anything, spider=Flood)
        run.advance(60)
        self.assertLess(len(yielded), 500)
        self.outage.restore()
        run.finish()
        self.assertEqual(self.store().status()[:5], (0, 0, 1001, 0, 1000))

    def test_a_request_that_keeps_killing_workers_is_set_aside_alone(self):
        def site(request):
            return Page("ok", delay=9 if request.url.endswith("/3") else 1.5)

        for seconds in (2, 1, 8, 8):
            run = self.start(Links, site, links=fan(5))
            run.advance(seconds)
            self.kill(run)
        with self.assertLogs("crawlkit.frontier.job.frontier", "ERROR") as logs:
            self.crawl(Links, site, links=fan(5))
        self.assertIn("Set aside http://a.test/3. 4 workers died", logs.output[0])
        self.assertCountEqual([item["page"] for item in self.committed()], ["root", *"0124"])

    def test_cookies_and_state_reach_the_other_workers_first(self):
        class Member(Links):
            def parse(self, response):
                self.state.setdefault("token", response.url)
                yield {"cookie": response.request.headers.get("Cookie"), **self.state}
                yield from list(super().parse(response))[1:]

        def site(request):
            login = {"Set-Cookie": "id=1"} if request.url.endswith("root") else {}
            return Page("ok", headers=login, delay=0.1)

        runs = [run.finish() for run in self.workers(2, site, spider=Member, links=fan(40))]
        self.assertTrue(all(run.items for run in runs))
        self.assertEqual(self.committed()[1:], [{"cookie": b"id=1", "token": URL + "root"}] * 40)

    def test_each_spider_has_a_job_of_its_own(self):
        class Other(Spider):
            name = "other"

            def start_requests(self):
                yield Request(URL + "root")

            def parse(self, response):
                yield {"by": "other"}

        self.crawl(Links, anything), self.crawl(Other, anything)
        self.assertEqual(self.committed("other"), [{"by": "other"}])

    def test_a_restart_without_the_data_stops_the_crawl(self):
        [run] = self.workers(1, self.slow_site, links=fan(5))
        self.server.kill()
        run.advance(1)
        self.server.start()
        run.finish(allow_errors=True)
        self.assertEqual(run.finish_reason, "job_error")
        self.assertIn("appendonly yes", run.crawler.failures[0])

    def test_a_stop_does_not_wait_for_redis_to_come_back(self):
        [run] = self.workers(1, self.slow_site, links=fan(5))
        self.server.kill()
        run.advance(1)
        run.crawler.stop()
        self.assertIn("will be done again", run.finish(allow_errors=True).crawler.failures[0])

    def test_a_newer_format_is_refused(self):
        self.store(create=True)
        self.server.command("HSET", "crawlkit:{job}:job", "format", "2")
        with self.assertRaisesRegex(SetupError, "newer crawlkit"):
            self.crawl(Links, anything)

    def test_bad_limits_are_refused(self):
        for name in ("FRONTIER_LEASE", "FRONTIER_MAX_CRASHES"):
            with self.assertRaisesRegex(SetupError, name):
                self.crawl(Links, anything, {name: 0})


class ConnectingTests(InRedis, SynchronousTestCase):
    def setUp(self):
        self.job = {}

    def refusal(self, url):
        self.job["FRONTIER_URL"] = url
        with self.assertRaises(SetupError) as caught:
            self.crawl(Links, anything)
        self.assertNotIn("s3cr", str(caught.exception))
        return str(caught.exception)

    def test_passwords_work_and_are_never_shown(self):
        port = RedisServer(self, "--requirepass", "s3cr/et").port
        self.assertIn("refused the password", self.refusal(f"redis://:s3cr@127.0.0.1:{port}"))
        self.assertIn("refused the password", self.refusal(f"redis://127.0.0.1:{port}"))
        self.assertIn("percent-encoded", self.refusal(f"redis://:s3cr/et@127.0.0.1:{port}"))
        self.job["FRONTIER_URL"] = f"redis://:s3cr%2Fet@127.0.0.1:{port}/3"
        with self.assertLogs("crawlkit", "DEBUG") as logs:
            self.crawl(Links, anything), self.crawl(Links, anything)
        self.assertEqual(len(self.committed()), 1)
        self.assertNotIn("s3cr", "".join(logs.output))

    def test_a_bad_url_or_a_server_that_is_down_is_explained(self):
        server = RedisServer(self)
        server.kill()
        self.assertIn("Cannot reach", self.refusal(server.url))
        for url in (f"127.0.0.1:{server.port}", server.url + "x", server.url + "?nonsense=1"):
            self.assertIn("must look like", self.refusal(url))

    def test_tls_is_verified(self):
        certificates = trust_authority(self)

        def url(pem):
            files = ("--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no")
            return f"rediss://127.0.0.1:{RedisServer(self, *files, tls=True).port}/0"

        for pem in (certificates.self_signed, certificates.wrong_name):
            self.assertIn("certificate verify failed", self.refusal(url(pem)))
        self.job["FRONTIER_URL"] = url(certificates.good)
        self.assertEqual(pages(self.crawl(Links, anything)), ["root"])
