"""Whole crawls on the fake clock, of hosts that limit their rate, are broken or are down."""

import random
from collections import Counter
from itertools import pairwise, product
from unittest import TestCase

from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider, signals
from crawlkit.extensions import hostrate, rates
from crawlkit.extensions.summary import report
from crawlkit.extensions.wording import learnt_rates
from crawlkit.testing import Page, Refused, Reset, start_crawl
from tests.downloadermiddlewares.support import visit
from tests.frontier.support import InRedis
from tests.support.crawls import capture_log


class Numbers(Spider):
    """Page 0 of each host links to the others; in a `chain`, each page links to the next."""

    name = "job"
    hosts, size, chain = "a", 183, False

    def start_requests(self):
        return [Request(f"http://{host}.test/0") for host in self.hosts]

    def parse(self, response):
        yield {"url": response.url}
        number = int(response.url.rpartition("/")[2])
        last = min(number + 2, self.size) if self.chain else 0 if number else self.size
        yield from (response.follow(f"/{each}") for each in range(number + 1, last))


class Bucket:
    """Serves `rate` requests a second, and `burst` more after a rest."""

    def __init__(self, rate, burst=0, status=429, latency=0.002, **headers):
        self.rate, self.burst, self.latency = rate, burst, latency
        self.refusal = Page(status=status, headers=headers, delay=latency)
        self.tokens, self.filled_at = burst + 1, 0

    def __call__(self, now, number):
        self.tokens = min(self.tokens + (now - self.filled_at) * self.rate, self.burst + 1)
        self.filled_at = now
        if self.tokens < 1 - 1e-9:
            return self.refusal
        self.tokens -= 1
        return Page("ok", delay=self.latency)


def healthy(now, number):
    return Page("ok", delay=0.1)


class Web:
    """Each host is a function of the time and the page's number."""

    def __init__(self, **hosts):
        self.hosts, self.clock, self.log = hosts, Clock(), []

    def __call__(self, request):
        host, now = request.url_parts.host[0], self.clock.seconds()
        number = int(request.url.rpartition("/")[2])
        reply = self.hosts[host](now, number)
        self.log.append((host, now, number, getattr(reply, "status", None) == 200))
        return reply

    def start(self, settings=None, **options):
        return start_crawl(Numbers, self, settings, clock=self.clock, hosts=self.hosts, **options)

    def crawl(self, settings=None, **options):
        return self.start(settings, **options).finish()

    def times(self, host="a", served=(True, False)):
        return [now for name, now, _, is_ok in self.log if name == host and is_ok in served]

    def refused_share(self):
        return len(self.times(served=[False])) / len(self.times())

    def tries(self):
        return Counter(number for _, _, number, _ in self.log)


