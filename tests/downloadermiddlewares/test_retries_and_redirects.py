"""Retries and redirects together, through the real engine and duplicate filter."""

import gzip
import random
from collections import Counter
from functools import partial
from itertools import product

from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.downloadermiddlewares import _redirecthistory
from crawlkit.exceptions import IgnoreRequest
from crawlkit.testing import Page, Refused, Reset, Timeout
from crawlkit.utils.request import fingerprint
from tests.downloadermiddlewares.support import redirect_to, visit

A, B, C = (f"http://a.test/{name}" for name in "abc")
HALF_GZIP = Page(gzip.compress(bytes(range(256)))[:99], headers={"Content-Encoding": "gzip"})
FAULTS = [
    500,
    503,
    502,
    Page(status=429, headers={"Retry-After": "3"}),
    Reset,
    Refused,
    Timeout,
    HALF_GZIP,
]


def refresh_to(url):
    return Page(f'<meta http-equiv="refresh" content="0;url={url}">')


class RandomWeb:
    """Pages, redirects that end at them, and pages that first send each client round a loop."""

    def __init__(self, chance):
        self.chance = chance
        self.urls = [f"http://{chance.choice('abc')}.test/{number}" for number in range(14)]
        self.replies, self.ends_at, self.served = {}, {}, Counter()
        for number, url in enumerate(self.urls):
            if number and chance.random() < 0.6:
                target = chance.choice(self.urls[:number])
                self.replies[url], self.ends_at[url] = [self.hop(target)], self.ends_at[target]
                continue
            self.ends_at[url] = url
            gate = chance.choice([None, None, url, f"{url}/gate"])
            self.replies[url] = [self.hop(gate), "page"] if gate else ["page"]
            if gate and gate != url:
                self.replies[gate], self.ends_at[gate] = [self.hop(url)], url
        for replies in self.replies.values():
            for _ in range(chance.choice([0, 0, 1, 2])):
                replies.insert(chance.randrange(len(replies)), chance.choice(FAULTS))

    def hop(self, target):
        status = self.chance.choice([301, 302, 303, 307, 308, None])
        reply = redirect_to(target, status) if status else refresh_to(target)
        reply.delay = self.chance.choice([0, self.chance.random()])
        return reply

    def __call__(self, request):
        replies = self.replies[request.url]
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        if reply == "page":
            self.served[request.url] += 1
        return reply


