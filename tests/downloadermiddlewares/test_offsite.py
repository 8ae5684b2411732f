import random
import re
import warnings

from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.downloadermiddlewares.offsite import OffsiteMiddleware, PortWarning, URLWarning
from crawlkit.exceptions import IgnoreRequest
from tests.downloadermiddlewares.support import build, open_middleware, redirect_to, visit
from tests.support.crawls import capture_log


def passes(middleware, url, **options):
    try:
        middleware.process_request(Request(url, **options))
    except IgnoreRequest:
        return False
    return True


class OffsiteTests(SynchronousTestCase):
    def test_a_domain_covers_its_subdomains_and_nothing_that_only_resembles_it(self):
        offsite = build(OffsiteMiddleware, allowed_domains=["shop.example"])
        for host in ("shop.example", "a.b.shop.example:8080", "SHOP.example", "shop.example."):
            self.assertTrue(passes(offsite, f"http://{host}/"), host)
        for host in ("myshop.example", "shop.example.test", "shop.example@other.test", "example"):
            self.assertFalse(passes(offsite, f"http://{host}/"), host)

    def test_domains_as_people_type_them(self):
        for domains, host in [
            ([" Shop.Example "], "shop.example"),
            ([".shop.example"], "www.shop.example"),
            (["*.shop.example"], "www.shop.example"),
            (["bücher.example"], "bücher.example"),
            (["[::1]"], "[::1]"),
            (["::1"], "[::1]:81"),
            ([None, "shop.example"], "shop.example"),
            ("a.example, shop.example", "shop.example"),
            ({"shop.example"}, "shop.example"),
        ]:
            offsite = build(OffsiteMiddleware, allowed_domains=domains)
            self.assertTrue(passes(offsite, f"http://{host}/"), domains)
            self.assertFalse(passes(offsite, "http://other.test/"), domains)

    def test_no_domains_allow_everything(self):
        for attributes in ({}, {"allowed_domains": None}, {"allowed_domains": []}):
            self.assertTrue(passes(build(OffsiteMiddleware, **attributes), "http://any.test/"))

    def test_urls_and_ports_are_warned_of_and_match_nothing(self):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            warnings.simplefilter("ignore", ResourceWarning)  # Of what earlier tests left.
            offsite = build(OffsiteMiddleware, allowed_domains=["http://a.test", "b.test:81"])
        self.assertEqual([each.category for each in caught], [URLWarning, PortWarning])
        self.assertFalse(passes(offsite, "http://a.test/"))
        self.assertFalse(passes(offsite, "http://b.test:81/"))

    def test_exemptions(self):
        offsite = build(OffsiteMiddleware, allowed_domains=["a.test"])
        self.assertTrue(passes(offsite, "http://b.test/", dont_filter=True))
        self.assertTrue(passes(offsite, "http://b.test/", meta={"allow_offsite": True}))

    def test_stats_count_requests_and_hosts(self):
        offsite, crawler = open_middleware(OffsiteMiddleware, allowed_domains=["a.test"])
        for url in ("http://b.test/1", "http://b.test/2", "http://c.test/", "http://a.test/"):
            passes(offsite, url)
        self.assertEqual(crawler.stats.get_value("offsite/filtered"), 3)
        self.assertEqual(crawler.stats.get_value("offsite/domains"), 2)

    def test_the_first_start_request_to_be_dropped_is_warned_of(self):
        lines = capture_log(self)
        offsite = build(OffsiteMiddleware, allowed_domains=["a.test"])
        self.assertFalse(passes(offsite, "http://link.test/"))
        for url in ("http://b.test/", "http://c.test/"):
            self.assertFalse(passes(offsite, url, meta={"is_start_request": True}))
        (line,) = lines
        self.assertIn("'b.test' is not in allowed_domains", line)

    def test_domains_may_change_during_the_crawl(self):
        offsite, crawler = open_middleware(OffsiteMiddleware, allowed_domains=["a.test"])
        self.assertFalse(passes(offsite, "http://b.test/"))
        crawler.spider.allowed_domains.append("b.test")
        self.assertTrue(passes(offsite, "http://b.test/"))
        crawler.spider.allowed_domains[0] = "c.test"
        self.assertFalse(passes(offsite, "http://a.test/"))

    def test_a_subclass_may_give_its_own_pattern(self):
        class NoSubdomains(OffsiteMiddleware):
            def get_host_regex(self, spider):
                return re.compile(r"^a\.test$")

        offsite = build(NoSubdomains, allowed_domains=["a.test"])
        self.assertTrue(passes(offsite, "http://a.test/"))
        self.assertFalse(passes(offsite, "http://www.a.test/"))

    def test_the_pattern_agrees_with_the_lookup(self):
        chance = random.Random(1)

        def name():
            return ".".join(chance.choices(["a", "b", "ab", "a-b"], k=chance.randint(1, 4)))

        for _ in range(20):
            offsite = build(OffsiteMiddleware, allowed_domains=[name(), name()])
            for host in (name() for _ in range(50)):
                matched = offsite.host_regex.search(host) is not None
                self.assertEqual(passes(offsite, f"http://{host}/"), matched, host)


class Rendering:
    def process_request(self, request):
        if "page" in request.meta:
            return None
        return request.replace(url="http://service.test/", meta={"page": request.url})


class ServiceTests(SynchronousTestCase):
    """A middleware sends each request by way of a host that the spider does not list."""

    def crawl(self, url, reply):
        settings = {"DOWNLOADER_MIDDLEWARES": {Rendering: 700}}
        return visit({"http://service.test/": reply}, settings, [url], allowed_domains=["a.test"])

    def test_an_allowed_request_reaches_the_service(self):
        self.assertEqual(len(self.crawl("http://a.test/", "").spider.pages), 1)

    def test_an_offsite_request_does_not(self):
        self.assertEqual(self.crawl("http://b.test/", "").urls, [])

    def test_the_service_cannot_redirect_offsite(self):
        result = self.crawl("http://a.test/", redirect_to("http://b.test/"))
        self.assertEqual(result.urls, ["http://service.test/"])
        self.assertEqual(result.stats["offsite/filtered"], 1)
