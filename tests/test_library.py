import gc
import logging
import os
import signal
import tempfile
import threading
import weakref

from twisted.internet import reactor
from twisted.internet.defer import CancelledError, Deferred, ensureDeferred, gatherResults
from twisted.internet.task import Clock, deferLater
from twisted.trial.unittest import SynchronousTestCase, TestCase

import crawlkit
from crawlkit.exceptions import SetupError
from tests.support import run_python
from tests.support.crawls import spider_with
from tests.support.servers import reply, serve_raw, trust_authority

Texts = spider_with(parse=lambda self, response: {"text": response.text})


class RealSocketTests(TestCase):
    """trial fails each of these if it leaves a timer or a socket in the reactor."""

    async def test_a_crawl_leaves_the_host_as_it_was(self):
        site = serve_raw(self, reply(b"hello"), tls=trust_authority(self).good)
        url = site.url("/").replace("127.0.0.1", "localhost")

        def host_state():
            ours = [thread for thread in threading.enumerate() if thread.name == "crawlkit"]
            handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
            root = logging.root.level, list(logging.root.handlers)
            return ours, handlers, root, reactor.nameResolver, set(reactor.getReaders())

        await deferLater(reactor, 0)
        before = host_state()
        result = await crawlkit.crawl(Texts, start_urls=[url])
        self.assertEqual((result.items, result.finish_reason), ([{"text": "hello"}], "finished"))
        self.assertEqual(result.stats["downloader/response_count"], 1)
        self.assertEqual(host_state(), before)

    async def test_crawls_at_once_share_nothing(self):
        site = serve_raw(self, reply(b"hello", b"Set-Cookie: seen=yes"))
        crawls = [
            crawlkit.crawl(Texts, {"USER_AGENT": name}, start_urls=[site.url("/")])
            for name in "abc"
        ]
        results = await gatherResults(crawls)
        self.assertEqual([len(result.items) for result in results], [1, 1, 1])
        self.assertEqual(len(site.visits), 3)

    async def test_cancelling_ends_a_stalled_crawl_before_it_fails(self):
        site = serve_raw(self, b"")
        crawl = crawlkit.crawl(Texts, {"SHUTDOWN_TIMEOUT": 0}, start_urls=[site.url("/")])
        while not site.visits:
            await deferLater(reactor, 0.01)
        crawl.cancel()
        await self.assertFailure(crawl, CancelledError)

    async def test_a_crawl_or_a_stream_may_be_cancelled_at_any_turn(self):
        site = serve_raw(self, reply(b"hello"), tls=trust_authority(self).good)
        arguments = {"settings": {"SHUTDOWN_TIMEOUT": 0}, "start_urls": [site.url("/")] * 3}

        async def read():
            async with crawlkit.stream(Texts, **arguments) as items:
                return [item async for item in items]

        await deferLater(reactor, 0)
        before = set(reactor.getReaders()), set(reactor.getDelayedCalls())
        for begin in (lambda: crawlkit.crawl(Texts, **arguments), lambda: ensureDeferred(read())):
            for turns in (*range(12), 20, 40, 80, 160):
                running = begin()
                for _ in range(turns):
                    await deferLater(reactor, 0)
                running.cancel()
                await running.addErrback(lambda failure: failure.trap(CancelledError))
                self.assertLessEqual(set(reactor.getReaders() + reactor.getWriters()), before[0])
                self.assertLessEqual(set(reactor.getDelayedCalls()), before[1])