class MixTests(SynchronousTestCase):
    def test_no_page_is_lost_or_fetched_twice(self):
        for seed in range(120):
            chance = random.Random(seed)
            web = RandomWeb(chance)
            starts = chance.choices(list(web.replies), k=10)
            settings = {
                "RETRY_TIMES": 40,
                "CONCURRENT_REQUESTS": chance.choice([1, 2, 16]),
                "PROXIES": chance.choice([[], ["p.test", "q.test"]]),
            }
            result = visit(web, settings, starts)
            expected = Counter({web.ends_at[url] for url in starts})
            self.assertEqual(Counter(page.url for page in result.spider.pages), expected, seed)
            self.assertEqual((web.served, result.spider.failures), (expected, []), seed)

    def test_pages_that_share_a_hop_each_reach_their_own_end(self):
        hop, names = "http://a.test/consent", [str(number) for number in range(6)]

        def site(request, end, first_hop):
            name = request.headers["X-Page"].decode()
            if request.url.endswith("/old-consent"):
                return redirect_to(hop, 301)
            if request.url == hop:
                return redirect_to(f"/{end}/{name}", **{"Set-Cookie": f"ok{name}=1; Path=/"})
            agreed = f"ok{name}=".encode() in request.headers.get("Cookie", b"")
            return Page(name) if agreed else redirect_to(first_hop)

        for concurrency, end, first_hop in product(
            [1, 2, 16], ["page", "end"], [hop, "/old-consent"]
        ):
            starts = [Request(f"http://a.test/page/{n}", headers={"X-Page": n}) for n in names]
            serve = partial(site, end=end, first_hop=first_hop)
            result = visit(serve, {"CONCURRENT_REQUESTS": concurrency}, starts)
            self.assertEqual(sorted(page.text for page in result.spider.pages), names)

    def test_a_shared_hop_is_passed_even_if_it_first_led_to_a_duplicate(self):
        hop, home = "http://a.test/login", "http://a.test/"
        site = {home: "home", A: redirect_to(hop), B: redirect_to(hop), C: "end"}
        site[hop] = [redirect_to(home), redirect_to(C)]
        result = visit(site, urls=[home, A, B])
        self.assertEqual([page.text for page in result.spider.pages], ["home", "end"])

    def test_a_shared_hop_is_remembered_while_it_is_used(self):
        self.patch(_redirecthistory, "REMEMBERED_TARGETS", 4)
        hop, starts = "http://a.test/hop", [f"{A}/{number}" for number in range(20)]
        site = dict.fromkeys(starts, redirect_to(hop)) | {f"{url}/end": "end" for url in starts}
        site[hop] = [redirect_to(f"{url}/end") for url in starts]
        self.assertEqual(len(visit(site, {"CONCURRENT_REQUESTS": 1}, starts).spider.pages), 20)

    def test_all_that_pile_up_at_a_slow_shared_hop_go_on_or_are_counted_as_lost(self):
        self.patch(_redirecthistory, "REMEMBERED_DUPLICATES", 4)
        self.patch(_redirecthistory, "REMEMBERED_HOPS", 5)
        hop, starts = "http://b.test/hop", [f"{A}/{number}" for number in range(20)]
        site = dict.fromkeys(starts, redirect_to(hop)) | {f"{url}/end": "end" for url in starts}
        site[hop] = [redirect_to(f"{url}/end") for url in starts]
        site[hop][0].delay = 5
        for limit, lost in [(100, 0), (6, 9)]:
            self.patch(_redirecthistory, "WAITING_DUPLICATES", limit)
            result = visit(site, {}, starts)
            self.assertEqual((len(result.spider.pages), len(result.losses)), (20 - lost, lost))
            self.assertEqual(result.crawler.outcomes.total("filtered"), 0)

    def test_a_shared_hop_that_is_permanent_is_fetched_once(self):
        hop = "http://a.test/old"
        site = {A: redirect_to(hop), B: redirect_to(hop), hop: redirect_to(C, 301), C: "end"}
        self.assertEqual(sorted(visit(site, urls=[A, B]).urls), [A, B, C, hop])

    def test_a_shared_hop_must_be_onsite_for_each_request(self):
        hop = "http://b.test/"
        site = {A: redirect_to(hop), B: redirect_to(hop), hop: redirect_to(C), C: "end"}
        urls = [Request(A, meta={"allow_offsite": True}), B]
        result = visit(site, {"CONCURRENT_REQUESTS": 1}, urls, allowed_domains=["a.test"])
        self.assertEqual((result.urls.count(hop), len(result.spider.pages)), (1, 1))

    def test_a_loop_reaches_the_errback_wherever_it_is_entered(self):
        for hop in (redirect_to, refresh_to):
            site = {A: hop(B), B: redirect_to(C), C: [500, redirect_to(A)]}
            for urls in ([A], [A, B, C], [Request(B, dont_filter=True)]):
                [error] = visit(site, urls=urls).spider.failures
                self.assertIsInstance(error, IgnoreRequest)
                self.assertIn("REDIRECT_MAX_TIMES", str(error))

    def test_a_redirect_to_the_same_url_is_followed_with_its_cookie(self):
        def site(request):
            if request.headers.get("Cookie") == b"pass=yes":
                return "in"
            return redirect_to("/a?x=1&y=2", **{"Set-Cookie": "pass=yes"})

        result = visit(site, urls=[f"{A}?y=2&x=1"])
        self.assertEqual([page.text for page in result.spider.pages], ["in"])

    def test_a_url_that_the_projects_fingerprinter_finds_the_same_is_followed(self):
        class WithoutQuery:
            def fingerprint(self, request):
                return fingerprint(request.replace(url=request.url.partition("?")[0]))

        site = {A: redirect_to("/a?session=1"), f"{A}?session=1": "in"}
        result = visit(site, {"REQUEST_FINGERPRINTER_CLASS": WithoutQuery})
        self.assertEqual([page.text for page in result.spider.pages], ["in"])

    def test_the_spiders_own_dont_filter_outlasts_a_retry(self):
        site = {A: [500, redirect_to(B)], B: "page"}
        result = visit(site, urls=[B, Request(A, dont_filter=True)])
        self.assertEqual([page.url for page in result.spider.pages], [B, B])

    def test_a_retry_does_not_let_a_redirect_leave_the_allowed_domains(self):
        result = visit({A: [500, redirect_to("http://b.test/")]}, allowed_domains=["a.test"])
        self.assertEqual((result.urls, result.stats["offsite/filtered"]), ([A, A], 1))

    def test_the_referer_is_cut_down_for_another_origin(self):
        request = Request(A, headers={"Referer": f"{B}?token=1"})
        settings = {"REFERRER_POLICY": "origin-when-cross-origin"}
        result = visit({A: redirect_to("http://b.test/")}, settings, [request])
        self.assertEqual(result.requests[1].headers["Referer"], b"http://a.test/")
