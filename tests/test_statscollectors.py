from crawlkit.statscollectors import DummyStatsCollector, StatsCollector
from crawlkit.testing import CrawlTestCase
from crawlkit.utils.test import get_crawler
from tests.support.crawls import any_page, spider_with


class StatsTests(CrawlTestCase):
    def test_counts_and_extremes(self):
        stats = get_crawler().stats
        for value in (3, 9, 5):
            stats.inc_value("sum", value, start=100)
            stats.max_value("max", value)
            stats.min_value("min", value, spider=None)
        self.assertEqual(stats.get_stats(), {"sum": 117, "max": 9, "min": 3})

    def test_the_dummy_records_nothing(self):
        self.assertEqual(
            self.crawl(spider_with(), any_page, {"STATS_CLASS": DummyStatsCollector}).stats, {}
        )

    def test_collectors_of_both_eras_see_the_final_stats(self):
        seen = []

        class Older(StatsCollector):
            def _persist_stats(self, stats, spider):
                seen.append((spider.name, stats["finish_reason"]))

        class Newer(StatsCollector):
            def close_spider(self, reason=None):
                super().close_spider(reason=reason)

            def _persist_stats(self, stats):
                seen.append(stats["finish_reason"])

        for collector in (Older, Newer):
            self.crawl(spider_with(), any_page, {"STATS_CLASS": collector})
        self.assertEqual(seen, [("sample", "finished"), "finished"])