class ClockTests(SynchronousTestCase):
    def setUp(self):
        self.clock = Clock()

    def stream(self, pages, settings=None):
        urls = [f"data:,{number}" for number in range(pages)]
        return crawlkit.stream(Texts, settings, reactor=self.clock, start_urls=urls)

    def test_a_crawl_that_cannot_start_fails(self):
        self.failureResultOf(
            crawlkit.crawl(Texts, {"SCHEDULER": "no.Such"}, reactor=self.clock), SetupError
        )

    def test_a_finished_crawl_is_not_kept(self):
        spiders = []
        spider = spider_with(closed=lambda self, reason: spiders.append(weakref.ref(self)))
        crawl = crawlkit.crawl(spider, reactor=self.clock, start_urls=["data:,"])
        self.clock.advance(0)
        self.successResultOf(crawl)
        del crawl
        gc.collect()
        self.assertEqual([ref() for ref in spiders], [None])

    def test_a_stream_waits_for_its_reader(self):
        items, gate, stream = [], Deferred(), self.stream(500)

        async def read():
            async for item in stream:
                items.append(item)
                await gate

        reading = Deferred.fromCoroutine(read())
        self.clock.advance(100)
        self.assertLess(stream.crawler.stats.get_value("response_received_count"), 50)
        gate.callback(None)
        self.clock.advance(0)
        self.successResultOf(reading)
        self.assertEqual((len(items), stream.result.finish_reason), (500, "finished"))

    def test_leaving_a_stream_stops_its_crawl(self):
        async def plain(stream):
            async for _ in stream:
                break

        async def managed(stream):
            async with stream:
                await plain(stream)
            self.assertFalse(stream.crawler.crawling)

        for read in (plain, managed):
            stream = self.stream(500)
            reading = Deferred.fromCoroutine(read(stream))
            self.clock.advance(0)
            self.successResultOf(reading)
            self.assertEqual(
                (stream.result.finish_reason, self.clock.getDelayedCalls()), ("shutdown", [])
            )

    def test_a_job_keeps_what_a_stream_left_unread(self):
        def three(spider, response):
            return [{"id": (response.text, number)} for number in range(3)]

        def start_items(spider):
            return ({"id": number} for number in range(60))

        async def read(spider, job, seen, limit, how):
            urls = [f"data:,{number}" for number in range(20)]
            stream = crawlkit.stream(spider, {"JOBDIR": job}, reactor=self.clock, start_urls=urls)
            async with stream:
                async for item in stream:
                    seen.add(item["id"])
                    if len(seen) == limit and how == "break":
                        break
                    if len(seen) == limit:
                        await Deferred()
            self.assertEqual(stream.errors, [])

        for spider in (spider_with(parse=three), spider_with(start_requests=start_items)):
            for how in ("break", "cancel"):
                with tempfile.TemporaryDirectory() as job:
                    seen = set()
                    for limit in (4, 30, None):
                        reading = ensureDeferred(read(spider, job, seen, limit, how))
                        self.clock.pump([0.1] * 30)
                        reading.addErrback(lambda failure: failure.trap(CancelledError)).cancel()
                        self.clock.pump([0.1] * 30)
                        self.successResultOf(reading)
                        self.assertEqual(len(seen), limit or 60)

    def test_unread_items_count_as_left_and_not_as_done(self):
        async def read(stream):
            async with stream:
                async for _ in stream:
                    break

        ensureDeferred(read(stream := self.stream(5)))
        self.clock.advance(0)
        self.assertEqual(stream.stats["outcomes/item/done"], 1)
        self.assertEqual(stream.stats["outcomes/item/left"], stream.stats["item_scraped_count"] - 1)

    def test_a_crawl_is_watched_paused_resumed_and_stopped(self):
        def parse(spider, response):
            yield {}
            yield crawlkit.Request("data:,", dont_filter=True)

        settings = {"DOWNLOAD_DELAY": 1, "RANDOMIZE_DOWNLOAD_DELAY": False}
        spider = spider_with(parse=parse, start_urls=["data:,"])
        crawl = crawlkit.Crawl(spider, settings, reactor=self.clock)

        def count_after(seconds):
            self.clock.pump([0.5] * seconds * 2)
            return crawl.stats.get("item_scraped_count", 0)

        crawl.pause()
        done = crawl.start()
        self.assertEqual(count_after(5), 0)
        crawl.resume()
        self.assertGreater(count_after(5), 3)
        crawl.pause()
        self.assertEqual(count_after(2), count_after(5))
        self.assertIsNone(crawl.result.finish_reason)
        crawl.stop()
        total = count_after(1)
        result = self.successResultOf(done)
        self.assertEqual((result.finish_reason, len(result.items)), ("shutdown", total))

    def test_errors_list_each_loss_and_keep_no_pages(self):
        class Refusal(Exception):
            def __init__(self, *, response):
                super().__init__("refused", response.text)
                self.response = response

        def parse(spider, response):
            yield 5
            raise Refusal(response=response)

        urls = [f"data:,{'x' * 2000}{number}" for number in range(5)]
        crawl = crawlkit.crawl(spider_with(parse=parse), reactor=self.clock, start_urls=urls)
        self.clock.advance(0)
        errors = self.successResultOf(crawl).errors
        refusals = [error.exception for error in errors if error.kind == "request"]
        self.assertEqual(sorted(error.url for error in errors), sorted(urls * 2))
        self.assertTrue(all(isinstance(error.exception, Exception) for error in errors))
        self.assertEqual({(type(e), e.args[0]) for e in refusals}, {(Refusal, "refused")})
        self.assertEqual([len(error.response.body) for error in refusals], [2001, 0, 0, 0, 0])
        self.assertIsNotNone(refusals[0].__traceback__)
        self.assertEqual([error.__traceback__ for error in refusals[1:]], [None] * 4)

    def test_a_stream_raises_what_kept_its_crawl_from_starting(self):
        async def read():
            return [item async for item in self.stream(1, {"SCHEDULER": "no.Such"})]

        self.failureResultOf(Deferred.fromCoroutine(read()), SetupError)


