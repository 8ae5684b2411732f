from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.spiders.init import InitSpider

START = "http://example.com/start"


class InitSpiderTests(SynchronousTestCase):
    def test_start_urls_wait_for_the_preparation(self):
        class LogsIn(InitSpider):
            def init_request(self):
                return Request("http://example.com/login", self.initialized)

        (login,) = LogsIn("logs-in", start_urls=[START]).start_requests()
        self.assertEqual(login.url, "http://example.com/login")
        self.assertEqual([request.url for request in login.callback(None)], [START])

    def test_without_any_it_starts_at_once(self):
        requests = InitSpider("plain", start_urls=[START]).start_requests()
        self.assertEqual([request.url for request in requests], [START])
