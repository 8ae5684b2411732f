from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.downloadermiddlewares.defaultheaders import DefaultHeadersMiddleware
from crawlkit.downloadermiddlewares.redirect import RedirectMiddleware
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
        chosen = sent(self.defaults, Request("http://b.test/next", meta=away.meta))
        self.assertEqual(set(self.hop(chosen, "/last").headers), ALL)