SPIDER = """
import asyncio, crawlkit, sys

class Sample(crawlkit.Spider):
    name = "sample"
    start_urls = sys.argv[1:]

    async def parse(self, response):
        from twisted.internet import reactor, task
        await task.deferLater(reactor, 0)
        yield {"text": response.text}
"""


class HostTests(SynchronousTestCase):
    def lines(self, code, before=""):
        url = serve_raw(self, reply(b"hello")).url("/")
        done = run_python(f"{before}\n{SPIDER}\n{code}", url)
        self.assertEqual(done.stderr, "")
        return done.stdout.splitlines()

    def test_every_reactor_runs_a_crawl_and_a_stream(self):
        code = """
async def main(reactor):
    print((await crawlkit.crawl(Sample)).items)
    print([item async for item in crawlkit.stream(Sample)])
from twisted.internet import task
task.react(main)
"""
        names = ["select", "asyncio"] + (["epoll"] if os.uname().sysname == "Linux" else [])
        for name in names:
            install = f"from twisted.internet.{name}reactor import install; install()"
            self.assertEqual(self.lines(code, install), ["[{'text': 'hello'}]"] * 2)

    def test_the_blocking_form_runs_again_and_again_even_within_an_event_loop(self):
        code = """
async def notebook():
    print(crawlkit.crawl_blocking(Sample).items)
asyncio.run(notebook())
print(crawlkit.crawl_blocking(Sample).items)
"""
        self.assertEqual(self.lines(code), ["[{'text': 'hello'}]"] * 2)

    def test_a_runner_and_the_blocking_form_work_under_the_hosts_crochet(self):
        code = """
from crawlkit.crawler import CrawlerRunner
print(crochet.wait_for(60)(CrawlerRunner().crawl)(Sample))
print(crawlkit.crawl_blocking(Sample).items)
"""
        self.assertEqual(
            self.lines(code, "import crochet; crochet.setup()"), ["None", "[{'text': 'hello'}]"]
        )

    def test_blocking_where_it_would_hang_is_refused(self):
        code = """
from twisted.internet import reactor
def attempt():
    try:
        crawlkit.crawl_blocking(Sample)
    except crawlkit.exceptions.SetupError as error:
        print(error)
reactor.callWhenRunning(lambda: (attempt(), reactor.stop()))
reactor.run()
"""
        self.assertIn("would block the reactor", *self.lines(code))

    def test_a_host_that_stops_its_reactor_waits_for_the_crawl_to_close(self):
        code = """
from twisted.internet import reactor
crawlkit.crawl(Sample).addCallback(lambda result: print(result.finish_reason))
reactor.callWhenRunning(reactor.stop)
reactor.run()
"""
        self.assertEqual(self.lines(code), ["shutdown"])
