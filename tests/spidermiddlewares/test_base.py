import random

from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, signals
from crawlkit.spidermiddlewares.base import BaseSpiderMiddleware
from crawlkit.spidermiddlewares.depth import DepthMiddleware
from crawlkit.spidermiddlewares.metacopy import MetaCopyDetectionMiddleware
from crawlkit.spidermiddlewares.start import StartSpiderMiddleware
from crawlkit.spidermiddlewares.urllength import UrlLengthMiddleware
from crawlkit.utils.asyncgen import as_async_generator
from tests.spidermiddlewares.support import async_output, build, drain, output, page
from tests.support.crawls import capture_log
from tests.test_seenlinks import Crawl, random_site


class Picky(BaseSpiderMiddleware):
    def get_processed_request(self, request, response):
        return None if "drop" in request.url else request

    def get_processed_item(self, item, response):
        return None if item.get("drop") else {**item, "from": response and response.url}


class BaseTests(SynchronousTestCase):
    def test_all_four_hooks_use_the_two_methods(self):
        kept = Request("http://a.test/keep")
        values = [kept, Request("http://a.test/drop"), {}, {"drop": True}, None]
        picky = build(Picky)
        for run in output, async_output:
            self.assertEqual(run(picky, page(), *values), [kept, {"from": "http://a.test/"}])
        at_start = [kept, {"from": None}]
        self.assertEqual(list(picky.process_start_requests(values)), at_start)
        self.assertEqual(drain(picky.process_start(as_async_generator(values))), at_start)

    def test_output_is_lazy(self):
        values = iter([{"n": 1}, {"n": 2}])
        next(build(Picky).process_spider_output(page(), values))
        self.assertEqual(list(values), [{"n": 2}])

    def test_a_subclass_of_a_built_in_is_asked_about_every_link(self):
        class Tenfold(DepthMiddleware):
            def get_processed_request(self, request, response):
                request = super().get_processed_request(request, response)
                request.meta["depth"] *= 10
                return request

        links = output(build(Tenfold), page(), Request("http://b.test"), Request("http://c.test"))
        self.assertEqual([link.meta["depth"] for link in links], [10, 10])

    def test_and_about_every_start_request(self):
        class Closed(DepthMiddleware):
            def get_processed_request(self, request, response):
                return None

        start = [Request("data:,")]
        self.assertEqual(list(build(DepthMiddleware).process_start_requests(start)), start)
        self.assertEqual(list(build(Closed).process_start_requests(start)), [])


class SeriesTests(SynchronousTestCase):
    def test_every_built_in_takes_plain_and_asynchronous_streams_as_they_are(self):
        manager = Crawl().crawler.engine.scraper.spidermw
        for stage in (*manager.start_stages, *manager.stages, *manager.merged_stages):
            self.assertEqual(stage.plain is None, stage.asynchronous is None, stage)

    def test_random_crawls_come_out_as_when_each_middleware_runs_alone(self):
        def plain(spider, response):
            yield from (None, {"depth": response.meta["depth"]})
            yield from response.follow_all(css="a")
            if response.url.endswith("3"):
                raise ValueError

        async def asynchronous(spider, response):
            for value in plain(spider, response):
                yield value

        class Between:
            def process_spider_exception(self, response, exception):
                return [Request(f"{response.url}/again")]

        def observe(crawler):
            def opened():
                crawler.engine.wrap_hooks(lambda hook: hook.call)

            crawler.signals.connect(opened, signals.spider_opened)

        capture_log(self)
        for seed in range(20):
            rng = random.Random(seed)
            settings = {
                "DEPTH_LIMIT": rng.choice([1, 2]),
                "DEPTH_PRIORITY": rng.choice([0, 1]),
                "DEPTH_STATS_VERBOSE": rng.random() < 0.5,
                "URLLENGTH_LIMIT": rng.choice([0, 22, 30]),
                "SPIDER_MIDDLEWARES": {Between: rng.choice([None, 10, 600, 850, 950])},
            }
            members = {
                "_parse": rng.choice([plain, asynchronous]),
                "allowed_domains": rng.choice([None, ["a.test"]]),
            }
            merged, apart = (
                Crawl(random_site(seed), settings, prepare, **members)
                for prepare in (None, observe)
            )
            self.assertEqual((merged.sent, merged.stats), (apart.sent, apart.stats), seed)
            stages = [
                each.crawler.engine.scraper.spidermw.merged_stages for each in (merged, apart)
            ]
            self.assertLess(*map(len, stages))


class StartTests(SynchronousTestCase):
    def test_only_unmarked_start_requests_are_marked(self):
        middleware = build(StartSpiderMiddleware)
        starts = Request("data:,1"), Request("data:,2", meta={"is_start_request": False})
        marks = [r.meta["is_start_request"] for r in middleware.process_start_requests(starts)]
        self.assertEqual(marks, [True, False])
        for run in output, async_output:
            self.assertEqual(run(middleware, page(), Request("data:,3"))[0].meta, {})


class UrlLengthTests(SynchronousTestCase):
    def test_a_long_url_is_counted_and_logged_without_its_password(self):
        middleware = build(UrlLengthMiddleware, {"URLLENGTH_LIMIT": 15})
        fits, long = Request("http://a.test/1"), Request("http://me:secret@a.test/")
        with self.assertLogs("crawlkit", "INFO") as logs:
            self.assertEqual(output(middleware, page(), fits, long), [fits])
        self.assertIn("URLLENGTH_LIMIT", logs.output[0])
        self.assertNotIn("secret", logs.output[0])
        self.assertEqual(middleware.crawler.stats.get_value("urllength/request_ignored_count"), 1)

    def test_a_start_request_may_be_of_any_length(self):
        middleware, start = (
            build(UrlLengthMiddleware, {"URLLENGTH_LIMIT": 5}),
            [Request("data:,12")],
        )
        self.assertEqual(list(middleware.process_start_requests(start)), start)


class MetaCopyTests(SynchronousTestCase):
    def test_one_warning_names_the_keys_that_are_not_skipped(self):
        middleware = build(
            MetaCopyDetectionMiddleware, {"META_COPY_WARN_SKIP_KEYS": "redirect_ttl"}
        )
        link = Request("http://b.test", meta={"retry_times": 1, "redirect_ttl": 3, "mine": 1})
        with self.assertLogs("crawlkit", "WARNING") as logs:
            self.assertEqual(output(middleware, page(), link, link), [link, link])
        [line] = logs.output
        self.assertIn("['retry_times']", line)
