import logging
import re

from twisted.internet.task import deferLater
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.exceptions import DropItem
from crawlkit.http import HtmlResponse
from crawlkit.testing import Page, Timeout, run_crawl, start_crawl
from tests.support import run_python
from tests.support.crawls import URL, any_page, capture_log, spider_with


def traced_spider(request=None, **members):
    def start_requests(self):
        options = {"url": URL, "errback": getattr(self, "failed", None), **(request or {})}
        yield Request(**options | {"meta": {"trace": True, **options.get("meta", {})}})

    return spider_with(start_requests=start_requests, **members)


def wait(spider, seconds):
    return deferLater(spider.crawler.reactor, seconds, lambda: None)


class TracingTests(SynchronousTestCase):
    def setUp(self):
        self.log = capture_log(self, logging.INFO)

    @property
    def legs(self):
        return [line.removeprefix("Trace:\n") for line in self.log if line.startswith("Trace:")]

    def trace(self, spider, site=any_page, **settings):
        """The legs as one text, with runs of spaces made one."""
        self.crawl = run_crawl(spider, site, settings, allow_errors=True)
        self.assertEqual([line for line in self.log if "signal handler" in line], [])
        self.assertEqual(self.crawl.clock.getDelayedCalls(), [])
        text = "\n".join(self.legs)
        self.assertLessEqual(max(map(len, text.splitlines())), 80)
        return re.sub(r" +", " ", text)

    def test_every_call_is_shown_in_order(self):
        text = self.trace(traced_spider())
        shown, hook = [], None
        for line in text.splitlines():
            hook = line if re.fullmatch(r"\w+", line) else hook
            if row := re.match(r" \d+ (\w+) .* ms$", line):
                shown.append(f"{row[1]}.{hook}")
        called = [call for call in self.crawl.calls if call.url and call.hook.startswith("process")]
        self.assertEqual(shown, list(map(str, called)))
        self.assertIn("download\n http handler 200 OK, 13 bytes", text)

    def test_only_the_request_that_asks_is_traced(self):
        def parse(self, response):
            yield response.follow("/next")

        self.trace(traced_spider(parse=parse))
        self.assertEqual(len(self.crawl.requests), 2)
        self.assertEqual(len(self.legs), 1)
        self.assertIn("yielded 1 request", self.legs[0])

    def test_changes_and_time_go_to_the_hook_that_made_them(self):
        class Slow:
            async def process_request(self, request, spider):
                await wait(spider, 2)
                request.headers["Accept-Language"] = "fr"
                request.meta["shop"] = {"id": 1}
                del request.meta["old"]

            def process_response(self, request, response, spider):
                return response.replace(status=201, headers={"X-New": "1"})

        text = self.trace(
            traced_spider({"meta": {"old": 1}}),
            {URL: Page("ok", delay=3)},
            DOWNLOADER_MIDDLEWARES={Slow: 543},
        )
        self.assertIn(
            " 543 Slow None 2.00 s\n ~ header Accept-Language: en -> fr\n - meta old\n"
            ' + meta shop: {"id": 1}\n',
            text,
        )
        self.assertIn("2 bytes 3.00 s", text)
        self.assertIn(" 543 Slow the response 0.00 ms\n ~ status: 200 -> 201\n", text)
        self.assertIn("+ response header X-New: 1", text)

    def test_retries_and_redirects_then_the_errback(self):
        def failed(self, failure):
            return {"status": failure.value.response.status}

        site = {URL: [Timeout, Page("", 302, {"Location": "/gone"})], f"{URL}gone": 404}
        text = self.trace(traced_spider(failed=failed), site)
        self.assertEqual(
            [leg.splitlines()[0] for leg in self.legs],
            [f"GET {URL}", f"GET {URL} (retry 1)", f"GET {URL}gone (redirect 1, retry 1)"],
        )
        self.assertIn("process_exception", self.legs[0])
        self.assertIn("HttpErrorMiddleware raised HttpError", text)
        self.assertRegex(text, r'errback\n Sample.failed returned an item .*\n {"status": 404}')
        self.assertTrue(text.endswith("=> 1 item scraped"))

    def test_a_request_built_afresh_by_a_middleware_is_followed(self):
        class Elsewhere:
            def process_request(self, request, spider):
                return Request(f"{URL}b") if request.url == URL else None

        self.trace(traced_spider(), DOWNLOADER_MIDDLEWARES={Elsewhere: 1})
        self.assertEqual([leg.split()[1] for leg in self.legs], [URL, f"{URL}b"])

    def test_a_response_with_a_request_of_its_own_is_followed(self):
        class Rendered:
            def process_request(self, request, spider):
                return HtmlResponse(URL, body=b"x", request=Request(f"{URL}other"))

        spider = traced_spider(parse=lambda self, response: [{"a": 1}])
        text = self.trace(spider, DOWNLOADER_MIDDLEWARES={Rendered: 1})
        self.assertIn("yielded 1 item", text.partition("callback")[2].splitlines()[1])
        self.assertIn("=> 1 item scraped", text)

    def test_a_redirect_that_the_scheduler_drops_says_so(self):
        def parse(self, response):
            yield response.follow("/back", meta={"trace": True})

        site = {URL: "ok", f"{URL}back": Page("", 302, {"Location": "/"})}
        self.trace(traced_spider(parse=parse), site)
        self.assertIn("dropped by the scheduler", self.legs[-1])

    def test_a_failure_that_nothing_handles(self):
        text = self.trace(traced_spider(), {URL: Timeout}, RETRY_ENABLED=False)
        self.assertIn("=> not handled: DownloadTimeoutError", text)

    def test_what_output_hooks_add_drop_and_change(self):
        class Editor:
            def process_spider_output(self, response, result, spider):
                yield from (value for value in result if value != {"n": 1})
                yield {"n": 9}

        def parse(self, response):
            yield from ({"n": 1}, Request(f"{URL}a"), Request(f"{URL}b"))

        text = self.trace(traced_spider(parse=parse), SPIDER_MIDDLEWARES={Editor: 600})
        self.assertRegex(text, r'Editor yielded 2 requests, 1 item .*\n added {"n": 9}\n dropped')
        self.assertIn(f"+ header Referer: {URL} (on 2 yielded)", text)

    def test_a_slow_callback_is_not_charged_to_the_hooks_that_read_it(self):
        async def parse(self, response):
            await wait(self, 5)
            yield {"n": 1}

        text = self.trace(traced_spider(parse=parse))
        self.assertEqual(re.findall(r"(\S+) yielded 1 item \S+ s\n", text), ["Sample.parse"])

    def test_each_item_through_the_pipelines(self):
        class Copy:
            async def process_item(self, item, spider):
                await wait(spider, 7 - item["n"])
                return {**item, "seen": True}

        class Check:
            def process_item(self, item, spider):
                if item["n"] == 6:
                    raise DropItem("too big")
                return item

        spider = traced_spider(parse=lambda self, response: ({"n": n} for n in range(1, 7)))
        text = self.trace(spider, ITEM_PIPELINES={Copy: 1, Check: 2})
        self.assertEqual(re.findall(r"process_item \(item (\d)\)", text), ["1", "2", "3", "6"])
        self.assertIn("(item 1)\n 1 Copy the item 6.00 s\n + field seen: True\n 2 Check the", text)
        self.assertRegex(text, r"DropItem: too big \(test_tracing.py:\d+ in process_item\)")
        self.assertIn("1 item dropped, 5 items scraped", text)

    def test_one_item_yielded_again_and_again(self):
        class Keep:
            def process_item(self, item, spider):
                return item

        spider = traced_spider(parse=lambda self, response: [{}] * 3)
        text = self.trace(spider, ITEM_PIPELINES={Keep: 1})
        self.assertEqual(re.findall(r"process_item \(item (\d)\)", text), ["1", "2", "3"])

    def test_a_huge_output_and_a_circular_meta_give_a_short_trace(self):
        loop = []
        loop += [loop] * 100

        def parse(self, response):
            return ({"n": n} for n in range(1000))

        text = self.trace(traced_spider({"meta": {"loop": loop}}, parse=parse))
        self.assertIn("and 997 more", text)
        self.assertLess(len(text.splitlines()), 70)

    def test_objects_in_meta_are_not_asked_for_their_repr(self):
        class Query:
            def __repr__(self):
                raise AssertionError("ran the query")

        self.assertIn("meta rows: <Query>", self.trace(traced_spider({"meta": {"rows": Query()}})))

    def test_secrets_and_control_characters_never_show(self):
        def parse(self, response):
            yield {"title": response.text, "api_key": "hidden5"}
            raise ValueError(f"hidden1 hidden2 hidden3 hidden4 hidden6 hidden7 {response.text}")

        request = {
            "url": "http://ann:hidden1@site.test/?token=hidden2",
            "headers": {"X-Api-Key": "hidden3"},
            "cookies": {"id": "hidden4"},
            "body": "password=hidden7",
            "meta": {"proxy": "http://bob:hidden8@proxy.test:1"},
        }
        page = Page("\x1b[2J\x07\n", headers={"Set-Cookie": "s=hidden6"})
        text = self.trace(traced_spider(request, parse=parse), lambda request: page)
        self.assertNotIn("hidden", text)
        self.assertIn("+ header Cookie: id=***", text)
        self.assertIn(r"ValueError: *** *** *** *** *** *** \x1b[2J\x07\n", text)
        self.assertTrue(text.replace("\n", "").isprintable())

    def test_a_crawl_that_is_stopped_still_tells_how_far_it_got(self):
        crawl = start_crawl(traced_spider(), {URL: Page("ok", delay=100)})
        crawl.crawler.stop()
        crawl.finish()
        self.assertIn("raised CancelledError", self.legs[0])
        self.assertIn("=> no callback", self.legs[0])

    def test_nothing_is_loaded_or_wrapped_when_off(self):
        done = run_python("""
            import sys
            from crawlkit.crawler import CrawlerProcess
            from tests.support.crawls import spider_with
            process = CrawlerProcess({"LOG_ENABLED": False})
            crawler = process.create_crawler(spider_with(start_urls=["data:,a"]))
            process.crawl(crawler)
            process.start()
            print(crawler.stats.get_value("response_received_count"))
            print([name for name in sys.modules if name.startswith("crawlkit.extensions.trace.")])
        """)
        self.assertEqual(done.stdout.split(), ["1", "[]"])
