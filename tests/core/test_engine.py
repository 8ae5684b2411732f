import asyncio
import sys

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.task import Clock, deferLater

from crawlkit import Request, signals
from crawlkit.core.scheduler import Scheduler
from crawlkit.exceptions import CloseSpider, DontCloseSpider, IgnoreRequest, SetupError
from crawlkit.testing import CrawlTestCase, Page, Timeout, start_crawl
from tests.support.crawls import URL, any_page, capture_log, spider_with


def listening(**receivers):
    """Settings for an extension that connects each receiver to the signal of its name."""

    class Listener:
        @classmethod
        def from_crawler(cls, crawler):
            for name, receiver in receivers.items():
                crawler.signals.connect(receiver, getattr(signals, name))
            return cls()

    return {"EXTENSIONS": {Listener: 0}}


def only_first(output):
    return lambda self, response: output(self) if response.url == URL else None


class Ticking(Clock):
    """Time passes whenever it is read, as it does for real."""

    def seconds(self):
        self.rightNow += 1e-5
        return self.rightNow


class FlowTests(CrawlTestCase):
    def paths(self, output):
        result = self.crawl(
            spider_with(parse=only_first(output)), any_page, {"CONCURRENT_REQUESTS": 1}
        )
        return [url.removeprefix(URL) for url in result.urls[1:]]

    def test_a_callbacks_request_leaves_before_the_next_callback_though_the_queue_was_empty(self):
        events = []

        def parse(spider, response):
            events.append(response.url.removeprefix(URL))
            return Request(URL + "x") if events[-1] == "b" else None

        spider = spider_with(parse=parse, start_urls=[URL + path for path in "abc"])
        sent = listening(request_reached_downloader=lambda request: events.append("sent"))
        self.crawl(spider, lambda request: Page(delay=1), sent)
        self.assertEqual(events, [*["sent"] * 3, "a", "b", "sent", "c", "x"])

    def test_siblings_leave_by_priority_and_then_last_first(self):
        priorities = {"a": 0, "b": 5, "c": 0, "d": -1}
        requests = [Request(URL + path, priority=value) for path, value in priorities.items()]
        self.assertEqual(self.paths(lambda _: requests), ["b", "c", "a", "d"])

    def test_a_callback_may_change_a_request_after_yielding_it(self):
        def output(spider):
            yield (request := Request(URL + "a"))
            request.meta["late"] = True

        seen = []
        settings = listening(
            request_reached_downloader=lambda request: seen.append(dict(request.meta))
        )
        self.crawl(spider_with(parse=only_first(output)), any_page, settings)
        self.assertTrue(seen[1]["late"])

    def test_signals_come_in_order(self):
        order = [
            "spider_opened",
            "engine_started",
            "request_scheduled",
            "request_reached_downloader",
            "response_downloaded",
            "request_left_downloader",
            "response_received",
            "item_scraped",
            "spider_idle",
            "spider_closed",
            "engine_stopped",
        ]
        seen = []
        settings = listening(**dict.fromkeys(order, lambda signal: seen.append(signal.name)))
        self.crawl(spider_with(parse=lambda self, response: {}), any_page, settings)
        self.assertEqual(seen, order)

    def test_a_receiver_may_refuse_a_request(self):
        def refuse(request):
            raise IgnoreRequest

        result = self.crawl(spider_with(), any_page, listening(request_scheduled=refuse))
        self.assertEqual((result.urls, result.stats["request_ignored_count"]), ([], 1))

    def test_a_failing_callback_does_not_stop_the_crawl(self):
        spider = spider_with(start_urls=[URL + "a", URL + "b"], parse=lambda self, response: 1 / 0)
        result = self.crawl(spider, any_page, allow_errors=True)
        self.assertEqual((len(result.errors), result.finish_reason), (2, "finished"))

    def test_a_long_chain_of_instant_replies_does_not_overflow_the_stack(self):
        def parse(self, response, depth=0):
            return Request(f"{URL}{depth}", cb_kwargs={"depth": depth + 1}) if depth < 1500 else {}

        self.assertEqual(self.crawl(spider_with(parse=parse), any_page).items, [{}])

    def test_a_long_callback_lets_the_reactor_run(self):
        clock, made, seen = Ticking(), [], []

        def parse(self, response):
            clock.callLater(0, lambda: seen.append(len(made)))
            for number in range(5000):
                made.append(number)
                yield {}

        result = start_crawl(spider_with(parse=parse), any_page, clock=clock).finish()
        self.assertEqual(len(result.items), 5000)
        self.assertLess(seen[0], 1000)

    def test_the_reactor_runs_though_the_chain_drops_all_that_a_callback_yields(self):
        made, seen = [], []

        def parse(spider, response):
            self.clock.callLater(0, lambda: seen.append(len(made)))
            for number in range(5000):
                self.clock.rightNow += 1e-4
                made.append(number)
                yield Request(f"http://elsewhere.test/{number}")

        async def asynchronous(spider, response):
            for request in parse(spider, response):
                yield request

        for callback in (parse, asynchronous):
            made.clear()
            spider = spider_with(parse=callback, allowed_domains=["site.test"])
            self.assertEqual(self.crawl(spider, any_page).stats["offsite/filtered"], 5000)
            self.assertLess(seen.pop(), 1000)

    def test_a_from_crawler_that_skips_super_still_gives_a_working_spider(self):
        spider = spider_with(from_crawler=classmethod(lambda cls, crawler: cls()))
        self.assertEqual(self.crawl(spider, any_page).stats["finish_reason"], "finished")

    def test_siblings_leave_by_priority_though_their_callback_is_slow(self):
        def plain(spider, response):
            for priority in range(3) if response.url == URL else ():
                self.clock.rightNow += 0.02
                yield Request(f"{URL}{priority}", priority=priority)

        async def asynchronous(spider, response):
            for request in plain(spider, response):
                yield request

        for parse in (plain, asynchronous):
            result = self.crawl(spider_with(parse=parse), any_page)
            self.assertEqual(result.urls[1:], [URL + "2", URL + "1", URL + "0"])

    def test_requests_leave_during_a_very_long_callback(self):
        def parse(spider, response):
            for number in range(100) if response.url == URL else ():
                self.clock.rightNow += 0.02
                yield Request(f"{URL}{number}")
            yield {"sent": spider.crawler.stats.get_value("downloader/request_count")}

        self.assertLess(self.crawl(spider_with(parse=parse), any_page).items[0]["sent"], 100)

    def test_sys_exit_in_a_users_code_is_an_error_like_any_other(self):
        def leave(*arguments):
            sys.exit()

        def leave_later(*arguments):
            yield leave()

        hooks = dict.fromkeys(("process_request", "process_item", "process_spider_output"), leave)
        for parse, settings in [
            (leave, {}),
            (leave_later, {}),
            *(
                (lambda *_: {}, {setting: {type("Leaving", (), hooks): 1}})
                for setting in ("DOWNLOADER_MIDDLEWARES", "SPIDER_MIDDLEWARES", "ITEM_PIPELINES")
            ),
        ]:
            result = self.crawl(spider_with(parse=parse), any_page, settings, allow_errors=True)
            self.assertEqual([failure.type for failure in result.errors], [SystemExit])

    def test_responses_held_by_slow_callbacks_stop_new_downloads(self):
        spider = spider_with(
            start_urls=[f"{URL}{number}" for number in range(100)],
            parse=lambda _, response: deferLater(self.clock, 10),
        )
        settings = {"SCRAPER_SLOT_MAX_ACTIVE_SIZE": 25_000, "CONCURRENT_REQUESTS": 1}
        crawl = self.start_crawl(spider, lambda _: "x" * 10_000, settings)
        self.assertEqual(len(crawl.requests), 3)
        self.assertEqual(len(crawl.finish().requests), 100)

    def test_download_follows_redirects_and_retries_without_the_scheduler(self):
        async def parse(self, response):
            yield {"text": (await self.crawler.engine.download(Request(URL + "a"))).text}

        site = {
            URL: "",
            URL + "a": Page(status=302, headers={"Location": "b"}),
            URL + "b": [500, "B"],
        }
        result = self.crawl(spider_with(parse=parse), site)
        self.assertEqual((result.items, result.stats["scheduler/enqueued"]), ([{"text": "B"}], 1))

    def test_no_middleware_can_retry_a_cancelled_download(self):
        class Stubborn:
            def process_exception(self, request, exception):
                return request.copy()

        settings = {"DOWNLOADER_MIDDLEWARES": {Stubborn: 1}}
        crawl = self.start_crawl(spider_with(), {URL: Page(delay=9), URL + "a": Timeout}, settings)
        download = crawl.crawler.engine.download(Request(URL + "a"))
        download.cancel()
        self.failureResultOf(download, CancelledError)
        self.assertEqual(crawl.finish().urls, [URL, URL + "a"])

    def test_a_request_that_comes_while_the_scheduler_opens_is_kept(self):
        clock = self.clock

        class Slow(Scheduler):
            def open(self, spider):
                return deferLater(clock, 1, super().open, spider)

        crawl = self.start_crawl(spider_with(start_urls=[]), any_page, {"SCHEDULER": Slow})
        crawl.crawler.engine.crawl(Request(URL))
        self.assertEqual(crawl.finish().urls, [URL])

    def test_a_start_that_gives_nothing_is_named(self):
        log = capture_log(self, "INFO")
        self.crawl(spider_with(), any_page)
        self.assertNotIn("No start request", "".join(log))
        self.crawl(spider_with(start_requests=lambda self: None))
        self.assertIn("No start request", "".join(log))

    def test_a_paused_engine_sends_nothing(self):
        settings = listening(spider_opened=lambda spider: spider.crawler.engine.pause())
        crawl = self.start_crawl(spider_with(), any_page, settings)
        crawl.advance(100)
        self.assertEqual(crawl.urls, [])
        crawl.crawler.engine.unpause()
        self.assertEqual(crawl.finish().urls, [URL])

    def test_a_scheduler_with_scrapys_interface_is_polled(self):
        clock = self.clock

        class Late:
            def __init__(self):
                self.requests = []

            def has_pending_requests(self):
                return bool(self.requests)

            def enqueue_request(self, request):
                self.requests.append(request)

            def next_request(self):
                return self.requests.pop() if self.requests and clock.seconds() > 12 else None

        result = self.crawl(spider_with(), any_page, {"SCHEDULER": Late})
        self.assertEqual((result.urls, result.elapsed), ([URL], 15))
        shared = {"SCHEDULER": Late, "FRONTIER_URL": "redis://unused.test"}
        self.assertRaises(SetupError, self.crawl, spider_with(), any_page, shared)


