import random
import sys

from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider
from crawlkit.exceptions import SetupError
from crawlkit.spidermiddlewares.referer import RefererMiddleware, ReferrerPolicy, UnsafeUrlPolicy
from crawlkit.testing import Page, run_crawl
from crawlkit.utils.url import strip_url
from tests.spidermiddlewares.support import build, output, page

SOURCE = "https://me:secret@a.test:443/x?q=1#top"
URL, ORIGIN = b"https://a.test/x?q=1", b"https://a.test/"
TARGETS = "https://a.test/y", "https://b.test/", "http://a.test/y"
REVEALED = {
    "scrapy-default": [URL, b"https://a.test/x", None],
    "no-referrer": [None, None, None],
    "no-referrer-when-downgrade": [URL, URL, None],
    "same-origin": [URL, None, None],
    "origin": [ORIGIN, ORIGIN, ORIGIN],
    "strict-origin": [ORIGIN, ORIGIN, None],
    "origin-when-cross-origin": [URL, ORIGIN, ORIGIN],
    "strict-origin-when-cross-origin": [URL, ORIGIN, None],
    "unsafe-url": [URL, URL, URL],
}


class Echo(ReferrerPolicy):
    def referrer(self, response_url, request_url):
        return request_url


def referrers(settings=None, source=SOURCE, declared=None, meta=None, targets=TARGETS):
    response = page(source, headers=declared and {"Referrer-Policy": declared})
    links = [Request(url, meta=meta) for url in targets]
    links = output(build(RefererMiddleware, settings), response, *links)
    return [link.headers.get("Referer") for link in links]


