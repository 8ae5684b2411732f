import random

import w3lib
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.downloadermiddlewares.redirect import MetaRefreshMiddleware, RedirectMiddleware
from crawlkit.exceptions import IgnoreRequest, UnsafeRequestError
from crawlkit.http import HtmlResponse, JsonRequest, Response
from tests.downloadermiddlewares.support import answer, build, moved, redirect_to, visit

START = "https://a.test/dir/start"
SECRETS = {
    "Authorization": "a",
    "Cookie": "b=c",
    "X-Api-Key": "d",
    "X-CSRFToken": "e",
    "Private-Token": "f",
    "X-Session-Id": "g",
}


class RedirectTests(SynchronousTestCase):
    def setUp(self):
        self.redirect = build(RedirectMiddleware)
        self.refresh = build(MetaRefreshMiddleware)

    def follow(self, location, status=302, url=START, **options):
        return moved(self.redirect, Request(url, **options), location, status)

    def test_locations_as_servers_write_them(self):
        for location, expected in {
            b"next": "https://a.test/dir/next",
            b" ../two words ": "https://a.test/two%20words",
            b"//b.test/x": "https://b.test/x",
            b"///b.test/x": "https://b.test/x",
            b"HTTP://B.test/x": "http://b.test/x",
            b"/caf\xe9?q=\xe9": "https://a.test/caf%E9?q=%E9",
            "/café".encode(): "https://a.test/caf%C3%A9",
            "//bücher.test/".encode(): "https://xn--bcher-kva.test/",
            b"//[::1]:81/": "https://[::1]:81/",
            b"\\new\\pa\tge": "https://a.test/new/page",
            "\\\\bücher.test\\x".encode(): "https://xn--bcher-kva.test/x",
            b"/a//b?c[]=1": "https://a.test/a//b?c[]=1",
            b"?": "https://a.test/dir/start?",
            b"?page=2": "https://a.test/dir/start?page=2",
        }.items():
            self.assertEqual(self.follow(location).url, expected)

    def test_what_is_no_web_address_is_not_followed(self):
        for location in ("file:///etc/hosts", "data:,x", "ftp://a.test/", "http://[", "//a:b/"):
            self.assertIsInstance(self.follow(location), Response, location)
        self.assertIsInstance(answer(self.redirect, Request(START), 302), Response)

    def test_any_location_gives_a_web_request_or_the_response(self):
        chance = random.Random(2)
        pieces = b"http: https: file: / // \\ [ ] : @ # ? % %zz . .. a xn-- 99999 \xff \0".split()
        for _ in range(2000):
            location = b"".join(chance.choices([*pieces, b" ", b"\r\n"], k=chance.randint(0, 7)))
            tag = b'<meta http-equiv="refresh" content="0;url=%s">' % location
            refreshed = answer(self.refresh, Request(START), body=tag, cls=HtmlResponse)
            for outcome in (self.follow(location), refreshed):
                self.assertRegex(outcome.url, r"\Ahttps?://[!-~]+\Z", location)

    def test_the_fragment_is_inherited_unless_the_location_has_one(self):
        self.assertEqual(self.follow("/x", url=f"{START}#f").url, "https://a.test/x#f")
        self.assertEqual(self.follow("/x#g", url=f"{START}#f").url, "https://a.test/x#g")

    def test_when_the_method_becomes_get(self):
        to_get = {(301, "POST"), (302, "POST"), (303, "POST"), (303, "PUT")}
        for status in (301, 302, 303, 307, 308):
            for method in ("POST", "PUT", "HEAD"):
                new = moved(self.redirect, JsonRequest(START, method=method, data=[]), "/", status)
                kept = (status, method) not in to_get
                self.assertEqual(
                    (new.method, new.body, "Content-Type" in new.headers),
                    (method, b"[]", True) if kept else ("GET", b"", False),
                )

    def test_the_spider_may_handle_redirects_itself(self):
        for meta in (
            {"dont_redirect": 1},
            {"handle_httpstatus_all": 1},
            {"handle_httpstatus_list": [302]},
        ):
            self.assertIsInstance(self.follow("/x", meta=meta), Response)
        self.redirect = build(RedirectMiddleware, handle_httpstatus_list=[301])
        self.assertIsInstance(self.follow("/x", 301), Response)
        self.assertIsInstance(self.follow("/x", 302), Request)

    def test_hops_are_recorded_and_limited(self):
        self.redirect = build(RedirectMiddleware, {"REDIRECT_MAX_TIMES": 2})
        first = self.follow("/1", 301)
        second = moved(self.redirect, first, "/2")
        self.assertEqual(second.meta["redirect_urls"], [START, first.url])
        self.assertEqual(second.meta["redirect_reasons"], [301, 302])
        self.assertEqual((first.meta["redirect_urls"], second.priority), ([START], 4))
        error = self.assertRaises(IgnoreRequest, moved, self.redirect, second, "/3")
        self.assertIn("REDIRECT_MAX_TIMES", str(error))

    def test_credentials_stay_with_their_origin(self):
        headers = {**SECRETS, "Accept": "x"}
        for location, kept in {
            "https://a.test:443/": set(headers),
            "https://a.test:444/": {"Accept", "Cookie"},
            "http://a.test/": {"Accept"},
            "https://www.a.test/": {"Accept"},
        }.items():
            new = self.follow(location, headers=headers, cookies={"h": "i"})
            self.assertEqual({name for name in headers if name in new.headers}, kept, location)
            self.assertFalse(new.cookies)

    def test_an_empty_list_drops_only_what_scrapy_drops(self):
        self.redirect = build(RedirectMiddleware, {"REDIRECT_CREDENTIAL_HEADERS": []})
        headers = self.follow("https://b.test/", headers=SECRETS).headers
        self.assertEqual([n for n in SECRETS if n not in headers], ["Authorization", "Cookie"])

    def test_a_body_does_not_go_to_another_origin(self):
        post = {"method": "POST", "body": "password=sesame"}
        error = self.assertRaises(UnsafeRequestError, self.follow, "//b.test/", 307, **post)
        self.assertIn("REDIRECT_CROSS_ORIGIN_BODY", str(error))
        self.assertEqual(self.follow("//b.test/", 302, **post).body, b"")
        self.assertTrue(self.follow("https://a.test/", 308, "http://a.test/", **post).body)
        self.redirect = build(RedirectMiddleware, {"REDIRECT_CROSS_ORIGIN_BODY": True})
        self.assertTrue(self.follow("//b.test/", 307, **post).body)

    def test_another_host_gets_its_own_name_and_slot(self):
        new = self.follow("//b.test/", headers={"Host": "a.test"}, meta={"download_slot": "a.test"})
        self.assertEqual((new.headers.get("Host"), new.meta.get("download_slot")), (None, None))
        named = self.follow("//b.test/", meta={"download_slot": "mine"})
        self.assertEqual(named.meta["download_slot"], "mine")

    def test_a_page_behind_a_local_proxy_counts_as_public(self):
        request = Request(START, meta={"proxy": "http://127.0.0.1:81"})
        response = Response(START, 302, {"Location": "http://10.0.0.1/"}, ip_address="127.0.0.1")
        self.assertEqual(self.redirect.process_response(request, response).led_from, "public")

    def test_overrides_of_either_era_are_called(self):
        calls = []

        class Older(RedirectMiddleware):
            def _redirect(self, redirected, request, spider, reason):
                calls.append((spider.name, reason))
                return super()._redirect(redirected, request, spider, reason)

            def _redirect_request_using_get(self, request, redirect_url):
                calls.append(redirect_url)
                return super()._redirect_request_using_get(request, redirect_url)

        class Newer(RedirectMiddleware):
            def _redirect(self, redirected, request, reason):
                calls.append(reason)
                return super()._redirect(redirected, request, reason=reason)

            def _redirect_request_using_get(self, request, response, redirect_url):
                calls.append(response.status)
                return super()._redirect_request_using_get(request, response, redirect_url)

        for cls in (Older, Newer):
            new = moved(build(cls), Request(START, method="POST"), "/x", 303)
            self.assertEqual((new.meta["redirect_reasons"], new.led_from), ([303], "public"))
        self.assertEqual(calls, ["https://a.test/x", ("test", 303), 303, 303])


