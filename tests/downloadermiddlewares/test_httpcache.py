import errno
import gzip
import os
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

from twisted.internet.defer import inlineCallbacks
from twisted.trial.unittest import SynchronousTestCase, TestCase

from crawlkit import FormRequest, Request, Spider
from crawlkit.downloadermiddlewares.httpcache import HttpCacheMiddleware
from crawlkit.exceptions import IgnoreRequest, SetupError
from crawlkit.extensions.httpcache import (
    DbmCacheStorage,
    DummyPolicy,
    FilesystemCacheStorage,
    RFC2616Policy,
)
from crawlkit.http import JsonRequest, Response
from crawlkit.testing import Page, Refused, run_crawl
from crawlkit.utils.test import get_crawler
from tests.support import run_python

URL = "http://a.test/"
STALE = Page("old", headers={"ETag": '"1"', "Cache-Control": "max-age=0"})


class Reader(Spider):
    name = "reader"
    meta = None

    def start_requests(self):
        yield Request(URL, meta=self.meta)

    def parse(self, response):
        yield {"text": response.text, "cached": "cached" in response.flags}


def cache_settings(test):
    folder = tempfile.TemporaryDirectory()
    test.addCleanup(folder.cleanup)
    return {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": folder.name}


class CacheCase(SynchronousTestCase):
    def setUp(self):
        self.settings = cache_settings(self)

    def visit(self, reply, meta=None, others=(), **settings):
        return run_crawl(Reader, {URL: reply, **dict(others)}, self.settings | settings, meta=meta)

    def assert_read(self, crawl, text, cached):
        self.assertEqual(crawl.items, [{"text": text, "cached": cached}])


class ReplayTests(CacheCase):
    def test_a_second_crawl_downloads_nothing(self):
        self.assert_read(self.visit("old"), "old", cached=False)
        again = self.visit("new")
        self.assert_read(again, "old", cached=True)
        self.assertEqual((again.urls, again.stats["httpcache/hit"]), ([], 1))

    def test_a_compressed_page_is_decoded_alike_both_times(self):
        body = '<meta charset="koi8-r">чай'
        headers = {"Content-Encoding": "gzip"}
        for cached in False, True:
            reply = Page(gzip.compress(body.encode("koi8-r")), headers=headers)
            self.assert_read(self.visit(reply), body, cached)

    def test_dont_cache_neither_reads_nor_writes(self):
        self.visit("old")
        self.assert_read(self.visit("new", {"dont_cache": True}), "new", cached=False)
        self.assert_read(self.visit("newer"), "old", cached=True)

    def test_ignored_codes_and_schemes_are_not_kept(self):
        crawl = self.visit(
            [408, "ok"], HTTPCACHE_IGNORE_HTTP_CODES="408", HTTPCACHE_IGNORE_SCHEMES=""
        )
        self.assert_read(crawl, "ok", cached=False)
        self.assert_read(self.visit("new", HTTPCACHE_IGNORE_SCHEMES="http"), "new", cached=False)
        self.assert_read(self.visit("newer"), "ok", cached=True)

    def test_asking_again_reaches_the_server_and_replays_as_it_ended(self):
        gate = Page(status=302, headers={"Location": URL, "Set-Cookie": "pass=yes"})
        for first in 408, gate:
            self.settings = cache_settings(self)
            self.assert_read(self.visit([first, "ok"]), "ok", cached=False)
            self.assert_read(self.visit("new"), "ok", cached=True)

    def test_a_lasting_error_is_replayed_without_a_download(self):
        self.assertEqual(self.visit(408).urls, [URL] * 3)
        self.assertEqual(self.visit("new").urls, [])

    def test_a_429_or_5xx_is_not_kept_by_any_policy(self):
        for status, policy in product((429, 500, 503, 522), (DummyPolicy, RFC2616Policy)):
            reply = Page(status=status, headers={"Cache-Control": "max-age=999"})
            crawl = self.visit(reply, HTTPCACHE_POLICY=policy, RETRY_ENABLED=False)
            self.assertEqual((crawl.urls, crawl.stats["httpcache/uncacheable"]), ([URL], 1))
        self.assertEqual(list(Path(self.settings["HTTPCACHE_DIR"]).iterdir()), [])

    def test_one_that_an_older_cache_holds_is_not_served(self):
        class Keeping(FilesystemCacheStorage):
            def store_response(self, spider, request, response):
                super().store_response(spider, request, response.replace(status=503))

        self.visit("busy", HTTPCACHE_STORAGE=Keeping)
        self.assert_read(self.visit("new"), "new", cached=False)

    def test_only_the_owner_can_read_the_cache(self):
        self.addCleanup(os.umask, os.umask(0))
        root = Path(self.settings["HTTPCACHE_DIR"])
        self.visit("page", HTTPCACHE_DIR=str(root / "a/files"))
        self.visit("page", HTTPCACHE_DIR=str(root / "gzip"), HTTPCACHE_GZIP=True)
        self.visit("page", HTTPCACHE_DIR=str(root / "dbm"), HTTPCACHE_STORAGE=DbmCacheStorage)
        modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in root.rglob("*")}
        self.assertEqual(modes, {(True, 0o700), (False, 0o600)})

    def test_only_a_cached_response_has_a_timestamp(self):
        moved = Page(status=302, headers={"Location": "/b"})
        end = {f"{URL}b": Page(status=404)}
        self.visit(moved, others=end, HTTPCACHE_IGNORE_HTTP_CODES="404")
        self.assertNotIn("cache_timestamp", self.visit(moved, others=end).responses[0].meta)
        self.assertIn("cache_timestamp", self.visit(moved, others=end).responses[0].meta)

    def test_an_entry_that_cannot_be_read_is_a_counted_miss(self):
        class Damaged(FilesystemCacheStorage):
            def _read_meta(self, spider, request):
                raise EOFError

        class Broken(FilesystemCacheStorage):
            def retrieve_response(self, spider, request):
                raise EOFError

        for storage in Damaged, Broken:
            crawl = self.visit("page", HTTPCACHE_STORAGE=storage)
            self.assert_read(crawl, "page", cached=False)
            self.assertEqual(crawl.stats["httpcache/retrieve_error"], 1)

    def test_vary_keeps_a_page_from_a_request_with_other_headers(self):
        def visit(language, vary="Accept-Encoding, accept-language", **settings):
            reply = Page(language, headers={"Vary": vary, "Cache-Control": "max-age=600"})
            settings["DEFAULT_REQUEST_HEADERS"] = {"Accept-Language": language}
            return self.visit(reply, HTTPCACHE_POLICY=RFC2616Policy, **settings)

        first, again = visit("en"), visit("en")
        self.assert_read(again, "en", cached=True)
        self.assertEqual(again.responses[0].headers, first.responses[0].headers)
        self.assert_read(visit("de", HTTPCACHE_OBEY_VARY=False), "en", cached=True)
        self.assert_read(visit("de", vary="*"), "de", cached=False)
        self.assert_read(visit("de"), "de", cached=False)

    def test_a_miss_can_be_refused(self):
        crawl = self.visit("page", HTTPCACHE_IGNORE_MISSING=True)
        self.assertEqual((crawl.urls, crawl.stats["httpcache/ignore"]), ([], 1))
        self.assertIsInstance(crawl.errors[0].value, IgnoreRequest)

    def test_the_storing_step_is_overridden_in_either_style(self):
        class Older(HttpCacheMiddleware):
            def _cache_response(self, spider, response, request, cachedresponse):
                super()._cache_response(spider, response.replace(body="older"), request, None)

        class Newer(HttpCacheMiddleware):
            def _cache_response(self, response, request):
                super()._cache_response(response.replace(body="newer"), request)

        for cls, text in (Older, "older"), (Newer, "newer"):
            self.settings = cache_settings(self)
            crawl = self.visit("page", DOWNLOADER_MIDDLEWARES={HttpCacheMiddleware: None, cls: 900})
            self.assert_read(crawl, "page", cached=False)
            self.assert_read(self.visit("page"), text, cached=True)

    def test_a_full_disk_costs_no_page(self):
        class Full(FilesystemCacheStorage):
            def store_response(self, spider, request, response):
                raise OSError(errno.ENOSPC, "No space left on device")

        with self.assertLogs("crawlkit", "ERROR") as logs:
            crawl = self.visit("page", HTTPCACHE_STORAGE=Full)
        self.assert_read(crawl, "page", cached=False)
        self.assertIn("No space", logs.output[0])

    def test_mistakes_name_their_setting(self):
        for name, value in ("HTTPCACHE_POLICY", "no.Such"), ("HTTPCACHE_DIR", f"{__file__}/cache"):
            self.assertIn(name, str(self.assertRaises(SetupError, self.visit, "", **{name: value})))

    def test_nothing_is_imported_while_the_cache_is_off(self):
        done = run_python("""
            import sys, crawlkit.downloadermiddlewares.httpcache
            print(sorted(sys.modules.keys() & {"crawlkit.extensions.httpcache", "dbm"}))
        """)
        self.assertEqual(done.stdout, "[]\n")


