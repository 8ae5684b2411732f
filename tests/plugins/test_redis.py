"""scrapy-redis, with a Redis server of its own."""

import json

from tests.frontier.support import RedisServer, wait_until
from tests.plugins.support import TEAS, PluginTestCase, names, shop
from tests.support.servers import reply


class RedisTests(PluginTestCase):
    def setUp(self):
        super().setUp()
        self.redis = RedisServer(self)
        self.settings = {
            "SPIDER_MODULES": ["tests.plugins.spiders.shop", "tests.plugins.spiders.queued"],
            "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
            "SCHEDULER_PERSIST": True,
            "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
            "ITEM_PIPELINES": {"scrapy_redis.pipelines.RedisPipeline": 300},
            "REDIS_URL": self.redis.url,
        }

    def stored_items(self, spider):
        return [json.loads(row) for row in self.redis.command("LRANGE", f"{spider}:items", 0, -1)]

    def feed(self, spider, path, **meta):
        order = json.dumps({"url": self.site.url(path), "meta": meta})
        self.redis.command("RPUSH", f"{spider}:start_urls", order)

    def test_requests_fingerprints_and_items_pass_through_redis(self):
        crawl = self.crawl("items")
        self.assertEqual(self.visited(), sorted(self.pages))
        self.assertEqual(crawl.stats["scheduler/enqueued/redis"], 4)
        self.assertEqual(crawl.stats["scheduler/dequeued/redis"], 4)
        self.assertEqual(self.redis.command("SCARD", "items:dupefilter"), 4)
        self.assertEqual(names(self.stored_items("items")), TEAS)

    def test_a_second_run_takes_up_the_queue_of_the_first(self):
        teas = [f"tea{number}" for number in range(10)]
        self.pages.update(shop(teas))
        first = self.crawl("shop", CLOSESPIDER_ITEMCOUNT=2, CONCURRENT_REQUESTS=1)
        self.assertEqual(first.stats["finish_reason"], "closespider_itemcount")
        self.assertGreater(self.redis.command("ZCARD", "shop:requests"), 0)

        self.crawl("shop")
        self.assertEqual(names(self.stored_items("shop")), teas)
        self.assertEqual(len(self.site.visits), 11)

    def test_closing_loses_no_request_that_waited_for_its_slot(self):
        teas = [f"tea{number}" for number in range(10)]
        self.pages.update(shop(teas))
        self.crawl("shop", CLOSESPIDER_ITEMCOUNT=1, DOWNLOAD_DELAY=0.05)
        self.crawl("shop")
        self.assertEqual(names(self.stored_items("shop")), teas)

    def test_nothing_is_kept_unless_asked_for(self):
        self.crawl("shop", SCHEDULER_PERSIST=False)
        self.assertEqual(self.redis.command("KEYS", "*"), [b"shop:items"])

    def test_the_dupefilter_serves_the_default_scheduler(self):
        crawl = self.crawl("shop", SCHEDULER="scrapy.core.scheduler.Scheduler")
        self.assertEqual(self.visited(), sorted(self.pages))
        self.assertIn("[scrapy_redis.dupefilter] DEBUG: Filtered duplicate request", crawl.log)

    def test_a_redis_spider_waits_for_more_urls(self):
        self.feed("fed", "/teas/assam", order=1)
        process = self.start_crawl("fed", CLOSESPIDER_ITEMCOUNT=2)
        wait_until(lambda: self.stored_items("fed") or process.poll() is not None)
        self.feed("fed", "/teas/sencha", order=2)
        crawl = self.finish_crawl(process)
        self.assertEqual(
            crawl.items, [{"name": "assam", "order": 1}, {"name": "sencha", "order": 2}]
        )

    def test_a_redis_crawl_spider_follows_its_rules(self):
        self.feed("fed_rules", "/")
        self.crawl("fed_rules", CLOSESPIDER_ITEMCOUNT=3)
        self.assertEqual(names(self.stored_items("fed_rules")), TEAS)

    def test_a_link_to_a_file_is_still_refused_after_its_stay_in_redis(self):
        private = self.folder / "private.html"
        private.write_text("<h1>private</h1>")
        self.pages["/"] = reply(f'<a href="{private.as_uri()}">Tea</a>'.encode())
        crawl = self.crawl("shop", errors=1, status=3)
        self.assertEqual(crawl.items, [])
        self.assertIn("DOWNLOAD_ALLOW_REMOTE_TO_FILE", crawl.log)
