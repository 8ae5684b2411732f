"""One suite for the frontier in all three stores, through whole crawls."""

import random
from collections import Counter
from unittest.mock import patch

from twisted.internet.defer import Deferred
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import FormRequest, Request, Spider, signals
from crawlkit.core.scheduler import Scheduler
from crawlkit.dupefilters import RFPDupeFilter
from crawlkit.frontier.job import dedupe, leases
from crawlkit.testing import Page
from tests.frontier.support import InMemory, InRedis, InSqlite

ONE_AT_A_TIME = {"CONCURRENT_REQUESTS": 1}
BREADTH_FIRST = {
    "SCHEDULER_MEMORY_QUEUE": "scrapy.squeues.FifoMemoryQueue",
    "SCHEDULER_DISK_QUEUE": "scrapy.squeues.PickleFifoDiskQueue",
}


class Links(Spider):
    """Follows `links`, which maps a page to its targets: a name, or a name and a priority."""

    name = "job"
    starts = ("root",)
    links = {}

    def start_requests(self):
        return map(self.request, self.starts)

    def request(self, target):
        name, priority = target if isinstance(target, tuple) else (target, 0)
        host, _, name = name.rpartition("/")
        return Request(f"http://{host or 'a'}.test/{name}", priority=priority)

    def parse(self, response):
        page = response.url.rpartition("/")[2]
        yield {"page": page}
        yield from map(self.request, self.links.get(page, ()))


def anything(request):
    return Page("ok", delay=0.01)


def pages(run):
    return [item["page"] for item in run.items]