class MetaRefreshTests(SynchronousTestCase):
    def outcome(self, content, settings=None, page="%s", headers=None, codec="utf-8", **options):
        body = (page % f'<META HTTP-EQUIV="Refresh" content="{content}">').encode(codec)
        middleware = build(MetaRefreshMiddleware, settings)
        return answer(middleware, Request(START, **options), 200, headers, body, HtmlResponse)

    def test_a_refresh_is_followed_with_get(self):
        new = self.outcome("3; URL='next'", method="POST", body="x", headers=SECRETS)
        self.assertEqual((new.method, new.url, new.body), ("GET", "https://a.test/dir/next", b""))
        self.assertEqual(new.meta["redirect_reasons"], ["meta refresh"])
        self.assertEqual(self.outcome("0;url=/x", codec="utf-16").url, "https://a.test/x")

    def test_credentials_stay_with_their_origin(self):
        request = Request(START, headers=SECRETS)
        body = b'<meta http-equiv="refresh" content="0;url=//b.test/">'
        new = answer(build(MetaRefreshMiddleware), request, body=body, cls=HtmlResponse)
        self.assertEqual((new.url, dict(new.headers)), ("https://b.test/", {}))

    def test_refreshes_that_are_not_followed(self):
        for outcome in (
            self.outcome("100;url=/x"),
            self.outcome("0;url=file:///etc/hosts"),
            self.outcome("0;url=/x", page="<!-- %s -->"),
            self.outcome("0;url=/x", page="<noscript>%s</noscript>"),
            self.outcome("0;url=/x", meta={"dont_redirect": True}),
        ):
            self.assertIsInstance(outcome, Response)

    def test_noscript_can_be_made_to_count(self):
        new = self.outcome("0;url=/x", {"METAREFRESH_IGNORE_TAGS": []}, "<noscript>%s</noscript>")
        self.assertEqual(new.url, "https://a.test/x")

    def test_a_page_that_reloads_itself_is_delivered_unless_it_is_a_waiting_room(self):
        cookie = {"Set-Cookie": "pass=yes"}
        self.assertIsInstance(self.outcome("30", headers=cookie), Response)
        self.assertIsInstance(self.outcome("30;url=start"), Response)
        self.assertIsInstance(self.outcome("5"), Response)
        self.assertTrue(self.outcome("5;url=start").dont_filter)
        if w3lib.version_info >= (2, 6):  # Python 3.10's w3lib sees no refresh without a URL.
            self.assertTrue(self.outcome("0", headers=cookie).dont_filter)