class PolicyTests(SynchronousTestCase):
    def test_each_policy_by_setting_header_and_meta(self):
        for name, expected in REVEALED.items():
            self.assertEqual(referrers({"REFERRER_POLICY": name}), expected, name)
            self.assertEqual(referrers({"REFERRER_POLICY": Echo}, declared=name), expected, name)
            chosen = {"referrer_policy": name}
            self.assertEqual(referrers(declared="origin", meta=chosen), expected, name)

    def test_the_response_may_be_passed_by_either_name(self):
        policy, request = build(RefererMiddleware).policy, Request(SOURCE)
        response = page(SOURCE, headers={"Referrer-Policy": "unsafe-url"})
        for name in ("response", "resp_or_url"):
            self.assertIsInstance(policy(request=request, **{name: response}), UnsafeUrlPolicy)
        self.assertIn("'response'", str(self.assertRaises(TypeError, policy, request=request)))

    def test_by_default_a_query_stays_within_its_origin(self):
        targets = "http://a.test:81/", "https://a.test/", "http://www.a.test/", "http://a.test/"
        for declared in None, [""]:
            self.assertEqual(
                referrers(source="http://a.test/x?key=1", declared=declared, targets=targets),
                [b"http://a.test/x"] * 3 + [b"http://a.test/x?key=1"],
            )

    def test_a_redirect_to_another_origin_loses_the_query(self):
        class Follower(Spider):
            name, start_urls = "follower", ["http://a.test/x?key=1"]

            def parse(self, response):
                return response.follow_all(css="a")

        site = {
            "http://a.test/x?key=1": '<a href="/out">out</a>',
            "http://a.test/out": Page(status=302, headers={"Location": "http://b.test/"}),
            "http://b.test/": "away",
        }
        self.assertEqual(
            run_crawl(Follower, site).requests[2].headers["Referer"], b"http://a.test/x"
        )

    def test_a_header_counts_by_its_last_known_name(self):
        for header in "unsafe-url, Same-Origin ,novel", ["origin", "same-origin"], "same-origin,":
            self.assertEqual(referrers(declared=header), REVEALED["same-origin"], header)

    def test_a_header_imports_nothing(self):
        self.assertEqual(referrers(declared="this.s"), REVEALED["scrapy-default"])
        self.assertNotIn("this", sys.modules)
        self.assertIn("this.s", self.flushWarnings()[0]["message"])

    def test_a_custom_policy_is_asked_about_every_link(self):
        targets = "https://b.test/1", "https://b.test/2"
        expected = [url.encode() for url in targets]
        by_path = {"referrer_policy": f"{__name__}.Echo"}
        self.assertEqual(referrers(meta=by_path, targets=targets), expected)
        named = {"REFERRER_POLICIES": {"Echo": Echo}}
        self.assertEqual(referrers(named, declared="echo", targets=targets), expected)

    def test_an_unknown_policy_in_the_settings_stops_the_start(self):
        error = self.assertRaises(SetupError, referrers, {"REFERRER_POLICY": "orgin"})
        self.assertIn("REFERRER_POLICY", str(error))

    def test_local_pages_are_not_named(self):
        for source in "file:///home/me/list.html", "s3://bucket/key", "data:,text":
            self.assertEqual(referrers(source=source), [None] * 3)

    def test_a_very_long_url_is_cut_to_its_origin(self):
        self.assertEqual(referrers(source=f"https://a.test/{'x' * 5000}")[0], ORIGIN)

    def test_a_referer_set_by_hand_is_kept(self):
        link = Request("http://b.test/", headers={"Referer": "mine"})
        middleware = build(RefererMiddleware)
        output(middleware, page(), link)
        middleware.follow_redirect(link, page())
        self.assertEqual(link.headers["Referer"], b"mine")

    def test_changing_the_header_of_one_link_leaves_the_next_alone(self):
        links = Request("http://b.test/1"), Request("http://b.test/2")
        output(build(RefererMiddleware), page(), *links)
        links[0].headers.getlist("Referer").clear()
        self.assertEqual(links[1].headers["Referer"], b"http://a.test/")

    def test_shared_answers_equal_asking_the_policy_each_time(self):
        choose = random.Random(1).choice

        def url():
            host = choose(["a.test", "A.test", "b.test", "u:p@a.test", "[::1]"])
            port, rest = choose(["", ":80", ":443", ":81"]), choose(["", "/", "/x?y", "/x#z", "?q"])
            return f"{choose(['http', 'https'])}://{host}{port}{rest}"

        middleware = build(RefererMiddleware)
        for _ in range(200):
            response = page(url(), headers={"Referrer-Policy": choose(list(REVEALED))})
            self.assertEqual(UnsafeUrlPolicy().strip_url(response.url), strip_url(response.url))
            metas = None, None, {"referrer_policy": choose(list(REVEALED))}
            links = [Request(url(), meta=choose(metas)) for _ in range(10)]
            for link in output(middleware, response, *links):
                expected = middleware.policy(response, link).referrer(response.url, link.url)
                self.assertEqual(link.headers.get("Referer"), expected and expected.encode())


class Follower(Spider):
    name = "follower"
    start_urls = ["https://a.test/page"]

    def parse(self, response):
        yield from response.follow_all(css="a", meta=response.meta)


class RedirectTests(SynchronousTestCase):
    def last_referer(self, target, page_headers=(), redirect_headers=(), body=""):
        site = {
            "https://a.test/page": Page('<a href="/hop">', headers=dict(page_headers)),
            "https://a.test/hop": Page("", 302, {"Location": target, **dict(redirect_headers)}),
            target: body,
        }
        return run_crawl(Follower, site).requests[-1].headers.get("Referer")

    def test_the_page_stays_the_referrer(self):
        self.assertEqual(self.last_referer("https://b.test/"), b"https://a.test/page")

    def test_a_redirect_out_of_tls_reveals_nothing(self):
        self.assertIsNone(self.last_referer("http://b.test/"))

    def test_the_policy_of_the_page_or_of_the_redirect_holds(self):
        policy = {"Referrer-Policy": "same-origin"}
        self.assertIsNone(self.last_referer("https://b.test/", page_headers=policy))
        self.assertIsNone(self.last_referer("https://b.test/", redirect_headers=policy))

    def test_a_copied_meta_does_not_take_a_policy_to_the_next_page(self):
        policy = {"Referrer-Policy": "no-referrer"}
        found = self.last_referer("https://b.test/", policy, body='<a href="/next">')
        self.assertEqual(found, b"https://b.test/")
