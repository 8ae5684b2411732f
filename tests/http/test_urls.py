import random
import re
from urllib.parse import urljoin, urlsplit

from twisted.trial.unittest import SynchronousTestCase
from w3lib.url import canonicalize_url

from crawlkit.http import Request, memo
from crawlkit.http.urls import (
    UrlParts,
    _canonicalize_fully,
    canonical_url,
    is_safe_web_url,
    join_url,
    mask_url,
    safe_url,
    split_url,
)
from tests.support import pages, require_module, run_python

ODD_HOSTS = (
    *("A.com", "a_b.c", "a..b", "a.", "-a.b", "a.1", "0x7f.1", "a.0x1", "010.0.0.1", "1.2.3"),
    *("1.2.3.256", "[::1]", "[0::1]:8", "bü.de", "xn--a.de", "xn--b-eha.de", "u:p@a", "", "a%41"),
    *("a:", "a:0", "a:080", "a:65535", "a:65536", "a:x", "a?", "a#", "a\\b", "a" * 70),
)
PLAIN = ("a", "b", "Z9", "a-b", "x.html", "/", "/", "/")
ODD = (
    *"!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~ \t\n\0\x7fé",
    "..",
    "../",
    "./",
    "%2e",
    "%2F",
    "%41",
    "//",
)


def random_text(rng, most):
    pieces = range(rng.randrange(most))
    return "".join(rng.choice(ODD if rng.random() < 0.15 else PLAIN) for _ in pieces)


def random_tail(rng):
    tail = random_text(rng, 6)
    if rng.random() < 0.5:
        words = ("a", "a-", "a.b", "ab", "A", "1", "~", "", random_text(rng, 3))
        pairs = (f"{rng.choice(words)}={rng.choice(words)}" for _ in range(rng.randrange(4)))
        tail += "?" + "&".join(pairs)
    return f"{tail}#{random_text(rng, 3)}" if rng.random() < 0.3 else tail


def random_url(rng):
    scheme = rng.choice(("http", "https") * 8 + ("HTTP", "ftp", "file", "x"))
    host = rng.choice(ODD_HOSTS if rng.random() < 0.25 else ("a.com", "b:80", "127.0.0.1:8000"))
    return f"{scheme}://{host}{'/' if rng.random() < 0.9 else ''}{random_tail(rng)}"


def random_reference(rng):
    if rng.random() < 0.2:
        return random_url(rng)
    starts = ("", "", "", "/", "/", "./", "../", "../../../", "//", "http:", "mailto:", "http")
    return rng.choice(starts) + random_tail(rng)


