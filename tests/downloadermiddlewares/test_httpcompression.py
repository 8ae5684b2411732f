import gzip
import random
import zlib

import brotli
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.downloadermiddlewares.httpcompression import INLINE_SIZE, HttpCompressionMiddleware
from crawlkit.downloadermiddlewares.retry import RetryMiddleware
from crawlkit.exceptions import IgnoreRequest, ResponseDataLossError
from crawlkit.http import HtmlResponse
from crawlkit.testing import Page
from tests.downloadermiddlewares.support import answer, build, sent, visit

URL = "http://a.test/"
BODY = b"<html><body>%s</body></html>" % random.Random(1).randbytes(2000).hex().encode()
PACKED = gzip.compress(BODY)


def coded(body, coding="gzip", status=200):
    return Page(body, status, {"Content-Encoding": coding})


def unpacked(body, coding, **options):
    middleware, headers = build(HttpCompressionMiddleware), {"Content-Encoding": coding}
    return answer(middleware, Request(URL, **options), 200, headers, body)


class CompressionTests(SynchronousTestCase):
    def test_codings_are_offered_unless_the_request_chooses(self):
        middleware = build(HttpCompressionMiddleware)
        offer = sent(middleware, Request(URL)).headers["Accept-Encoding"]
        self.assertEqual(offer, b"gzip, deflate, br, zstd")
        own = sent(middleware, Request(URL, headers={"accept-encoding": "identity"}))
        self.assertEqual(own.headers["Accept-Encoding"], b"identity")

    def test_a_whole_body_with_a_bad_trailer_is_kept_and_flagged(self):
        bad = PACKED[:-8] + bytes(8)
        for body, coding, wanted in [
            (bad, "gzip", BODY),
            (PACKED[:-8] + b"<!-- cached -->", "gzip", BODY),
            (bad + PACKED, "gzip", BODY * 2),
            (zlib.compress(BODY)[:-4] + bytes(4), "deflate", BODY),
        ]:
            response = unpacked(body, coding)
            self.assertEqual((response.body, response.flags), (wanted, ["bad_checksum"]))
        self.assertRaises(ResponseDataLossError, unpacked, bad + PACKED[:99], "gzip")

    def test_stacked_and_untidy_labels(self):
        for body, coding in [
            (PACKED, " GZip "),
            (PACKED, "identity,x-gzip,"),
            (brotli.compress(zlib.compress(PACKED)), ["gzip, deflate", "br"]),
            (BODY, "none"),
        ]:
            response = unpacked(body, coding)
            self.assertEqual((type(response), response.body), (HtmlResponse, BODY))
            self.assertNotIn("Content-Encoding", response.headers)

    def test_an_unknown_coding_stays_on_the_response(self):
        response = unpacked(gzip.compress(b"x"), "compress, gzip")
        self.assertEqual((response.body, response.headers["Content-Encoding"]), (b"x", b"compress"))

    def test_too_many_codings_are_refused(self):
        error = self.assertRaises(ResponseDataLossError, unpacked, PACKED, ["gzip"] * 6)
        self.assertIn("more than 5", str(error))

    def test_subclasses_with_constructors_of_any_age(self):
        class Oldest(HttpCompressionMiddleware):
            def __init__(self):
                pass

        class Newest(HttpCompressionMiddleware):
            def __init__(self, *, crawler):
                super().__init__(crawler=crawler)

        for cls in (Oldest, Newest):
            middleware = build(cls)
            response = answer(middleware, Request(URL), 200, {"Content-Encoding": "gzip"}, PACKED)
            self.assertEqual(response.body, BODY)
            self.assertEqual(middleware.stats.get_value("httpcompression/response_count"), 1)

    def test_no_body_needs_no_unpacking(self):
        self.assertEqual(unpacked(b"", "gzip").body, b"")
        self.assertEqual(unpacked(b"x", "gzip", method="HEAD").body, b"x")

    def test_the_charset_is_read_from_the_unpacked_page(self):
        page = "<meta charset=windows-1251><p>Чай</p>"
        [response] = visit({URL: coded(gzip.compress(page.encode("cp1251")))}).spider.pages
        self.assertEqual(response.text, page)

    def test_the_size_limit_from_each_source(self):
        limit = len(BODY) - 1
        for options in (
            {"settings": {"DOWNLOAD_MAXSIZE": limit}},
            {"download_maxsize": limit},
            {"urls": [Request(URL, meta={"download_maxsize": limit})]},
        ):
            [error] = visit({URL: coded(PACKED)}, **options).spider.failures
            self.assertIsInstance(error, IgnoreRequest)
            self.assertIn("DOWNLOAD_MAXSIZE", str(error))

    def test_a_large_body_is_unpacked_within_the_same_limit(self):
        size = INLINE_SIZE + 2
        site = {URL: coded(gzip.compress(bytes(size), 1))}
        self.assertEqual(len(visit(site).spider.pages[0].body), size)
        [error] = visit(site, {"DOWNLOAD_MAXSIZE": size - 1}).spider.failures
        self.assertIsInstance(error, IgnoreRequest)


class DataLossTests(SynchronousTestCase):
    def test_a_half_unpacked_body_is_retried(self):
        result = visit({URL: [coded(PACKED[:999]), coded(BODY), coded(PACKED)]})
        self.assertEqual([page.body for page in result.spider.pages], [BODY])
        self.assertEqual(result.stats["retry/count"], 2)

    def test_it_ends_in_a_named_failure(self):
        for settings, visits in [
            ({}, 3),
            ({"RETRY_ENABLED": False}, 1),
            ({"DOWNLOADER_MIDDLEWARES": {RetryMiddleware: None}}, 1),
        ]:
            result = visit({URL: coded(PACKED[:999])}, settings)
            [error] = result.spider.failures
            self.assertIsInstance(error, ResponseDataLossError)
            self.assertIn("DOWNLOAD_FAIL_ON_DATALOSS", str(error))
            self.assertEqual(len(result.urls), visits)

    def test_the_readable_part_can_be_asked_for(self):
        for reply, settings in [
            (coded(PACKED[:999]), {"DOWNLOAD_FAIL_ON_DATALOSS": False}),
            (coded(PACKED[:999], status=206), {}),
        ]:
            [page] = visit({URL: reply}, settings).spider.pages
            self.assertEqual((page.body[:999], page.flags), (BODY[:999], ["dataloss"]))
