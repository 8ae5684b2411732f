from collections import Counter
from itertools import pairwise

from twisted.internet.task import deferLater

from crawlkit import Request, signals
from crawlkit.exceptions import SetupError
from crawlkit.http import Response
from crawlkit.testing import CrawlTestCase, Page
from tests.support.chaos import ListScheduler
from tests.support.crawls import spider_with


def urls(host, count):
    return [f"http://{host}/{number}" for number in range(count)]


class PacingTests(CrawlTestCase):
    def begin(self, start_urls, settings=None, latency=lambda request: 1, **members):
        self.departures = []

        def site(request):
            self.departures.append((self.clock.seconds(), request.url_parts.host))
            return Page(delay=latency(request))

        return self.start_crawl(spider_with(start_urls=start_urls, **members), site, settings)

    def times(self, host):
        return [time for time, to in self.departures if to == host]

    def most_at_once(self, key=lambda time, host: time):
        return max(Counter(key(*departure) for departure in self.departures).values())

    def test_the_total_and_per_domain_limits_hold_and_are_used(self):
        settings = {"CONCURRENT_REQUESTS": 5, "CONCURRENT_REQUESTS_PER_DOMAIN": 2}
        self.begin([url for host in "abcd" for url in urls(host, 10)], settings).finish()
        self.assertEqual(self.most_at_once(), 5)
        self.assertEqual(self.most_at_once(lambda time, host: (time, host)), 2)

    def test_hosts_at_one_address_share_the_per_ip_limit(self):
        settings = {
            "CONCURRENT_REQUESTS_PER_IP": 3,
            "EXTENSIONS": {FixedAddress: 0},
        }
        crawl = self.begin(urls("a", 6) + urls("b", 6), settings).finish()
        self.assertEqual((self.most_at_once(), len(crawl.responses)), (3, 12))

    def test_the_total_limit_may_be_raised_while_the_crawl_runs(self):
        crawl = self.begin(urls("a", 20), {"CONCURRENT_REQUESTS": 1})
        crawl.crawler.engine.downloader.total_concurrency = 4
        crawl.finish()
        self.assertEqual(self.most_at_once(), 4)

    def test_a_delay_spaces_one_hosts_requests(self):
        settings = {"DOWNLOAD_DELAY": 10, "RANDOMIZE_DOWNLOAD_DELAY": False}
        self.begin(urls("a", 3) + urls("b", 2), settings).finish()
        self.assertEqual((self.times("a"), self.times("b")), ([0, 10, 20], [0, 10]))

    def test_a_random_delay_stays_within_half_of_the_setting(self):
        self.begin(urls("a", 50), download_delay=10).finish()
        gaps = [later - earlier for earlier, later in pairwise(self.times("a"))]
        self.assertTrue(5 <= min(gaps) < 7 < 13 < max(gaps) <= 15, gaps)

    def test_a_slot_may_have_settings_of_its_own(self):
        slots = {"a": {"delay": 4, "randomize_delay": False}, "b": {"concurrency": 1}}
        self.begin(urls("a", 2) + urls("b", 3), {"DOWNLOAD_SLOTS": slots}).finish()
        self.assertEqual((self.times("a"), self.times("b")), ([0, 4], [0, 1, 2]))

    def test_a_slow_host_starves_no_other(self):
        def latency(request):
            return 100 if request.url_parts.host == "slow" else 1

        self.begin(urls("slow", 500) + urls("fast", 80), latency=latency).finish()
        self.assertLessEqual(max(self.times("fast")), 10)

    def test_hosts_that_wait_out_a_delay_leave_room_for_others(self):
        waiting = [f"h{number}" for number in range(40)]
        slots = {host: {"delay": 1000} for host in waiting}
        start = [url for host in waiting for url in urls(host, 3)] + urls("fast", 40)
        self.begin(start, {"DOWNLOAD_SLOTS": slots}).finish()
        self.assertLess(max(self.times("fast")), 20)

    def test_a_scheduler_that_knows_no_slots_is_not_emptied_into_one(self):
        settings = {"SCHEDULER": ListScheduler, "DOWNLOAD_DELAY": 10, "CONCURRENT_REQUESTS": 4}

        def parse(spider, response):
            return map(Request, urls("a", 500) if response.url == "http://b/" else ())

        crawl = self.begin(["http://b/"], settings, parse=parse)
        crawl.advance(100)
        self.assertLessEqual(len(crawl.crawler.engine.downloader.active), 12)

    def test_hosts_that_wait_at_one_address_leave_room_for_others(self):
        settings = {"CONCURRENT_REQUESTS_PER_IP": 1, "EXTENSIONS": {FixedAddress: 0}}
        start = [f"http://h{number}/" for number in range(100)] + urls("apart", 5)
        self.begin(start, settings).finish()
        self.assertEqual(self.times("apart"), [0, 1, 2, 3, 4])

    def test_a_hosts_crawl_delay_holds_under_a_per_ip_limit(self):
        class Robots:
            def process_request(self, request, spider):
                spider.crawler.engine.downloader.set_min_delay(request, 10)

        settings = {
            "CONCURRENT_REQUESTS_PER_IP": 8,
            "EXTENSIONS": {FixedAddress: 0},
            "DOWNLOADER_MIDDLEWARES": {Robots: 1},
        }
        self.begin(urls("a", 3), settings).finish()
        self.assertEqual(self.times("a"), [0, 10, 20])

    def test_a_hold_delays_only_its_own_host(self):
        def parse(spider, response):
            spider.crawler.engine.downloader.hold(Request("http://a/"), 30)
            if response.url == "http://a/0":
                yield from map(Request, ["http://a/next", "http://b/next"])

        self.begin(["http://a/0"], parse=parse).finish()
        self.assertEqual(self.departures, [(0, "a"), (1, "b"), (32, "a")])

    def test_idle_slots_are_forgotten(self):
        hosts = [f"http://h{number}/" for number in range(600)]
        crawl = self.begin(hosts, {"CONCURRENT_REQUESTS": 1}).finish()
        self.assertLess(len(crawl.crawler.engine.downloader.slots), 150)

    def test_a_middleware_that_downloads_by_itself_keeps_to_the_slot(self):
        times = []

        class Renderer:
            def process_request(_, request, spider):
                def render(request, spider):
                    times.append(self.clock.seconds())
                    return deferLater(self.clock, 1, Response, request.url)

                return spider.crawler.engine.downloader.through_slot(request, render)

        settings = {"DOWNLOAD_DELAY": 5, "RANDOMIZE_DOWNLOAD_DELAY": False}
        self.begin(urls("a", 3), {**settings, "DOWNLOADER_MIDDLEWARES": {Renderer: 950}}).finish()
        self.assertEqual((times, self.departures), ([0, 5, 10], []))

    def test_a_limit_that_allows_nothing_is_refused(self):
        crawl = self.begin([], {"CONCURRENT_REQUESTS_PER_DOMAIN": 0})
        self.assertIn("PER_DOMAIN is 0", str(self.assertRaises(SetupError, crawl.finish)))


class FixedAddress:
    @classmethod
    def from_crawler(cls, crawler):
        resolver = cls()
        crawler.signals.connect(
            lambda: setattr(crawler.engine.downloader, "resolver", resolver), signals.spider_opened
        )
        return resolver

    def resolve(self, host):
        return ["192.0.2.2" if host == "apart" else "192.0.2.1"]
