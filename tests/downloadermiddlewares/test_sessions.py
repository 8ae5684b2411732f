"""Whole crawls of a site whose logins expire."""

import gzip
import subprocess
import time
from collections import Counter
from itertools import product
from threading import Lock
from urllib.parse import quote

from twisted.internet.defer import Deferred
from twisted.internet.task import Clock, deferLater
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import FormRequest, Request, Spider
from crawlkit.exceptions import SetupError
from crawlkit.testing import Page, start_crawl
from tests.frontier.support import InMemory, InRedis, InSqlite, temporary_folder, wait_until
from tests.support.servers import reply
from tests.test_workers import PAGES, ProcessTestCase, is_alive

URL = "http://a.test/"
ON = {"SESSIONS_ENABLED": True}
FORM = '<form id="sign-in" method="post" action="/login"><input name="password"></form>'
#: How a site says that the login has expired.
STYLES = ("form", "packed", "redirect", "next", "elsewhere", "refresh", "401")


class Club:
    """A login gives `life` pages. A visitor with none gets a new cookie, as frameworks do."""

    def __init__(self, style="form", life=25, **pages):
        self.style, self.life, self.pages = style, life, pages
        self.left, self.logins, self.password = {}, 0, "tea"
        self.visits = Counter()

    def __call__(self, request):
        path = request.url_parts.target[1:]
        cookie = (request.headers.get("Cookie") or b"").decode().partition("sid=")[2]
        self.visits[request.method, path] += 1
        if path.startswith("login") and request.method == "POST":
            if request.body != f"password={self.password}".encode():
                return FORM
            self.logins += 1
            self.left[str(self.logins)] = self.life
            return moved("/home", **{"Set-Cookie": f"sid={self.logins}"})
        if path == "home":
            return "home"
        if path.startswith(("login", "expired")):
            return moved("/home") if self.left.get(cookie) else Page(FORM, delay=0.01)
        if not self.left.get(cookie):
            return self.turn_away(path)
        self.left[cookie] -= 1
        return self.pages.get(path) or Page(path, delay=0.02 + len(self.visits) % 3 / 100)

    def turn_away(self, path):
        anonymous, late = {"Set-Cookie": "sid=nobody"}, len(self.visits) % 4 / 50
        packed = {"Content-Encoding": "gzip", **anonymous}
        return {
            "form": Page(FORM, headers=anonymous, delay=late),
            "packed": Page(gzip.compress(FORM.encode()), headers=packed, delay=late),
            "redirect": moved("/login", late, **anonymous),
            "next": moved(f"/login?next={quote(path)}", late),
            "elsewhere": moved("/expired", late),
            "refresh": Page('<meta http-equiv="refresh" content="0; url=/expired">', delay=late),
            "401": Page(FORM, status=401, delay=late),
        }[self.style]


def moved(location, delay=0.01, **headers):
    return Page(status=302, headers={"Location": location, **headers}, delay=delay)


class Member(Spider):
    name = "job"
    paths, password = range(100), "tea"

    def start_requests(self):
        for path in self.paths:
            yield path if isinstance(path, Request) else Request(f"{URL}{path}")

    async def log_in(self, session):
        form = await session.fetch(Request(URL + "login"))
        if form.css("form"):
            await session.fetch(
                FormRequest.from_response(form, formdata={"password": self.password})
            )

    def is_logged_out(self, response):
        return bool(response.css("form#sign-in"))

    def parse(self, response):
        yield {"page": response.body.decode()}


def pages(items):
    return sorted(item["page"] for item in items)


def numbers(count):
    return sorted(map(str, range(count)))


class SessionTestCase(SynchronousTestCase):
    def run_on(self, site, settings=None, spider=Member, **options):
        return self.crawl(spider, site, ON | (settings or {}), **options)


class Expiries:
    def test_every_page_comes_once_with_one_login_for_each_expiry(self):
        for style, concurrency in self.cases:
            self.wipe()
            club, case = Club(style, life=26), (style, concurrency)
            limits = dict.fromkeys(
                ["CONCURRENT_REQUESTS", "CONCURRENT_REQUESTS_PER_DOMAIN"], concurrency
            )
            run = self.run_on(club, limits)
            self.assertEqual(pages(run.items), numbers(100), case)
            self.assertEqual((club.logins, run.stats["sessions/logins"]), (4, 4), case)
            self.assertEqual(run.crawler.exit_status, 0)


