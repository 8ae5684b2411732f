from tests.commands.support import FolderTestCase
from tests.support import run_python

SPIDER = """
    import os, signal, scrapy
    from scrapy.exceptions import CloseSpider
    class Shop(scrapy.Spider):
        name = "shop"
        last = "3"
        def start_requests(self):
            return [scrapy.Request(f"data:,{text}") for text in ("0", "1", "2", self.last)]
        def parse(self, response):
            if response.text.startswith("SIG"):
                os.kill(os.getpid(), getattr(signal, response.text))
                yield scrapy.Request("data:,4", self.endless)
            elif response.text in ("banned", "finished"):
                raise CloseSpider(response.text)
            else:
                yield {"n": int(response.text)}
        def endless(self, response):
            yield response.request.replace(dont_filter=True)
"""


class ExitStatusTests(FolderTestCase):
    def setUp(self):
        super().setUp()
        self.write("teas.py", SPIDER)

    def crawl(self, last, *settings, status):
        words = [word for setting in settings for word in ("-s", setting)]
        return self.crawlkit("runspider", "teas.py", "-a", f"last={last}", *words, status=status)

    def test_a_loss_gives_3_unless_it_is_tolerated(self):
        self.assertIn("- 1 request: ValueError.", self.crawl("x", status=3).stderr)
        self.crawl("x", "LOSS_TOLERANCE=0.2", status=3)
        self.crawl("x", "LOSS_TOLERANCE=0.25", status=0)
        self.crawl("x", "EXIT_ON_FAILURE=0", status=0)
        self.assertIn("from 0 to 1", self.crawl("3", "LOSS_TOLERANCE=5", status=1).stderr)

    def test_the_account_does_not_need_the_stats(self):
        self.crawl("x", "STATS_CLASS=scrapy.statscollectors.DummyStatsCollector", status=3)

    def test_only_the_end_or_a_limit_gives_0(self):
        self.crawl("3", "CLOSESPIDER_ITEMCOUNT=1", status=0)
        self.crawl("finished", status=0)
        self.crawl("banned", status=3)

    def test_a_signal_gives_its_own_status(self):
        self.crawl("SIGINT", status=130)
        self.crawl("SIGTERM", status=143)

    def test_a_script_goes_on_after_losses(self):
        script = """
            import crawlkit.compat; crawlkit.compat.install()
            from scrapy.crawler import CrawlerProcess
            from teas import Shop
            process = CrawlerProcess()
            process.crawl(Shop, last="x")
            process.start()
            print(process.exit_status)
        """
        self.assertEqual(run_python(script, cwd=self.folder).stdout, "3\n")

    def test_misspelt_settings_are_named_but_not_those_that_something_reads(self):
        self.write(
            "teas.py",
            """
            import scrapy
            class Shop(scrapy.Spider):
                name = "shop"
                @classmethod
                def from_crawler(cls, crawler, last):
                    return cls(delays=crawler.settings["DOWNLOAD_DELAYS"])
            """,
        )
        names = ("DOWNLOAD_DELAI", "JOBDRI", "depth_limit", "DOWNLOAD_DELAYS", "SHOP_REGION")
        log = self.crawl("3", *(f"{name}=1" for name in names), status=0).stderr
        self.assertEqual(
            [line.partition("no setting ")[2] for line in log.splitlines() if "no setting" in line],
            [
                "DOWNLOAD_DELAI. Did you mean DOWNLOAD_DELAY?",
                "JOBDRI. Did you mean JOBDIR?",
                "depth_limit. Did you mean DEPTH_LIMIT?",
            ],
        )
