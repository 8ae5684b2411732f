import json
import logging
import pickle
import uuid
from unittest import TestCase

from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.downloadermiddlewares.cookies import CookiesMiddleware
from crawlkit.downloadermiddlewares.redirect import RedirectMiddleware
from tests.downloadermiddlewares.support import answer, build, moved, sent

URL = "https://a.test/"


class CookieCase(SynchronousTestCase):
    def setUp(self):
        self.cookies = build(CookiesMiddleware)

    def header(self, url=URL, **options):
        return self.resent(Request(url, **options))

    def resent(self, request):
        return sent(self.cookies, request).headers.get("Cookie")

    def receive(self, *lines, url=URL, **options):
        request = sent(self.cookies, Request(url, **options))
        answer(self.cookies, request, headers={"Set-Cookie": lines})
        return request


class CookiesTests(CookieCase):
    def test_a_crawl_without_cookies_makes_no_jar(self):
        answer(self.cookies, sent(self.cookies, Request(URL)))
        self.assertEqual((len(self.cookies.jars), self.cookies.tracked_jars.changes), (0, 0))

    def test_jars_are_apart(self):
        self.receive("a=1")
        self.receive("a=2", meta={"cookiejar": 0})
        self.assertEqual(self.header(), b"a=1")
        self.assertEqual(self.header(meta={"cookiejar": 0}), b"a=2")
        self.assertIsNone(self.header(meta={"cookiejar": "new"}))

    def test_dont_merge_cookies_neither_reads_nor_writes_the_jar(self):
        self.receive("a=1")
        apart = {"meta": {"dont_merge_cookies": True}, "headers": {"Cookie": "raw"}}
        self.assertEqual(self.receive("a=2", **apart).headers["Cookie"], b"raw")
        self.assertEqual(self.header(), b"a=1")

    def test_request_cookies_are_sent_and_kept(self):
        given = {"n": 1, "t": True, b"l": b"\xe9", "none": None}
        self.assertEqual(self.header(cookies=given), "n=1; t=True; l=é".encode())
        self.assertEqual(self.header("https://www.a.test/x"), "n=1; t=True; l=é".encode())
        self.assertIsNone(self.header("http://a.test/"))

    def test_a_cookie_with_no_domain_stays_with_its_host(self):
        for settings, expected in ({}, b"all=1"), ({"COOKIES_HOST_ONLY": False}, b"own=1; all=1"):
            self.cookies = build(CookiesMiddleware, settings)
            self.receive("own=1", "all=1; Domain=a.test")
            self.assertEqual(self.header(), b"own=1; all=1")
            self.assertEqual(self.header("https://blog.a.test/"), expected)

    def test_a_saved_jar_keeps_each_cookies_reach(self):
        self.receive("own=1", cookies={"given": "1"})
        saved, self.cookies = self.cookies.export_jars(), build(CookiesMiddleware)
        self.cookies.import_jars(saved)
        self.assertEqual(self.header("https://blog.a.test/"), b"given=1")

    def test_a_host_replaces_a_headers_cookie_for_itself_alone(self):
        mine = {"headers": {"Cookie": "id=1"}}
        self.receive("id=2", **mine)
        self.assertEqual(self.header(**mine), b"id=2")
        self.assertEqual(self.header("https://blog.a.test/", **mine), b"id=1")

    def test_request_cookies_with_a_scope(self):
        given = [
            {"name": "a", "value": "1", "domain": "a.test", "path": "/x", "secure": False},
            {"name": "b", "value": "2", "domain": "b.test"},
        ]
        self.assertIsNone(self.header("https://www.a.test/", cookies=given))
        self.assertEqual(self.header("http://a.test/x/y"), b"a=1")
        self.assertIsNone(self.header("https://b.test/"))

    def test_a_value_cannot_add_a_header_a_cookie_or_an_attribute(self):
        header = self.header(cookies={"a": "1\r\nX: y", "b": "2; Domain=test", "c=d": "3;"})
        self.assertEqual(header, b"a=1%0D%0AX: y; b=2%3B Domain=test; c%3Dd=3")

    def test_cookies_given_as_text_get_advice(self):
        error = self.assertRaises(ValueError, self.header, cookies="a=sesame")
        self.assertIn("Cookie header", str(error))
        self.assertNotIn("sesame", str(error))

    def test_debug_shows_both_directions(self):
        self.cookies = build(CookiesMiddleware, {"COOKIES_DEBUG": True})
        with TestCase().assertLogs("crawlkit.downloadermiddlewares.cookies", logging.DEBUG) as log:
            self.receive("b=2", cookies={"a": "1"})
        self.assertIn("Cookie: a=1", log.output[0])
        self.assertIn("Set-Cookie: b=2", log.output[1])


