from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.downloadermiddlewares.ajaxcrawl import AjaxCrawlMiddleware
from crawlkit.exceptions import NotConfigured
from crawlkit.http import HtmlResponse, Response
from tests.downloadermiddlewares.support import answer, build

TAG = b"<META content='!' name=fragment>"


class AjaxCrawlTests(SynchronousTestCase):
    def outcome(self, request, body=TAG):
        middleware = build(AjaxCrawlMiddleware, {"AJAXCRAWL_ENABLED": True})
        return answer(middleware, request, body=body, cls=HtmlResponse)

    def test_off_unless_enabled(self):
        self.assertRaises(NotConfigured, build, AjaxCrawlMiddleware)

    def test_the_snapshot_is_fetched_once(self):
        snapshot = self.outcome(Request("http://a.test/?x=1#top"))
        self.assertEqual(snapshot.url, "http://a.test/?x=1&_escaped_fragment_=")
        self.assertIsInstance(self.outcome(snapshot), Response)

    def test_a_tag_that_a_browser_ignores_does_not_count(self):
        for wrapper in (b"<!-- %s -->", b"<script>%s</script>", b"<noscript>%s</noscript>"):
            self.assertIsInstance(self.outcome(Request("http://a.test/"), wrapper % TAG), Response)

    def test_a_post_is_not_repeated(self):
        self.assertIsInstance(self.outcome(Request("http://a.test/", method="POST")), Response)
