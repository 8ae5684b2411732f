import io
import logging
import sys

import twisted
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.exceptions import DropItem, IgnoreRequest
from crawlkit.linkextractors import LinkExtractor
from crawlkit.spiders import CrawlSpider, Rule
from crawlkit.testing import Page, Timeout, run_crawl
from tests.commands.support import FolderTestCase
from tests.support.crawls import URL, any_page, spider_with


def one_item(self, response):
    yield {"n": 1}


class OwningTheProcess:
    """An add-on that makes the crawl under test look like one of a CrawlerProcess."""

    @classmethod
    def from_crawler(cls, crawler):
        crawler.owns_process = True
        return cls()

    def update_settings(self, settings):
        settings.set("RETRY_ENABLED", False, "addon")


class SummaryTests(SynchronousTestCase):
    def setUp(self):
        self.patch(sys, "stderr", io.StringIO())
        self.records = []
        handler, logger = logging.Handler(), logging.getLogger("crawlkit.extensions.summary")
        handler.emit = self.records.append
        logger.addHandler(handler)
        self.addCleanup(logger.removeHandler, handler)
        self.addCleanup(logger.setLevel, logger.level)
        logger.setLevel(logging.INFO)

    def summary(self, spider, site=any_page, level="WARNING", **settings):
        run_crawl(spider, site, {"ADDONS": {OwningTheProcess: 0}, **settings}, allow_errors=True)
        (record,) = self.records
        self.assertEqual(record.levelname, level)
        self.assertLessEqual(max(map(len, record.getMessage().splitlines())), 80)
        return record.getMessage().replace("\n  ", " ")

    def reasons(self, *arguments, **options):
        return self.summary(*arguments, **options).split("\nCrawl with")[0].split("\n- ")[1:]

    def test_a_crawl_with_items_gets_one_line(self):
        spider = spider_with(start_urls=[URL, f"{URL}gone"], parse=one_item)
        site = {URL: Page("ok", delay=75), f"{URL}gone": 404, f"{URL}robots.txt": ""}
        self.assertEqual(
            self.summary(spider, site, "INFO", ROBOTSTXT_OBEY=True),
            "sample finished in 1 min 15 s: 2 pages, 1 item, 0 errors",
        )

    def test_losses_are_listed_by_cause_with_the_way_to_retry_them(self):
        spider = spider_with(start_urls=[URL, f"{URL}a", f"{URL}b", f"{URL}c"], parse=one_item)
        site = {URL: "ok", f"{URL}a": 503, f"{URL}b": 503, f"{URL}c": Timeout}
        headline, title, most, fewer, advice = self.summary(spider, site).splitlines()
        self.assertIn("1 item, 3 errors", headline)
        self.assertEqual(title, "Lost:")
        self.assertEqual(most, f"- 2 requests: HTTP 503 Service Unavailable. The first: {URL}a")
        self.assertIn("- 1 request: DownloadTimeoutError.", fewer)
        self.assertIn("JOBDIR", advice)

    def test_none_inside_another_program(self):
        run_crawl(spider_with(), any_page)
        self.assertEqual(self.records, [])

    def test_none_when_off_or_when_nothing_is_counted(self):
        for settings in (
            {"SUMMARY_ENABLED": False},
            {"STATS_CLASS": "crawlkit.statscollectors.DummyStatsCollector"},
            {"EXTENSIONS": {"crawlkit.extensions.corestats.CoreStats": None}},
        ):
            run_crawl(spider_with(), any_page, {"ADDONS": {OwningTheProcess: 0}, **settings})
        self.assertEqual(self.records, [])

    def test_no_requests(self):
        (reason,) = self.reasons(spider_with(start_urls=[]))
        self.assertIn("made no requests", reason)

    def test_a_spider_that_yields_nothing_is_no_cause_for_a_warning(self):
        (reason,) = self.reasons(spider_with(), level="INFO")
        self.assertIn("read 1 page and yielded no item", reason)

    def test_all_offsite(self):
        spider = spider_with(allowed_domains=["a.test"], start_requests=lambda self: [Request(URL)])
        self.assertEqual(
            self.reasons(spider),
            [f"1 request filtered: offsite. See allowed_domains. The first: {URL}"],
        )

    def test_forbidden_by_robots_txt(self):
        site = {f"{URL}robots.txt": "User-agent: *\nDisallow: /"}
        self.assertEqual(
            self.reasons(spider_with(), site, ROBOTSTXT_OBEY=True),
            [f"1 request filtered: robots.txt. ROBOTSTXT_OBEY is on. The first: {URL}"],
        )

    def test_all_403_even_with_an_errback_and_a_missing_robots_txt(self):
        def start_requests(self):
            return [Request(f"{URL}{n}", errback=lambda failure: None) for n in range(3)]

        def site(request):
            return 404 if request.url.endswith("robots.txt") else 403

        spider = spider_with(start_requests=start_requests)
        (reason,) = self.reasons(spider, site, ROBOTSTXT_OBEY=True)
        self.assertIn("3 requests filtered: HTTP 403 Forbidden. The site turns", reason)

    def test_one_broken_link_does_not_take_all_the_blame(self):
        class Rules(CrawlSpider):
            name, start_urls, rules = "rules", [URL], [Rule(LinkExtractor())]

        site = {URL: "<a href=a>a</a><a href=b>b</a>", f"{URL}a": "<p>", f"{URL}b": 404}
        headline, _, broken, barren = self.summary(Rules, site).splitlines()
        self.assertIn("3 pages, 0 items, 0 errors", headline)
        self.assertIn(f"HTTP 404 Not Found. Check the URLs. The first: {URL}b", broken)
        self.assertIn("read 2 pages and yielded no item", barren)

    def test_callback_errors_quote_the_first_safely(self):
        def parse(self, response):
            raise ValueError(f"{response.text} hunter22 token=abc")

        (reason,) = self.reasons(spider_with(parse=parse), {URL: "\x1b[2J"}, API_KEY="hunter22")
        self.assertIn(rf"1 request: ValueError. The first: {URL}: \x1b[2J *** token=***", reason)
        if twisted.version.major >= 25:  # An older Deferred takes the traceback off its error.
            self.assertRegex(reason, r"test_summary.py:\d+ in parse")

    def test_failed_downloads(self):
        (reason,) = self.reasons(spider_with(), {URL: Timeout})
        self.assertIn(f"1 request: DownloadTimeoutError. The first: {URL}", reason)

    def test_dropped_items(self):
        class Drop:
            def process_item(self, item):
                raise DropItem("no price")

        (reason,) = self.reasons(spider_with(parse=one_item), ITEM_PIPELINES={Drop: 1})
        self.assertIn("1 item filtered: DropItem. The first: no price", reason)

    def test_a_middleware_that_ignores_everything(self):
        class Refuse:
            def process_request(self, request):
                raise IgnoreRequest

        self.assertEqual(
            self.reasons(spider_with(), DOWNLOADER_MIDDLEWARES={Refuse: 1}),
            [f"1 request filtered: IgnoreRequest. A middleware raised that. The first: {URL}"],
        )

    def test_stopped_early(self):
        spider = spider_with(parse=lambda *_: Request(f"{URL}next"))
        text = self.summary(spider, level="INFO", CLOSESPIDER_PAGECOUNT=1)
        self.assertIn("stopped (closespider_pagecount) after", text)
        self.assertIn("stopped with 1 request left", text)