class RevalidationTests(CacheCase):
    def setUp(self):
        super().setUp()
        self.settings["HTTPCACHE_POLICY"] = RFC2616Policy
        self.visit(STALE)

    def test_a_304_renews_the_entry(self):
        def reply(request):
            self.assertEqual(request.headers["If-None-Match"], b'"1"')
            return Page("", 304, {"Cache-Control": "max-age=999", "Content-Encoding": "gzip"})

        crawl = self.visit(reply)
        self.assert_read(crawl, "old", cached=True)
        self.assertEqual(crawl.stats["httpcache/revalidate"], 1)
        self.assertEqual(self.visit("new").urls, [])

    def test_a_changed_page_replaces_the_entry(self):
        self.assert_read(self.visit(Page("new", headers={"ETag": '"2"'})), "new", cached=False)
        self.assert_read(self.visit(304), "new", cached=True)

    def test_a_stale_page_stands_in_for_a_failure(self):
        for fault in Refused, 503:
            self.assert_read(self.visit(fault), "old", cached=True)

    def test_a_redirect_does_not_take_the_condition_along(self):
        def target(request):
            return 304 if "If-None-Match" in request.headers else "moved"

        crawl = self.visit(Page("", 302, {"Location": "/b"}), others={f"{URL}b": target})
        self.assert_read(crawl, "moved", cached=False)

    def test_a_page_that_forbids_it_stands_in_for_no_failure(self):
        for rule, fault in product(("must-revalidate", "no-cache"), (Refused, 503)):
            self.visit(Page("strict", headers={"ETag": '"2"', "Cache-Control": rule}))
            self.assertEqual(self.visit(fault).items, [], (rule, fault))

    def test_a_guessed_lifetime_ends_with_the_run(self):
        dated = {URL: Page("dated", headers={"Last-Modified": "Mon, 01 Jan 2018 00:00:00 GMT"})}
        for _ in range(2):
            crawl = run_crawl(Steps, dated, self.settings, steps=[Request(URL), Request(URL)])
            self.assertEqual((crawl.urls, len(crawl.items)), ([URL], 2))

    def test_a_post_reaches_the_server_and_outdates_the_page(self):
        def site(request):
            return Page(
                f"{request.method} {next(numbers)}", headers={"Cache-Control": "max-age=99"}
            )

        numbers = iter(range(9))
        steps = [
            Request(URL, method=method) for method in ["GET", "GET", "POST", "POST", "GET", "GET"]
        ]
        crawl = run_crawl(Steps, site, self.settings, steps=steps)
        self.assertEqual(texts(crawl), ["GET 0", "GET 0", "POST 1", "POST 2", "GET 3", "GET 3"])

    def test_a_post_outdates_the_page_whatever_it_varies_by_and_its_head(self):
        def site(request):
            return Page("x", headers={"Cache-Control": "max-age=99", "Vary": "Accept"})

        post = Request(URL, method="POST", headers={"Accept": "application/json"})
        steps = [Request(URL), Request(URL, method="HEAD"), post]
        steps += [step.copy() for step in steps[:2]]
        crawl = run_crawl(Steps, site, self.settings, steps=steps)
        self.assertEqual([each.method for each in crawl.requests], [each.method for each in steps])

    def test_a_304_for_another_version_does_not_renew_the_entry(self):
        self.visit(Page("", 304, {"ETag": '"2"', "Cache-Control": "max-age=999"}))
        crawl = self.visit(lambda request: request.headers["If-None-Match"].decode())
        self.assert_read(crawl, '"1"', cached=False)

    def test_the_spiders_own_condition_is_answered_by_the_server(self):
        own = Request(URL, headers={"If-None-Match": '"9"'}, meta={"handle_httpstatus_all": True})
        crawl = run_crawl(Steps, {URL: 304}, self.settings, steps=[own])
        self.assertEqual(crawl.requests[0].headers["If-None-Match"], b'"9"')
        self.assertEqual(crawl.responses[0].status, 304)


