"""A traced crawl does exactly what the same crawl does untraced."""

import logging
import random

from twisted.internet.task import deferLater
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.exceptions import DropItem, IgnoreRequest
from crawlkit.http import Response
from crawlkit.testing import Page, Timeout, run_crawl
from tests.support.crawls import URL, capture_log, spider_with


class Scenario:
    """Random hooks, in every style, that note all that they see in `events`."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.events = []

    def outcome(self, name, *choices):
        """A hook that returns what one of `choices` makes of its arguments, or raises it."""
        choice, style = self.rng.choice(choices), self.rng.choice(["plain", "deferred", "async"])

        def plain(*arguments):
            self.events.append(name)
            if isinstance(choice, type):
                raise choice(name)
            return choice(*arguments[1:])

        def deferred(*arguments):
            return deferLater(self.spider.crawler.reactor, 1, plain, *arguments)

        async def coroutine(*arguments):
            return await deferred(*arguments)

        return {"plain": plain, "deferred": deferred, "async": coroutine}[style]

    def stream(self, name, source):
        """A generator or an asynchronous one that passes on the values of `source`."""
        fail_at, stop_at, skip = (self.rng.randrange(12) for _ in range(3))

        def each(index, value):
            self.events.append((name, index, str(value)))
            if index == fail_at:
                raise ValueError(name)
            return index != skip

        def plain(_, *arguments):
            for index, value in enumerate(source(*arguments)):
                if index == stop_at:
                    return
                if each(index, value):
                    yield value

        async def asynchronous(_, *arguments):
            values = source(*arguments)
            values = [v async for v in values] if hasattr(values, "__aiter__") else values
            for value in plain(None, *arguments[:1], values, None):
                await deferLater(self.spider.crawler.reactor, 1, lambda: None)
                yield value

        return self.rng.choice([plain, plain, asynchronous, lambda *a: list(plain(*a))])

    def downloader_middleware(self, name):
        nothing, same = (lambda *a: None), (lambda request, response, spider: response)

        def answer(*arguments):
            return Response(URL)

        hooks = {
            "process_request": self.outcome(name, *[nothing] * 8, answer, IgnoreRequest),
            "process_response": self.outcome(name, *[same] * 12, answer, nothing, KeyError),
            "process_exception": self.outcome(name, nothing, answer, KeyError),
        }
        return type(name, (), hooks)

    def spider_middleware(self, name):
        hooks = {
            "process_spider_input": self.outcome(name, *[lambda *a: None] * 6, KeyError),
            "process_spider_output": self.stream(name, lambda response, result, spider: result),
            "process_spider_exception": self.outcome(name, lambda *a: None, lambda *a: [{"x": 1}]),
        }
        return type(name, (), hooks)

    def run(self, trace):
        def outputs(*arguments):
            return [{"n": 1}, None, Request(f"{URL}next", lambda response: None), {"n": 2}]

        def start_requests(spider):
            self.spider = spider
            yield Request(URL, errback=spider.failed, meta={"trace": trace})

        def callback():
            single = self.outcome("spider", lambda *a: {"n": 0}, lambda *a: None, outputs, KeyError)
            return self.rng.choice([single, self.stream("spider", outputs)])

        process_item = self.outcome("pipe", lambda item, spider: item, lambda *a: {}, DropItem)
        settings = {
            "DOWNLOADER_MIDDLEWARES": {self.downloader_middleware(f"D{n}"): n for n in (1, 999)},
            "SPIDER_MIDDLEWARES": {self.spider_middleware(f"S{n}"): n for n in (1, 600, 999)},
            "ITEM_PIPELINES": {type("Pipe", (), {"process_item": process_item}): 1},
        }
        spider = spider_with(start_requests=start_requests, parse=callback(), failed=callback())
        reply = self.rng.choice(
            ["ok", "ok", 404, [Timeout, "ok"], Page("", 302, {"Location": "/b"})]
        )
        site = {URL: reply, f"{URL}b": "ok", f"{URL}next": "ok"}
        crawl = run_crawl(spider, site, settings, allow_errors=True)
        errors = [repr(failure.value) for failure in crawl.errors]
        return self.events, list(map(str, crawl.calls)), crawl.items, crawl.urls, errors


class TransparencyTests(SynchronousTestCase):
    def test_random_crawls(self):
        log = capture_log(self, logging.INFO)
        with_items = 0
        for seed in range(120):
            plain = Scenario(seed).run(trace=False)
            log.clear()
            self.assertEqual(Scenario(seed).run(trace=True), plain, f"seed {seed}")
            self.assertTrue(any(line.startswith("Trace:") for line in log), f"seed {seed}")
            with_items += bool(plain[2])
        self.assertGreater(with_items, 30)
