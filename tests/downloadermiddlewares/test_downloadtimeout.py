from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.downloadermiddlewares.downloadtimeout import DownloadTimeoutMiddleware
from tests.downloadermiddlewares.support import build, sent


def timeout(setting, meta=None, **spider):
    middleware = build(DownloadTimeoutMiddleware, {"DOWNLOAD_TIMEOUT": setting}, **spider)
    return sent(middleware, Request("http://a.test/", meta=meta)).meta.get("download_timeout")


class DownloadTimeoutTests(SynchronousTestCase):
    def test_the_request_beats_the_spider_which_beats_the_setting(self):
        self.assertEqual(timeout("2.5"), 2.5)
        self.assertEqual(timeout(2, download_timeout="3"), 3)
        self.assertEqual(timeout(2, {"download_timeout": 4}, download_timeout=3), 4)

    def test_zero_sets_nothing(self):
        self.assertIsNone(timeout(0))
