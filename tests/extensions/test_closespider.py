import tempfile
from types import SimpleNamespace

from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Spider
from crawlkit.crawler import Crawler
from crawlkit.extensions.closespider import CloseSpider
from crawlkit.frontier.job.workerpipe import SharedCounters, Worker
from crawlkit.testing import Timeout, run_crawl
from tests.extensions.support import Counting, start_counting


class Faulty(Counting):
    def parse(self, response):
        yield from super().parse(response)
        raise ValueError("a bug")


class CloseSpiderTests(SynchronousTestCase):
    def assert_closes(self, limit, value, seconds, **arguments):
        crawl = start_counting({f"CLOSESPIDER_{limit.upper()}": value}, **arguments)
        crawl.finish(allow_errors=True)
        self.assertEqual((crawl.finish_reason, crawl.elapsed), (f"closespider_{limit}", seconds))
        self.assertEqual(crawl.clock.getDelayedCalls(), [])

    def test_counts(self):
        self.assert_closes("pagecount", "3", 3)
        self.assert_closes("itemcount", 4, 4)
        self.assert_closes("errorcount", 2, 2, spider=Faulty)

    def test_the_page_under_way_finishes_after_a_timeout(self):
        self.assert_closes("timeout", 6.5, 7)

    def test_droughts_are_counted_from_the_last_item(self):
        self.assert_closes("pagecount_no_item", 3, 13, items=10)
        self.assert_closes("timeout_no_item", 2.5, 13, items=10)

    def test_a_crawl_that_ends_first_leaves_no_timer(self):
        limits = {"CLOSESPIDER_TIMEOUT": 99, "CLOSESPIDER_TIMEOUT_NO_ITEM": 99}
        crawl = start_counting(limits, pages=2).finish()
        self.assertEqual((crawl.finish_reason, crawl.clock.getDelayedCalls()), ("finished", []))

    def test_a_stalled_download_is_not_waited_out(self):
        class Stalled(Spider):
            name, start_urls = "stalled", ["http://tea.example/"]

        crawl = run_crawl(Stalled, lambda _: Timeout, {"CLOSESPIDER_TIMEOUT": 10})
        self.assertEqual((crawl.finish_reason, crawl.elapsed), ("closespider_timeout", 42))
        self.assertEqual((crawl.crawler.exit_status, crawl.clock.getDelayedCalls()), (0, []))


class AcrossWorkersTests(SynchronousTestCase):
    def setUp(self):
        self.counters = tempfile.TemporaryFile()  # noqa: SIM115
        self.addCleanup(self.counters.close)
        self.counters.truncate(SharedCounters.size(2))
        self.clock, self.reasons = Clock(), []

    def pair(self, **limits):
        for number in range(2):
            worker = str(Worker(number, 0, self.counters.fileno(), 0, "name"))
            crawler = Crawler(Spider, {"FRONTIER_WORKER": worker, **limits}, reactor=self.clock)
            crawler.engine = SimpleNamespace(
                closing=True, close_spider=lambda _, reason: self.reasons.append(reason)
            )
            extension = CloseSpider(crawler)
            extension.spider_opened(None)
            yield extension

    def test_counts_add_up(self):
        one, other = self.pair(CLOSESPIDER_ITEMCOUNT=3)
        one.item_scraped({}, None), other.item_scraped({}, None)
        self.assertEqual(self.reasons, [])
        one.item_scraped({}, None)
        self.assertEqual(self.reasons, ["closespider_itemcount"])

    def test_any_workers_item_ends_a_drought_of_pages(self):
        one, other = self.pair(CLOSESPIDER_PAGECOUNT_NO_ITEM=2)
        one.page_count(None, None, None), other.item_scraped({}, None)
        one.page_count(None, None, None)
        self.assertEqual(self.reasons, [])
        other.page_count(None, None, None)
        self.assertEqual(self.reasons, ["closespider_pagecount_no_item"])

    def test_any_workers_item_ends_a_drought_of_time(self):
        _, other = self.pair(CLOSESPIDER_TIMEOUT_NO_ITEM=5)
        self.clock.advance(3)
        other.item_scraped({}, None)
        self.clock.advance(4)
        self.assertEqual(self.reasons, [])
        self.clock.advance(1)
        self.assertEqual(self.reasons, ["closespider_timeout_no_item"] * 2)
