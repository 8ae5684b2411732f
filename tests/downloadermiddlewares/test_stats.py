from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.downloadermiddlewares.stats import DownloaderStats
from crawlkit.exceptions import NotConfigured
from tests.downloadermiddlewares.support import answer, build, open_middleware, sent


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

    def test_can_be_turned_off(self):
        self.assertRaises(NotConfigured, build, DownloaderStats, {"DOWNLOADER_STATS": False})
