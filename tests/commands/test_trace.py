import json

from tests.commands.support import FolderTestCase
from tests.support.servers import closed_port, reply, serve_raw

SETTINGS = """
    ITEM_PIPELINES = {"shop.spiders.Price": 300}
    FEEDS = {"items.jl": {"overwrite": True}}
    JOBDIR = "job"
    LOG_FILE = "crawl.log"
    SCHEDULER = "shop.SharedQueue"
    RETRY_BACKOFF = 0
"""
SPIDERS = """
    import asyncio
    from scrapy.linkextractors import LinkExtractor
    from scrapy.spiders import CrawlSpider, Rule

    class Price:
        async def process_item(self, item, spider):
            await asyncio.sleep(0)
            return {**item, "price": 1}

    class Loop:
        def process_request(self, request, spider):
            return request.replace(dont_filter=True)

    class Teas(scrapy.Spider):
        name = "teas"

        @classmethod
        def from_crawler(cls, crawler):
            crawler.signals.connect(cls.stay_open, scrapy.signals.spider_idle)
            return super().from_crawler(crawler)

        @staticmethod
        def stay_open():
            raise scrapy.exceptions.DontCloseSpider

        async def parse(self, response):
            print("noise")
            await asyncio.sleep(0)
            yield {"name": response.text}
            yield response.follow("/next", meta=response.meta)
            yield response.request

        def broken(self, response):
            raise ValueError(response.text)

        def failed(self, failure):
            yield {"failed": True}

    class Rules(CrawlSpider):
        name = "rules"
        rules = [Rule(LinkExtractor("/tea"), "parse_tea")]

        def parse_tea(self, response):
            yield {"by": "rule"}
"""


class TraceTests(FolderTestCase):
    def setUp(self):
        super().setUp()
        self.write_project(SETTINGS, SPIDERS)
        self.site = serve_raw(
            self,
            {
                "/old": reply(b"", b"Location: /tea", status=302),
                "/tea": reply(b"Assam", b"Content-Type: text/html"),
                "/odd?token=hidden1": reply(
                    b"\x1b[2J hidden1 hidden2", b"Content-Type: text/html", b"Set-Cookie: s=hidden2"
                ),
            },
        )

    def trace(self, path, *words, spider="teas", **options):
        return self.crawlkit("trace", self.site.url(path), "--spider", spider, *words, **options)

    def test_one_page_as_json_and_nothing_is_touched(self):
        self.write("items.jl", "kept")
        report = json.loads(self.trace("/old", "--json").stdout)
        first, second = report["legs"]
        self.assertEqual((report["version"], report["not_followed"]), (1, 2))
        self.assertEqual(first["successor"]["details"]["url"], self.site.url("/tea"))
        steps = {step["hook"]: step for step in second["steps"]}
        self.assertEqual(steps["download"]["returned"]["details"]["status"], 200)
        self.assertEqual(steps["callback"]["flow"]["yielded"], {"item": 1, "request": 2})
        self.assertEqual(steps["process_item"]["changes"][0]["name"], "price")
        self.assertEqual(second["items"], {"scraped": 1})
        self.assertEqual(len(self.site.visits), 2)
        self.assertEqual(self.read("items.jl"), "kept")
        self.assertEqual(
            {path.name for path in self.folder.iterdir()}, {"scrapy.cfg", "shop", "items.jl"}
        )

    def test_neither_the_trace_nor_its_log_shows_secrets_or_control_characters(self):
        for options in (["-L", "DEBUG"], ["--json"]):
            done = self.trace("/odd?token=hidden1", "-c", "broken", *options)
            for text in (done.stdout, done.stderr):
                self.assertIn("[2J *** ***", text)
                self.assertNotIn("hidden", text)
                self.assertNotIn("\x1b", text)

    def test_retries_and_the_errback(self):
        url = f"http://127.0.0.1:{closed_port(self)}/"
        words = ("--spider", "teas", "--errback", "failed", "--no-pipelines")
        text = self.crawlkit("trace", url, *words).stdout
        self.assertIn(f"GET {url} (retry 2)", text)
        self.assertRegex(text, r"errback\n +Teas.failed +yielded 1 item")
        self.assertNotIn("process_item", text)

    def test_a_crawl_spiders_rule_is_used(self):
        self.assertIn('{"by": "rule"}', self.trace("/tea", spider="rules").stdout)

    def test_with_no_spider(self):
        done = self.crawlkit("trace", self.site.url("/tea"))
        self.assertTrue(done.stdout.endswith("=> no items\n"))
        self.assertEqual(done.stderr, "")

    def test_a_middleware_that_loops_is_cut_off(self):
        done = self.trace("/tea", "-s", 'DOWNLOADER_MIDDLEWARES={"shop.spiders.Loop": 1}')
        self.assertEqual(done.stdout.count("a new request"), 50)
        self.assertIn("Gave up after 50 requests", done.stderr)

    def test_mistakes(self):
        self.assertIn("Missing scheme", self.refusal("trace", "site.test", status=2))
        self.assertIn("no method 'nope'", self.refusal("trace", "data:,a", "-c", "nope"))
        broken = ("-s", 'ITEM_PIPELINES={"shop.Missing": 1}')
        self.assertIn("shop.Missing", self.refusal("trace", "data:,a", *broken))
