import http.cookiejar
import pickle
import random
import time

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.http import Request, Response
from crawlkit.http.cookies import CookieJar, WrappedRequest, WrappedResponse, make_cookie
from crawlkit.http.cookies.jar import MAX_COOKIES_PER_DOMAIN
from crawlkit.http.cookies.parsing import parse_set_cookie


def receive(jar, url, *lines):
    jar.extract_cookies(Response(url, headers={"Set-Cookie": lines}), Request(url))
    return jar


def header(jar, url):
    request = Request(url)
    jar.add_cookie_header(request)
    return request.headers.get("Cookie")


def comes_back(line, source="http://www.a.com/dir/page", target=None):
    return header(receive(CookieJar(), source, line), target or source)


class CookieJarTests(SynchronousTestCase):
    def test_untidy_cookies_come_back_as_a_browser_sends_them(self):
        for line, expected in {
            b" a = b c ;; HttpOnly": b"a=b c",
            b'a="b"; Version=1; Path="/"': b'a="b"',
            b"a=\xff\xa0": b"a=\xff\xa0",
            b"a=b=c; Max-Age=soon; Expires=never; Path=x; Domain=": b"a=b=c",
            b"a=b; Max-Age=" + b"9" * 5000: b"a=b",
            b"a=b; Expires=Fri, 01 Jan 99999999999 00:00:00 GMT": b"a=b",
            b"word": b"word",
            b"=": None,
        }.items():
            self.assertEqual(comes_back(line), expected)

    def test_a_domain_that_can_reach_no_other_host_is_as_none(self):
        for host in ("127.0.0.1", "localhost", "github.io"):
            url = f"http://{host}/"
            jar = receive(CookieJar(), url, f"a=old; Domain={host}", "a=new")
            self.assertEqual(header(jar, url), b"a=new")
            self.assertIsNone(header(receive(jar, url, f"a=; Max-Age=0; Domain=.{host}"), url))

    def test_expiry(self):
        for past in (
            "Max-Age=0",
            "max-age=-1; Expires=Fri, 01 Jan 2999 00:00:00 GMT",
            "Expires=Thu, 01 Jan 1970 00:00:00 GMT",
            "expires=Thu, 01-Jan-1970 00:00:01 GMT",
            "Expires=Thursday, 01-Jan-70 00:00:01 GMT",
            "Expires=Thu Jan  1 00:00:01 1970",
            "Expires=Mon, 01 Jan 0001 00:00:00 GMT",
        ):
            jar = receive(CookieJar(), "http://a.com/", "a=1", f"a=2; {past}")
            self.assertEqual((len(jar), jar._cookies), (0, {}), past)
        self.assertEqual(
            comes_back("a=1; Max-Age=9; Expires=Thu, 01 Jan 1970 00:00:00 GMT"), b"a=1"
        )

    def test_a_cookie_that_expires_in_the_jar_is_not_sent_and_is_swept(self):
        jar = receive(CookieJar(check_expired_frequency=2), "http://a.com/", "a=1; Max-Age=9")
        next(iter(jar)).expires -= 10
        self.assertEqual((header(jar, "http://a.com/"), len(jar)), (None, 1))
        self.assertEqual((header(jar, "http://b.com/"), len(jar)), (None, 0))

    def test_no_cookie_spans_a_public_suffix(self):
        for suffix in ("com", "co.uk", "github.io", "xn--55qx5d.cn"):
            line = f"a=1; Domain={suffix}"
            self.assertIsNone(comes_back(line, f"http://x.{suffix}/"), suffix)
            self.assertIsNone(comes_back(line, f"http://{suffix}/", f"http://x.{suffix}/"), suffix)
            self.assertEqual(comes_back(line, f"http://{suffix}/"), b"a=1")

    def test_local_names_and_addresses(self):
        for host in ("localhost", "my_host", "127.0.0.1", "[::1]"):
            self.assertEqual(comes_back("a=1", f"http://{host}:81/", f"http://{host}/"), b"a=1")
        self.assertEqual(comes_back("a=1; Domain=localhost", "http://localhost/"), b"a=1")
        self.assertIsNone(comes_back("a=1; Domain=0.0.1", "http://127.0.0.1/"))

    def test_a_site_can_neither_set_nor_delete_the_cookies_of_another(self):
        jar = receive(CookieJar(), "http://a.com/", "a=1; Domain=a.com")
        receive(jar, "http://b.com/", "a=; Domain=a.com; Max-Age=0", "b=2; Domain=a.com")
        self.assertEqual(header(jar, "http://a.com/"), b"a=1")

    def test_a_domain_holds_a_limited_number(self):
        lines = [f"c{number}=1" for number in range(MAX_COOKIES_PER_DOMAIN + 2)]
        for first in (0, 5):
            jar = receive(CookieJar(), "http://a.com/", *lines[:first])
            receive(jar, "http://a.com/", *lines[first:])
            self.assertEqual([f"{cookie.name}=1" for cookie in jar], lines[2:])

    def test_setting_and_clearing_by_hand(self):
        jar = CookieJar()
        for name, domain, expires in [
            ("a", "a.com", None),
            ("b", "a.com", 2**40),
            ("c", "c.com", 2**40),
        ]:
            jar.set_cookie(make_cookie(name, "1", domain, expires=expires))
        jar.clear_session_cookies()
        jar.clear("c.com")
        self.assertEqual(header(jar, "http://a.com/x"), b"b=1")
        self.assertRaises(KeyError, jar.clear, "c.com")
        jar.clear()
        self.assertEqual(len(jar), 0)

    def test_a_policy_narrows_what_is_kept_and_sent(self):
        jar = CookieJar(http.cookiejar.DefaultCookiePolicy(blocked_domains=["a.com"]))
        for host in ("a.com", "b.com", "c.com"):
            receive(jar, f"http://{host}/", "n=1")
        jar.set_policy(http.cookiejar.DefaultCookiePolicy(blocked_domains=["b.com"]))
        found = [header(jar, f"http://{host}/") for host in ("a.com", "b.com", "c.com")]
        self.assertEqual(found, [None, None, b"n=1"])

    def test_tidy_cookies_are_treated_as_the_standard_library_treats_them(self):
        chance = random.Random(7)
        hosts = ["a.com", "www.a.com", "x.www.a.com", "ba.com", "b.org"]
        paths = ["/", "/p", "/p/", "/p/q", "/pq"]
        policy = http.cookiejar.DefaultCookiePolicy
        host_only = policy(strict_ns_domain=policy.DomainStrictNonDomain)

        def url():
            return f"http{chance.choice(['', 's'])}://{chance.choice(hosts)}{chance.choice(paths)}"

        for _ in range(30):
            ours, standard = CookieJar(), http.cookiejar.CookieJar(host_only)
            for value in range(25):
                options = [f"Domain={chance.choice(hosts)}", f"Path={chance.choice(paths)}"]
                chosen = chance.sample([*options, "Secure", "Max-Age=99"], chance.randint(0, 4))
                line = "; ".join([f"{chance.choice('abc')}={value}", *chosen])
                source, target = url(), Request(url())
                receive(ours, source, line)
                response = WrappedResponse(Response(source, headers={"Set-Cookie": line}))
                standard.extract_cookies(response, WrappedRequest(Request(source)))
                standard.add_cookie_header(WrappedRequest(target))
                found = header(ours, target.url), target.headers.get("Cookie")
                self.assertEqual(*(sorted((each or b"").split(b"; ")) for each in found))

    def test_arbitrary_bytes_give_a_header_of_one_line_or_none(self):
        chance = random.Random(3)
        pieces = [
            b"=",
            b";",
            b" ",
            b"\r\n",
            b"\xff",
            b"a",
            b"Expires=",
            b"Domain=",
            b"1",
            b"-",
            b":",
            b"Jan",
            b".",
        ]
        for _ in range(2000):
            found = comes_back(b"".join(chance.choices(pieces, k=chance.randint(0, 16))))
            self.assertLessEqual(len((found or b"").splitlines()), 1)