def outcome(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except ValueError:
        return ValueError


def less_defaults(url):
    """Less what crawlkit spells otherwise: a default port, an empty fragment, and |."""
    url = url.replace("|", "%7C")
    return re.sub(r"^(http://[^/]*):80(?=/)|^(https://[^/]*):443(?=/)|^([^#]*)#$", r"\1\2\3", url)


class SameAsTheLibraryTests(SynchronousTestCase):
    """Each fast path gives what a library gives. ada is a second reading of the URL standard."""

    rounds = 10_000

    def urls(self, seed):
        rng = random.Random(seed)
        return [random_url(rng) for _ in range(self.rounds)]

    def web_urls(self, seed):
        valid = filter(require_module("ada_url").check_url, self.urls(seed))
        return [url for url in valid if url.startswith("http") and "xn--a" not in url]

    def test_safe_url(self):
        ada_url, urls = require_module("ada_url"), self.web_urls(1)
        self.assertGreater(sum(map(is_safe_web_url, urls)), self.rounds / 5)
        for url in urls:
            escaped = safe_url(url)
            self.assertEqual(less_defaults(escaped), less_defaults(ada_url.normalize_url(url)), url)
            self.assertEqual(safe_url(escaped), escaped)

    def test_canonical_url(self):
        for url in self.urls(2):
            for keep in (False, True):
                expected = outcome(canonicalize_url, url, keep_fragments=keep)
                self.assertEqual(outcome(canonical_url, url, keep), expected, url)

    def test_canonical_url_with_escapes_and_delimiters(self):
        rng = random.Random(7)
        common = [*"ab0-._~!$&()*+,=:@/", "%20", "%C3%A9", "%FF", "..", "//"]
        rare = [*";'?[]|%#", "%c3", "%41", "%2F", "%7E", "%zz", "%00"]
        in_query = [*"&&&===", "%26", "%3D", "%2B", "%25", *rare]
        for _ in range(5000):
            path = "".join(rng.choices(common * 8 + rare[:-2], k=rng.randrange(6)))
            query = "".join(rng.choices(common + in_query, k=rng.randrange(10)))
            url = f"http://a.com/{path}{rng.choice(['?', '?', '#'])}{query}"
            for keep in (False, True):
                self.assertEqual(canonical_url(url, keep), _canonicalize_fully(url, keep), url)

    def test_escaping_leaves_the_canonical_form_as_it_was(self):
        for url in self.web_urls(6):
            if re.fullmatch(r"https?://(a\.com|b:80)/[^\\\0- ]*", url) and not re.search(
                "/%2e|/\\.", url
            ):
                self.assertEqual(canonical_url(safe_url(url)), canonicalize_url(url), url)

    def test_join_url(self):
        ada_url, rng = require_module("ada_url"), random.Random(3)
        for base in map(safe_url, self.web_urls(4)):
            for reference in (random_reference(rng), pages.link(rng)):
                expected = outcome(ada_url.join_url, base, reference)
                if expected is not ValueError and re.match("https?:(?!.*xn--a)", expected):
                    found = safe_url(join_url(base, reference))
                    self.assertEqual(
                        less_defaults(found), less_defaults(expected), (base, reference)
                    )

    def test_split_url(self):
        def plainly(url):
            parts = urlsplit(url)
            port = {"http": 80, "https": 443, "ftp": 21}.get(parts.scheme, 0)
            path = parts.path or ("/" if parts.netloc else "")
            return (
                parts.scheme,
                parts.hostname or "",
                port if parts.port is None else parts.port,
                f"{path}?{parts.query}" if "?" in url.partition("#")[0] else path,
            )

        def quickly(url):
            parts = split_url(url)
            return parts.scheme, parts.host, parts.port, parts.target

        for url in self.urls(5):
            self.assertEqual(outcome(quickly, url), outcome(plainly, url), url)


class UrlTests(SynchronousTestCase):
    def test_parts(self):
        self.assertEqual(
            split_url("https://ann:pw@[::1]:8443/a?b#c"),
            UrlParts("https", "::1", 8443, "[::1]:8443", "https://[::1]:8443", "/a?b"),
        )

    def test_origin_ignores_case_and_default_port(self):
        self.assertEqual(split_url("http://A.example:80").origin, "http://a.example")

    def test_the_query_is_in_the_encoding_of_the_page(self):
        for encoding, query in (
            ("cp1252", "%80%26%239312%3B"),
            ("gbk", "%80%A2%D9"),
            ("euc_jp", "%26%238364%3B%AD%A1"),
            ("utf-16-le", "%E2%82%AC%E2%91%A0"),
        ):
            self.assertEqual(
                safe_url("http://a/é?€①#é", encoding), f"http://a/%C3%A9?{query}#%C3%A9"
            )

    def test_what_is_sent(self):
        for url, target in (
            ("http://a/list?brand[]=7&f={1|2}", "/list?brand[]=7&f={1|2}"),
            ("http://a/list?", "/list?"),
            ("http://a\\b//c/%2e%2E/[d] e", "/b//[d]%20e"),
        ):
            self.assertEqual(Request(url).url_parts.target, target)

    def test_hosts(self):
        self.assertEqual(safe_url("HTTPS://Faß.test:443"), "https://xn--fa-hia.test:443/")

    def test_what_has_no_host_is_not_given_one(self):
        for url in ("http://://b/", "http:/:/b/", "http://a:80\0/"):
            self.assertRaises(ValueError, Request, url)

    def test_links_lead_where_they_do_in_a_browser(self):
        for reference, expected in (
            ("c", "http://a/b//c"),
            ("\\c\\d?e\\", "http://a/c/d?e\\"),
            ("\\\\c\\d", "http://c/d"),
            ("https:////c/d", "https://c/d"),
            ("%2e%2e/c", "http://a/b/c"),
            ("./c:/d|/../../e", "http://a/b//e"),
            ("?", "http://a/b//page?"),
            ("", "http://a/b//page?q"),
            ("http:", "http://a/b//page?q"),
            (" c\n #", "http://a/b//c #"),
        ):
            self.assertEqual(join_url("http://a/b//page?q#f", reference), expected)

    def test_joining_keeps_the_spelling_that_spiders_know(self):
        for base in ("http://a/b/c", "s3://a/b/c", "file:///a/b"):
            for reference in ("thé vert?q=é", "//c", "#", None, "javascript:go('\\a')", "http://"):
                # From Python 3.14, urljoin keeps an empty fragment.
                ours, theirs = (f(base, reference).removesuffix("#") for f in (join_url, urljoin))
                self.assertEqual(ours, theirs)

    def test_an_escaped_delimiter_is_another_page(self):
        for mark in "+,=&:@$;/#%":
            escape = f"%{ord(mark):02X}"
            found = canonical_url(f"http://a/%7e{escape.lower()}z?b=%2c&a={escape}")
            self.assertEqual(found, f"http://a/~{escape}z?a={escape}&b=%2C")

    def test_a_stray_percent_sign_before_an_escaped_delimiter(self):
        self.assertEqual(canonical_url("http://a/%4%2B%%2B"), "http://a/%4%2B%%2B")

    def test_other_escapes_are_not(self):
        self.assertEqual(
            canonical_url("http://a/%28%41%29?b%5B%5D"), canonical_url("http://a/(A)?b[]")
        )

    def test_passwords_are_masked(self):
        for password in ("pw", "p@w", "p:w", "p/w", "p#w", "p?w", "123"):
            self.assertEqual(mask_url(f"http://ann:{password}@a/b"), "http://ann:***@a/b")
        self.assertEqual(mask_url("ann:pw@proxy:8080"), "ann:***@proxy:8080")

    def test_other_at_signs_are_not_masked(self):
        for url in (
            *("http://ann@a/", "http://a/@ann", "http://a:80/@ann", "http://[::1]/@ann"),
            *("http://a/x:y@z", "http://a?to=b:c@d", "data:,a@b", "mailto:a@b"),
        ):
            self.assertEqual(mask_url(url), url)

    def test_clean_urls_need_no_heavy_import(self):
        code = """
            import sys
            from crawlkit.http import HtmlResponse
            from crawlkit.utils.request import fingerprint
            fingerprint(HtmlResponse("http://a/b/", body=b"<p>").follow("../c?y=1&x=2"))
            print({"ada_url", "w3lib.url", "lxml", "treq", "itemadapter"} & set(sys.modules))
        """
        self.assertEqual(run_python(code).stdout, "set()\n")


class MemoTests(SynchronousTestCase):
    def setUp(self):
        self.calls = []
        self.upper = memo.memoize(lambda text: self.calls.append(text) or text.upper())

    def test_computes_once(self):
        self.assertEqual([self.upper("a"), self.upper("a")], ["A", "A"])
        self.assertEqual(self.calls, ["a"])

    def test_long_keys_are_not_kept(self):
        key = "a" * (memo.MAX_KEY_LENGTH + 1)
        self.upper(key)
        self.upper(key)
        self.assertEqual(self.calls, [key, key])

    def test_entries_are_bounded(self):
        self.patch(memo, "MAX_ENTRIES", 2)
        for key in "abca":
            self.upper(key)
        self.assertEqual(self.calls, list("abca"))
