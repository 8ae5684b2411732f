import errno
import gzip
import tempfile

from twisted.internet.defer import inlineCallbacks
from twisted.trial.unittest import SynchronousTestCase, TestCase

from crawlkit import Request, Spider
from crawlkit.downloadermiddlewares.httpcache import HttpCacheMiddleware
from crawlkit.exceptions import IgnoreRequest, SetupError
from crawlkit.extensions.httpcache import FilesystemCacheStorage, RFC2616Policy
from crawlkit.http import Response
from crawlkit.testing import Page, Refused, run_crawl
from crawlkit.utils.test import get_crawler
from tests.support import run_python

URL = "http://a.test/"
STALE = Page("old", headers={"ETag": '"1"', "Cache-Control": "max-age=0"})


class Reader(Spider):
    name = "reader"
    meta = None

    def start_requests(self):
        yield Request(URL, meta=self.meta)

    def parse(self, response):
        yield {"text": response.text, "cached": "cached" in response.flags}


def cache_settings(test):
    folder = tempfile.TemporaryDirectory()
    test.addCleanup(folder.cleanup)
    return {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": folder.name}


class CacheCase(SynchronousTestCase):
    def setUp(self):
        self.settings = cache_settings(self)

    def visit(self, reply, meta=None, others=(), **settings):
        return run_crawl(Reader, {URL: reply, **dict(others)}, self.settings | settings, meta=meta)

    def assert_read(self, crawl, text, cached):
        self.assertEqual(crawl.items, [{"text": text, "cached": cached}])


class ReplayTests(CacheCase):
    def test_a_second_crawl_downloads_nothing(self):
        self.assert_read(self.visit("old"), "old", cached=False)
        again = self.visit("new")
        self.assert_read(again, "old", cached=True)
        self.assertEqual((again.urls, again.stats["httpcache/hit"]), ([], 1))

    def test_a_compressed_page_is_decoded_alike_both_times(self):
        body = '<meta charset="koi8-r">чай'
        headers = {"Content-Encoding": "gzip"}
        for cached in False, True:
            reply = Page(gzip.compress(body.encode("koi8-r")), headers=headers)
            self.assert_read(self.visit(reply), body, cached)

    def test_dont_cache_neither_reads_nor_writes(self):
        self.visit("old")
        self.assert_read(self.visit("new", {"dont_cache": True}), "new", cached=False)
        self.assert_read(self.visit("newer"), "old", cached=True)

    def test_ignored_codes_and_schemes_are_not_kept(self):
        crawl = self.visit(
            [500, "ok"], HTTPCACHE_IGNORE_HTTP_CODES="500", HTTPCACHE_IGNORE_SCHEMES=""
        )
        self.assert_read(crawl, "ok", cached=False)
        self.assert_read(self.visit("new", HTTPCACHE_IGNORE_SCHEMES="http"), "new", cached=False)
        self.assert_read(self.visit("newer"), "ok", cached=True)

    def test_a_miss_can_be_refused(self):
        crawl = self.visit("page", HTTPCACHE_IGNORE_MISSING=True)
        self.assertEqual((crawl.urls, crawl.stats["httpcache/ignore"]), ([], 1))
        self.assertIsInstance(crawl.errors[0].value, IgnoreRequest)

    def test_the_storing_step_is_overridden_in_either_style(self):
        class Older(HttpCacheMiddleware):
            def _cache_response(self, spider, response, request, cachedresponse):
                super()._cache_response(spider, response.replace(body="older"), request, None)

        class Newer(HttpCacheMiddleware):
            def _cache_response(self, response, request):
                super()._cache_response(response.replace(body="newer"), request)

        for cls, text in (Older, "older"), (Newer, "newer"):
            self.settings = cache_settings(self)
            crawl = self.visit("page", DOWNLOADER_MIDDLEWARES={HttpCacheMiddleware: None, cls: 900})
            self.assert_read(crawl, "page", cached=False)
            self.assert_read(self.visit("page"), text, cached=True)

    def test_a_full_disk_costs_no_page(self):
        class Full(FilesystemCacheStorage):
            def store_response(self, spider, request, response):
                raise OSError(errno.ENOSPC, "No space left on device")

        with self.assertLogs("crawlkit", "ERROR") as logs:
            crawl = self.visit("page", HTTPCACHE_STORAGE=Full)
        self.assert_read(crawl, "page", cached=False)
        self.assertIn("No space", logs.output[0])

    def test_mistakes_name_their_setting(self):
        for name, value in ("HTTPCACHE_POLICY", "no.Such"), ("HTTPCACHE_DIR", f"{__file__}/cache"):
            self.assertIn(name, str(self.assertRaises(SetupError, self.visit, "", **{name: value})))

    def test_nothing_is_imported_while_the_cache_is_off(self):
        done = run_python("""
            import sys, crawlkit.downloadermiddlewares.httpcache
            print(sorted(sys.modules.keys() & {"crawlkit.extensions.httpcache", "dbm"}))
        """)
        self.assertEqual(done.stdout, "[]\n")


class RevalidationTests(CacheCase):
    def setUp(self):
        super().setUp()
        self.settings["HTTPCACHE_POLICY"] = RFC2616Policy
        self.visit(STALE)

    def test_a_304_renews_the_entry(self):
        def reply(request):
            self.assertEqual(request.headers["If-None-Match"], b'"1"')
            return Page("", 304, {"Cache-Control": "max-age=999", "Content-Encoding": "gzip"})

        crawl = self.visit(reply)
        self.assert_read(crawl, "old", cached=True)
        self.assertEqual(crawl.stats["httpcache/revalidate"], 1)
        self.assertEqual(self.visit("new").urls, [])

    def test_a_changed_page_replaces_the_entry(self):
        self.assert_read(self.visit(Page("new", headers={"ETag": '"2"'})), "new", cached=False)
        self.assert_read(self.visit(304), "new", cached=True)

    def test_a_stale_page_stands_in_for_a_failure(self):
        for fault in Refused, 503:
            self.assert_read(self.visit(fault), "old", cached=True)

    def test_a_redirect_does_not_take_the_condition_along(self):
        def target(request):
            return 304 if "If-None-Match" in request.headers else "moved"

        crawl = self.visit(Page("", 302, {"Location": "/b"}), others={f"{URL}b": target})
        self.assert_read(crawl, "moved", cached=False)


class LargeResponseTests(TestCase):
    @inlineCallbacks
    def test_it_is_written_off_the_reactor(self):
        from twisted.internet import reactor

        crawler = get_crawler(Reader, cache_settings(self), reactor=reactor)
        crawler.spider = Reader.from_crawler(crawler)
        middleware = HttpCacheMiddleware.from_crawler(crawler)
        response = Response(URL, body=b"x" * 1_000_000)
        stored = middleware.process_response(Request(URL), response)
        self.assertFalse(stored.called)
        self.assertIs((yield stored), response)
        self.assertEqual(middleware.process_request(Request(URL)).body, response.body)
