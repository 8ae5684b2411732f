"""What the test suites of Scrapy projects rely on."""

from textwrap import dedent, indent
from unittest import mock

from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider
from crawlkit.signalmanager import SignalManager
from tests.commands.support import FolderTestCase
from tests.support.certificates import trust_authority
from tests.support.servers import reply, serve_raw

SPIDER = """
class Tea(scrapy.Spider):
    name = "tea"
    async def start(self):
        yield {"tea": "assam"}

class Broken(scrapy.Spider):
    name = "broken"
    def __init__(self):
        raise ValueError("no tea")
"""
SUITE = """
import gc, os
import pytest, scrapy
from scrapy.crawler import CrawlerProcess
from scrapy.utils.test import get_crawler, get_reactor_settings

class Page(scrapy.Spider):
    name, start_urls = "page", os.environ["URLS"].split()
    def parse(self, response):
        yield {"text": response.css("p::text").get()}

@pytest.fixture(autouse=True)
def collect():
    yield
    gc.collect()

def test_old_names():
    from scrapy.utils.python import to_native_str
    from scrapy.utils.reactor import set_asyncio_event_loop_policy
    set_asyncio_event_loop_policy()
    assert to_native_str(b"tea") == "tea"

def test_component():
    assert get_crawler(Page, get_reactor_settings()).settings.frozen

@pytest.mark.parametrize("settings", [{}, {"JOBDIR": "job", "HTTPCACHE_ENABLED": True}])
def test_process(settings):
    process = CrawlerProcess({"FEEDS": {"out.csv": {"format": "csv"}}, **settings})
    process.crawl(crawler := process.create_crawler(Page))
    process.start()
    assert crawler.stats.get_value("item_scraped_count") == 2

def test_kit(run_crawl):
    assert len(run_crawl(Page, dict.fromkeys(Page.start_urls, "<p>tea</p>")).items) == 2

def test_library():
    import asyncio, crawlkit
    async def main():
        return await crawlkit.crawl(Page)
    assert len(asyncio.run(main()).items) == len(crawlkit.crawl_blocking(Page).items) == 2
"""


class PytestTests(FolderTestCase):
    def test_a_suite_in_which_every_warning_is_an_error(self):
        tls = trust_authority(self).good
        servers = [serve_raw(self, reply(b"<p>tea</p>"), tls=key) for key in (None, tls)]
        self.write("pytest.ini", "[pytest]\nfilterwarnings = error\n")
        self.write("test_shop.py", SUITE)
        urls = " ".join(server.url() for server in servers)
        done = self.crawlkit("run", "-m", "pytest", "-q", URLS=urls)
        self.assertRegex(done.stdout, r"\b6 passed in")
        self.assertEqual(done.stderr, "")


class CommandProcessTests(FolderTestCase):
    def run_command(self, body, *words, status=0):
        self.write_project("COMMANDS_MODULE = 'shop.commands'", SPIDER)
        self.write("shop/commands/__init__.py")
        self.write(
            "shop/commands/go.py",
            "import asyncio\nfrom scrapy.commands import ScrapyCommand\n"
            "from scrapy.crawler import AsyncCrawlerProcess\n"
            "class Command(ScrapyCommand):\n"
            "    def run(self, args, opts):\n"
            "        process = self.crawler_process\n" + indent(dedent(body), " " * 8),
        )
        return self.crawlkit("go", "--nolog", *words, status=status).stdout.split()

    def test_a_patch_on_either_class_keeps_the_command_from_crawling(self):
        self.write_project(spiders=SPIDER)
        code = """
from unittest import mock
from scrapy.cmdline import execute
for name in "AsyncCrawlerProcess", "CrawlerProcess":
    with mock.patch(f"scrapy.crawler.{name}.crawl") as crawl:
        with mock.patch(f"scrapy.crawler.{name}.start") as start:
            try:
                execute(["scrapy", "crawl", "tea", "-a", "kind=green", "-o", "out.json"])
            except SystemExit as exit:
                print(exit.code, crawl.call_args.kwargs, start.call_count)
"""
        output = self.crawlkit("run", "-c", code).stdout
        self.assertEqual(output, "0 {'kind': 'green'} 1\n" * 2)
        self.assertFalse((self.folder / "out.json").exists())

    def test_the_settings_choose_the_class(self):
        body = "print(isinstance(process, AsyncCrawlerProcess))"
        self.assertEqual(self.run_command(body), ["True"])
        for setting in "FORCE_CRAWLER_PROCESS=1", "TWISTED_REACTOR=":
            self.assertEqual(self.run_command(body, "-s", setting), ["False"])

    def test_a_command_may_use_deferreds_and_tasks(self):
        body = """
            async def more():
                await asyncio.gather(process.crawl("tea"), process.crawl("tea"))
                await process.join()
                print("awaited")
                from twisted.internet import reactor
                reactor.stop()
            def done(task):
                print(task.result())
                self.task = asyncio.ensure_future(more())
            process.crawl("tea").addCallback(lambda _: print("fired")).add_done_callback(done)
            process.start(stop_after_crawl=False)
        """
        self.assertEqual(self.run_command(body), ["fired", "None", "awaited"])

    def test_a_failed_start_gives_the_status_unless_an_errback_deals_with_it(self):
        for use, status in ("add_done_callback", 1), ("addErrback", 0):
            body = f"process.crawl('broken').{use}(lambda _: None); process.start()"
            self.run_command(body, status=status)


