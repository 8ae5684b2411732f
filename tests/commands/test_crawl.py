import csv
import json

from crawlkit.demo.site import TEAS
from tests.commands.support import FolderTestCase

ECHO = """
    import scrapy
    class Echo(scrapy.Spider):
        name = "echo"
        start_urls = ["data:,"]
        def parse(self, response):
            yield {"word": getattr(self, "word", None), "tea": self.settings["TEA"]}
"""

# As it would have been written for Scrapy 0.16.
ANCIENT_SPIDERS = """
    from scrapy import log, signals
    from scrapy.conf import settings
    from scrapy.contrib.linkextractors.sgml import SgmlLinkExtractor
    from scrapy.contrib.spiders import CrawlSpider, Rule
    from scrapy.selector import HtmlXPathSelector
    from scrapy.xlib.pydispatch import dispatcher
    class Teas(CrawlSpider):
        name = "teas"
        start_urls = [settings["START"]]
        rules = [Rule(SgmlLinkExtractor(allow="/teas/assam"), callback="parse_tea")]
        def parse_tea(self, response):
            yield {"name": HtmlXPathSelector(response).select("//h1/text()").extract()[0]}
    class Upper:
        def __init__(self):
            dispatcher.connect(self.closed, signals.spider_closed)
        def closed(self, spider):
            log.msg("Kettle off", level=log.WARNING)
        def process_item(self, item, spider):
            return {"name": item["name"].upper()}
"""
ANCIENT_SETTINGS = """
    ITEM_PIPELINES = ["shop.spiders.Upper"]
    DOWNLOADER_MIDDLEWARES = {
        "scrapy.contrib.downloadermiddleware.useragent.UserAgentMiddleware": None,
    }
"""


class CrawlTests(FolderTestCase):
    def test_arguments_settings_and_feeds(self):
        self.write_project("TEA = 'green'", ECHO)
        self.crawlkit("crawl", "echo", "-a", "word=a=b", "-o", "out.jl")
        self.crawlkit("crawl", "-s", "TEA=black", "echo", "-o", "out.jl")
        items = list(map(json.loads, self.read("out.jl").splitlines()))
        self.assertEqual(items, [{"word": "a=b", "tea": "green"}, {"word": None, "tea": "black"}])
        self.crawlkit("crawl", "echo", "-O", "out.jl", "-t", "csv")
        self.assertEqual(self.read("out.jl").split(), ["word,tea", ",green"])

    def test_an_output_with_feeds_turned_off_is_pointed_out(self):
        self.write_project("EXTENSIONS = {'scrapy.extensions.feedexport.FeedExporter': None}", ECHO)
        self.assertIn("write nothing", self.crawlkit("crawl", "echo", "-o", "out.jl").stderr)

    def test_workers_share_one_feed(self):
        self.write("teas.py", "from crawlkit.demo import spider\nclass Teas(spider.TeaSpider): ...")
        start = f"start_urls={self.serve_demo()}"
        words = ["teas.py", "-a", start, "--workers", "2", "-O", "out.json"]
        self.assertNotIn("write nothing", self.crawlkit("runspider", *words).stderr)
        names = [item["name"] for item in json.loads(self.read("out.json"))]
        self.assertEqual(sorted(names), [tea.name for tea in TEAS])

    def test_log_options(self):
        self.write("echo.py", ECHO)
        self.assertEqual(self.crawlkit("runspider", "echo.py", "--nolog").stderr, "")
        self.crawlkit("runspider", "echo.py", "-L", "info", "--logfile", "log")
        self.assertIn("INFO", self.read("log"))
        self.assertNotIn("DEBUG:", self.read("log"))

    def test_a_crawl_that_cannot_start_exits_non_zero(self):
        self.write_project(spiders=ECHO)
        self.assertIn("Did you mean echo?", self.refusal("crawl", "eco"))
        broken = 'ITEM_PIPELINES={"shop.Gone": 1}'
        self.assertIn("shop.Gone", self.refusal("crawl", "echo", "-s", broken))
        self.assertIn("Unrecognized output", self.refusal("crawl", "echo", "-o", "a.txt", status=2))

    def test_a_newcomers_mistakes(self):
        self.write_project()
        self.assertIn("SPIDER_MODULES", self.refusal("crawl", "echo"))
        self.write_project(spiders=ECHO)
        self.assertIn("not its class or file", self.refusal("crawl", "shop/spiders.py"))
        message = self.refusal("crawl", "echo", "-a", "word=a", "size=2", status=2)
        self.assertIn("needs a -a", message)
        self.write_project(spiders=ECHO + "        custom_settings = {'A': 1},")
        self.assertRegex(self.refusal("crawl", "echo"), "custom_settings.* not this tuple")
        self.write_project("ITEM_PIPELINES = {'shop.Pipeline'}", ECHO)
        self.assertRegex(self.refusal("crawl", "echo"), "ITEM_PIPELINES.* not this set")

    def test_an_ancient_project(self):
        self.write_project(ANCIENT_SETTINGS, ANCIENT_SPIDERS)
        done = self.crawlkit("crawl", "teas", "-s", f"START={self.serve_demo()}", "-o", "-:json")
        self.assertEqual(json.loads(done.stdout), [{"name": "ASSAM"}])
        self.assertIn("WARNING: Kettle off", done.stderr)
        self.assertNotIn("UserAgentMiddleware", done.stderr)

    def test_pdb_opens_where_a_callback_failed(self):
        self.write("echo.py", ECHO + "            secret = 6 * 7; raise ValueError\n")
        done = self.crawlkit("runspider", "echo.py", "--pdb", stdin="p secret\nc\n", status=3)
        self.assertIn("(Pdb) 42", done.stdout)