class ClosingTests(CrawlTestCase):
    def test_an_idle_receiver_may_add_work_or_keep_the_crawl_open(self):
        def idle(spider):
            if self.clock.seconds() < 10:
                raise DontCloseSpider
            spider.crawler.engine.crawl(Request(URL + "more"), spider)

        result = self.crawl(spider_with(), any_page, listening(spider_idle=idle))
        self.assertEqual((result.urls, result.elapsed), ([URL, URL + "more"], 10))

    def test_close_spider_gives_the_reason_and_waits_for_running_callbacks(self):
        async def parse(spider, response):
            if response.url != URL:
                raise CloseSpider("enough")
            await deferLater(self.clock, 30)
            yield {"late": True}

        result = self.crawl(spider_with(start_urls=[URL, URL + "stop"], parse=parse), any_page)
        self.assertEqual((result.finish_reason, result.items), ("enough", [{"late": True}]))

    def test_closing_sends_nothing_that_was_waiting_for_its_turn(self):
        spider = spider_with(start_urls=[f"{URL}{n}" for n in range(9)], download_delay=100)
        result = self.crawl(spider, any_page, {"CLOSESPIDER_TIMEOUT": 5})
        self.assertEqual((len(result.urls), result.elapsed), (1, 5))
        self.assertEqual(result.stats["downloader/abandoned_count"], 1)
        self.assertEqual(result.stats["scheduler/left_queued"], 7)

    def test_a_scheduler_that_does_not_lease_gets_back_what_was_not_sent(self):
        class Listed:
            queue = []
            enqueue_request = queue.append

            def has_pending_requests(self):
                return bool(self.queue)

            def next_request(self):
                return self.queue.pop() if self.queue else None

        urls = [f"{URL}{n}" for n in range(9)]
        settings = {"CLOSESPIDER_TIMEOUT": 5, "SCHEDULER": Listed, "DOWNLOAD_DELAY": 100}
        result = self.crawl(spider_with(start_urls=urls), any_page, settings)
        self.assertEqual(sorted(result.urls + [request.url for request in Listed.queue]), urls)

    def test_stop_gives_up_on_a_stalled_download_but_not_on_a_prompt_one(self):
        failures = []
        requests = [Request(URL + path, errback=failures.append) for path in ("stalled", "prompt")]
        spider = spider_with(start_requests=lambda _: requests, parse=lambda self, response: {})
        crawl = self.start_crawl(spider, {URL + "stalled": Timeout, URL + "prompt": Page(delay=1)})
        stopped = crawl.crawler.stop()
        crawl.advance(2)
        self.successResultOf(stopped)
        self.assertEqual((crawl.finish_reason, crawl.items, failures), ("shutdown", [{}], []))
        self.assertEqual(self.clock.getDelayedCalls(), [])

    def test_stop_gives_up_on_a_stalled_middleware(self):
        class Stall:
            def process_request(self, request):
                return Deferred()

        crawl = self.start_crawl(spider_with(), any_page, {"DOWNLOADER_MIDDLEWARES": {Stall: 1}})
        crawl.crawler.stop()
        self.assertEqual(crawl.finish().stats["downloader/abandoned_count"], 1)

    def test_stop_gives_up_on_a_stalled_opening(self):
        class Stall:
            def open_spider(self):
                return Deferred()

        for settings in (
            {"ITEM_PIPELINES": {Stall: 1}},
            listening(spider_opened=lambda: Deferred()),
            listening(engine_started=lambda: Deferred()),
        ):
            crawl = self.start_crawl(spider_with(), any_page, settings)
            stopped = crawl.crawler.stop()
            crawl.advance(2)
            self.successResultOf(stopped)
            self.assertEqual((crawl.finish().finish_reason, crawl.urls), ("shutdown", []))
            self.assertEqual(self.clock.getDelayedCalls(), [])

    def test_stop_ends_an_endless_callback_and_waits_for_a_slow_one(self):
        async def parse(spider, response):
            while response.url == URL:
                yield {}
                await deferLater(self.clock, 1)
            await deferLater(self.clock, 30)
            yield {"slow": 1}
            yield {"slow": 2}

        crawl = self.start_crawl(spider_with(start_urls=[URL, URL + "a"], parse=parse), any_page)
        crawl.crawler.stop()
        crawl.advance(31)
        self.assertFalse(crawl.crawler.crawling)
        self.assertEqual(crawl.items[-3:], [{}, {"slow": 1}, {"slow": 2}])
        self.assertEqual(crawl.stats["spider_output_cut_count"], 1)

    def test_a_receiver_that_returns_the_stop_does_not_wait_for_itself(self):
        for signal in ("spider_opened", "engine_started", "spider_closed", "engine_stopped"):
            settings = listening(**{signal: lambda sender: sender.stop()})
            self.assertEqual(self.crawl(spider_with(), any_page, settings).elapsed, 0)

    def test_a_request_that_comes_too_late_is_counted(self):
        log = capture_log(self)
        spider = spider_with(closed=lambda self, _: self.crawler.engine.crawl(Request(URL + "a")))
        self.assertEqual(self.crawl(spider, any_page).stats["scheduler/left_queued"], 1)
        self.assertIn("too late", log[0])

    def test_a_pipeline_that_awaits_a_task_it_cancelled_does_not_hang_the_crawl(self):
        for hook in ("open_spider", "close_spider"):

            async def cancelled(self):
                raise asyncio.CancelledError

            settings = {"ITEM_PIPELINES": {type("Pipeline", (), {hook: cancelled}): 1}}
            crawler = self.start_crawl(spider_with(), any_page, settings).crawler
            self.assertEqual((crawler.crawling, len(crawler.failures)), (False, 1))
            self.assertEqual(self.clock.getDelayedCalls(), [])

    def test_ctrl_c_in_a_receiver_before_the_reactor_runs_ends_the_crawl(self):
        def interrupted():
            raise KeyboardInterrupt

        crawl = self.start_crawl(spider_with(), any_page, listening(spider_opened=interrupted))
        self.assertEqual((crawl.finish_reason, crawl.urls), ("start_failed", []))

    def test_a_failure_to_close_one_part_is_reported_and_the_rest_close(self):
        class Faulty:
            def close_spider(self):
                raise OSError("disk full")

        reasons = []
        spider = spider_with(closed=lambda self, reason: reasons.append(reason))
        result = self.crawl(spider, any_page, {"ITEM_PIPELINES": {Faulty: 1}}, allow_errors=True)
        self.assertEqual(
            result.crawler.failures, ["Error while closing the item pipelines: disk full"]
        )
        self.assertEqual(reasons, ["finished"])

    def test_a_broken_scheduler_ends_the_crawl_with_a_failure(self):
        class Broken:
            has_pending_requests = enqueue_request = lambda *_: True

            def next_request(self):
                raise OSError("queue is gone")

        result = self.crawl(spider_with(), any_page, {"SCHEDULER": Broken}, allow_errors=True)
        self.assertEqual(result.finish_reason, "engine_error")
        self.assertIn("queue is gone", result.crawler.failures[0])