class NameTests(FolderTestCase):
    def python(self, code):
        return self.crawlkit("run", "-c", dedent(code)).stdout.splitlines()

    def test_the_installed_version_is_the_alias_s(self):
        code = """
            from importlib import metadata
            import scrapy
            print(metadata.version("Scrapy") == metadata.version("scrapy") == scrapy.__version__)
            print(any(type(d).__name__ == "AliasDistribution" for d in metadata.distributions()))
        """
        self.assertEqual(self.python(code), ["True", "False"])

    def test_helpers_that_only_scrapy_code_calls(self):
        code = """
            import asyncio, operator, os, types
            from scrapy.core.downloader import _get_concurrency_delay
            from scrapy.settings import Settings
            from scrapy.utils import defer, test
            from scrapy.utils.reactorless import is_reactorless

            settings = Settings({"DOWNLOAD_DELAY": 2})
            own = types.SimpleNamespace(download_delay=3, max_concurrent_requests=4)
            print(*(_get_concurrency_delay(8, spider, settings) for spider in (None, own)))
            steps = operator.add, operator.mul
            print(*(f(steps, 1, 3).result for f in (defer.process_chain, defer.process_parallel)))
            print(defer.process_chain_both(steps, [None, lambda *_: "mended"], "a", 3).result)
            async def numbers():
                yield 1
                yield 2
                raise KeyError
            seen = []
            guarded = defer.aiter_errback(numbers(), lambda failure: seen.append(failure.type))
            defer.parallel_async(guarded, 2, seen.append)
            print(seen)
            async def main():
                print(await test.get_from_asyncio_queue("tea"), is_reactorless())
            asyncio.run(main())
            folder = test.get_testenv()["PYTHONPATH"].split(os.pathsep)[0]
            print("crawlkit" in os.listdir(folder))
        """
        expected = ["(8, 2.0) (4, 3)", "12 [4, 3]", "mended", "[1, 2, <class 'KeyError'>]"]
        self.assertEqual(self.python(code), [*expected, "tea True", "True"])

    def test_signals_sent_without_a_manager(self):
        code = """
            from pydispatch import dispatcher
            from scrapy.utils import signal, test

            def ours(tea): return tea
            def theirs(tea): return tea.upper()
            crawler = test.get_crawler()
            crawler.signals.connect(ours, "brewed")
            dispatcher.connect(theirs, "brewed", crawler)
            print([result for _, result in signal.send_catch_log("brewed", crawler, tea="a")])
            signal.disconnect_all("brewed", crawler)
            print(signal.send_catch_log_deferred("brewed", crawler, tea="a").result)
        """
        self.assertEqual(self.python(code), ["['a', 'A']", "[]"])


class StandInTests(SynchronousTestCase):
    def test_the_base_spider_has_no_name(self):
        self.assertFalse(hasattr(Spider, "name"))
        self.assertIn("must have a name", str(self.assertRaises(ValueError, Spider)))
        self.assertFalse(Spider.handles_request(Request("http://tea.example/")))

    def test_a_mock_of_a_function_is_a_receiver(self):
        def receive(item): ...

        for receiver in mock.MagicMock(spec=receive), mock.create_autospec(receive):
            signals = SignalManager()
            signals.connect(receiver, "scraped")
            signals.send_catch_log("scraped", item="tea", spider=None)
            receiver.assert_called_once()
            self.assertIn("tea", [*receiver.call_args.args, receiver.call_args.kwargs.get("item")])
