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

    def test_asking_again_reaches_the_server_and_replays_as_it_ended(self):
        gate = Page(status=302, headers={"Location": URL, "Set-Cookie": "pass=yes"})
        for first in 500, gate:
            self.settings = cache_settings(self)
            self.assert_read(self.visit([first, "ok"]), "ok", cached=False)
            self.assert_read(self.visit("new"), "ok", cached=True)

    def test_a_lasting_error_is_replayed_without_a_download(self):
        self.assertEqual(self.visit(500).urls, [URL] * 3)
        self.assertEqual(self.visit("new").urls, [])

    def test_only_a_cached_response_has_a_timestamp(self):
        moved = Page(status=302, headers={"Location": "/b"})
        end = {f"{URL}b": Page(status=404)}
        self.visit(moved, others=end, HTTPCACHE_IGNORE_HTTP_CODES="404")
        self.assertNotIn("cache_timestamp", self.visit(moved, others=end).responses[0].meta)
        self.assertIn("cache_timestamp", self.visit(moved, others=end).responses[0].meta)

    def test_an_entry_that_cannot_be_read_is_a_counted_miss(self):
        class Damaged(FilesystemCacheStorage):
            def _read_meta(self, spider, request):
                raise EOFError

        class Broken(FilesystemCacheStorage):
            def retrieve_response(self, spider, request):
                raise EOFError

        for storage in Damaged, Broken:
            crawl = self.visit("page", HTTPCACHE_STORAGE=storage)
            self.assert_read(crawl, "page", cached=False)
            self.assertEqual(crawl.stats["httpcache/retrieve_error"], 1)

    def test_vary_keeps_a_page_from_a_request_with_other_headers(self):
        def visit(language, vary="Accept-Encoding, accept-language", **settings):
            reply = Page(language, headers={"Vary": vary, "Cache-Control": "max-age=600"})
            settings["DEFAULT_REQUEST_HEADERS"] = {"Accept-Language": language}
            return self.visit(reply, HTTPCACHE_POLICY=RFC2616Policy, **settings)

        first, again = visit("en"), visit("en")
        self.assert_read(again, "en", cached=True)
        self.assertEqual(again.responses[0].headers, first.responses[0].headers)
        self.assert_read(visit("de", HTTPCACHE_OBEY_VARY=False), "en", cached=True)
        self.assert_read(visit("de", vary="*"), "de", cached=False)
        self.assert_read(visit("de"), "de", cached=False)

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