class RunSpiderTests(FolderTestCase):
    def test_a_file_named_like_a_module_beside_its_helper(self):
        self.write("spiders/json.py", "    import helper\n" + ECHO)
        self.write("spiders/helper.py")
        done = self.crawlkit("runspider", "spiders/json.py", "-o", "-:json")
        self.assertEqual(len(json.loads(done.stdout)), 1)

    def test_a_file_that_the_spider_never_closes_is_still_written(self):
        self.write("echo.py", ECHO + "        file = open('out', 'w'); file.write('kept')\n")
        self.crawlkit("runspider", "echo.py")
        self.assertEqual(self.read("out"), "kept")

    def test_mistakes(self):
        self.write("empty.py")
        self.assertIn("No spider found", self.refusal("runspider", "empty.py"))
        self.assertIn("File not found", self.refusal("runspider", "gone.py", status=2))


class DemoTests(FolderTestCase):
    def test_it_prints_a_dozen_lines_and_no_log(self):
        done = self.crawlkit("demo")
        self.assertEqual((len(done.stdout.splitlines()), done.stderr), (13, ""))
        self.assertIn(
            "scraped 15 items:\n  Assam          black   India        4.50\n", done.stdout
        )

    def test_it_gives_the_log_and_every_tea_when_asked(self):
        done = self.crawlkit("demo", "-L", "INFO", "-o", "-:jsonlines")
        self.assertIn("INFO: Spider opened", done.stderr)
        items = [json.loads(line) for line in done.stdout.splitlines()]
        found = [(item["name"], item["kind"], item["origin"], item["price"]) for item in items]
        self.assertEqual(sorted(found), sorted(TEAS))

    def test_it_writes_a_file_and_ignores_the_project_and_proxies(self):
        self.write_project("CLOSESPIDER_PAGECOUNT = 1\nFEEDS = {'project.json': {}}")
        self.crawlkit("demo", "-O", "teas.csv", http_proxy="http://127.0.0.1:1")
        self.assertEqual(len(list(csv.DictReader(self.read("teas.csv").splitlines()))), len(TEAS))
        self.assertFalse((self.folder / "project.json").exists())

    def test_a_port_in_use(self):
        port = self.serve_demo().rstrip("/").rpartition(":")[2]
        self.assertIn("--port", self.refusal("demo", "--serve", "--port", port))
