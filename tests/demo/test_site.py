import json

from treq.testing import StubTreq
from twisted.trial.unittest import SynchronousTestCase

from crawlkit.demo.site import FORM_TOKEN, TEAS, DemoSite


class DemoSiteTests(SynchronousTestCase):
    def setUp(self):
        self.client = StubTreq(DemoSite())

    def get(self, path, method="GET", **options):
        sent = self.client.request(method, f"http://shop.example{path}", **options)
        response = self.successResultOf(sent)
        return response.code, self.successResultOf(response.text())

    def test_each_feed_has_every_tea(self):
        self.assertEqual(len(json.loads(self.get("/teas.json")[1])), len(TEAS))
        self.assertEqual(len(self.get("/teas.csv")[1].splitlines()), len(TEAS) + 1)
        self.assertEqual(self.get("/teas.xml")[1].count("<tea>"), len(TEAS))
        self.assertEqual(self.get("/sitemap.xml")[1].count("shop.example/teas/"), len(TEAS))

    def test_unknown_pages(self):
        for path in "/page/4", "/teas/coffee", "/status/999":
            self.assertEqual(self.get(path)[0], 404)

    def test_the_account_needs_a_login(self):
        self.assertEqual(self.get("/account")[0], 403)
        self.assertEqual(self.get("/login", "POST", data={"password": "tea"})[0], 403)
        form = {"password": "tea", "token": FORM_TOKEN}
        code, text = self.get("/login", "POST", data=form, browser_like_redirects=True)
        self.assertEqual((code, "Your account" in text), (200, True))