class MemoryTests(Expiries, InMemory, SessionTestCase):
    cases = [*product(STYLES, (8, 64)), ("form", 1), ("redirect", 1)]

    def wipe(self):
        pass

    def test_logins_that_last_for_fewer_pages_than_are_in_flight(self):
        for style, life in product(("form", "elsewhere"), (1, 3)):
            run = self.run_on(Club(style, life), paths=range(30))
            self.assertEqual(pages(run.items), numbers(30))

    def test_true_redirects_are_still_filtered_and_none_is_lost(self):
        links = {f"to{n}": moved(f"/{n % 20}") for n in range(40)}
        wide = dict.fromkeys(["CONCURRENT_REQUESTS", "CONCURRENT_REQUESTS_PER_DOMAIN"], 40)
        for style, settings in product(("form", "redirect", "elsewhere"), ({}, wide)):
            run = self.run_on(Club(style, life=7, **links), settings, paths=[*links, *range(10)])
            self.assertEqual(pages(run.items), numbers(20), style)
            self.assertEqual(run.crawler.exit_status, 0)

    def test_a_form_is_posted_again_as_it_was(self):
        club, seen = Club("redirect", life=1), []
        post = FormRequest(URL + "search", formdata={"q": "tea"}, meta={"own": 1})

        def site(request):
            seen.append((request.method, request.url, request.body, request.meta.get("own")))
            return club(request)

        run = self.run_on(site, {"CONCURRENT_REQUESTS": 1}, paths=[0, post])
        self.assertEqual(pages(run.items), ["0", "search"])
        self.assertEqual(seen.count(("POST", URL + "search", b"q=tea", 1)), 2)

    def test_a_sign_in_page_that_is_offsite_and_closed_to_robots(self):
        class Elsewhere(Member):
            allowed_domains = ["a.test"]

        club = Club("redirect")

        def site(request):
            if request.url.endswith("robots.txt"):
                return "User-agent: *\nDisallow: /login"
            if request.url == URL + "login" and request.method == "GET":
                return moved("http://sso.test/login")
            return FORM.replace("/login", URL + "login") if "sso" in request.url else club(request)

        run = self.run_on(site, {"ROBOTSTXT_OBEY": True}, Elsewhere)
        self.assertEqual(pages(run.items), numbers(100))

    def test_each_jar_logs_in_and_a_slow_one_holds_up_no_other(self):
        class Two(Member):
            async def log_in(self, session):
                await deferLater(self.crawler.reactor, 100 if session.name == "slow" else 0)
                await super().log_in(session)

        club = Club(life=100)
        jars = [
            Request(f"{URL}{n}", meta={"cookiejar": "slow" if n < 20 else 7}) for n in range(40)
        ]
        run = self.start(Two, club, ON, paths=jars)
        run.advance(50)
        self.assertEqual(pages(run.items), sorted(map(str, range(20, 40))))
        self.assertEqual((pages(run.finish().items), club.logins), (numbers(40), 2))

    def test_a_token_goes_only_to_the_origins_of_the_login(self):
        class Api(Member):
            is_logged_out = None

            def log_in(self, session):
                def keep(response):
                    session.headers["X-Pass"] = response.text

                return session.fetch(URL + "token").addCallback(keep)

            def parse(self, response):
                yield {"page": response.url, "left": response.request.headers.get("X-Pass")}

        tokens, sent = ["old", "new"], {}

        def site(request):
            sent[request.url] = token = request.headers.get("X-Pass")
            if request.url == URL + "token":
                return tokens.pop(0)
            away = moved("http://b.test/led") if request.url == URL + "away" else "ok"
            return 401 if token == b"old" else away

        others = [Request(url) for url in ("http://c.test/", "http://a.test:81/")]
        run = self.run_on(site, spider=Api, paths=["page", "away", *others])
        self.assertEqual([item["left"] for item in run.items], [None] * 4)
        with_token = {url: token for url, token in sent.items() if token}
        self.assertEqual(with_token, {URL + "page": b"new", URL + "away": b"new"})

    def test_files_and_public_pages_are_not_taken_for_logged_out(self):
        image = Page(b"GIF89a", headers={"Content-Type": "image/gif"})
        public = Request(URL + "expired", meta={"dont_log_in": True, "cookiejar": 1})
        run = self.run_on(club := Club(gif=image), paths=["gif", public])
        self.assertEqual((pages(run.items), club.logins), ([FORM, "GIF89a"], 1))

    def test_a_page_that_is_always_logged_out_is_lost_alone(self):
        for paths in [*range(30), "x"], ["x", *range(30)], [*range(9), "x", "y", *range(9, 30)]:
            run = self.run_on(Club(life=99, x=FORM, y=FORM), paths=paths)
            self.assertEqual(pages(run.items), numbers(30))
            self.assertEqual(run.stats["outcomes/request/lost/logged out"], len(paths) - 30)

    def test_a_login_that_fails_without_saying_so_stops_the_crawl(self):
        for served in 0, 25:
            run = self.start(Member, club := Club(life=served), ON)
            while not club.logins:
                run.advance(0.01)
            club.life = 0
            self.assertEqual(len(run.finish(allow_errors=True).items), served)
            self.assertIn("is still logged out", run.crawler.failures[0])
            self.assertEqual(
                (run.crawler.outcomes.total("lost"), club.logins), (0, 3 + bool(served))
            )

    def test_the_cache_keeps_no_logged_out_page(self):
        for style in "form", "redirect":
            folder = temporary_folder(self)
            cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(folder)}
            self.assertEqual(pages(self.run_on(Club(style), cache).items), numbers(100))
            stored = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
            self.assertFalse([data for data in stored if b"sign-in" in data or b"/login" in data])
            again = self.run_on(club := Club(style), cache)
            self.assertEqual((pages(again.items), club.left), (numbers(100), {"1": 25}))

    def test_a_logged_out_page_in_an_older_cache_is_fetched_again(self):
        cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(temporary_folder(self))}
        cache["HTTPCACHE_SEPARATE_ACCOUNTS"] = False
        self.crawl(Member, Club(), cache, paths=range(5))
        run = self.run_on(club := Club(), cache, paths=range(5))
        self.assertEqual((pages(run.items), club.logins), (numbers(5), 1))

    def test_mistakes_in_log_in_are_named(self):
        def yields(spider, session):
            yield Request(URL)

        def waits_for_itself(spider, session):
            return spider.crawler.engine.download(Request(URL))

        for log_in, words in [
            (yields, "cannot yield"),
            (waits_for_itself, "SESSIONS_LOGIN_TIMEOUT"),
            (lambda spider, session: {}["user"], "KeyError: 'user'"),
        ]:
            run = self.run_on(
                Club(), spider=type("S", (Member,), {"log_in": log_in}), allow_errors=True
            )
            self.assertIn(words, run.crawler.failures[0])
            self.assertEqual((run.finish_reason, run.items), ("login_failed", []))
        with self.assertRaises(SetupError):
            self.run_on(Club(), spider=type("S", (Member,), {"log_in": None}))

    def test_a_stop_does_not_wait_for_the_login(self):
        run = self.start(type("S", (Member,), {"log_in": lambda *_: Deferred()}), Club(), ON)
        run.crawler.stop()
        self.assertEqual((run.finish().elapsed, run.clock.getDelayedCalls()), (0, []))

    def test_off_by_default(self):
        self.assertEqual(start_crawl(Member, Club(), paths=[0]).finish().items, [{"page": FORM}])


