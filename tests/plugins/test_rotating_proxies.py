"""scrapy-rotating-proxies, with a real proxy, one that is banned and one that is down."""

from tests.plugins.support import TEAS, PluginTestCase, names, shop
from tests.support.servers import closed_port, reply, serve_raw, tinyproxy, trust_authority


class RotatingProxyTests(PluginTestCase):
    settings = {
        "SPIDER_MODULES": ["tests.plugins.spiders.shop"],
        "DOWNLOADER_MIDDLEWARES": {
            "rotating_proxies.middlewares.RotatingProxyMiddleware": 610,
            "rotating_proxies.middlewares.BanDetectionMiddleware": 620,
        },
        "ROTATING_PROXY_BACKOFF_BASE": 1e6,
        "ROTATING_PROXY_BACKOFF_CAP": 1e6,
    }

    def test_bad_proxies_are_dropped_and_no_page_is_lost(self):
        # The plugin picks at random. With this many pages it cannot miss a proxy.
        teas = [f"tea{number:02}" for number in range(60)]
        self.pages.update(shop(teas))
        banned = serve_raw(self, reply(b"Go away", status=403))
        proxies = [tinyproxy(self), banned.url(""), f"127.0.0.1:{closed_port(self)}"]

        crawl = self.crawl("shop", ROTATING_PROXY_LIST=proxies)
        self.assertEqual(names(crawl.items), teas)
        self.assertEqual(["via" in visit.headers for visit in self.site.visits], [True] * 61)
        self.assertEqual(crawl.stats["bans/status/403"], len(banned.visits))
        self.assertEqual((crawl.stats["proxies/good"], crawl.stats["proxies/dead"]), (1, 2))

    def test_https_passes_through_a_proxy_with_a_password(self):
        site = serve_raw(self, self.pages, tls=trust_authority(self).good)
        proxy = tinyproxy(self, "ada", "secret").replace("//", "//ada:secret@")
        crawl = self.crawl("shop", site.url(), ROTATING_PROXY_LIST=[proxy])
        self.assertEqual(names(crawl.items), TEAS)
        self.assertEqual(crawl.stats["proxies/good"], 1)
        self.assertFalse([visit for visit in site.visits if "proxy-authorization" in visit.headers])

    def test_it_closes_the_spider_when_no_proxy_is_left(self):
        crawl = self.crawl(
            "shop",
            ROTATING_PROXY_LIST=[f"127.0.0.1:{closed_port(self)}"],
            ROTATING_PROXY_CLOSE_SPIDER=True,
            status=3,
        )
        self.assertEqual(crawl.stats["finish_reason"], "no_proxies")
        self.assertEqual(self.site.visits, [])
