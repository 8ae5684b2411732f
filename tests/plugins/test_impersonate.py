"""scrapy-impersonate, whose handler downloads with libcurl and a browser's TLS."""

from tests.plugins.support import TEAS, PluginTestCase, names
from tests.support.servers import certificates, serve_raw, trust_authority

HANDLER = "scrapy_impersonate.ImpersonateDownloadHandler"


class ImpersonateTests(PluginTestCase):
    settings = {
        "SPIDER_MODULES": ["tests.plugins.spiders.shop", "tests.plugins.spiders.impersonating"],
        "DOWNLOAD_HANDLERS": {"http": HANDLER, "https": HANDLER},
        "DOWNLOADER_MIDDLEWARES": {"tests.plugins.spiders.impersonating.AsChrome": 100},
        "TWISTED_REACTOR": "twisted.internet.asyncioreactor.AsyncioSelectorReactor",
        "USER_AGENT": None,
    }

    def test_every_page_comes_over_tls_as_to_chrome(self):
        trust_authority(self)
        self.site = serve_raw(self, self.pages, tls=certificates().good)
        crawl = self.crawl("shop")
        self.assertEqual(names(crawl.items), TEAS)
        self.assertGreater(crawl.stats["impersonate/response_bytes"], 0)
        for visit in self.site.visits:
            self.assertIn("Chrome/", visit.headers["user-agent"])

    def test_a_plain_request_goes_through_crawlkits_client(self):
        crawl = self.crawl("shop", DOWNLOADER_MIDDLEWARES={})
        self.assertEqual(names(crawl.items), TEAS)
        self.assertNotIn("impersonate/response_bytes", crawl.stats)

    def test_a_body_goes_to_its_file(self):
        self.assertEqual(self.crawl("saver").items, [{"path": "saved"}])
        self.assertTrue(
            self.pages["/"].endswith(b"\r\n\r\n" + (self.folder / "saved").read_bytes())
        )

    def test_the_size_limit_and_the_private_address_rule_hold(self):
        crawl = self.crawl("limited")
        self.assertEqual(names(crawl.items), ["ResponseTooLargeError", "UnsafeRequestError"])
        self.assertEqual(self.visited(), ["/"])