class LearningTests(SynchronousTestCase):
    def test_every_page_comes_with_few_refusals_and_little_delay(self):
        for rate, burst, status in product((1, 10, 50), (0, 5, 20), (429, 503)):
            web, case = Web(a=Bucket(rate, burst, status)), (rate, burst, status)
            run = web.crawl()
            self.assertEqual(len(run.items), 183, case)
            self.assertLess(web.refused_share(), 0.15, case)
            self.assertLess(run.elapsed, 1.25 * (182 - burst) / rate, case)
            self.assertApproximates(learnt_rates(run.stats)["a.test"] / rate, 0.95, 0.15, case)

    def test_a_distant_host(self):
        for burst, status in product((0, 5), (429, 503)):
            web = Web(a=Bucket(10, burst, status, latency=0.1))
            run = web.crawl()
            self.assertEqual(len(run.items), 183)
            self.assertLess(web.refused_share(), 0.13)
            self.assertLess(run.elapsed, 1.3 * 18.2)

    def test_retries_do_not_flood_a_very_slow_host(self):
        web = Web(a=Bucket(0.2, status=503, latency=0.05))
        self.assertEqual(len(web.crawl(size=40).items), 40)
        self.assertLess(len(web.times(served=[False])), 50)

    def test_pages_that_come_one_at_a_time(self):
        for rate, status in (0.2, 429), (10, 429), (10, 503):
            run = Web(a=Bucket(rate, 0, status)).crawl(size=100, chain=True)
            self.assertEqual(len(run.items), 100)
            self.assertLess(run.elapsed, 1.5 * 99 / rate)

    def test_retry_after_is_obeyed_and_seldom_provoked(self):
        web = Web(a=Bucket(10, 5, **{"Retry-After": "1"}))
        run = web.crawl()
        self.assertEqual(len(run.items), 183)
        self.assertLess(web.refused_share(), 0.06)
        self.assertLess(run.elapsed, 1.25 * 17.7)
        refusals = web.times(served=[False])
        self.assertFalse([t for t, at in product(web.times(), refusals) if 0.003 < t - at < 1])

    def test_a_quota_for_each_minute(self):
        used = Counter()

        def quota(now, number):
            used[now // 60] += 1
            return Page(status=200 if used[now // 60] <= 60 else 429, delay=0.05)

        run = Web(a=quota).crawl(size=300)
        self.assertEqual(len(run.items), 300)
        self.assertLess(run.elapsed, 360)

    def test_the_rate_follows_a_limit_that_changes(self):
        for before, after in (5, 50), (50, 5):
            run = Web(a=(bucket := Bucket(before, 3))).start(size=700)
            run.advance(150 / before)
            bucket.rate = after
            self.assertEqual(len(run.finish().items), 700)
            self.assertApproximates(learnt_rates(run.stats)["a.test"] / after, 1, 0.2)
            self.assertLess(run.elapsed - 150 / before, 3 * 550 / after)

    def test_a_limit_that_is_lifted_is_forgotten(self):
        self.patch(hostrate, "FORGET_AFTER", 200)
        run = Web(a=(bucket := Bucket(10))).start(size=300)
        run.advance(3)
        self.assertIn("a.test", learnt_rates(run.stats))
        bucket.rate = bucket.burst = 1e6
        self.assertEqual(learnt_rates(run.finish().stats), {})
        self.assertFalse(run.crawler.signals.channel(signals.response_downloaded).receivers)

    def test_the_users_delay_is_never_undercut(self):
        web = Web(a=Bucket(4, 2))
        web.crawl({"DOWNLOAD_DELAY": 0.2, "RANDOMIZE_DOWNLOAD_DELAY": False})
        self.assertTrue(web.times(served=[False]))
        self.assertGreater(min(b - a for a, b in pairwise(web.times())), 0.1999)

    def test_nor_is_a_crawl_delay(self):
        web = Web(a=Bucket(4, 2))
        robots = {"http://a.test/robots.txt": "User-agent: *\nCrawl-delay: 0.2"}
        web.crawl({"ROBOTSTXT_OBEY": True}, faults=robots)
        self.assertTrue(web.times(served=[False]))
        self.assertGreater(min(b - a for a, b in pairwise(web.times())), 0.1999)

    def test_a_host_that_never_refuses_is_not_watched(self):
        run = Web(a=healthy).crawl(size=20)
        self.assertFalse(run.crawler.signals.channel(signals.response_downloaded).receivers)
        self.assertFalse([name for name in run.stats if name.startswith("rate/")])

    def test_only_so_many_hosts_are_remembered(self):
        self.patch(rates, "MOST_HOSTS", 2)
        run = Web(**{name: Bucket(10) for name in "abc"}).crawl(size=40)
        self.assertLessEqual(len(learnt_rates(run.stats)), 2)

    def test_no_backoff_turns_it_off(self):
        web = Web(a=Bucket(10))
        run = web.crawl({"RETRY_BACKOFF": 0}, size=20)
        self.assertEqual((len(run.items), max(web.tries().values())), (1, 3))
        self.assertEqual(learnt_rates(run.stats), {})

    def test_the_summary_has_the_rate(self):
        run = Web(a=Bucket(10, 5), b=healthy).crawl()
        with TestCase().assertLogs("crawlkit.extensions.summary") as log:
            report("job", run.stats, run.crawler.outcomes, run.crawler.settings)
        self.assertIn("Requests a second, as learnt from refusals: a.test 10.", log.output[0])
        self.assertNotIn("b.test", log.output[0])


class BrokenPageTests(SynchronousTestCase):
    def test_pages_that_always_answer_503_do_not_slow_their_host(self):
        for broken in [90], range(5, 183, 10):
            web = Web(a=lambda now, n, bad=broken: Page(status=503 if n in bad else 200, delay=0.1))
            run = web.crawl()
            self.assertEqual(len(run.items), 183 - len(broken))
            self.assertLess(max(web.times(served=[True])), (183 + len(broken)) / 8 * 0.1 + 0.2)
            self.assertLess(run.elapsed, 5.5)
            self.assertEqual(learnt_rates(run.stats), {})

    def test_nor_do_they_hold_up_the_end_of_the_crawl(self):
        web = Web(a=lambda now, n: Page(status=503 if n == 170 else 200, delay=0.1))
        self.assertLess(web.crawl().elapsed, max(web.times(served=[True])) + 0.5)

    def test_a_page_that_is_broken_for_a_second_is_waited_for(self):
        web = Web(a=lambda now, n: Page(status=503 if n == 18 and now < 1.4 else 200, delay=0.01))
        self.assertEqual(len(web.crawl(size=20).items), 20)

    def test_such_a_pages_retry_after_holds_its_host_only_once(self):
        broken = Page(status=503, headers={"Retry-After": "1"})
        web = Web(a=lambda now, number: broken if number == 170 else healthy(now, number))
        web.crawl({"RETRY_PRIORITY_ADJUST": 0})
        self.assertGreater(web.tries()[170], 3)
        self.assertTrue(3.3 < max(web.times(served=[True])) < 3.7)

    def test_free_tries_end_at_their_cap(self):
        web = Web(a=lambda now, number: Page(status=429 if number == 5 else 200, delay=0.1))
        web.crawl({"RETRY_PRIORITY_ADJUST": 0, "RETRY_FREE_TIMES": 4})
        self.assertEqual(web.tries()[5], 1 + 4 + 2)

    def test_no_retries_means_none(self):
        web = Web(a=Bucket(10))
        web.crawl({"RETRY_TIMES": 0}, size=20)
        self.assertEqual(set(web.tries().values()), {1})

    def test_refusals_that_slowing_down_does_not_cure_do_not_stall_the_crawl(self):
        for status in 429, 503:
            rng = random.Random(status)

            def flaky(now, number, rng=rng, status=status):
                return Page(status=status if number and rng.random() < 0.3 else 200, delay=0.1)

            run = Web(a=flaky).crawl(size=400)
            self.assertEqual(len(run.items), 400)
            self.assertLess(run.elapsed, 3 * 400 / 0.7 / 8 * 0.1)


class OutageTests(SynchronousTestCase):
    def down(self, fault, start, end):
        return lambda now, number: fault if start < now < end else healthy(now, number)

    def test_a_host_that_is_down_is_paused_and_the_others_go_on(self):
        for fault in Page(status=503), Page(status=502), Refused, Reset:
            web = Web(a=self.down(fault, 1.5, 200), b=healthy)
            run = web.start()
            run.advance(100)
            self.assertEqual(learnt_rates(run.stats), {"a.test": 0})
            self.assertEqual((len(run.finish().items), run.stats["rate/pauses"]), (366, 1))
            self.assertLess(len(web.times(served=[False])), 40)
            self.assertLess(max(web.times("b")), 3)
            self.assertLess(run.elapsed, 200 + 60 + 3)
            self.assertEqual(learnt_rates(run.stats), {})

    def test_a_lone_request_outlasts_a_restart(self):
        run = Web(a=self.down(Refused, 3, 50)).crawl(size=60, chain=True)
        self.assertEqual(len(run.items), 60)

    def test_the_wait_has_an_end(self):
        log = capture_log(self)
        run = Web(a=self.down(Refused, 1.5, 1e9)).crawl({"RETRY_OUTAGE_WAIT": 100})
        self.assertEqual(len(run.items) + run.crawler.outcomes.total("lost"), 183)
        self.assertTrue(100 < run.elapsed < 170, run.elapsed)
        self.assertEqual(sum("a.test is down" in str(each) for each in log), 1)

    def test_a_mistyped_address_fails_at_once(self):
        self.assertEqual(Web(a=lambda now, number: Refused).crawl().elapsed, 0)

    def test_so_does_a_link_to_a_port_that_is_closed(self):
        closed = "http://a.test:81/"
        result = visit({"http://a.test/": "ok", closed: Refused}, urls=["http://a.test/", closed])
        self.assertEqual(result.times[closed], [0, 0, 0])

    def test_a_stop_does_not_wait_for_the_host(self):
        run = Web(a=self.down(Refused, 1.5, 1e9)).start()
        run.advance(50)
        run.crawler.stop()
        self.assertEqual((run.finish().elapsed, run.crawler.outcomes.total("lost")), (50, 0))


class JobTests(InRedis, SynchronousTestCase):
    def test_the_rate_holds_across_workers(self):
        web = Web(a=Bucket(10, 2, 503))
        runs = [self.start(Numbers, web, None, web.clock, size=300) for _ in range(3)]
        runs[0].advance(10)
        self.assertGreater(len(web.times(served=[True])), 90)
        max(runs, key=lambda run: len(run.items)).crawler.stop()
        self.assertEqual(sum(len(run.finish().items) for run in runs), 300)
        self.assertLess(web.refused_share(), 0.15)
        for run in runs:
            self.assertApproximates(learnt_rates(run.stats)["a.test"], 10, 2)

    def test_a_rate_that_another_worker_has_dropped_is_dropped(self):
        run = self.start(Numbers, Web(a=healthy))
        learner = run.crawler.get_extension(rates.RateLearner)
        for stored, expected in (b"2.0", {"a.test": 2}), (b"", {}):
            learner.restore({"rate a.test": stored})
            self.assertEqual(learnt_rates(run.stats), expected)
        run.finish()

    def test_the_next_run_begins_at_the_rate(self):
        web = Web(a=Bucket(10, 2))
        run = self.start(Numbers, web, None, web.clock)
        run.advance(8)
        run.crawler.stop()
        run.finish()
        web.log.clear()
        self.start(Numbers, web, None, web.clock).finish()
        self.assertGreater(web.times()[8] - web.times()[0], 0.7)