class Jobs(Expiries):
    cases = [("form", 8), ("redirect", 8), ("elsewhere", 8)]

    def test_a_login_that_keeps_failing_stops_the_crawl_and_the_job_keeps_its_requests(self):
        club = Club("redirect")
        run = self.start(Member, club, ON)
        while not run.items:
            run.advance(0.01)
        club.password = "coffee"
        run.finish(allow_errors=True)
        self.assertEqual((run.finish_reason, run.crawler.exit_status), ("login_failed", 1))
        self.assertIn("in 3 tries: log_in ended at http://a.test/login", run.crawler.failures[0])
        self.assertEqual((club.visits["POST", "login"], self.store().status().failed), (4, 0))
        self.run_on(club, password="coffee")
        self.assertEqual(pages(self.committed()), numbers(100))

    def test_a_resumed_job_goes_on_with_its_login(self):
        class Token(Member):
            async def log_in(self, session):
                await super().log_in(session)
                session.headers["X-Pass"] = b"\xff"

        club, tokens = Club(life=200), []
        run = self.start(Token, club, ON)
        while len(run.items) < 40:
            run.advance(0.01)
        self.kill(run)
        self.run_on(lambda r: tokens.append(r.headers.get("X-Pass")) or club(r), spider=Token)
        self.assertEqual((pages(self.committed()), club.logins), (numbers(100), 1))
        self.assertEqual(set(tokens), {b"\xff"})


