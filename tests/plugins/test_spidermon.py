"""spidermon, whose monitors judge a crawl by Scrapy's stats."""

import json
import time

from tests.plugins.support import PluginTestCase, names
from tests.support.servers import reply


class SpidermonTests(PluginTestCase):
    settings = {
        "SPIDER_MODULES": ["tests.plugins.spiders.shop"],
        "EXTENSIONS": {"spidermon.contrib.scrapy.extensions.Spidermon": 500},
        "ITEM_PIPELINES": {"spidermon.contrib.scrapy.pipelines.ItemValidationPipeline": 800},
        "SPIDERMON_ENABLED": True,
        "SPIDERMON_SPIDER_CLOSE_MONITORS": ["tests.plugins.monitors.ClosingSuite"],
        "SPIDERMON_VALIDATION_SCHEMAS": [{"properties": {"name": {"pattern": "^[a-z]+$"}}}],
        "SPIDERMON_VALIDATION_DROP_ITEMS_WITH_ERRORS": True,
        "SPIDERMON_ADD_FIELD_COVERAGE": True,
        "SPIDERMON_FIELD_COVERAGE_RULES": {"Tea/name": 1.0},
        "SPIDERMON_MAX_ERRORS": 0,
        "SPIDERMON_MAX_ITEM_VALIDATION_ERRORS": 0,
        "SPIDERMON_MIN_ITEMS": 3,
        "SPIDERMON_MIN_SUCCESSFUL_REQUESTS": 4,
        "SPIDERMON_UNWANTED_HTTP_CODES": {404: 0},
    }

    def failed_monitors(self):
        verdicts = json.loads((self.folder / "verdicts.json").read_text())
        self.assertEqual(len(verdicts), 7)
        return sorted(name for name, verdict in verdicts.items() if verdict == "FAIL")

    def test_a_sound_crawl_passes_every_monitor(self):
        crawl = self.crawl("items")
        self.assertEqual(self.failed_monitors(), [])
        self.assertEqual(crawl.stats["spidermon/validation/items"], 3)
        self.assertEqual(crawl.stats["spidermon_field_coverage/Tea/name"], 1.0)

    def test_a_bad_item_and_a_missing_page_fail_their_monitors(self):
        self.pages["/teas/oolong"] = reply(b"<h1>???</h1>")
        del self.pages["/teas/sencha"]
        crawl = self.crawl("items", errors=4)
        self.assertEqual(names(crawl.items), ["assam"])
        self.assertEqual(crawl.stats["spidermon/validation/items/dropped"], 1)
        self.assertEqual(
            self.failed_monitors(),
            [
                *("ItemCountMonitor", "ItemValidationMonitor"),
                *("SuccessfulRequestsMonitor", "UnwantedHTTPCodesMonitor"),
            ],
        )

    def test_a_periodic_monitor_runs_during_the_crawl(self):
        self.pages["/teas/sencha"] = lambda visit: time.sleep(0.5) or reply(b"<h1>sencha</h1>")
        suite = "spidermon.contrib.scrapy.monitors.PeriodicMonitorSuite"
        crawl = self.crawl(
            "items", SPIDERMON_PERIODIC_MONITORS={suite: 0.1}, SPIDERMON_MAX_EXECUTION_TIME=600
        )
        self.assertIn(
            "Periodic execution time monitor/Maximum execution time reached... OK", crawl.log
        )
