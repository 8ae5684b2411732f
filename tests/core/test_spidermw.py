from twisted.internet.task import deferLater

from crawlkit import Request
from crawlkit.settings.default_settings import SPIDER_MIDDLEWARES_BASE as BASE
from crawlkit.testing import CrawlTestCase, Reset
from tests.support.crawls import URL, any_page, capture_log, spider_with


class Step:
    def process_spider_input(self, response, spider):
        return None

    def process_spider_output(self, response, result, spider):
        yield from result

    def process_spider_exception(self, response, exception, spider):
        return None


def refuse(self, response):
    raise KeyError("refused")


def one_then_raise(self, response):
    yield {"n": 1}
    raise KeyError("late")


async def one_then_raise_async(self, response):
    yield {"n": 1}
    raise KeyError("late")


def recover(self, response, exception):
    return [{"recovered": exception.args[0]}]


class ChainTests(CrawlTestCase):
    settings = {"DOWNLOADER_MIDDLEWARES_BASE": {}, "SPIDER_MIDDLEWARES_BASE": {}}

    def trace(self, one=(), two=(), three=(), site=any_page, errback=None, **members):
        """The calls when three middlewares, at 543, 544 and 545, have these hooks."""
        chain = {
            type(str(number), (Step,), dict(hooks)): 542 + number
            for number, hooks in enumerate([one, two, three], 1)
        }
        spider = spider_with(start_requests=lambda _: [Request(URL, errback=errback)], **members)
        self.result = self.crawl(spider, site, {"SPIDER_MIDDLEWARES": chain}, allow_errors=True)
        names = [str(call) for call in self.result.calls if call.hook != "download"]
        return " ".join(names).replace(".process_spider_", ".").replace("Sample.", "")

    def test_input_ascends_and_output_descends(self):
        self.assertEqual(self.trace(), "1.input 2.input 3.input parse 3.output 2.output 1.output")

    def test_a_refused_input_goes_to_the_errback_and_its_output_takes_the_whole_chain(self):
        def errback(failure):
            yield {"failed": failure.request.url}

        self.assertEqual(
            self.trace(two={"process_spider_input": refuse}, errback=errback),
            "1.input 2.input errback 3.output 2.output 1.output",
        )
        self.assertEqual((self.result.items, self.result.errors), ([{"failed": URL}], []))

    def test_a_refused_input_with_no_errback_takes_the_whole_exception_chain(self):
        self.assertEqual(
            self.trace(two={"process_spider_input": refuse}),
            "1.input 2.input 3.exception 2.exception 1.exception",
        )
        self.assertEqual(self.result.stats["spider_exceptions/KeyError"], 1)

    def test_the_errback_of_a_failed_download_skips_the_chain(self):
        def errback(failure):
            return {"failed": True}

        self.assertEqual(self.trace(site=lambda _: Reset, errback=errback), "errback")
        self.assertEqual(self.result.items, [{"failed": True}])

    def test_nobody_sees_an_exception_twice(self):
        for parse in (one_then_raise, one_then_raise_async):
            calls = self.trace(parse=parse)
            self.assertEqual([calls.count(f"{n}.exception") for n in "123"], [1, 1, 1])
            self.assertEqual((self.result.items, len(self.result.errors)), ([{"n": 1}], 1))

    def test_recovered_output_follows_what_was_yielded_and_takes_the_rest_of_the_chain(self):
        for parse in (one_then_raise, one_then_raise_async):
            calls = self.trace(two={"process_spider_exception": recover}, parse=parse)
            self.assertIn("3.exception 2.exception 1.output", calls)
            self.assertNotIn("1.exception", calls)
            self.assertEqual(self.result.items, [{"n": 1}, {"recovered": "late"}])

    def test_an_output_hooks_exception_is_offered_from_just_past_it(self):
        def process_spider_output(self, response, result):
            yield from result
            raise KeyError("hook")

        calls = self.trace(two={"process_spider_output": process_spider_output})
        self.assertTrue(calls.endswith("1.output 1.exception"), calls)

    def test_a_second_exception_is_not_lost(self):
        def fail_again(self, response, exception):
            raise KeyError("second")

        self.trace(
            {"process_spider_exception": recover},
            {"process_spider_exception": fail_again},
            parse=refuse,
        )
        self.assertEqual(self.result.items, [{"recovered": "second"}])

        def recover_badly(self, response, exception):
            return one_then_raise(self, response)

        self.trace(two={"process_spider_exception": recover_badly}, parse=one_then_raise)
        self.assertEqual((self.result.items, len(self.result.errors)), ([{"n": 1}] * 2, 1))

    def test_an_output_hook_gets_a_lazy_one_shot_iterator(self):
        events = []

        def parse(self, response):
            for number in range(2):
                events.append(f"made {number}")
                yield {"n": number}

        def process_spider_output(self, response, result):
            for item in result:
                events.append(f"saw {item['n']}")
            events.append(list(result))
            return ()

        self.trace(two={"process_spider_output": process_spider_output}, parse=parse)
        self.assertEqual(events, ["made 0", "saw 0", "made 1", "saw 1", []])

    def test_plain_and_asynchronous_hooks_mix_in_any_order(self):
        def plain(self, response, result, spider):
            return [{"via": item["via"] + "p"} for item in result]

        async def asynchronous(_, response, result):
            async for item in result:
                await deferLater(self.clock, 1)
                yield {"via": item["via"] + "a"}

        async def coroutine(self, response):
            return {"via": ""}

        async def generator(self, response):
            yield {"via": ""}

        for order in ("ppp", "pap", "apa", "aap", "paa"):
            for parse in (coroutine, generator, lambda self, response: [{"via": ""}]):
                hooks = [
                    {"process_spider_output": {"p": plain, "a": asynchronous}[k]} for k in order
                ]
                self.trace(*hooks, parse=parse)
                self.assertEqual(self.result.items, [{"via": order[::-1]}])

    def test_the_built_ins_pass_asynchronous_output_as_it_comes(self):
        async def parse(spider, response):
            yield {"early": True}
            await deferLater(self.clock, 60)

        crawl = self.start_crawl(
            spider_with(parse=parse), any_page, {"SPIDER_MIDDLEWARES_BASE": BASE}
        )
        self.assertEqual(crawl.items, [{"early": True}])
        self.assertEqual(crawl.finish().elapsed, 60)

    def test_a_subclass_that_overrides_one_twin_is_always_run(self):
        class Both:
            def process_spider_output(self, response, result):
                return result

            async def process_spider_output_async(self, response, result):
                async for value in result:
                    yield value

        class OnlyPlain(Both):
            def process_spider_output(self, response, result):
                return [{"count": len(list(result))}]

        async def parse(self, response):
            yield {}

        result = self.crawl(
            spider_with(parse=parse), any_page, {"SPIDER_MIDDLEWARES": {OnlyPlain: 1}}
        )
        self.assertEqual(result.items, [{"count": 1}])

    def test_a_wrong_return_value_names_the_class_the_hook_and_the_choices(self):
        for hook, value, message in [
            ("input", 1, "None or raise, got int"),
            ("output", None, "an iterable of requests and items, got None"),
            ("exception", {}, "None or an iterable of requests and items, got dict"),
        ]:
            parse = refuse if hook == "exception" else lambda self, response: None
            self.trace(two={f"process_spider_{hook}": lambda *_, v=value: v}, parse=parse)
            self.assertEqual(
                [failure.getErrorMessage() for failure in self.result.errors],
                [f"2.process_spider_{hook} must return {message}"],
            )

    def test_output_that_is_no_request_or_item_is_logged_and_skipped(self):
        log = capture_log(self)
        self.trace(parse=lambda self, response: ["text", None, {"n": 1}])
        self.assertEqual(self.result.items, [{"n": 1}])
        self.assertEqual(
            log, [f"Spider must return request, item, or None, got 'str' in <GET {URL}>"]
        )
