import random

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.http import JsonRequest, Request
from crawlkit.utils.request import (
    fingerprint,
    referer_str,
    request_authenticate,
    request_fingerprint,
    request_from_dict,
    request_httprepr,
)
from crawlkit.utils.test import get_crawler
from tests.http.test_urls import random_tail

URL = "http://a/"


class FingerprintTests(SynchronousTestCase):
    def test_the_digests_are_those_that_scrapy_stores(self):
        headers = {"A": ["1", "2"]}
        digests = [
            fingerprint(Request(URL)).hex(),
            fingerprint(Request(URL, headers=headers), include_headers=["A", "b"]).hex(),
            fingerprint(Request("http://a/ b?b&a#x", meta={"verbatim_url": True})).hex(),
            request_fingerprint(Request(URL, headers=headers, body="x"), ["A", "b"]),
        ]
        expected = [
            "ea6d1b8954623b4af48bb7e965657d5d34c7c039",
            "fb1cfceb9cf5ede50c00c3e58ca66cfb98eb26ed",
            "eb32fb0f39a54f7532cf6af7a613bde8ced9e71c",
            "9808dd28080e33f7be9cb68fbcf2f8902d671455",
        ]
        self.assertEqual(digests, expected)

    def test_the_shortcut_for_plain_gets_changes_nothing(self):
        rng = random.Random(1)
        for _ in range(2000):
            request = Request(URL + random_tail(rng))
            self.assertEqual(fingerprint(request), fingerprint(request, include_headers=["none"]))

    def test_what_counts(self):
        same = [Request(URL + "?a=1&b=2"), Request(URL + "?b=2&a=1#c", headers={"A": "1"})]
        self.assertEqual(len({fingerprint(request) for request in same}), 1)
        self.assertEqual(len({fingerprint(request, keep_fragments=True) for request in same}), 2)
        different = [Request(URL), Request(URL, method="POST"), Request(URL, body="x")]
        self.assertEqual(len({fingerprint(request) for request in different}), 3)

    def test_a_later_header_does_not_change_a_fingerprint(self):
        request = Request(URL)
        scheduled = fingerprint(request, include_headers=["Cookie"])
        request.headers["Cookie"] = "a=1"
        self.assertEqual(fingerprint(request, include_headers=["Cookie"]), scheduled)
        self.assertNotEqual(fingerprint(request.copy(), include_headers=["Cookie"]), scheduled)

    def test_a_setting_picks_the_old_digest(self):
        request = Request(URL)
        old = get_crawler(settings_dict={"REQUEST_FINGERPRINTER_IMPLEMENTATION": "2.6"})
        digest = old.request_fingerprinter.fingerprint(request)
        self.assertEqual(digest.hex(), request_fingerprint(request))
        digest = get_crawler().request_fingerprinter.fingerprint(request)
        self.assertEqual(digest, fingerprint(request))


class Owner:
    def parse(self, response):
        """A callback."""

    def __hidden(self, failure):
        """An errback whose attribute is not its own name."""

    def request(self):
        return JsonRequest(URL, self.parse, errback=self.__hidden, data=[1], meta={"a": 1})


class DictTests(SynchronousTestCase):
    def test_round_trip_to_another_spider(self):
        first, second = Owner(), Owner()
        stored = first.request().to_dict(spider=first)
        restored = request_from_dict(stored, spider=second)
        self.assertIsInstance(restored, JsonRequest)
        self.assertEqual(restored.callback, second.parse)
        self.assertEqual(restored.errback, second.request().errback)
        self.assertEqual(restored.to_dict(spider=second), stored)

    def test_callbacks_must_be_the_spiders(self):
        self.assertRaises(ValueError, Request(URL, lambda response: None).to_dict, spider=Owner())
        self.assertRaises(ValueError, Owner().request().to_dict)
        stored = {"url": URL, "callback": "gone"}
        self.assertRaises(ValueError, request_from_dict, stored, spider=Owner())

    def test_only_request_classes_are_built(self):
        self.assertRaises(TypeError, request_from_dict, {"url": URL, "_class": "builtins.dict"})


class PrintingTests(SynchronousTestCase):
    def test_http_form(self):
        request = Request(URL + "p?q#f", method="PUT", body="x")
        request_authenticate(request, "ann", "pw")
        self.assertEqual(
            request_httprepr(request),
            b"PUT /p?q HTTP/1.1\r\nHost: a\r\nAuthorization: Basic YW5uOnB3\r\n\r\nx",
        )

    def test_referer(self):
        self.assertIsNone(referer_str(Request(URL)))
        self.assertEqual(referer_str(Request(URL, headers={"Referer": b"a\xff"})), "a\ufffd")
        request = Request(URL, headers={"Referer": "http://ann:pw@a/"})
        self.assertEqual(referer_str(request), "http://ann:***@a/")
