from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider
from crawlkit.extensions.throttle import AutoThrottle
from crawlkit.testing import Page, run_crawl


class Timing(Spider):
    name = "timing"
    handle_httpstatus_list = [404]
    meta = None

    def start_requests(self):
        yield Request("http://a.test/", dont_filter=True, meta=self.meta)

    def parse(self, response):
        yield {"delay": self.crawler.engine.downloader.slots["a.test"].delay}
        self.left -= 1
        if self.left:
            yield from self.start_requests()


def delays(*pages, meta=None, **settings):
    settings = {"AUTOTHROTTLE_ENABLED": True, "AUTOTHROTTLE_START_DELAY": 9, **settings}
    crawl = run_crawl(Timing, {"http://a.test/": list(pages)}, settings, left=len(pages), meta=meta)
    return [item["delay"] for item in crawl.items]


FAST, SLOW, FAST_ERROR = Page(delay=1), Page(delay=20), Page(status=404, delay=1)


class AutoThrottleTests(SynchronousTestCase):
    def test_it_speeds_up_by_halves_and_slows_down_at_once(self):
        self.assertEqual(delays(FAST, FAST, FAST, SLOW), [5, 3, 2, 20])

    def test_errors_never_speed_it_up(self):
        self.assertEqual(delays(FAST_ERROR, Page(status=404, delay=12)), [9, 12])

    def test_the_target_concurrency_divides_the_latency(self):
        self.assertEqual(delays(SLOW, AUTOTHROTTLE_TARGET_CONCURRENCY=2), [10])

    def test_the_bounds_hold(self):
        found = delays(FAST, FAST, SLOW, DOWNLOAD_DELAY=4, AUTOTHROTTLE_MAX_DELAY=15)
        self.assertEqual(found, [5, 4, 15])

    def test_a_request_can_opt_out(self):
        self.assertEqual(delays(SLOW, meta={"autothrottle_dont_adjust_delay": True}), [9])

    def test_debug_logs_each_change(self):
        with self.assertLogs("crawlkit.extensions.throttle") as logs:
            delays(FAST, AUTOTHROTTLE_DEBUG=True)
        self.assertIn("5000 ms (-4000)", logs.output[0])

    def test_bounds_are_overridden_with_or_without_the_spider(self):
        class Bounded(AutoThrottle):
            def _min_delay(self, spider):
                return super()._min_delay(spider) + 6

            def _max_delay(self):
                return super()._max_delay() / 6

        self.assertEqual(delays(FAST, SLOW, EXTENSIONS={AutoThrottle: None, Bounded: 0}), [6, 10])
