import signal
import subprocess
import sys
import textwrap
from pathlib import Path

from twisted.trial.unittest import SynchronousTestCase

from tests.support import child_environment, run_python
from tests.support.servers import serve_raw

PRELUDE = """
import asyncio, sys, time
from crawlkit import Request, Spider
from crawlkit.crawler import *

class Sample(Spider):
    name = "sample"
    start_urls = sys.argv[1:] or ["data:,page"]

    def parse(self, response):
        print("parsed", flush=True)

    def closed(self, reason):
        print(reason, flush=True)
"""


def run(code, **options):
    return run_python(PRELUDE + textwrap.dedent(code), **options)


class ProcessTests(SynchronousTestCase):
    def test_importing_installs_no_reactor_and_a_process_installs_asyncios(self):
        done = run("""
            process = CrawlerProcess()
            print("twisted.internet.reactor" in sys.modules)
            process.crawl(Sample)
            process.start()
            print(type(sys.modules["twisted.internet.reactor"]).__name__)
        """)
        self.assertEqual(
            done.stdout.split(), ["False", "parsed", "finished", "AsyncioSelectorReactor"]
        )

    def test_an_installed_reactor_is_adopted_unless_a_setting_conflicts(self):
        code = """
            from twisted.internet import selectreactor
            selectreactor.install()
            process = CrawlerProcess(%r)
            process.crawl(Sample)
            process.start()
        """
        self.assertEqual(run(code % {}).stdout.split(), ["parsed", "finished"])
        wanted = {"TWISTED_REACTOR": "twisted.internet.asyncioreactor.AsyncioSelectorReactor"}
        done = run(code % wanted, check=False)
        self.assertEqual(done.returncode, 1)
        self.assertIn("does not match the requested one", done.stderr)
        self.assertNotIn("Traceback", done.stderr)

    def test_a_failed_start_exits_non_zero_unless_handled_or_turned_off(self):
        code = """
            process = CrawlerProcess({"ITEM_PIPELINES": {"nowhere.Pipeline": 1}, %s})
            process.crawl(Sample)%s
            process.start()
        """
        for setting, handling, status in [
            ("", "", 1),
            ("", ".addErrback(lambda failure: None)", 0),
            ("'EXIT_ON_FAILURE': False", "", 0),
        ]:
            done = run(code % (setting, handling), check=False)
            self.assertEqual(done.returncode, status)
            self.assertIn("ITEM_PIPELINES: cannot load 'nowhere.Pipeline'", done.stderr)

    def test_asyncio_is_passed_over_where_it_would_break_an_older_program(self):
        code = """
            from crawlkit.utils.reactor import is_asyncio_reactor_installed
            from tests.support.crawls import spider_with

            def main(settings=None):
                process = CrawlerProcess(settings)
                process.crawl(spider_with(start_urls=["data:,"]))
                process.start()
                print(is_asyncio_reactor_installed())

            async def notebook():
                main()
        """
        django = "sys.modules['django.db'] = sys; "
        for program, asyncio_installed in [
            ("asyncio.run(notebook())", False),
            (django + "main()", False),
            (django + "main({'EXTENSIONS': {'tests.utils.test_defer.DeferTests': None}})", True),
            ("import threading; threading.Thread(target=main).start()", True),
        ]:
            done = run(textwrap.dedent(code) + program)
            self.assertEqual(done.stdout.split(), [str(asyncio_installed)], program)

    def test_one_crawl_may_start_the_next(self):
        done = run("""
            process = CrawlerProcess()
            process.crawl(Sample).addCallback(lambda _: process.crawl(Sample))
            process.start()
        """)
        self.assertEqual(done.stdout.split(), ["parsed", "finished"] * 2)

    def test_a_spiders_own_log_settings_apply(self):
        folder = Path(self.mktemp()).absolute()
        run(f"""
            Sample.custom_settings = {{"LOG_FILE": "{folder}/crawl.log", "LOG_LEVEL": "info"}}
            process = CrawlerProcess()
            process.crawl(Sample)
            process.start()
        """)
        log = (folder / "crawl.log").read_text()
        self.assertIn("INFO: Spider closed (finished)", log)
        self.assertNotIn("DEBUG", log)

    def test_the_async_process_gives_tasks(self):
        done = run("""
            process = AsyncCrawlerProcess()
            task = process.crawl(Sample)
            process.start()
            print(task.done())
        """)
        self.assertEqual(done.stdout.split(), ["parsed", "finished", "True"])

    def test_the_async_runner_needs_no_reactor_and_runs_on_one_loop_after_another(self):
        site = serve_raw(self, b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        done = run(f"""
            async def main():
                await AsyncCrawlerRunner().crawl(Sample, start_urls=["{site.url("/")}"])

            asyncio.run(main())
            asyncio.run(main())
            print("twisted.internet.reactor" in sys.modules)
        """)
        self.assertEqual(done.stdout.split(), [*["parsed", "finished"] * 2, "False"])

    def test_a_task_that_is_cancelled_before_its_first_step_stops_its_crawl(self):
        done = run("""
            async def main():
                runner = AsyncCrawlerRunner({"DOWNLOAD_DELAY": 600})
                runner.crawl(Sample, start_urls=["data:,"] * 2).cancel()
                await asyncio.wait_for(runner.join(), 30)

            asyncio.run(main())
        """)
        self.assertEqual(done.stdout.split()[-1], "shutdown")


class InterruptTests(SynchronousTestCase):
    def start(self, code, *urls, then=""):
        code += f"\nprocess = CrawlerProcess(); process.crawl(Sample){then}; process.start()"
        child = subprocess.Popen(
            [sys.executable, "-c", PRELUDE + code, *urls],
            env=child_environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(child.communicate)
        self.addCleanup(child.kill)
        self.assertEqual(child.stdout.readline(), "parsed\n")
        return child

    def test_once_closes_cleanly_though_a_download_has_stalled_and_starts_no_more(self):
        code = "class Next(Sample): __init__ = lambda self: print('started the next')"
        then = ".addCallback(lambda _: process.crawl(Next))"
        child = self.start(code, serve_raw(self, b"").url("/"), "data:,page", then=then)
        child.send_signal(signal.SIGINT)
        self.assertEqual((child.stdout.read(), child.wait(60)), ("shutdown\n", 0))

    def test_twice_stops_though_closing_blocks(self):
        code = "Sample.closed = lambda self, reason: (print(reason, flush=True), time.sleep(600))"
        child = self.start(code, serve_raw(self, b"").url("/"), "data:,page")
        child.send_signal(signal.SIGINT)
        self.assertEqual(child.stdout.readline(), "shutdown\n")
        child.send_signal(signal.SIGINT)
        self.assertEqual(child.wait(60), 130)
