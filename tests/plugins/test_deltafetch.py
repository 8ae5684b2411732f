"""scrapy-deltafetch, over two runs."""

from tests.plugins.support import TEAS, PluginTestCase, names, shop


class DeltaFetchTests(PluginTestCase):
    settings = {
        "SPIDER_MODULES": ["tests.plugins.spiders.shop"],
        "SPIDER_MIDDLEWARES": {"scrapy_deltafetch.DeltaFetch": 100},
        "DELTAFETCH_ENABLED": True,
    }

    def check_two_runs(self, spider):
        first = self.crawl(spider)
        self.assertEqual(names(first.items), TEAS)
        self.assertEqual(first.stats["deltafetch/stored"], 3)
        self.assertTrue(list(self.folder.glob(f".scrapy/deltafetch/{spider}.db*")))

        self.site.visits.clear()
        self.pages.update(shop([*TEAS, "matcha"]))
        second = self.crawl(spider)
        self.assertEqual(names(second.items), ["matcha"])
        self.assertEqual(self.visited(), ["/", "/teas/matcha"])
        self.assertEqual(second.stats["deltafetch/skipped"], 4)

    def test_the_second_run_fetches_only_what_is_new(self):
        self.check_two_runs("shop")

    def test_its_plain_hook_serves_an_asynchronous_spider(self):
        self.check_two_runs("async")

    def test_a_reset_fetches_everything_again(self):
        self.crawl("shop")
        self.assertEqual(names(self.crawl("shop", DELTAFETCH_RESET=True).items), TEAS)