class RefreshHeaderTests(SynchronousTestCase):
    def refresh(self, value, status=200, body=b"Wait", cls=HtmlResponse, meta=None, **headers):
        request = Request(START, method="POST", headers=SECRETS, meta=meta)
        headers["Refresh"] = value
        return answer(build(MetaRefreshMiddleware), request, status, headers, body, cls)

    def test_as_servers_write_it(self):
        for value in (
            *("0;url=end", " 5 ; URL = end ", "0, url='end'x", '1.5;"end', "0 end", ".5;end"),
            ["0;url=end", "0;url=other"],
        ):
            led = self.refresh(value)
            self.assertEqual((led.url, led.method), ("https://a.test/dir/end", "GET"), value)
            self.assertEqual(led.meta["redirect_reasons"], ["refresh header"])
        self.assertEqual(self.refresh(b"0;url=/caf\xe9;a,b").url, "https://a.test/caf%E9;a,b")
        self.assertIsInstance(self.refresh("0;end", body=b"", cls=Response), Request)

    def test_what_is_delivered(self):
        for value in (
            "",
            "30",
            "3",
            "-1;end",
            "5x;end",
            "url=end",
            "100;end",
            "0;file:///x",
            "0;//[",
        ):
            self.assertIsInstance(self.refresh(value), Response, value)
        for options in (
            {"meta": {"dont_redirect": True}},
            {"status": 302},
            {"cls": Response},
            {"Content-Disposition": "Attachment; filename=a.html"},
        ):
            self.assertIsInstance(self.refresh("0;end", **options), Response, options)

    def test_it_comes_before_a_meta_tag_if_it_can_be_read(self):
        body = b'<meta http-equiv="refresh" content="0;url=/tag">'
        self.assertEqual(self.refresh("0;/header", body=body).url, "https://a.test/header")
        self.assertEqual(self.refresh("soon", body=body).url, "https://a.test/tag")

    def test_a_page_that_sets_a_cookie_is_loaded_again(self):
        self.assertEqual(self.refresh("0", **{"Set-Cookie": "a=b"}).url, START)

    def test_credentials_stay_behind(self):
        self.assertEqual(dict(self.refresh("0;url=https://b.test/").headers), {})


class SpellingTests(SynchronousTestCase):
    def test_header_names_keep_their_case_through_the_chain(self):
        end = "https://a.test/end"
        request = Request(START, headers={"storeId": "1", "X-TEA": "2"})
        settings = {"DEFAULT_REQUEST_HEADERS": {"DNT": "1", "x-tea": "3"}}
        last = visit({START: [500, redirect_to(end)], end: ""}, settings, [request]).requests[-1]
        self.assertEqual(last.url, end)
        self.assertLess({b"storeId", b"X-TEA", b"DNT"}, set(dict(last.headers.as_written())))
