import json
import socket
from pathlib import Path

from twisted.internet.defer import Deferred
from twisted.web.resource import Resource
from twisted.web.server import NOT_DONE_YET

from crawlkit import Request
from crawlkit.downloadermiddlewares.retry import RetryMiddleware
from crawlkit.spidermiddlewares.urllength import UrlLengthMiddleware
from crawlkit.testing import (
    CrawlStuck,
    CrawlTestCase,
    Page,
    Refused,
    Replay,
    Reset,
    Timeout,
    UnrecordedRequest,
    run_callback,
    run_crawl,
    run_middleware,
)
from crawlkit.testing import crawl as crawl_module
from tests.support import run_python
from tests.support.crawls import URL, any_page, spider_with


def parse(self, response):
    yield {"title": response.css("h1::text").get()}
    yield from response.follow_all(css="a")


Titles = spider_with(parse=parse)
SITE = {URL: "<h1>Café</h1><a href=b>", URL + "b": "<h1>B</h1>"}
ITEMS = [{"title": "Café"}, {"title": "B"}]


class WholeCrawlTests(CrawlTestCase):
    def test_an_hour_of_delays_and_retries_is_the_same_every_time(self):
        def crawl():
            faults = {URL + "b": [Timeout, Reset, Refused, 503, 500]}
            return run_crawl(Titles, SITE, {"DOWNLOAD_DELAY": 900, "RETRY_TIMES": 5}, faults=faults)

        first, second = crawl(), crawl()
        self.assertEqual((first.items, first.stats["retry/count"]), (ITEMS, 5))
        self.assertGreater(first.elapsed, 3600)
        self.assertEqual(first.stats, second.stats)

    def test_a_page_that_is_not_listed_is_not_found(self):
        self.assertEqual(self.crawl(Titles).stats["httperror/response_ignored_status_count/404"], 1)

    def test_a_dict_is_served_as_json_and_a_slow_page_times_out(self):
        spider = spider_with(parse=lambda self, response: response.json())
        self.assertEqual(self.crawl(spider, {URL: {"n": 1}}).items, [{"n": 1}])
        slow = self.crawl(spider, {URL: Page(delay=11)}, {"DOWNLOAD_TIMEOUT": 10})
        self.assertIn("DOWNLOAD_TIMEOUT", slow.errors[0].getErrorMessage())

    def test_a_resource_may_answer_later_on_the_tests_clock(self):
        clock = self.clock

        class Slow(Resource):
            isLeaf = True

            def render_GET(self, request):
                clock.callLater(30, lambda: (request.write(b"<h1>Late</h1>"), request.finish()))
                return NOT_DONE_YET

        result = self.crawl(Titles, Slow())
        self.assertEqual((result.items, result.elapsed), ([{"title": "Late"}], 30))

    def test_a_bug_in_a_callback_pipeline_or_middleware_fails_the_test(self):
        def broken(*arguments):
            raise KeyError("bug")

        part = type("Broken", (), {"process_item": broken, "process_request": broken})
        self.assertRaises(KeyError, self.crawl, spider_with(parse=broken), SITE)
        for setting in ("ITEM_PIPELINES", "DOWNLOADER_MIDDLEWARES"):
            self.assertRaises(KeyError, self.crawl, Titles, SITE, {setting: {part: 1}})

    def test_a_crawl_that_cannot_end_fails_the_test(self):
        self.assertRaises(CrawlStuck, run_crawl, spider_with(parse=lambda *_: Deferred()), SITE)
        self.patch(crawl_module, "MAX_CALLS", 500)
        endless = spider_with(parse=lambda *_: Request(URL, dont_filter=True))
        self.assertRaises(CrawlStuck, run_crawl, endless, any_page)

    def test_a_spiders_own_handlers_cannot_reach_the_network(self):
        handlers = {"http": "crawlkit.core.downloader.handlers.http11.HTTP11DownloadHandler"}
        spider = spider_with(parse=parse, custom_settings={"DOWNLOAD_HANDLERS": handlers})
        self.assertEqual(self.crawl(spider, SITE).items, ITEMS)

    def test_no_reactor_is_installed(self):
        done = run_python("""
            import sys
            from crawlkit.demo.site import DemoSite
            from crawlkit.testing import run_crawl
            from tests.support.crawls import spider_with
            print(run_crawl(spider_with(), DemoSite()).responses[0].status)
            print("twisted.internet.reactor" in sys.modules)
        """)
        self.assertEqual(done.stdout.split(), ["200", "False"])


class PartTests(CrawlTestCase):
    def test_a_callback_on_a_saved_page(self):
        page = Path(self.mktemp() + ".html")
        page.write_bytes('<meta charset="cp1251"><h1>Чай</h1><a href=b>'.encode("cp1251"))
        output = run_callback(Titles().parse, page, URL)
        self.assertEqual((output.items, output.urls), ([{"title": "Чай"}], [URL + "b"]))

    def test_an_asynchronous_callback_with_arguments(self):
        async def detail(self, response, n):
            yield {"n": n, "m": response.meta["m"], "bot": self.settings["BOT_NAME"]}

        output = run_callback(
            spider_with(detail=detail)().detail, "", meta={"m": 2}, cb_kwargs={"n": 1}
        )
        self.assertEqual(output.items, [{"n": 1, "m": 2, "bot": "crawlkit"}])

    def test_a_downloader_middleware_alone(self):
        result = run_middleware(RetryMiddleware, URL, [500, 200])
        self.assertEqual(result.calls_of(RetryMiddleware), ["RetryMiddleware.process_response"] * 2)
        self.assertEqual([response.status for response in result.responses], [200])

    def test_a_spider_middleware_alone(self):
        output = [Request(URL + "a"), Request(URL + "a" * 70_000)]
        self.assertEqual(
            run_middleware(UrlLengthMiddleware, URL, output=output).urls, [URL, URL + "a"]
        )


class ReplayTests(CrawlTestCase):
    def record(self, **options):
        path = self.mktemp()
        self.crawl(Titles, SITE, {"RECORD_FILE": path}, **options)
        return path

    def test_a_recording_replays_with_its_failures(self):
        replay = Replay(self.record(faults={URL: [Reset, 503]}))
        for _ in range(2):
            result = self.crawl(Titles, replay)
            self.assertEqual((result.items, result.stats["retry/count"]), (ITEMS, 2))

    def test_an_unrecorded_request_fails_even_if_an_errback_takes_it(self):
        spider = spider_with(
            start_requests=lambda _: [Request(URL + "new", errback=lambda _: None)]
        )
        error = self.assertRaises(UnrecordedRequest, self.crawl, spider, Replay(self.record()))
        self.assertIn(f"<GET {URL}new>", str(error))

    def test_another_format_is_refused(self):
        path = Path(self.mktemp())
        path.write_text(json.dumps({"crawlkit-recording": 2}))
        self.assertIn("not a recording", str(self.assertRaises(ValueError, Replay, path)))


class NetworkTests(CrawlTestCase):
    def test_a_per_ip_limit_looks_up_no_name(self):
        asked = []
        self.patch(socket, "getaddrinfo", lambda host, *_, **__: asked.append(host) or [])
        result = self.crawl(spider_with(), {URL: "Hello"}, {"CONCURRENT_REQUESTS_PER_IP": 1})
        self.assertEqual((result.urls, asked), ([URL], []))