class CookieHeaderTests(CookieCase):
    def test_the_header_is_merged_by_name_for_that_request_only(self):
        self.receive("a=jar", "b=jar")
        self.assertEqual(self.header(headers={"Cookie": "a=own; c=own"}), b"a=own; c=own; b=jar")
        self.assertEqual(self.header(), b"a=jar; b=jar")

    def test_a_later_set_cookie_wins_however_often_the_header_comes_again(self):
        own = {"headers": {"Cookie": "id=old; gone=1; keep=1"}}
        request = self.receive("id=new", "gone=; Max-Age=0", **own)
        self.assertEqual(self.resent(request.copy()), b"keep=1; id=new")
        self.receive("id=newer", **own)
        self.assertEqual(self.header(**own), b"keep=1; id=newer")
        self.assertEqual(self.header(headers={"Cookie": "id=other"}), b"id=other")
        self.assertEqual(self.header("https://b.test/", **own), b"id=old; gone=1; keep=1")

    def test_headers_copied_from_an_earlier_request_do_not_undo_a_set_cookie(self):
        self.receive("id=1")
        earlier = self.receive("id=2")
        self.assertEqual(self.header(headers=earlier.headers), b"id=2")

    def test_after_a_redirect_the_jar_is_asked_again(self):
        self.receive("x=1; Path=/x", "y=2; Path=/y")
        first = sent(self.cookies, Request(f"{URL}x", headers={"Cookie": "own=0"}))
        second = moved(build(RedirectMiddleware), first, "/y")
        self.assertEqual(self.resent(second), b"own=0; y=2")

    def test_a_retry_in_another_jar_takes_nothing_along(self):
        self.receive("a=1")
        request = sent(self.cookies, Request(URL))
        request.meta["cookiejar"] = "fresh"
        self.assertIsNone(self.resent(request))

    def test_meta_passed_on_does_not_hide_a_new_header(self):
        self.receive("a=1")
        meta = sent(self.cookies, Request(URL)).meta
        self.assertEqual(self.header(meta=meta, headers={"Cookie": "a=5"}), b"a=5")

    def test_merging_can_be_turned_off(self):
        self.cookies = build(CookiesMiddleware, {"COOKIES_MERGE_HEADER": False})
        self.assertIsNone(self.header(headers={"Cookie": "a=1"}))


class SavedJarTests(CookieCase):
    def restart(self):
        data = json.loads(json.dumps(self.cookies.export_jars()))
        self.cookies = build(CookiesMiddleware)
        self.cookies.import_jars(data)

    def test_jars_of_any_key_survive(self):
        keys = [None, 1, "1", ("a", 2), uuid.uuid4()]
        for number, key in enumerate(keys):
            self.receive(b"n=\xff%d; Secure; Max-Age=99" % number, meta={"cookiejar": key})
        self.restart()
        self.restart()
        for number, key in enumerate(keys):
            self.assertEqual(self.header(meta={"cookiejar": key}), b"n=\xff%d" % number)
        self.assertIsNone(self.header("http://a.test/"))

    def test_a_replaced_header_value_stays_replaced(self):
        self.receive("id=new", headers={"Cookie": "id=old"})
        self.restart()
        self.assertEqual(self.header(headers={"Cookie": "id=old"}), b"id=new")

    def test_only_changed_jars_are_listed_since_a_count(self):
        for key in "abc":
            self.receive("n=1", meta={"cookiejar": key})
        count = self.cookies.tracked_jars.changes
        self.receive("n=1", meta={"cookiejar": "a"})
        self.assertEqual(self.cookies.tracked_jars.changes, count)
        self.receive("n=2", meta={"cookiejar": "b"})
        self.cookies.jars.pop("c")
        changed = {name: now for name, _, now in self.cookies.tracked_jars.changed(count)}
        self.assertEqual((set(changed), changed["'c'"]), ({"'b'", "'c'"}, []))

    def test_import_adds(self):
        self.receive("a=1")
        data = self.cookies.export_jars()
        self.receive("b=2")
        self.cookies.import_jars(data)
        self.assertEqual(self.header(), b"a=1; b=2")

    def test_another_format_is_refused(self):
        self.assertRaises(ValueError, self.cookies.import_jars, {"version": 2, "jars": {}})

    def test_subclasses_may_pickle_the_jars_or_swap_them_for_a_dict(self):
        self.receive("a=1")
        self.cookies.jars = dict(pickle.loads(pickle.dumps(self.cookies.jars)))
        self.assertEqual(self.header(), b"a=1")
        count = self.cookies.tracked_jars.changes
        self.receive("a=2")
        self.assertGreater(self.cookies.tracked_jars.changes, count)
