import random
import time
from email.utils import formatdate

from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.extensions.httpcache import RFC2616Policy, parse_cachecontrol, rfc1123_to_epoch
from crawlkit.http import Response
from crawlkit.settings import Settings

URL = "http://a.test/"
CC = "Cache-Control"


def date(offset):
    return formatdate(time.time() + offset, usegmt=True)


def keeps(headers, status=200, **settings):
    policy = RFC2616Policy(Settings(settings))
    return policy.should_cache_response(Response(URL, status, headers), Request(URL))


def is_fresh(headers, wish="", status=200, **settings):
    """Whether a response made 100 seconds ago may be used."""
    cached = Response(URL, status, {"Date": date(-100), **headers})
    request = Request(URL, headers={CC: wish})
    return RFC2616Policy(Settings(settings)).is_cached_response_fresh(cached, request)


class RFCPolicyTests(SynchronousTestCase):
    def test_what_is_kept(self):
        for headers, status, kept in [
            ({}, 200, False),
            ({}, 301, True),
            ({"ETag": "1"}, 200, True),
            ({"ETag": "1"}, 404, False),
            ({"Expires": date(9)}, 404, True),
            ({CC: "max-age=9"}, 302, True),
            ({CC: "max-age=9"}, 206, False),
            ({CC: "max-age=9"}, 304, False),
            ({CC: ["No-Store", "max-age=9"]}, 200, False),
        ]:
            self.assertEqual(keeps(headers, status), kept, (headers, status))

    def test_a_body_that_was_cut_short_is_not_kept(self):
        policy = RFC2616Policy(Settings({"HTTPCACHE_ALWAYS_STORE": True}))
        for flag, kept in (("dataloss", False), ("download_stopped", False), ("partial", True)):
            response = Response(URL, headers={CC: "max-age=9"}, flags=[flag])
            self.assertEqual(policy.should_cache_response(response, Request(URL)), kept, flag)

    def test_a_page_that_varies_by_everything_stands_in_for_no_failure(self):
        policy = RFC2616Policy(Settings())
        for vary, serves in (("Accept", True), ("Accept, *", False)):
            cached = Response(URL, headers={"Vary": vary})
            self.assertEqual(policy.may_serve_stale(cached, Request(URL)), serves)

    def test_settings_overrule_the_server(self):
        self.assertTrue(keeps({}, HTTPCACHE_ALWAYS_STORE=True))
        self.assertFalse(keeps({CC: "max-age=9"}, 500, HTTPCACHE_IGNORE_HTTP_CODES=[500]))
        ignoring = {"HTTPCACHE_IGNORE_RESPONSE_CACHE_CONTROLS": ["no-cache"]}
        self.assertTrue(is_fresh({CC: "no-cache, max-age=999"}, **ignoring))
        self.assertFalse(is_fresh({CC: "max-age=999"}, "no-cache", **ignoring))

    def test_what_is_fresh(self):
        for headers, wish, fresh in [
            ({}, "", False),
            ({CC: "max-age=200"}, "", True),
            ({CC: 'max-age="200"'}, "", True),
            ({CC: "max-age=200", "Age": "300"}, "", False),
            ({CC: "max-age=200, no-cache"}, "", False),
            ({CC: "max-age=200"}, "max-age=50", False),
            ({CC: "max-age=50", "Expires": date(999)}, "", False),
            ({CC: "max-age=50"}, "max-stale", True),
            ({CC: "max-age=50"}, "max-stale=99", True),
            ({CC: "max-age=50"}, "max-stale=9", False),
            ({CC: "max-age=50, must-revalidate"}, "max-stale", False),
            ({"Expires": date(99)}, "", True),
            ({"Expires": "0", "Last-Modified": date(-9999)}, "", False),
            ({CC: "max-age=50, max-age=999"}, "", False),
            ({CC: "max-age=soon", "Expires": date(999)}, "", False),
            ({CC: "max-age=2_00"}, "", False),
            ({CC: f"max-age={'9' * 5000}"}, "", True),
            ({CC: 'private="a, max-age=999"'}, "", False),
            ({CC: "max-age=200", "Age": "300, 1"}, "", False),
            ({CC: "max-age=200", "Vary": "Accept, *"}, "", False),
            ({CC: "max-age=200"}, "min-fresh=150", False),
            ({CC: "max-age=200"}, "min-fresh=50", True),
            ({CC: "max-age=50"}, "max-age=60, max-stale", False),
            ({"Expires": [date(-9), date(999)]}, "", False),
            ({"Expires": date(999).replace("GMT", "EST")}, "", False),
        ]:
            self.assertEqual(is_fresh(headers, wish), fresh, (headers, wish))
        self.assertTrue(is_fresh({}, status=308))

    def test_a_lifetime_is_guessed_within_a_run_and_for_some_statuses(self):
        policy = RFC2616Policy(Settings())
        for modified, status, stored, fresh in [
            (-2000, 200, 0, True),
            (-500, 200, 0, False),
            (-2000, 200, -50, False),
            (-2000, 401, 0, False),
        ]:
            cached = Response(URL, status, {"Date": date(-100), "Last-Modified": date(modified)})
            request = Request(URL, meta={"cache_timestamp": time.time() + stored})
            self.assertEqual(policy.is_cached_response_fresh(cached, request), fresh)

    def test_time_in_the_cache_adds_to_the_age_whatever_the_servers_clock(self):
        policy = RFC2616Policy(Settings())
        for headers in {"Date": date(-100), "Age": "150"}, {"Date": date(9999), "Age": "150"}:
            for lifetime, fresh in (200, False), (300, True):
                cached = Response(URL, headers={CC: f"max-age={lifetime}", **headers})
                request = Request(URL, meta={"cache_timestamp": time.time() - 100})
                self.assertEqual(policy.is_cached_response_fresh(cached, request), fresh)

    def test_must_revalidate_forbids_hiding_a_server_error(self):
        cached, error = Response(URL, headers={CC: "must-revalidate"}), Response(URL, 500)
        policy = RFC2616Policy(Settings())
        self.assertFalse(policy.is_cached_response_valid(cached, error, Request(URL)))

    def test_garbled_headers_give_an_answer(self):
        rng, policy = random.Random(1), RFC2616Policy(Settings())
        words = [*date(0).split(), "max-age=", "9" * 400, "-1", ",", '"', "é", "00", "+9999", ":"]
        for _ in range(2000):
            names = rng.sample([CC, "Date", "Expires", "Last-Modified", "Age"], 3)
            headers = {n: rng.choice(["", " "]).join(rng.choices(words, k=6)) for n in names}
            cached = Response(URL, headers=headers)
            self.assertIn(policy.is_cached_response_fresh(cached, Request(URL)), (True, False))


class HeaderTests(SynchronousTestCase):
    def test_directives(self):
        self.assertEqual(
            parse_cachecontrol(b"Public,, max-age = 3"), {b"public": None, b"max-age": b"3"}
        )

    def test_the_three_date_formats_of_http(self):
        for text in (
            b"Sun, 06 Nov 1994 08:49:37 GMT",
            "Sunday, 06-Nov-94 08:49:37 GMT",
            "Sun Nov  6 08:49:37 1994",
        ):
            self.assertEqual(rfc1123_to_epoch(text), 784111777)
        self.assertGreater(rfc1123_to_epoch("Sunday, 06-Nov-72 08:49:37 GMT"), time.time())
        self.assertEqual([rfc1123_to_epoch(text) for text in (None, "", "-1")], [None] * 3)
