from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.downloadermiddlewares.stats import DownloaderStats
from crawlkit.exceptions import IgnoreRequest, NotConfigured, UnsafeRequestError
from crawlkit.net import errors
from crawlkit.testing import Timeout
from tests.downloadermiddlewares.support import answer, build, open_middleware, sent, visit


class DownloaderStatsTests(SynchronousTestCase):
    def test_counts_and_sizes(self):
        stats, crawler = open_middleware(DownloaderStats)
        request = Request("http://a.test/x?y", method="PUT", headers={"A": ["b", "c"]}, body="123")
        answer(stats, sent(stats, request), 404, {"D": "e"}, b"gone")
        stats.process_exception(request, OSError())
        asked = b"PUT /x?y HTTP/1.1\r\nHost: a.test\r\nA: b\r\nA: c\r\n\r\n123"
        expected = {
            "request_count": 1,
            "request_method_count/PUT": 1,
            "request_bytes": len(asked),
            "response_count": 1,
            "response_status_count/404": 1,
            "response_bytes": len(b"HTTP/1.1 404 Not Found\r\nD: e\r\n\r\ngone"),
            "exception_count": 1,
            "exception_type_count/builtins.OSError": 1,
        }
        kept = {key: crawler.stats.get_value(f"downloader/{key}") for key in expected}
        self.assertEqual(kept, expected)

    def test_errors_are_counted_under_scrapys_names(self):
        names = {
            errors.ConnectTimeoutError(): "scrapy.exceptions.DownloadTimeoutError",
            errors.ResponseTooLargeError(): "scrapy.exceptions.DownloadCancelledError",
            errors.no_reply(""): "scrapy.exceptions.DownloadFailedError",
            errors.data_loss(""): "scrapy.exceptions.ResponseDataLossError",
            errors.TunnelError(): "scrapy.core.downloader.handlers.http11.TunnelError",
            IgnoreRequest(): "scrapy.exceptions.IgnoreRequest",
            UnsafeRequestError(): "crawlkit.exceptions.UnsafeRequestError",
            type("Banned", (IgnoreRequest,), {"__module__": "shop"})(): "shop.Banned",
        }
        for error, name in names.items():
            stats, crawler = open_middleware(DownloaderStats)
            stats.process_exception(Request("http://a.test/"), error)
            self.assertEqual(crawler.stats.get_value(f"downloader/exception_type_count/{name}"), 1)

    def test_retries_and_robots_txt_use_the_same_names(self):
        site = {"http://a.test/": [Timeout, "page"], "http://a.test/robots.txt": Timeout}
        settings = {"ROBOTSTXT_OBEY": True, "ROBOTSTXT_ALLOW_ON_OUTAGE": True}
        stats = visit(site, settings, allow_errors=True).stats
        name = "scrapy.exceptions.DownloadTimeoutError"
        self.assertEqual(stats[f"retry/reason_count/{name}"], 3)
        self.assertEqual(stats[f"robotstxt/exception_count/<class '{name}'>"], 1)

    def test_can_be_turned_off(self):
        self.assertRaises(NotConfigured, build, DownloaderStats, {"DOWNLOADER_STATS": False})
