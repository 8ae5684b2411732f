import base64
import os
from unittest import mock

from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.downloadermiddlewares.httpproxy import HttpProxyMiddleware
from crawlkit.downloadermiddlewares.redirect import RedirectMiddleware
from crawlkit.exceptions import SetupError
from crawlkit.net.route import parse_proxy
from tests.downloadermiddlewares.support import build, moved, sent


def route(request):
    """The request's proxy, and the credentials that it carries for one."""
    header = request.headers.get("Proxy-Authorization")
    return request.meta.get("proxy"), header and base64.b64decode(header.split()[1])


class ProxyTests(SynchronousTestCase):
    def proxies(self, settings=None, **environment):
        patch = mock.patch.dict(os.environ, environment, clear=True)
        patch.start()
        self.addCleanup(patch.stop)
        return build(HttpProxyMiddleware, settings)

    def through(self, proxy, settings=None):
        return sent(self.proxies(settings), Request("http://a.test/", meta={"proxy": proxy}))

    def test_a_proxy_may_end_in_a_query(self):
        for proxy, wanted in [
            ("http://u:s@p.test:80?noconnect", ("http://p.test:80?noconnect", b"u:s")),
            ("p.test:80/?noconnect", ("http://p.test:80", None)),
            ("http://p.test:80?as=me@b.test", ("http://p.test:80?as=me@b.test", None)),
            ("http://u:1?s@p.test", ("http://p.test", b"u:1?s")),
        ]:
            self.assertEqual(route(self.through(proxy)), wanted)
            self.assertEqual(str(parse_proxy(wanted[0])[0]), "p.test:80")

    def test_s3_has_the_proxy_of_its_service(self):
        for endpoint, proxy in (None, "http://p.test"), ("https://b.test", None):
            settings = {"AWS_ENDPOINT_URL": endpoint}
            middleware = self.proxies(settings, https_proxy="p.test", no_proxy="b.test")
            self.assertEqual(route(sent(middleware, Request("s3://b/c")))[0], proxy)

    def test_all_proxy_serves_ftp(self):
        middleware = self.proxies(all_proxy="all.test", no_proxy="b.test")
        routes = [route(sent(middleware, Request(f"ftp://{name}.test/")))[0] for name in "ab"]
        self.assertEqual(routes, ["http://all.test", None])

    def test_all_proxy_serves_the_web_schemes_that_have_none(self):
        middleware = self.proxies(ALL_PROXY="u:s@all.test", https_proxy="p.test", no_proxy="b.test")
        urls = ["http://a.test/", "https://a.test/", "http://b.test/", "data:,x"]
        self.assertEqual(
            [route(sent(middleware, Request(url))) for url in urls],
            [("http://all.test", b"u:s"), ("http://p.test", None), (None, None), (None, None)],
        )
        self.assertRaises(SetupError, self.proxies, all_proxy="p.test:x")
        self.proxies(all_proxy="p.test:x", http_proxy="p.test", https_proxy="p.test")

    def test_no_proxy_takes_addresses_and_ranges(self):
        listed = "a.test, 192.0.2.1/25,2001:db8::/64,[::1],x/99,[2001:db8:1::1]:81"
        middleware = self.proxies(http_proxy="p.test", NO_PROXY=listed)
        direct = ["192.0.2.127:81", "[2001:db8::7]", "[::1]", "[2001:db8:1::1]:81", "a.test"]
        for host in [*direct, "192.0.2.128", "[2001:db8:1::1]", "192.0.2.1.b.test"]:
            request = sent(middleware, Request(f"http://{host}/"))
            self.assertEqual("proxy" not in request.meta, host in direct, host)

    def test_proxies_as_people_write_them(self):
        for written, expected in {
            "http://p.test:81": ("http://p.test:81", None),
            " p.test:81\n": ("http://p.test:81", None),
            b"HTTPS://p.test/": ("https://p.test", None),
            "u:s@[::1]:81": ("http://[::1]:81", b"u:s"),
            "http://key:@p.test": ("http://p.test", b"key:"),
            "http://u:a%40b@p.test": ("http://p.test", b"u:a@b"),
            "http://u:a@b/c#d@p.test": ("http://p.test", b"u:a@b/c#d"),
            "": (None, None),
        }.items():
            self.assertEqual(route(self.through(written)), expected)

    def test_a_bad_proxy_fails_the_request_without_showing_the_password(self):
        for written in ("http://u:sesame@", "p.test:81:u:sesame", "http://u:sesame茶@p.test"):
            error = self.assertRaises(ValueError, self.through, written)
            self.assertNotIn("sesame", str(error))
            self.assertEqual(type(error).__name__, "InvalidProxyError")

    def test_the_encoding_of_credentials(self):
        self.assertEqual(route(self.through("é:@p.test"))[1], b"\xe9:")
        in_utf_8 = self.through("é:@p.test", {"HTTPPROXY_AUTH_ENCODING": "utf-8"})
        self.assertEqual(route(in_utf_8)[1], b"\xc3\xa9:")

    def test_credentials_stay_while_the_proxy_does(self):
        proxies = self.proxies()
        request = self.through("http://u:s@p.test")
        self.assertEqual(route(sent(proxies, request.copy())), ("http://p.test", b"u:s"))
        for other in ("http://q.test", None):
            changed = request.replace(meta={**request.meta, "proxy": other})
            self.assertEqual(route(sent(proxies, changed)), (other, None))
        self.assertEqual(route(sent(proxies, request.replace(meta={}))), (None, None))

    def test_the_environment_chooses_by_scheme_and_host(self):
        proxies = self.proxies(http_proxy="u:s@p.test:81", no_proxy=".home.test,b.test:82")
        self.assertEqual(
            route(sent(proxies, Request("http://a.test/"))), ("http://p.test:81", b"u:s")
        )
        for url in ("https://a.test/", "http://x.home.test/", "http://b.test:82/", "data:,x"):
            self.assertEqual(route(sent(proxies, Request(url))), (None, None))
        direct = Request("http://a.test/", meta={"proxy": None})
        self.assertEqual(route(sent(proxies, direct)), (None, None))

    def test_the_proxy_is_chosen_again_after_a_redirect(self):
        proxies = self.proxies(http_proxy="u:s@p.test", https_proxy="q.test", no_proxy="home.test")
        first = sent(proxies, Request("http://a.test/"))
        for location, expected in {
            "http://b.test/": ("http://p.test", b"u:s"),
            "https://a.test/": ("http://q.test", None),
            "http://home.test/": (None, None),
        }.items():
            second = sent(proxies, moved(build(RedirectMiddleware), first, location))
            self.assertEqual(route(second), expected)

    def test_a_proxy_put_in_place_of_the_environments_is_kept(self):
        proxies = self.proxies(http_proxy="u:s@p.test")
        request = sent(proxies, Request("http://a.test/"))
        request.meta["proxy"] = "http://q.test"
        self.assertEqual(route(sent(proxies, request)), ("http://q.test", None))

    def test_an_unusable_variable_fails_the_start(self):
        error = self.assertRaises(SetupError, self.proxies, https_proxy="http://u:sesame@")
        self.assertIn("https_proxy", str(error))
        self.assertNotIn("sesame", str(error))
