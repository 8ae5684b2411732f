"""scrapy-splash, with a stand-in for the Splash server."""

import json
from urllib.parse import urlsplit

from tests.plugins.support import TEAS, PluginTestCase, names
from tests.support.servers import reply, serve_raw


class SplashTests(PluginTestCase):
    def setUp(self):
        super().setUp()
        self.splash = serve_raw(self, {"/render.html": self.render, "/execute": self.execute})
        self.settings = {
            "SPIDER_MODULES": ["tests.plugins.spiders.splashed"],
            "SPLASH_URL": self.splash.url(),
            "DOWNLOADER_MIDDLEWARES": {
                "scrapy_splash.SplashCookiesMiddleware": 723,
                "scrapy_splash.SplashMiddleware": 725,
                "scrapy.downloadermiddlewares.httpcompression.HttpCompressionMiddleware": 810,
            },
            "SPIDER_MIDDLEWARES": {"scrapy_splash.SplashDeduplicateArgsMiddleware": 100},
            "REQUEST_FINGERPRINTER_CLASS": "scrapy_splash.SplashRequestFingerprinter",
        }

    def page_for(self, visit):
        page = self.pages[urlsplit(json.loads(visit.body)["url"]).path]
        return page.partition(b"\r\n\r\n")[2]

    def render(self, visit):
        return reply(self.page_for(visit))

    def execute(self, visit):
        result = {
            "html": self.page_for(visit).decode(),
            "cookies": [{"name": "basket", "value": "7", "domain": "127.0.0.1", "path": "/"}],
        }
        headers = [b"Content-Type: application/json"]
        if "save_args" in json.loads(visit.body):
            headers.append(b"X-Splash-Saved-Arguments: lua_source=script1")
        return reply(json.dumps(result).encode(), *headers)

    def orders(self):
        return [json.loads(visit.body) for visit in self.splash.visits]

    def test_every_page_is_rendered_once_and_keeps_its_own_url(self):
        crawl = self.crawl("render", USER_AGENT="teabot")
        expected = [
            {"name": tea, "url": self.site.url(f"/teas/{tea}"), "class": "SplashTextResponse"}
            for tea in TEAS
        ]
        self.assertCountEqual(crawl.items, expected)
        self.assertEqual(self.site.visits, [])
        self.assertEqual(crawl.stats["splash/render.html/response_count/200"], 4)
        last = self.orders()[-1]
        self.assertEqual(last["wait"], 0.5)
        self.assertEqual(last["headers"]["User-Agent"], "teabot")
        self.assertEqual(last["headers"]["Referer"], self.site.url())

    def test_a_script_is_sent_once_and_its_cookies_are_kept(self):
        crawl = self.crawl("script")
        self.assertEqual(names(crawl.items), TEAS)
        self.assertEqual({item["class"] for item in crawl.items}, {"SplashJsonResponse"})
        first, *later = self.orders()
        self.assertIn("function main", first["lua_source"])
        self.assertEqual([order["load_args"] for order in later], [{"lua_source": "script1"}] * 3)
        self.assertEqual([order["cookies"][0]["value"] for order in later], ["7"] * 3)

    def test_a_form_is_posted_through_splash(self):
        self.pages["/"] = reply(
            b'<form method="post" action="/order"><input name="token" value="t1"></form>'
        )
        self.pages["/order"] = reply(b"<h1>ordered</h1>")
        self.assertEqual(names(self.crawl("form").items), ["ordered"])
        order = self.orders()[-1]
        self.assertEqual((order["http_method"], order["body"]), ("POST", "token=t1&tea=assam"))

    def test_allowed_domains_need_not_list_the_splash_server(self):
        crawl = self.crawl("fenced", self.site.url(host="localhost"))
        self.assertEqual(names(crawl.items), TEAS)

    def test_the_password_for_splash_does_not_reach_the_site(self):
        crawl = self.crawl("password", ROBOTSTXT_OBEY=True)
        self.assertEqual(names(crawl.items), TEAS)
        self.assertIn("authorization", self.splash.visits[0].headers)
        self.assertEqual([visit.head for visit in self.site.visits], [])

    def test_the_older_dupefilter_and_cache_storage(self):
        older = {
            "REQUEST_FINGERPRINTER_CLASS": "scrapy.utils.request.RequestFingerprinter",
            "DUPEFILTER_CLASS": "scrapy_splash.SplashAwareDupeFilter",
            "HTTPCACHE_STORAGE": "scrapy_splash.SplashAwareFSCacheStorage",
            "HTTPCACHE_ENABLED": True,
        }
        first = self.crawl("render", **older)
        second = self.crawl("render", **older)
        self.assertEqual(names(first.items), TEAS)
        self.assertCountEqual(second.items, first.items)
        self.assertEqual(len(self.splash.visits), 4)