class SqliteTests(Jobs, InSqlite, SessionTestCase):
    pass


class RedisTests(Jobs, InRedis, SessionTestCase):
    def test_one_worker_logs_in_for_all(self):
        for style in "form", "redirect", "elsewhere":
            self.wipe()
            club, clock = Club(style, life=26), Clock()
            settings = ON | {"CONCURRENT_REQUESTS": 3}
            runs = [self.start(Member, club, settings, clock) for _ in range(3)]
            self.assertGreater(sum(bool(run.finish().items) for run in runs), 1)
            self.assertEqual((pages(self.committed()), club.logins), (numbers(100), 4), style)

    def test_another_logs_in_if_that_worker_dies(self):
        stuck = self.start(type("S", (Member,), {"log_in": lambda *_: Deferred()}), Club(), ON)
        stuck.advance(1)
        self.kill(stuck)
        self.assertEqual(len(self.run_on(Club()).items), 100)
        self.assertEqual(len(self.store().values("session ")), 1)  # No claim is left to wait for.


MEMBER = f"""
    import crawlkit

    class Tree(crawlkit.Spider):
        name = "tree"
        custom_settings = {{"SESSIONS_ENABLED": True}}

        async def start(self):
            yield crawlkit.Request(self.site + "0")

        async def log_in(self, session):
            form = await session.fetch(crawlkit.Request(self.site + "login"))
            await session.fetch(crawlkit.FormRequest.from_response(form))

        def is_logged_out(self, response):
            return bool(response.css("form#sign-in"))

        def parse(self, response):
            page = int(response.text)
            yield {{"page": page}}
            children = range(4 * page + 1, min(4 * page + 5, {PAGES}))
            yield from response.follow_all(map(str, children))
"""


class KillTests(ProcessTestCase):
    """A new login ends the one before, so workers that did not share theirs would get nowhere."""

    def setUp(self):
        super().setUp()
        self.write("tree.py", MEMBER)
        self.lock, self.logins, self.left = Lock(), 0, 0

    def answer(self, visit):
        wait_until(lambda: len(self.site.visits) <= self.allowed)
        time.sleep(0.002)
        with self.lock:
            if visit.method == "POST":
                self.logins, self.left = self.logins + 1, 25
                return reply(b"welcome", b"Set-Cookie: sid=%d" % self.logins)
            if visit.target == "/login":
                return reply(FORM.encode())
            if not self.left or visit.headers.get("cookie") != f"sid={self.logins}":
                return reply(b"", b"Location: /login", status=302)
            self.left -= 1
        return reply(visit.target[1:].encode())

    def test_every_item_comes_once_through_two_kills_with_two_workers(self):
        words = ["--workers", "2", "-s", "JOBDIR=job", "-o", "out.json"]
        for count in 150, 400:
            self.allowed = count
            process = self.spawn(*words)
            self.serve_until(count)
            workers = subprocess.getoutput(f"pgrep -P {process.pid}").split()
            process.kill()
            wait_until(lambda pids=workers: not any(is_alive(int(pid)) for pid in pids))
        self.allowed = float("inf")
        self.assertEqual(self.spawn(*words).wait(100), 0, self.read("log"))
        self.assert_each_page_once()
        self.assertLess(self.logins, 1.5 * PAGES / 25)
