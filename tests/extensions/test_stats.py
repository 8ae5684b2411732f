import json
from datetime import timedelta

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.exceptions import DropItem
from crawlkit.extensions.periodic_log import PeriodicLog
from tests.extensions.support import start_counting


class DropOdd:
    def process_item(self, item):
        if item["number"] % 2:
            raise DropItem("odd")
        return item


class CoreStatsTests(SynchronousTestCase):
    def test_counts_times_and_rates(self):
        crawl = start_counting({"ITEM_PIPELINES": {DropOdd: 1}}, pages=5).finish()
        expected = {
            "response_received_count": 5,
            "item_scraped_count": 2,
            "item_dropped_count": 3,
            "item_dropped_reasons_count/DropItem": 3,
            "finish_reason": "finished",
            "elapsed_time_seconds": 5,
            "responses_per_minute": 60,
            "items_per_minute": 24,
        }
        self.assertEqual({name: crawl.stats[name] for name in expected}, expected)
        self.assertEqual(crawl.stats["finish_time"] - crawl.stats["start_time"], timedelta(0, 5))
        self.assertEqual(crawl.clock.getDelayedCalls(), [])

    def test_live_objects_are_counted_on_request(self):
        stats = start_counting({"MEMDEBUG_ENABLED": True}, pages=3).finish().stats
        self.assertGreaterEqual(stats["memdebug/live_refs/Request"], 3)


class LogStatsTests(SynchronousTestCase):
    def test_rates_are_for_the_last_interval(self):
        with self.assertLogs("crawlkit.extensions.logstats", "INFO") as logs:
            start_counting({"LOGSTATS_INTERVAL": 10.25}, pages=25, items=10).finish()
        self.assertEqual(
            [record.getMessage() for record in logs.records],
            [
                "Crawled 0 pages (at 0 pages/min), scraped 0 items (at 0 items/min)",
                "Crawled 10 pages (at 58 pages/min), scraped 10 items (at 58 items/min)",
                "Crawled 20 pages (at 58 pages/min), scraped 10 items (at 0 items/min)",
            ],
        )


class PeriodicLogTests(SynchronousTestCase):
    def reports(self, **settings):
        settings.update(EXTENSIONS={PeriodicLog: 0}, LOGSTATS_INTERVAL=2.5)
        with self.assertLogs("crawlkit.extensions.periodic_log", "INFO") as logs:
            crawl = start_counting(settings, pages=3).finish()
        self.assertEqual(crawl.clock.getDelayedCalls(), [])
        return [json.loads(record.getMessage()) for record in logs.records]

    def test_changes_in_the_chosen_stats(self):
        chosen = {"include": ["item_"], "exclude": ["minute"]}
        for setting in chosen, json.dumps(chosen):
            self.assertEqual(
                [report["delta"] for report in self.reports(PERIODIC_LOG_DELTA=setting)],
                [{}, {"item_scraped_count": 2}, {"item_scraped_count": 1}],
            )

    def test_all_stats_and_the_time(self):
        last = self.reports(PERIODIC_LOG_STATS="True", PERIODIC_LOG_TIMING_ENABLED=True)[-1]
        self.assertEqual(last["stats"]["response_received_count"], 3)
        self.assertEqual((last["time"]["elapsed"], last["time"]["log_interval_real"]), (3, 0.5))
