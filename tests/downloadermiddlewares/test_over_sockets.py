"""The whole chain against real servers and a real proxy, on loopback."""

import gzip
import os
from unittest import mock

from twisted.internet.defer import inlineCallbacks
from twisted.trial.unittest import TestCase

from crawlkit import Request
from crawlkit.crawler import CrawlerRunner
from crawlkit.downloadermiddlewares.httpcompression import INLINE_SIZE
from tests.downloadermiddlewares.support import Visitor
from tests.support import child_environment
from tests.support.servers import closed_port, reply, serve_raw, tinyproxy, trust_authority


def moved(location):
    return reply(b"", f"Location: {location}".encode(), status=302)


class SocketTests(TestCase):
    def crawl(self, urls, environment=None, **settings):
        patch = mock.patch.dict(os.environ, child_environment(**(environment or {})), clear=True)
        patch.start()
        self.addCleanup(patch.stop)
        crawler = CrawlerRunner(settings).create_crawler(Visitor)
        return crawler.crawl(urls=urls).addCallback(lambda _: crawler.spider)

    @inlineCallbacks
    def test_no_credential_reaches_another_origin(self):
        other = serve_raw(self, reply(), host="127.0.0.2")
        home = serve_raw(self, moved(other.url()))
        request = Request(
            home.url(),
            method="POST",
            body="sesame",
            headers={"X-Api-Key": "sesame", "Cookie": "a=sesame"},
            cookies={"b": "sesame"},
            meta={"http_user": "ann"},
        )
        yield self.crawl([request], DEFAULT_REQUEST_HEADERS={"X-Auth-Token": "sesame"})
        [first], [second] = home.visits, other.visits
        self.assertEqual((first.head + first.body).count(b"sesame"), 5)
        self.assertNotIn(b"sesame", second.head + second.body)
        self.assertEqual(
            ["authorization" in each.headers for each in (first, second)], [True, False]
        )

    @inlineCallbacks
    def test_the_environments_proxy_is_left_with_its_credentials_after_a_redirect(self):
        direct = serve_raw(self, reply(), host="127.0.0.2")
        proxied = serve_raw(self, moved(direct.url()))
        proxy = tinyproxy(self, "ann", "tea").replace("//", "//ann:tea@")
        environment = {"http_proxy": proxy, "no_proxy": "127.0.0.2"}
        yield self.crawl([proxied.url()], environment, DOWNLOAD_ALLOW_PRIVATE_ADDRESSES=True)
        [first], [second] = proxied.visits, direct.visits
        self.assertEqual(["via" in each.headers for each in (first, second)], [True, False])
        self.assertNotIn("proxy-authorization", {**first.headers, **second.headers})

    @inlineCallbacks
    def test_rotation_finds_the_proxy_that_works(self):
        servers = serve_raw(self, reply()), serve_raw(self, reply(), trust_authority(self).good)
        good = tinyproxy(self, "ann", "tea").replace("//", "//ann:tea@")
        wants_login = serve_raw(self, reply(b"", status=407)).url("")
        for server in servers:
            proxies = [f"127.0.0.1:{closed_port(self)}", wants_login, good]
            spider = yield self.crawl([server.url()], PROXIES=proxies, RETRY_TIMES=0)
            self.assertEqual(([page.body for page in spider.pages], spider.failures), ([b"ok"], []))
            self.assertNotIn("proxy-authorization", server.visits[0].headers)

    @inlineCallbacks
    def test_large_bodies_and_rules_are_worked_on_in_threads(self):
        body = bytes(2 * INLINE_SIZE)
        rules = b"User-agent: *\n" + b"".join(b"Disallow: /%d\n" % n for n in range(5000))
        page = reply(gzip.compress(body, 1), b"Content-Encoding: gzip")
        server = serve_raw(self, {"/robots.txt": reply(rules), "/": page})
        spider = yield self.crawl([server.url(), server.url("/4999")], ROBOTSTXT_OBEY=True)
        self.assertEqual([page.body == body for page in spider.pages], [True])
        self.assertEqual([visit.target for visit in server.visits], ["/robots.txt", "/"])
