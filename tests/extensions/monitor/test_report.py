import shutil
from collections import Counter

from parsel import Selector

from crawlkit import Request
from crawlkit.core.outcomes import Loss, Outcomes
from crawlkit.exceptions import SetupError
from crawlkit.extensions.monitor.figures import Figures, Snapshot
from crawlkit.extensions.monitor.outputs import Outputs
from crawlkit.extensions.monitor.report import MAX_POINTS
from crawlkit.settings import Settings
from crawlkit.testing import run_crawl, start_crawl
from tests.commands.support import FolderTestCase
from tests.extensions.monitor.support import Shop, shop, table, tiles
from tests.extensions.support import start_counting
from tests.support.crawls import capture_log


class ReportTests(FolderTestCase):
    def setUp(self):
        super().setUp()
        self.settings = {"REPORT_FILE": self.folder / "out" / "%(name)s.html"}

    def crawl(self, spider=Shop, site=shop, **settings):
        crawl = start_crawl(spider, site, self.settings | settings)
        crawl.finish(allow_errors=True)
        return self.read("out/shop.html")

    def test_it_shows_totals_hosts_fields_and_losses(self):
        html = self.crawl()
        self.assertEqual(
            [tiles(html)[name] for name in ("Pages", "Items", "Errors")], ["12", "10", "1"]
        )
        self.assertEqual(
            table(html, "Hosts"),
            [["a.test", "10", "200 10", ""], ["b.test", "4", "404 1 500 3", ""]],
        )
        self.assertEqual(
            [(row[0], row[2]) for row in table(html, "Fields")],
            [("number", "100%"), ("price", "40%"), ("note", "0%")],
        )
        self.assertEqual(
            table(html, "Losses"), [["1", "HTTP 500 request", "http://b.test/broken?api_key=***"]]
        )
        self.assertEqual(table(html, "Filtered"), [["1", "HTTP 404 request", "http://b.test/gone"]])
        self.assertIn("finished, exit status 3", html)
        self.assertEqual([len(svg.css(".line")) for svg in Selector(html).css("svg")], [1, 1, 2, 2])
        self.assertEqual([file.name for file in (self.folder / "out").iterdir()], ["shop.html"])

    def test_it_shows_learnt_rates_and_hosts_that_do_not_answer(self):
        class Slowed(Shop):
            def closed(self, reason):
                self.crawler.stats.set_value("rate/learnt/a.test", 9.5)
                self.crawler.stats.set_value("rate/learnt/b.test", 0.0)

        def site(request):
            return ConnectionRefusedError() if "b.test" in request.url else shop(request)

        hosts = table(self.crawl(Slowed, site, RETRY_ENABLED=False), "Hosts")
        self.assertEqual(
            [row[2:] for row in hosts], [["200 10", "9.5/s"], ["no answer 2", "paused"]]
        )

    def test_text_stays_text_and_secrets_are_masked(self):
        markup = "</script><img src=x onerror=alert(1)>$spider\ud800\x1b"

        class Quoting(Shop):
            def parse(self, response):
                yield {markup: 1, "token=abcdefgh": 1}
                raise ValueError(f"{markup} swordfish99 at https://me:letmein1@c.test/")

        html = self.crawl(Quoting, SHOP_PASSWORD="swordfish99", JOBDIR=self.folder / "job")
        self.assertEqual(Selector(html).css("img, script:not(#history), [src], [href]"), [])
        self.assertIn("<img src=x onerror=alert(1)>$spider", table(html, "Losses")[0][2])
        self.assertIn("test_report.py", table(html, "Losses")[0][2])
        for secret in ("swordfish99", "letmein1", "hunter2", "abcdefgh"):
            self.assertNotIn(secret, html)

    def test_it_is_written_during_the_crawl_and_outlives_a_passing_fault(self):
        log = capture_log(self)
        crawl = start_counting(self.settings)
        crawl.advance(10.5)
        html = self.read("out/counting.html")
        self.assertIn(">running<", html)
        self.assertIn(tiles(html)["Pages"], ("9", "10"))
        shutil.rmtree(self.folder / "out")
        blocker = self.write("out")
        crawl.advance(10)
        blocker.unlink()
        crawl.crawler.stop()
        crawl.finish()
        self.assertEqual(sum("REPORT_FILE" in line for line in log), 1)
        html = self.read("out/counting.html")
        self.assertIn("shutdown, exit status 3", html)
        self.assertNotIn("refresh", html)

    def test_a_last_page_that_cannot_be_written_fails_the_crawl(self):
        crawl = start_counting(self.settings, pages=3)
        shutil.rmtree(self.folder / "out")
        self.write("out")
        crawl.advance(10)
        self.assertEqual(crawl.crawler.exit_status, 1)

    def test_a_path_that_cannot_be_had_stops_the_start(self):
        self.write("file")
        crawl = start_crawl(Shop, shop, {"REPORT_FILE": self.folder / "taken"})
        for path, problem in (("", "regular"), ("file/a", "cannot write"), ("taken", "another")):
            with self.assertRaisesRegex(SetupError, f"REPORT_FILE.*{problem}"):
                run_crawl(Shop, shop, {"REPORT_FILE": self.folder / path})
        crawl.finish(allow_errors=True)
        self.assertEqual(tiles(self.read("taken"))["Items"], "10")

    def test_a_resumed_job_goes_on_and_another_job_starts_anew(self):
        class InOrder(Shop):
            async def start(self):
                yield Request("http://b.test/broken")
                yield Request("http://a.test/0")

            def parse(self, response):
                yield from super().parse(response)
                if (number := int(response.url[14:])) < 29:
                    yield Request(f"http://a.test/{number + 1}")

        job = {"JOBDIR": self.folder / "job", "RETRY_ENABLED": False}
        self.assertLess(
            int(tiles(self.crawl(InOrder, CLOSESPIDER_ITEMCOUNT=9, **job))["Items"]), 30
        )
        html = self.crawl(InOrder, **job)
        self.assertEqual(
            [tiles(html)[name] for name in ("Pages", "Items", "Errors")], ["31", "30", "1"]
        )
        self.assertEqual(table(html, "Hosts")[0], ["a.test", "30", "200 30", ""])
        self.assertEqual(table(html, "Fields")[1][2:], ["13.3%", "4 of 30"])
        self.assertEqual(
            table(html, "Losses"), [["1", "HTTP 500 earlier run", "http://b.test/broken"]]
        )
        self.assertIn("resumed 1 time", html)
        self.write("out/shop.html", html.replace('"timeline"', "damaged"))
        self.assertEqual(tiles(self.crawl(InOrder, **job))["Items"], "30")
        self.assertNotIn("resumed 1", self.crawl(JOBDIR=self.folder / "other"))

    def test_it_stays_small_for_a_long_and_wide_crawl(self):
        outputs = Outputs(Settings(self.settings), "shop", {}, 0)
        snapshot = Snapshot(0, Counter(start_time=1), Outcomes(), Figures(), 0)
        outputs.open(snapshot)
        (report,) = outputs._outputs
        for number in range(1_000):
            snapshot.now = number * 300
            snapshot.stats["response_received_count"] += 1_000
            snapshot.figures.hosts.row(f"host{number}.test")[200] += 1
            snapshot.figures.count_fields({f"{number}" * 1_000: 1})
            snapshot.outcomes.lose(Loss("item", "http://a.test/" + "x" * 9_999, f"Cause {number}"))
            report.update(snapshot, write=False)
        outputs.close(snapshot, self.fail)
        html = self.read("out/shop.html")
        self.assertLess(len(html), 100_000)
        self.assertEqual((tiles(html)["Pages"], tiles(html)["Errors"]), ("1,000,000", "1,000"))
        self.assertEqual(sum(int(row[1]) for row in table(html, "Hosts")), 1_000)
        points = Selector(html).css(".line::attr(d)").get().split()
        self.assertTrue(MAX_POINTS / 3 < len(points) <= MAX_POINTS + 2, len(points))
