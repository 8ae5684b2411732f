from itertools import count

from twisted.internet.task import deferLater

from crawlkit import Request, signals
from crawlkit.core.start import ONE_HOST_LOOKAHEAD
from crawlkit.testing import CrawlTestCase, Page
from tests.support.crawls import URL, any_page, spider_with


def older(self):
    yield Request(URL + "older")


async def newer(self):
    yield Request(URL + "newer")


class OlderHook:
    def process_start_requests(self, start_requests, spider):
        for request in start_requests:
            yield request.replace(url=request.url + "-o")
        yield Request(URL + "extra", dont_filter=True)


class NewerHook:
    async def process_start(self, start):
        async for request in start:
            yield request.replace(url=request.url + "-n")


class StartTests(CrawlTestCase):
    def paths(self, spider, *hooks, **options):
        chain = {hook: order for order, hook in enumerate(hooks, 510)}
        result = self.crawl(spider, any_page, {"SPIDER_MIDDLEWARES": chain}, **options)
        return sorted(url.removeprefix(URL) for url in result.urls)

    def test_the_method_defined_last_is_used(self):
        both = spider_with(start=newer, start_requests=older)
        self.assertEqual(self.paths(spider_with(start_requests=older)), ["older"])
        self.assertEqual(self.paths(both), ["newer"])
        self.assertEqual(self.paths(type("Child", (both,), {"start_requests": older})), ["older"])

    def test_start_may_be_an_older_spiders_own_attribute(self):
        self.assertEqual(self.paths(spider_with(start=lambda self, response: None)), [""])
        self.assertEqual(self.paths(spider_with(), start="20"), [""])

    def test_hooks_of_both_eras_descend_over_either_start(self):
        for name, members in {
            "older": {"start_requests": older},
            "newer": {"start": newer},
        }.items():
            spider = spider_with(**members)
            self.assertEqual(self.paths(spider, OlderHook, NewerHook), ["extra", f"{name}-n-o"])
            self.assertEqual(self.paths(spider, NewerHook, OlderHook), ["extra-n", f"{name}-o-n"])

    def test_an_older_hook_is_called_once_for_a_start_that_waits(self):
        async def start(spider):
            for number in range(3):
                await deferLater(self.clock, 1)
                yield Request(f"{URL}{number}")

        self.assertEqual(
            self.paths(spider_with(start=start), OlderHook), ["0-o", "1-o", "2-o", "extra"]
        )

    def test_an_older_hook_that_reads_ahead_loses_nothing(self):
        class Greedy:
            def process_start_requests(self, start_requests):
                return list(start_requests)

        async def start(spider):
            for number in range(3):
                yield Request(f"{URL}{number}")
                await deferLater(self.clock, 1)

        self.assertEqual(self.paths(spider_with(start=start), Greedy), ["0", "1", "2"])

    def test_an_endless_start_is_read_only_a_little_ahead(self):
        def endless(self):
            return (Request(f"{URL}{number}") for number in numbers)

        async def endless_async(self):
            for request in endless(self):
                yield request

        settings = {"CLOSESPIDER_PAGECOUNT": 100, "SPIDER_MIDDLEWARES": {OlderHook: 510}}
        for members in ({"start_requests": endless}, {"start": endless_async}):
            numbers = count()
            self.crawl(spider_with(**members), lambda _: Page(delay=1), settings)
            self.assertLess(next(numbers), 150 + ONE_HOST_LOOKAHEAD)

    def test_start_may_wait_for_the_scheduler_to_empty_and_may_yield_items(self):
        async def start(self):
            yield Request(URL + "first")
            await self.crawler.signals.wait_for(signals.scheduler_empty)
            yield {"from": "start"}

        result = self.crawl(spider_with(start=start), any_page)
        self.assertEqual((result.urls, result.items), ([URL + "first"], [{"from": "start"}]))

    def test_a_start_of_many_items_never_waits_for_a_timer(self):
        async def start(spider):
            await deferLater(self.clock, 1)
            for _ in range(100):
                yield {}

        result = self.crawl(spider_with(start=start))
        self.assertEqual((len(result.items), result.elapsed), (100, 1))

    def test_an_exception_in_the_start_is_a_failure_and_what_came_before_is_crawled(self):
        def start_requests(self):
            yield Request(URL)
            raise KeyError("seeds")

        result = self.crawl(spider_with(start_requests=start_requests), any_page, allow_errors=True)
        self.assertEqual(result.urls, [URL])
        self.assertEqual(result.crawler.failures, ["Error while obtaining start requests: 'seeds'"])

    def test_a_start_method_that_cannot_even_be_called_fails_the_start(self):
        self.assertRaises(KeyError, self.crawl, spider_with(start_requests=lambda _: {}["seeds"]))
        self.assertEqual(self.clock.getDelayedCalls(), [])

    def test_one_start_url_with_no_scheme_is_named_and_spares_the_rest(self):
        result = self.crawl(spider_with(start_urls=["site.test", URL]), any_page, allow_errors=True)
        self.assertEqual(result.urls, [URL])
        self.assertRegex(result.crawler.failures[0], "(?i)start_urls.*scheme.*site.test")

    def test_closing_cancels_a_start_that_is_waiting(self):
        async def start(spider):
            yield Request(URL)
            await deferLater(self.clock, 1000)

        result = self.crawl(spider_with(start=start), any_page, {"CLOSESPIDER_TIMEOUT": 5})
        self.assertEqual((result.elapsed, self.clock.getDelayedCalls()), (5, []))
