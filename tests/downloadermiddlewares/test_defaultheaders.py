from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider
from crawlkit.downloadermiddlewares.defaultheaders import DefaultHeadersMiddleware
from crawlkit.downloadermiddlewares.redirect import RedirectMiddleware
from crawlkit.testing import run_crawl
from tests.downloadermiddlewares.support import build, moved, sent

HEADERS = {"accept": "text/csv", "X-Api-Key": "k", "Cookie": "a=1", "Dropped": None}
ALL = {b"Accept", b"X-Api-Key", b"Cookie"}


class DefaultHeadersTests(SynchronousTestCase):
    def setUp(self):
        self.defaults = build(DefaultHeadersMiddleware, {"DEFAULT_REQUEST_HEADERS": HEADERS})
        self.redirect = build(RedirectMiddleware)
        self.first = sent(self.defaults, Request("http://a.test/"))

    def hop(self, request, location):
        return sent(self.defaults, moved(self.redirect, request, location))

    def test_only_missing_headers_are_added(self):
        request = sent(
            self.defaults, Request("http://a.test/", headers={"Accept": "x", "Cookie": None})
        )
        self.assertEqual(
            dict(request.headers), {b"Accept": [b"x"], b"X-Api-Key": [b"k"], b"Cookie": []}
        )

    def test_requests_share_no_list(self):
        self.first.headers.getlist("Accept").append(b"more")
        second = sent(self.defaults, Request("http://a.test/"))
        self.assertEqual(second.headers.getlist("Accept"), [b"text/csv"])

    def test_credentials_are_withheld_until_the_chain_is_back_at_its_origin(self):
        away = self.hop(self.first, "http://b.test/")
        further = self.hop(away, "/further")
        self.assertEqual([set(away.headers), set(further.headers)], [{b"Accept"}] * 2)
        self.assertEqual(set(self.hop(further, "http://a.test/back").headers), ALL)

    def test_an_upgrade_to_https_keeps_them(self):
        self.assertEqual(set(self.hop(self.first, "https://a.test/").headers), ALL)

    def test_meta_passed_on_by_the_spider_withholds_nothing(self):
        away = self.hop(self.first, "http://b.test/")
        chosen = sent(self.defaults, Request("http://a.test/next", meta=away.meta))
        self.assertEqual(set(self.hop(chosen, "/last").headers), ALL)


class Follower(Spider):
    name = "follower"

    def start_requests(self):
        yield Request("http://a.test/")

    def parse(self, response):
        return response.follow_all(css="a", meta=response.meta, dont_filter=True)


class OwnSitesTests(SynchronousTestCase):
    LINKS = [
        *("http://a.test/b", "https://a.test/b", "http://a.test:81/b"),
        *("http://www.a.test/b", "http://b.test/b", "http://nota.test/b"),
    ]

    def trusted(self, settings=None, **attributes):
        """The URLs that were sent credentials."""
        links = "".join(f'<a href="{url}">.</a>' for url in self.LINKS)
        defaults = {"Authorization": "Bearer 1", "X-Token": "1", "Accept": "*/*"}
        crawl = run_crawl(
            Follower,
            lambda request: links if request.url == "http://a.test/" else "end",
            {"DEFAULT_REQUEST_HEADERS": defaults, **(settings or {})},
            **attributes,
        )
        for request in crawl.requests:
            self.assertIn("Accept", request.headers)
            self.assertEqual("X-Token" in request.headers, "Authorization" in request.headers)
        return {request.url for request in crawl.requests if "Authorization" in request.headers}

    def test_only_the_start_origin_and_its_upgrade_get_credentials(self):
        with self.assertLogs("crawlkit", "WARNING") as logs:
            trusted = self.trusted({"ROBOTSTXT_OBEY": True})
        robots = {"http://a.test/robots.txt", "https://a.test/robots.txt"}
        self.assertEqual(trusted - robots, {"http://a.test/", *self.LINKS[:2]})
        self.assertEqual(sum("Authorization, X-Token" in line for line in logs.output), 1)

    def test_allowed_domains_and_start_urls_get_them_too(self):
        trusted = self.trusted(allowed_domains=["a.test"], start_urls=["http://b.test/later"])
        self.assertEqual(trusted, {"http://a.test/", *self.LINKS[:5]})

    def test_a_resumed_job_knows_where_it_started(self):
        job = {"JOBDIR": self.mktemp(), "CONCURRENT_REQUESTS": 1}
        first = self.trusted({**job, "CLOSESPIDER_PAGECOUNT": 1})
        self.patch(Follower, "start_requests", lambda spider: [])
        self.assertEqual((first, self.trusted(job)), ({"http://a.test/"}, set(self.LINKS[:2])))
