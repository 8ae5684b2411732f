from twisted.internet.task import deferLater

from crawlkit import Request
from crawlkit.exceptions import IgnoreRequest, InvalidOutput
from crawlkit.http import Response
from crawlkit.testing import CrawlTestCase
from tests.support.crawls import URL, any_page, capture_log, spider_with


class Step:
    """Passes everything on."""

    def process_request(self, request, spider):
        return None

    def process_response(self, request, response, spider):
        return response

    def process_exception(self, request, exception, spider):
        return None


def raising(error):
    def hook(*arguments):
        raise error

    return hook


class ChainTests(CrawlTestCase):
    settings = {"DOWNLOADER_MIDDLEWARES_BASE": {}, "SPIDER_MIDDLEWARES_BASE": {}}

    def trace(self, site=any_page, settings=None, **hooks):
        """The calls when the middle one of three middlewares has `hooks`."""
        chain = {
            type("C", (Step,), {}): 30,
            type("A", (Step,), {}): 10,
            type("B", (Step,), hooks): 20,
        }
        self.failures = []

        def start_requests(spider):
            yield Request(URL, errback=failed)

        def failed(failure):
            self.failures.append(failure)

        settings = {"DOWNLOADER_MIDDLEWARES": chain, **(settings or {})}
        self.result = self.crawl(spider_with(start_requests=start_requests), site, settings)
        names = (str(call).replace("process_", "") for call in self.result.calls)
        return " ".join(names).replace("Sample.", "")

    def test_requests_ascend_and_responses_descend(self):
        self.assertEqual(
            self.trace(),
            "A.request B.request C.request download C.response B.response A.response parse",
        )

    def test_an_early_response_takes_the_whole_response_chain(self):
        self.assertEqual(
            self.trace(process_request=lambda self, request: Response(request.url)),
            "A.request B.request C.response B.response A.response parse",
        )

    def test_an_exception_on_the_way_up_takes_the_whole_exception_chain(self):
        self.assertEqual(
            self.trace(process_request=raising(IgnoreRequest())),
            "A.request B.request C.exception B.exception A.exception failed",
        )
        self.assertEqual(self.failures[0].request.url, URL)

    def test_a_returned_request_is_scheduled_in_place_of_the_first(self):
        def process_response(self, request, response):
            return request.replace(url=URL + "next") if request.url == URL else response

        self.assertIn("B.response A.request", self.trace(process_response=process_response))
        self.assertEqual([response.url for response in self.result.responses], [URL + "next"])

    def test_a_response_for_an_exception_takes_the_whole_response_chain(self):
        calls = self.trace(
            lambda request: OSError(),
            process_exception=lambda self, request, exception: Response(request.url),
        )
        self.assertIn("C.exception B.exception C.response B.response A.response parse", calls)

    def test_an_exception_on_the_way_down_goes_to_the_errback(self):
        calls = self.trace(process_response=raising(KeyError()))
        self.assertTrue(calls.endswith("C.response B.response failed"), calls)

    def test_response_exceptions_reach_the_exception_chain_once_if_asked(self):
        calls = self.trace(
            settings={"DOWNLOADER_RESPONSE_EXCEPTIONS": True},
            process_response=raising(KeyError()),
            process_exception=lambda self, request, exception: Response(request.url),
        )
        self.assertEqual(
            calls.partition("download ")[2],
            "C.response B.response C.exception B.exception C.response B.response failed",
        )

    def test_hooks_may_wait_in_either_style(self):
        async def process_response(_, request, response):
            await deferLater(self.clock, 5)
            return response.replace(body=b"changed")

        calls = self.trace(
            process_request=lambda _, request: deferLater(self.clock, 2),
            process_response=process_response,
        )
        self.assertTrue(calls.endswith("C.response B.response A.response parse"), calls)
        self.assertEqual((self.result.responses[0].body, self.result.elapsed), (b"changed", 7))

    def test_a_wrong_return_value_names_the_class_the_hook_and_the_choices(self):
        for hook, value, message in [
            ("process_request", True, "None, a Response or a Request, got bool"),
            ("process_response", None, "a Response or a Request, got None"),
        ]:
            self.trace(**{hook: lambda *arguments, value=value: value})
            self.assertIsInstance(self.failures[0].value, InvalidOutput)
            self.assertEqual(self.failures[0].getErrorMessage(), f"B.{hook} must return {message}")

    def test_a_failure_with_no_errback_is_logged_or_counted(self):
        log = capture_log(self)
        self.crawl(spider_with(), lambda request: OSError("no route"))
        self.assertIn(f"Error downloading <GET {URL}>", log[0])
        ignored = self.crawl(spider_with(), lambda request: IgnoreRequest())
        self.assertEqual((ignored.stats["request_ignored_count"], len(log)), (1, 1))

    def test_a_host_that_a_middleware_chose_is_not_blamed_on_a_page(self):
        class Renderer:
            def process_request(self, request):
                if request.url == URL + "a":
                    return request.replace(url="http://renderer.test/")
                return None

        def parse(self, response):
            return response.follow_all(["a", "b"]) if response.url == URL else None

        settings = {"DOWNLOADER_MIDDLEWARES": {Renderer: 1}}
        result = self.crawl(spider_with(parse=parse), any_page, settings)
        self.assertEqual(
            {request.url: request.led_from for request in result.requests},
            {URL: None, "http://renderer.test/": None, URL + "b": "public"},
        )


class TurningBackTests(CrawlTestCase):
    def run_with(self, hook):
        middleware = type("Gate", (), {"process_request": lambda self, request: hook(request)})
        settings = {"DOWNLOADER_MIDDLEWARES": {middleware: 1}, "DOWNLOAD_TIMEOUT": 30}
        return self.crawl(spider_with(), any_page, settings, allow_errors=True)

    def test_a_hook_that_never_lets_a_request_go_is_an_error(self):
        for hook in (lambda request: request, Request.copy):
            result = self.run_with(hook)
            self.assertEqual((result.urls, round(result.elapsed)), ([], 30))
            self.assertRegex(str(result.errors[0].value), "Gate.process_request.*DOWNLOAD_TIMEOUT")

    def test_a_hook_may_turn_a_request_back_while_it_waits(self):
        result = self.run_with(lambda request: request if self.clock.seconds() < 20 else None)
        self.assertEqual((result.urls, result.errors), ([URL], []))
        self.assertNotIn("_turned_back", result.responses[0].meta)
