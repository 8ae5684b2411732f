import gzip

from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Spider
from crawlkit.exceptions import SetupError
from crawlkit.middleware.components import is_switched_off
from crawlkit.settings import Settings
from crawlkit.testing import Page, run_crawl
from tests.support import require_module

URL = "http://a.test/"
HEADERS = {"Content-Type": "text/html", "Content-Encoding": "gzip"}
SITE = {URL: Page(gzip.compress(b"<table><tr><td>Tea"), headers=HEADERS)}


class Copied(Spider):
    name = "copied"
    start_urls = [URL]

    def parse(self, response):
        yield {"cell": response.css("table > tbody > tr > td::text").get()}


class Html5Tests(SynchronousTestCase):
    def test_each_crawl_has_its_own_parser(self):
        require_module("selectolax")
        self.assertEqual(
            run_crawl(Copied, SITE, {"SELECTOR_PARSER": "html5"}).items, [{"cell": "Tea"}]
        )
        self.assertEqual(run_crawl(Copied, SITE).items, [{"cell": None}])

    def test_it_is_left_out_unless_a_parser_is_named(self):
        path = "crawlkit.downloadermiddlewares.html5.Html5Middleware"
        self.assertTrue(is_switched_off(Settings(), path))
        self.assertEqual(
            run_crawl(Copied, SITE, {"SELECTOR_PARSER": "lxml"}).items, [{"cell": None}]
        )

    def test_an_unknown_parser(self):
        error = self.assertRaises(
            SetupError, run_crawl, Copied, SITE, {"SELECTOR_PARSER": "lexbor"}
        )
        self.assertIn('"lxml" or "html5"', str(error))