class CommandLineTests(FolderTestCase):
    def setUp(self):
        super().setUp()
        spider = """
            import crawlkit
            class Quiet(crawlkit.Spider):
                name = "quiet"
                def start_requests(self):
                    yield crawlkit.Request("data:,a")
                def parse(self, response):
                    pass
        """
        self.write("quiet.py", spider)

    def test_off_a_terminal_it_is_logged_and_there_is_no_live_line(self):
        done = self.crawlkit("runspider", "quiet.py", TERM="xterm")
        self.assertIn("INFO: quiet finished in", done.stderr)
        self.assertNotIn("queued |", done.stderr)
        self.assertEqual(done.stdout, "")
        self.assertEqual(self.crawlkit("runspider", "quiet.py", "--nolog").stderr, "")

    def test_a_finished_job(self):
        self.crawlkit("runspider", "quiet.py", "-s", "JOBDIR=job")
        again = self.crawlkit("runspider", "quiet.py", "-s", "JOBDIR=job")
        self.assertIn("The crawl, or an earlier run of its job, has", again.stderr)

    def test_workers_get_one_summary_between_them(self):
        log = self.crawlkit("runspider", "quiet.py", "--workers", "2").stderr
        self.assertEqual(log.count("quiet finished in"), 1)
        self.assertIn(": 1 page, 0 items", log)
