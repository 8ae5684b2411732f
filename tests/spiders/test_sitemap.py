import gzip

from twisted.internet.defer import Deferred
from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.core.output import is_async
from crawlkit.exceptions import RequestLost, SetupError
from crawlkit.http import HtmlResponse, Response, XmlResponse
from crawlkit.spiders import SitemapSpider
from crawlkit.testing import Page, run_crawl
from crawlkit.utils.test import get_crawler
from tests.utils.test_sitemap import urlset

SITE = "http://example.com"
LOG = "crawlkit.spiders.sitemap"


class Mapped(SitemapSpider):
    name = "mapped"

    def parse_tea(self, response):
        pass


def follow(body, path="/map", cls=XmlResponse, settings=None, meta=None, **members):
    spider = Mapped.from_crawler(get_crawler(Mapped, settings), **members)
    body = body.encode() if isinstance(body, str) else body
    response = cls(SITE + path, body=body, request=Request(SITE + path, meta=meta))
    return [
        (r.url.removeprefix(SITE), r.callback.__name__) for r in spider._parse_sitemap(response)
    ]


class SitemapSpiderTests(SynchronousTestCase):
    def test_start(self):
        for urls in ([f"{SITE}/map"], f"{SITE}/map"):
            spider = Mapped(sitemap_urls=urls)
            (request,) = spider.start_requests()
            self.assertEqual(
                (request.url, request.callback), (f"{SITE}/map", spider._parse_sitemap)
            )

    def test_the_first_matching_rule_wins(self):
        rules = [("/tea", "parse_tea"), ("a$", "parse")]
        found = follow(urlset(f"{SITE}/tea", f"{SITE}/cocoa", f"{SITE}/milk"), sitemap_rules=rules)
        self.assertEqual(found, [("/tea", "parse_tea"), ("/cocoa", "parse")])

    def test_robots_and_indexes_lead_to_sitemaps(self):
        self.assertEqual(follow("Sitemap: /a", "/robots.txt", Response), [("/a", "_parse_sitemap")])
        index = urlset("/a", "/b").replace("urlset", "sitemapindex").replace("url>", "sitemap>")
        self.assertEqual(follow(index, sitemap_follow=["/b"]), [("/b", "_parse_sitemap")])

    def test_alternates_and_filter(self):
        body = urlset("/en", "/old").replace("</loc>", '</loc><link href="/de"/>', 1)
        self.assertEqual(len(follow(body)), 2)
        found = follow(
            body,
            sitemap_alternate_links=True,
            sitemap_filter=lambda entries: (e for e in entries if e["loc"] != "/old"),
        )
        self.assertEqual(found, [("/en", "parse"), ("/de", "parse")])

    def test_a_bad_entry_costs_only_itself(self):
        with self.assertLogs(LOG) as log:
            self.assertEqual(follow(urlset("", "http://[", "/a")), [("/a", "parse")])
        self.assertEqual(len(log.output), 1)

    def test_however_it_is_served(self):
        plain = urlset("/a").encode()
        for body in (plain, gzip.compress(plain)):
            for cls in (XmlResponse, HtmlResponse, Response):
                self.assertEqual(follow(body, cls=cls), [("/a", "parse")])

    def test_a_text_file_of_urls(self):
        text = f"\n{SITE}/a \r\n\r\n{SITE}/é\r"
        for body in (text.encode("utf-8-sig"), text.encode("utf-16"), gzip.compress(text.encode())):
            self.assertEqual(follow(body, cls=Response), [("/a", "parse"), ("/%C3%A9", "parse")])

    def test_a_long_sitemap_lets_the_reactor_run_while_nothing_is_wanted(self):
        class Filtered(Mapped):
            def sitemap_filter(self, entries):
                assert entries.type == "urlset"
                return (entry for entry in entries if "tea" in entry["loc"])

        class Ruled(Mapped):
            sitemap_rules = [("tea", "parse")]

        async def read(output):
            return [request.url async for request in output]

        body = urlset(*["/milk"] * 2000, "/tea")
        response = XmlResponse(f"{SITE}/map", body=body.encode())
        for cls in Filtered, Ruled:
            clock = Clock()
            spider = cls.from_crawler(get_crawler(cls, reactor=clock))
            self.assertEqual([r.url for r in spider._parse_sitemap(response)], [f"{SITE}/tea"])
            self.assertTrue(is_async(spider._parse_sitemap(response)))
            reading = Deferred.fromCoroutine(read(spider._parse_sitemap(response)))
            self.assertNoResult(reading)
            clock.advance(0)
            self.assertEqual(self.successResultOf(reading), [f"{SITE}/tea"])

            site = {response.url: body, f"{SITE}/tea": "tea"}
            crawl = run_crawl(cls, site, sitemap_urls=[response.url], parse=lambda response: None)
            self.assertEqual(crawl.urls, list(site))

    def test_what_cannot_be_read_whole_is_a_loss_after_the_entries_that_can(self):
        whole, text = urlset("/a", "/second"), f"{SITE}/a\n{SITE}/second"
        for body, pages in [
            ("<html>", []),
            ("", []),
            (b"\x1f\x8b\x08", []),
            (whole[: whole.index("ond")], ["/a"]),
            (gzip.compress(text.encode(), 0)[:-11], ["/a"]),
            (gzip.compress(whole.encode(), 0)[:-32], ["/a"]),
        ]:
            site = {f"{SITE}/map": body, f"{SITE}/a": ""}
            crawl = run_crawl(Mapped, site, sitemap_urls=[f"{SITE}/map"], parse=lambda _: None)
            self.assertEqual(crawl.urls[1:], [SITE + page for page in pages])
            self.assertEqual(crawl.stats["outcomes/request/lost/unreadable sitemap"], 1)

    def test_a_sitemap_that_fails_is_a_loss_and_one_that_is_gone_is_not(self):
        for status, exit_status in (503, 3), (404, 0):
            crawl = run_crawl(Mapped, lambda _, s=status: Page("", s), sitemap_urls=[f"{SITE}/map"])
            self.assertEqual(crawl.crawler.exit_status, exit_status)

    def test_a_rule_that_names_no_method_stops_the_start(self):
        with self.assertRaisesRegex(SetupError, "Did you mean 'parse_tea'"):
            Mapped(sitemap_rules=[("", "parse_teas")])

    def test_size_limits_hold_while_unpacking(self):
        body = gzip.compress(urlset("/a").encode() + b" " * 10_000)
        for limit in (
            {"settings": {"DOWNLOAD_MAXSIZE": 1000}},
            {"download_maxsize": 1000},
            {"meta": {"download_maxsize": 1000}},
        ):
            with self.assertRaisesRegex(RequestLost, "DOWNLOAD_MAXSIZE"):
                follow(body, **limit)
        with self.assertLogs(LOG) as log:
            self.assertEqual(len(follow(body, settings={"DOWNLOAD_WARNSIZE": 1000})), 1)
        self.assertIn("warning size", log.output[0])
