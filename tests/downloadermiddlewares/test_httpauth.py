from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.downloadermiddlewares.httpauth import HttpAuthMiddleware
from crawlkit.downloadermiddlewares.redirect import RedirectMiddleware
from crawlkit.exceptions import SetupError
from tests.downloadermiddlewares.support import build, moved, sent

LOGIN = {"http_user": "ann", "http_pass": "tea"}
HEADER = b"Basic YW5uOnRlYQ=="


def authorization(auth, url, **options):
    return sent(auth, Request(url, **options)).headers.get("Authorization")


def after_redirect(auth, url, location, **options):
    first = sent(auth, Request(url, **options))
    assert first.headers["Authorization"] == HEADER
    return sent(auth, moved(build(RedirectMiddleware), first, location)).headers.get(
        "Authorization"
    )


class HttpAuthTests(SynchronousTestCase):
    def test_credentials_go_only_to_their_domain(self):
        settings = {"HTTPAUTH_USER": "ann", "HTTPAUTH_PASS": "tea", "HTTPAUTH_DOMAIN": "a.test"}
        for auth in (
            build(HttpAuthMiddleware, settings),
            build(HttpAuthMiddleware, http_auth_domain="A.test", **LOGIN),
        ):
            self.assertEqual(authorization(auth, "http://www.a.test:81/"), HEADER)
            self.assertIsNone(authorization(auth, "http://nota.test/"))

    def test_settings_must_name_a_domain(self):
        error = self.assertRaises(SetupError, build, HttpAuthMiddleware, {"HTTPAUTH_PASS": "tea"})
        self.assertIn("HTTPAUTH_DOMAIN", str(error))
        self.assertNotIn("tea", str(error))

    def test_a_spider_without_a_domain_gets_that_of_its_first_request(self):
        auth = build(HttpAuthMiddleware, **LOGIN)
        self.assertIsNone(authorization(auth, "data:,x"))
        self.assertEqual(authorization(auth, "http://a.test/"), HEADER)
        self.assertIsNone(authorization(auth, "http://b.test/"))

    def test_none_stands_for_every_domain_that_the_spider_asks_for(self):
        auth = build(HttpAuthMiddleware, http_auth_domain=None, **LOGIN)
        self.assertEqual(authorization(auth, "http://b.test/"), HEADER)
        self.assertEqual(after_redirect(auth, "http://a.test/", "https://a.test/"), HEADER)
        self.assertIsNone(after_redirect(auth, "http://a.test/", "http://b.test/"))

    def test_a_header_on_the_request_wins(self):
        auth = build(HttpAuthMiddleware, http_auth_domain="a.test", **LOGIN)
        self.assertEqual(
            authorization(auth, "http://a.test/", headers={"Authorization": "x"}), b"x"
        )

    def test_credentials_in_meta_stay_with_their_origin(self):
        auth = build(HttpAuthMiddleware)
        self.assertEqual(after_redirect(auth, "http://a.test/", "/next", meta=LOGIN), HEADER)
        self.assertIsNone(after_redirect(auth, "http://a.test/", "http://a.test:81/", meta=LOGIN))
        limited = {**LOGIN, "http_auth_domain": "b.test"}
        self.assertIsNone(authorization(auth, "http://a.test/", meta=limited))

    def test_a_redirect_cannot_have_the_password_sent_unencrypted(self):
        auth = build(HttpAuthMiddleware, http_auth_domain="a.test", **LOGIN)
        self.assertEqual(after_redirect(auth, "https://a.test/", "https://www.a.test/"), HEADER)
        self.assertIsNone(after_redirect(auth, "https://a.test/", "http://a.test/"))

    def test_a_password_outside_latin_1_is_sent_as_utf_8(self):
        meta = {"http_user": "ann", "http_pass": "茶"}
        header = authorization(build(HttpAuthMiddleware), "http://a.test/", meta=meta)
        self.assertEqual(header, b"Basic YW5uOuiMtg==")
