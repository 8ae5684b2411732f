from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.task import Clock, deferLater
from twisted.trial.unittest import SynchronousTestCase

from crawlkit.crawler import CrawlerRunner
from crawlkit.downloadermiddlewares.retry import RetryMiddleware
from tests.support.crawls import spider_with


class RunnerTests(SynchronousTestCase):
    def setUp(self):
        self.clock = Clock()
        self.runner = CrawlerRunner({"RETRY_TIMES": 7}, reactor=self.clock)
        self.spider = spider_with(
            start_urls=["data:,page"],
            custom_settings={"RETRY_TIMES": 9},
            parse=lambda spider, response: deferLater(self.clock, spider.seconds),
        )

    def test_join_waits_for_every_crawl(self):
        first = self.runner.crawl(self.spider, seconds=1)
        self.runner.crawl(self.spider, seconds=3)
        joined = self.runner.join()
        self.clock.pump([0, 1])
        self.successResultOf(first)
        self.assertNoResult(joined)
        self.clock.advance(2)
        self.successResultOf(joined)
        self.assertEqual((self.runner.crawlers, self.clock.getDelayedCalls()), (set(), []))

    def test_cancelling_stops_the_crawl(self):
        crawler = self.runner.create_crawler(self.spider)
        crawl = self.runner.crawl(crawler, seconds=1)
        crawl.cancel()
        self.failureResultOf(crawl, CancelledError)
        self.clock.advance(0)
        self.assertEqual(crawler.stats.get_value("finish_reason"), "shutdown")
        self.assertFalse(self.runner.bootstrap_failed)

    def test_a_crawl_stopped_while_it_opens_sends_nothing(self):
        gate = Deferred()
        self.runner.settings["ITEM_PIPELINES"] = {
            type("Slow", (), {"open_spider": lambda _: gate}): 1
        }
        crawler = self.runner.create_crawler(self.spider)
        crawl = self.runner.crawl(crawler)
        self.runner.stop()
        gate.callback(None)
        self.clock.advance(0)
        self.successResultOf(crawl)
        self.assertIsNone(crawler.stats.get_value("downloader/request_count"))

    def test_a_spiders_settings_are_its_own_and_its_components_can_be_found(self):
        crawler = self.runner.create_crawler(self.spider)
        self.assertRaises(RuntimeError, crawler.get_downloader_middleware, RetryMiddleware)
        self.runner.crawl(crawler, seconds=0)
        self.clock.advance(0)
        self.assertEqual(crawler.get_downloader_middleware(RetryMiddleware).max_retry_times, 9)
        self.assertEqual(self.runner.settings["RETRY_TIMES"], 7)
        self.assertRaises(RuntimeError, crawler.crawl)

    def test_a_spider_instance_is_refused(self):
        self.assertIn(
            "not an instance", str(self.assertRaises(ValueError, self.runner.crawl, self.spider()))
        )
