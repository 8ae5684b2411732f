import re

from tests.commands.support import FolderTestCase

SETTINGS = """
    DOWNLOADER_MIDDLEWARES = {
        "shop.spiders.Sign": 543,
        "shop.spiders.NeedsKey": 10,
        "scrapy.downloadermiddlewares.retry.RetryMiddleware": None,
    }
    ITEM_PIPELINES = {"shop.spiders.Save": 300}
    FEEDS = {"items.jl": {"overwrite": True}}
    JOBDIR = "job"
    LOG_FILE = "crawl.log"
"""
SPIDERS = """
    class Sign:
        def process_request(self, request, spider): ...
        def process_exception(self, request, exception, spider): ...

    class NeedsKey:
        @classmethod
        def from_crawler(cls, crawler):
            if not hasattr(crawler.spider, "key"):
                raise scrapy.exceptions.NotConfigured("give -a key")
            return cls()

    class OldStyleMiddlewareWithALongName:
        def process_start_requests(self, start_requests, spider): ...

    class Save:
        def __init__(self):
            open("saved.jl", "w")
        def process_item(self, item, spider): ...

    class Teas(scrapy.Spider):
        name = "teas"
        custom_settings = {"SPIDER_MIDDLEWARES": {OldStyleMiddlewareWithALongName: 1}}
        def start_requests(self):
            open("started", "w")
"""


class ChainTests(FolderTestCase):
    def chain(self, *words):
        text = self.crawlkit("chain", *words).stdout
        self.assertLessEqual(max(map(len, text.splitlines())), 80)
        return re.sub(r" +", " ", text)

    def test_a_spiders_chains_and_nothing_is_touched(self):
        self.write_project(SETTINGS, SPIDERS)
        text = self.chain("teas")
        self.assertIn(
            " 500 UserAgentMiddleware v . . DOWNLOADER_MIDDLEWARES_BASE\n"
            " 543 shop.spiders.Sign v . ^ DOWNLOADER_MIDDLEWARES\n"
            " 580 MetaRefreshMiddleware . ^ . DOWNLOADER_MIDDLEWARES_BASE\n",
            text,
        )
        off = text.partition("Off:")[2]
        self.assertIn(" 10 shop.spiders.NeedsKey give -a key\n", off)
        self.assertIn(" 100 RobotsTxtMiddleware ROBOTSTXT_OBEY is off\n", off)
        self.assertIn(" 900 HttpCacheMiddleware HTTPCACHE_ENABLED is off\n", off)
        self.assertIn(" - RetryMiddleware None in DOWNLOADER_MIDDLEWARES\n", off)
        self.assertIn("WithALongName\n ^ . . . SPIDER_MIDDLEWARES, by the spider\n", text)
        self.assertIn(" 300 shop.spiders.Save v ITEM_PIPELINES", text)
        self.assertEqual({path.name for path in self.folder.iterdir()}, {"scrapy.cfg", "shop"})

    def test_arguments_and_settings_count(self):
        self.write_project(SETTINGS, SPIDERS)
        text = self.chain("-a", "key=1", "-s", "ROBOTSTXT_OBEY=1")
        self.assertIn(" 10 shop.spiders.NeedsKey . . . DOWNLOADER_MIDDLEWARES\n", text)
        self.assertIn(" 100 RobotsTxtMiddleware v . .", text)
        self.assertIn("`crawlkit chain SPIDER`", text)

    def test_outside_a_project(self):
        self.assertIn(" 50 HttpErrorMiddleware . v . ^", self.chain())

    def test_mistakes(self):
        self.write_project("DOWNLOADER_MIDDLEWARES = {'shop.Missing': 1}", SPIDERS)
        self.assertIn("Did you mean teas", self.refusal("chain", "tea"))
        self.assertIn("shop.Missing", self.refusal("chain", "teas"))