class FrontierContract:
    def order(self, links, settings=None, **options):
        settings = {**ONE_AT_A_TIME, **(settings or {})}
        return " ".join(pages(self.crawl(Links, anything, settings, links=links, **options)))

    def test_depth_first_by_default(self):
        self.assertEqual(self.order({"root": "ab", "a": "cd", "b": "ef"}), "root b f e a d c")

    def test_breadth_first_by_queue_class(self):
        links = {"root": "ab", "a": "cd", "b": "ef"}
        self.assertEqual(self.order(links, BREADTH_FIRST), "root a b c d e f")

    def test_priority_comes_before_age_and_host(self):
        links = {"root": [("x/a", 1), ("y/b", -1), "z/c", ("x/d", 2)], "a": [("y/e", 5)]}
        self.assertEqual(self.order(links), "root d a e c b")

    def test_start_requests_keep_their_order(self):
        starts = [f"{'xyz'[number % 3]}/{number}" for number in range(9)]
        self.assertEqual(self.order({"1": "k"}, starts=starts), "0 1 k 2 3 4 5 6 7 8")

    def test_an_urgent_request_overtakes_those_already_at_hand(self):
        links = {"root": [str(number) for number in range(200)], "199": [("urgent", 1)]}
        run = self.crawl(Links, anything, {"CONCURRENT_REQUESTS_PER_DOMAIN": 4}, links=links)
        self.assertLess(pages(run).index("urgent"), 10)

    def test_ever_higher_priorities_lose_nothing(self):
        links = {str(n): [(str(n * 3 + k), n) for k in (1, 2, 3)] for n in range(120)}
        run = self.crawl(Links, anything, {"CONCURRENT_REQUESTS": 2}, links=links, starts=["0"])
        self.assertCountEqual(pages(run), map(str, range(361)))

    def test_slow_hosts_do_not_starve_a_fast_one(self):
        def site(request):
            return Page("ok", delay=0.01 if "fast" in request.url else 10)

        targets = [f"{host}/{host}{n}" for host in ("fast", "slow", "slower") for n in range(100)]
        run = self.start(Links, site, links={"fast": targets}, starts=["fast/fast"])
        run.advance(9)
        self.assertEqual(len(run.items), 101)
        self.assertEqual(len(run.finish().items), 301)

    def test_a_random_web_is_crawled_once_and_counted(self):
        for seed in range(4):
            dice = random.Random(seed)
            names = [f"h{dice.randrange(5)}/{number}" for number in range(120)]
            links = {
                str(number): [(name, dice.randint(-1, 1)) for name in dice.choices(names, k=4)]
                for number in range(120)
            }
            reached, frontier = {"0"}, ["0"]
            while frontier:
                found = {name.partition("/")[2] for name, _ in links[frontier.pop()]} - reached
                reached |= found
                frontier += found
            settings = {"CONCURRENT_REQUESTS": dice.choice([1, 3, 16])}
            with patch.object(dedupe, "CACHE_SIZE", 5):
                run = self.crawl(
                    Links,
                    lambda request, dice=dice: Page("ok", delay=dice.random() / 10),
                    settings,
                    links=links,
                    starts=names[:1],
                )
            self.assertCountEqual(pages(run), reached)
            self.assertEqual(run.stats["scheduler/enqueued"], len(reached))
            self.assertEqual(run.stats["scheduler/dequeued"], len(reached))
            self.assertEqual(run.stats["dupefilter/filtered"], 3 * len(reached) + 1)
            self.assertEqual(run.clock.getDelayedCalls(), [])
            if self.job:
                self.assertCountEqual(self.committed(), run.items)
                self.wipe()

    def test_every_duplicate_is_announced(self):
        dropped = []

        class Listening(Links):
            def start_requests(self):
                self.crawler.signals.connect(self.note, signals.request_dropped)
                return super().start_requests()

            def note(self, request):
                dropped.append(request.url)

        with patch.object(dedupe, "CACHE_SIZE", 1):
            self.crawl(Listening, anything, links={"root": "abcd", "a": ["root"]})
        self.assertEqual(dropped, ["http://a.test/root"])

    def test_dont_filter_repeats_a_request(self):
        class Repeating(Links):
            def parse(self, response, left=2):
                yield {"page": left}
                for _ in range(left):
                    yield Request(response.url, dont_filter=True, cb_kwargs={"left": left - 1})

        self.assertEqual(Counter(pages(self.crawl(Repeating, anything))), {2: 1, 1: 2, 0: 2})

    def test_retries_and_redirects_reach_the_callback_once(self):
        site = {
            "http://a.test/root": [503, Page(status=302, headers={"Location": "/moved"})],
            "http://a.test/moved": [500, "ok"],
        }
        self.assertEqual(pages(self.crawl(Links, site)), ["moved"])

    def test_a_request_arrives_as_it_was_sent(self):
        class Posting(Links):
            def parse(self, response):
                yield FormRequest(
                    response.urljoin("form"),
                    formdata={"é": "1"},
                    headers={"X-Two": ["a", "b"]},
                    meta={"seen": {(1, 2)}, "download_slot": 7},
                    cb_kwargs={"raw": b"\xff"},
                    callback=self.posted,
                )

            def posted(self, response, raw):
                self.got = response.request, raw

        request, raw = self.crawl(Posting, anything).spider.got
        self.assertIs(type(request), FormRequest)
        self.assertEqual((request.method, request.body, raw), ("POST", b"%C3%A9=1", b"\xff"))
        self.assertEqual(request.headers.getlist("X-Two"), [b"a", b"b"])
        self.assertEqual((request.meta["seen"], request.led_from), ({(1, 2)}, "public"))

    def test_a_callback_may_wait_for_its_own_request(self):
        class Waiting(Links):
            async def parse(self, response):
                self.answer, carried = Deferred(), Deferred()
                yield Request(response.urljoin("one"), self.by_attribute)
                yield {"page": await self.answer}
                yield Request(response.urljoin("two"), self.by_meta, meta={"answer": carried})
                yield {"page": await carried}

            def by_attribute(self, response):
                self.answer.callback("one")

            def by_meta(self, response):
                response.meta["answer"].callback("two")

        self.assertEqual(pages(self.crawl(Waiting, anything, ONE_AT_A_TIME)), ["one", "two"])

    def test_a_dupefilter_subclass_may_use_the_fingerprints(self):
        class ByPath(RFPDupeFilter):
            def request_seen(self, request):
                path = request.url.rpartition("/")[2]
                if path in self.fingerprints:
                    return True
                self.fingerprints.add(path)
                return None

        links = {"root": ["x/a", "y/a", "y/b"]}
        self.assertEqual(self.order(links, {"DUPEFILTER_CLASS": ByPath}), "root b a")

    def test_a_dupefilter_may_preload_and_forget_fingerprints(self):
        class Preloaded(RFPDupeFilter):
            def request_fingerprint(self, request):
                return request.url.rpartition("/")[2]

            def open(self):
                self.fingerprints.add("old")

            def request_seen(self, request):
                if request.url.endswith("/b"):
                    self.fingerprints.remove("root")
                return super().request_seen(request)

        links = {"root": ["old", "a"], "a": ["b"], "b": ["root"]}
        self.assertEqual(self.order(links, {"DUPEFILTER_CLASS": Preloaded}), "root a b root")

    def test_a_scheduler_subclass_may_refuse_swap_and_drop_requests(self):
        class Picky(Scheduler):
            def enqueue_request(self, request):
                return not request.url.endswith("/a") and super().enqueue_request(request)

            def next_request(self):
                request = super().next_request()
                if request and request.url.endswith("/b"):
                    return self.next_request()
                return request and request.replace(url=request.url.replace("/c", "/swapped"))

        self.assertEqual(self.order({"root": "cba"}, {"SCHEDULER": Picky}), "root swapped")
        if self.job:
            self.assertEqual(self.store().status()[:5], (0, 0, 3, 0, 2))

    def test_a_scheduler_subclass_may_write_its_own_queueing(self):
        class Own(Scheduler):
            frontier = None

            def enqueue_request(self, request):
                if self.df.request_seen(request):
                    return False
                if not self._dqpush(request):
                    self._mqpush(request)
                return True

            def next_request(self):
                return self.mqs.pop() or self._dqpop()

        self.assertEqual(self.order({"root": "aba"}, {"SCHEDULER": Own}), "root b a")

    def test_a_callback_may_yield_more_than_one_commit_holds(self):
        links = {"root": [str(number) for number in range(40)]}
        with patch.object(leases, "BATCH_SIZE", 7):
            run = self.crawl(Links, anything, links=links)
        self.assertCountEqual(pages(run), ["root", *links["root"]])

    def test_requests_may_come_from_the_idle_signal(self):
        class Idle(Links):
            extra = ["x", "y"]

            def start_requests(self):
                self.extra = list(self.extra)
                self.crawler.signals.connect(self.more, signals.spider_idle)
                return ()

            def more(self):
                if self.extra:
                    self.crawler.engine.crawl(self.request(self.extra.pop()))

        self.assertEqual(pages(self.crawl(Idle, anything)), ["y", "x"])


class MemoryFrontierTests(FrontierContract, InMemory, SynchronousTestCase):
    pass


class SqliteFrontierTests(FrontierContract, InSqlite, SynchronousTestCase):
    pass


class RedisFrontierTests(FrontierContract, InRedis, SynchronousTestCase):
    pass
