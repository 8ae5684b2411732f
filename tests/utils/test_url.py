from pathlib import Path
from types import SimpleNamespace

import w3lib.url
from twisted.trial.unittest import SynchronousTestCase

from crawlkit.http import Request
from crawlkit.utils import url as urls
from crawlkit.utils.httpobj import urlparse_cached


class UrlTests(SynchronousTestCase):
    def test_domains(self):
        for url in ("http://tea.example/", "http://Shop.Tea.example:81/", b"http://u@tea.example"):
            self.assertTrue(urls.url_is_from_any_domain(url, ["TEA.example"]), url)
        for url in ("http://icedtea.example/", "http://tea.example@a/", "mailto:a@tea.example"):
            self.assertFalse(urls.url_is_from_any_domain(url, ["tea.example"]), url)

    def test_a_domain_with_a_port(self):
        self.assertTrue(urls.url_is_from_any_domain("http://a:81/", ["a:81"]))
        self.assertFalse(urls.url_is_from_any_domain("http://a:82/", ["a:81"]))

    def test_a_spiders_domains(self):
        spider = SimpleNamespace(name="a", allowed_domains={"b"})
        found = [urls.url_is_from_spider(f"http://{host}/", spider) for host in "abc"]
        self.assertEqual(found, [True, True, False])

    def test_extensions(self):
        self.assertTrue(urls.url_has_any_extension("http://a/b.TAR.gz?c", {".tar.gz"}))
        self.assertFalse(urls.url_has_any_extension("http://a/b?c.gz", {".gz"}))

    def test_guess_scheme(self):
        for typed, url in (
            ("tea.example/a", "http://tea.example/a"),
            ("localhost:8000", "http://localhost:8000"),
            ("//tea.example", "http://tea.example"),
            ("https://a", "https://a"),
            ("./a b.html", (Path.cwd() / "a b.html").as_uri()),
        ):
            self.assertEqual(urls.guess_scheme(typed), url)

    def test_strip_url(self):
        url = "https://ann:pw@a:443/b?c#d"
        self.assertEqual(urls.strip_url(url), "https://a/b?c")
        self.assertEqual(urls.strip_url(url, origin_only=True), "https://a/")
        self.assertEqual(urls.strip_url(url, False, False, False, False), url)
        self.assertEqual(urls.strip_url("http://a:443/"), "http://a:443/")

    def test_escape_ajax(self):
        self.assertEqual(urls.escape_ajax("http://a/?b=1#!c"), "http://a/?b=1&_escaped_fragment_=c")
        self.assertEqual(urls.escape_ajax("http://a/#c"), "http://a/#c")

    def test_w3libs_names(self):
        self.assertIs(urls.canonicalize_url, w3lib.url.canonicalize_url)
        self.assertFalse(hasattr(urls, "no_such_function"))

    def test_urlparse_cached(self):
        request = Request("http://a/b")
        self.assertIs(urlparse_cached(request), urlparse_cached(request))
        request._set_url("http://a/c")
        self.assertEqual(urlparse_cached(request).path, "/c")