class StandardTests(SynchronousTestCase):
    """By the sections of RFC 6265."""

    def expiry(self, attributes):
        return parse_set_cookie(f"a=1; {attributes}".encode(), "a.com", "/").expires

    def test_dates_are_read_token_by_token(self):
        for text in (
            "Sun, 06 Nov 1994 08:49:37 GMT",
            "Sun, 06-Nov-94 08:49:37 +0500",
            "1994 november 6th 8:49:37",
            '"08:49:37 06/NOV/1994"',
            "Sun Nov 06 1994 08:49:37 GMT+0100 (Central European Standard Time)",
            "." * 99 + "6 Nov 1994 08:49:37.123Z",
        ):
            self.assertEqual(self.expiry(f"Expires={text}"), 784111777, text)
        self.assertEqual(self.expiry("Expires=1 Jan 70 0:0:0"), 0)
        self.assertEqual(self.expiry("Expires=1 Jan 69 0:0:0"), 3124224000)

    def test_what_is_no_date_leaves_a_session_cookie(self):
        for text in (
            *("31 Feb 2001 00:00:00", "32 Jan 2001 00:00:00", "0 Jan 2001 00:00:00"),
            *("1 Jan 2001 24:00:00", "1 Jan 2001 00:60:00", "1 Jan 2001 00:00:60"),
            *("1 Jan 1600 00:00:00", "1 Jan 2001 00:00", "1 Jan 2001", "1 Jan 2001 00:00:000"),
        ):
            self.assertIsNone(self.expiry(f"Expires={text}"), text)

    def test_max_age_of_any_size(self):
        before = time.time()
        self.assertGreaterEqual(self.expiry("Max-Age=1"), before + 1)
        self.assertGreater(self.expiry(f"Max-Age={'9' * 30}; Expires=1 Jan 70 0:0:0"), before)
        self.assertEqual(self.expiry(f"Max-Age=-{'9' * 30}"), 0)

    def test_an_unreadable_attribute_does_not_cancel_an_earlier_one(self):
        self.assertEqual(self.expiry("Max-Age=0; Max-Age=soon"), 0)
        self.assertEqual(self.expiry("Expires=1 Jan 70 0:0:5; Expires=never"), 5)
        self.assertEqual(
            comes_back("a=1; Domain=a.com; Domain=", target="http://a.com/dir"), b"a=1"
        )

    def test_a_domain_loses_one_leading_dot_and_nothing_else(self):
        for domain in ("..a.com", "a.com.", '"a.com"'):
            self.assertIsNone(comes_back(f"a=1; Domain={domain}"), domain)
        self.assertIsNone(comes_back("a=1; Domain=co.uk.", "http://a.co.uk./"))

    def test_no_cookie_spans_a_domain_with_an_empty_label(self):
        for domain in ("..", "com.."):
            self.assertIsNone(
                comes_back(f"a=1; Domain={domain}", "http://a.com../", "http://b.com../")
            )

    def test_of_equal_paths_the_older_cookie_goes_first(self):
        lines = "a=1; Domain=a.com", "b=1", "c=1; Path=/x", "d=1; Domain=a.com", "a=2; Domain=a.com"
        jar = receive(CookieJar(), "http://www.a.com/", *lines)
        self.assertEqual(header(jar, "http://www.a.com/x"), b"c=1; a=2; b=1; d=1")

    def crowd(self, jar, line):
        """Visit more pages than a domain holds cookies. Each sets one."""
        for n in range(MAX_COOKIES_PER_DOMAIN + 20):
            url = f"http://a.com/item/{n}"
            header(jar, url)
            receive(jar, url, line.format(n=n))
        self.assertEqual(len(jar), MAX_COOKIES_PER_DOMAIN)
        return jar

    def test_eviction_spares_the_cookie_in_use(self):
        jar = self.crowd(receive(CookieJar(), "http://a.com/", "sid=7"), "seen=1; Path=/item/{n}")
        self.assertEqual(header(jar, "http://a.com/item/0"), b"sid=7")
        self.assertEqual(header(jar, "http://a.com/item/199"), b"seen=1; sid=7")

        restored, request = CookieJar(), Request("http://a.com/", headers={"Cookie": "sid=7"})
        restored.update(jar.to_list())
        restored.extract_cookies(Response(request.url, headers={"Set-Cookie": "b=1"}), request)
        self.assertEqual(header(restored, request.url), b"sid=7; b=1")

    def test_of_cookies_used_together_a_login_is_evicted_last(self):
        jar = self.crowd(receive(CookieJar(), "http://a.com/", "sid=7; HttpOnly"), "c{n}=1; Path=/")
        self.assertIn(b"sid=7; c21=1;", header(jar, "http://a.com/"))

    def test_an_expired_cookie_is_evicted_first(self):
        jar = self.crowd(CookieJar(), "c{n}=1; Path=/")
        list(jar)[50].expires = 1
        receive(jar, "http://a.com/", "new=1")
        self.assertEqual(header(jar, "http://a.com/").count(b"=1"), MAX_COOKIES_PER_DOMAIN)

    def test_a_jar_that_was_pickled_without_times_works(self):
        jar = receive(CookieJar(), "http://a.com/", "a=1")
        del jar._created, jar._used, jar._clock
        jar = receive(pickle.loads(pickle.dumps(jar)), "http://a.com/", "b=1", "a=2")
        self.assertEqual(header(jar, "http://a.com/"), b"a=2; b=1")