class Steps(Spider):
    """Makes the requests in `steps`, each once the one before has been answered."""

    name = "steps"

    def start_requests(self):
        if self.steps:
            yield self.steps[0].replace(dont_filter=True)

    def parse(self, response):
        self.steps = self.steps[1:]
        yield {"text": response.text}
        yield from self.start_requests()


def texts(crawl):
    return [item["text"] for item in crawl.items]


class OneEntryPerUrl(FilesystemCacheStorage):
    def _get_request_path(self, spider, request):
        return os.path.join(self.cachedir, request.url_parts.host)


class AccountTests(CacheCase):
    WAYS = {
        "jar": lambda user: Request(URL, meta={"cookiejar": user}),
        "authorization": lambda user: Request(URL, headers={"Authorization": user}),
        "key": lambda user: Request(URL, headers={"x-api-key": user}),
        "header": lambda user: Request(URL, headers={"Cookie": f"sid={user}"}),
        "unmerged": lambda user: Request(
            URL, headers={"Cookie": f"sid={user}"}, meta={"dont_merge_cookies": True}
        ),
        "cookies": lambda user: Request(URL, cookies={"sid": user}),
        "http_user": lambda user: Request(URL, meta={"http_user": "me", "http_pass": user}),
        "ftp_user": lambda user: Request(URL, meta={"ftp_user": user}),
        "url": lambda user: Request(URL.replace("//", f"//me:{user}@")),
    }

    def last(self, reply, *steps, **settings):
        site = reply if callable(reply) else lambda request: reply
        return texts(run_crawl(Steps, site, self.settings | settings, steps=steps))[-1]

    def test_each_account_has_its_own_entry(self):
        for (name, way), storage in product(
            self.WAYS.items(), (FilesystemCacheStorage, DbmCacheStorage)
        ):
            self.settings = cache_settings(self) | {"HTTPCACHE_STORAGE": storage}
            requests = {"ann": way("ann"), "Ann": way("Ann"), "nobody": Request(URL)}
            for is_rerun, (user, request) in product((False, True), requests.items()):
                self.assertEqual(self.last("new" if is_rerun else user, request), user, name)

    def test_a_storage_with_one_entry_for_all_misses_instead(self):
        self.settings["HTTPCACHE_STORAGE"] = OneEntryPerUrl
        for user in ("ann", "bob", None):
            request = Request(URL, meta={"cookiejar": user})
            self.assertEqual(self.last(str(user), request), str(user))
            self.assertEqual(self.last("new", request), str(user))

    def test_accounts_can_share_entries(self):
        self.last("old", Request(URL))
        for name, way in self.WAYS.items():
            if name != "url":
                self.assertEqual(self.last("new", way("ann"), HTTPCACHE_SEPARATE_ACCOUNTS=0), "old")

    def test_a_login_holds_for_the_later_pages_of_its_jar(self):
        def site(text, renews, request):
            return Page(text, headers={"Set-Cookie": f"sid={next(numbers)}"} if renews else {})

        login, numbers = f"{URL}login", iter(range(999))
        ways = [
            lambda user: Request(login, cookies={"sid": user}),
            lambda user: Request(login, headers={"Authorization": user}),
            lambda user: Request(f"{login}?user={user}&pass=1"),
            lambda user: FormRequest(
                login, formdata={"u": "me", "pwd": user, "csrf": str(next(numbers))}
            ),
            lambda user: JsonRequest(login, data={"email": user, "password": "1"}),
        ]
        for way, renews in product(ways, (True, False)):
            self.settings = cache_settings(self)
            self.last(Page("nobody", headers={"Set-Cookie": "sid=first"}), Request(URL))
            for user, text in ("ann", "ann"), ("bob", "bob"), ("ann", "new"):
                steps = Request(URL), way(user), Request(f"{URL}home"), Request(URL)
                self.assertEqual(self.last(partial(site, text, renews), *steps), user, steps[1])

    def test_a_sites_own_cookies_do_not_spoil_a_replay_in_another_order(self):
        def site(request):
            return Page(
                "old", headers={"Set-Cookie": [f"seen={request.url}", f"{request.url[-1]}=1"]}
            )

        postback = {"method": "POST", "body": "name=tea&password="}
        for options in {}, {"headers": {"Authorization": "ann"}}, postback:
            steps = [Request(URL + name, **options) for name in "abc"]
            self.last(site, *steps)
            crawl = run_crawl(Steps, {}, self.settings, steps=steps[::-1])
            self.assertEqual((texts(crawl), crawl.urls), (["old"] * 3, []))
            self.assertNotIn("X-Crawlkit-Account", crawl.responses[0].headers)


class LargeResponseTests(TestCase):
    @inlineCallbacks
    def test_it_is_written_off_the_reactor(self):
        from twisted.internet import reactor

        crawler = get_crawler(Reader, cache_settings(self), reactor=reactor)
        crawler.spider = Reader.from_crawler(crawler)
        middleware = HttpCacheMiddleware.from_crawler(crawler)
        response = Response(URL, body=b"x" * 1_000_000)
        stored = middleware.process_response(Request(URL), response)
        self.assertFalse(stored.called)
        self.assertIs((yield stored), response)
        self.assertEqual(middleware.process_request(Request(URL)).body, response.body)
