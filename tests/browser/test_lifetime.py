"""Drivers are replaced when they fail, and none outlives its crawl."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.browser import BrowserError
from crawlkit.exceptions import DownloadTimeoutError, SetupError
from tests.browser.support import (
    BrowserTestCase,
    descendants,
    page,
    processes,
    require_browser,
    shown,
)
from tests.support import child_environment, require_program
from tests.support.servers import reply, serve_raw

PARTS = {
    "driver": lambda command: "chromedriver" in command and "watchdog" not in command,
    "browser": lambda command: "--headless" in command and "--type=" not in command,
    "renderer": lambda command: "--type=renderer" in command,
}


def kill(part):
    for pid, command in descendants(os.getpid()).items():
        if PARTS[part](command):
            os.kill(pid, signal.SIGKILL)


class ReplacementTests(BrowserTestCase):
    async def test_a_crash_is_retried_on_a_new_driver_and_nothing_is_left(self):
        doomed = list(PARTS)

        def answer(visit):
            if doomed:
                kill(doomed.pop())
            return reply(b"survived")

        fetches = page("fetch('/part').then(r => r.text()).then(show)")
        site = serve_raw(self, {"/": fetches, "/part": answer})
        before = descendants(os.getpid())
        await self.open(RETRY_TIMES=3)
        response = await self.get(site.url(), {"wait_for": "output"})
        self.assertEqual(shown(response), ["survived"])
        self.assertEqual((self.stat("retry/count"), self.stat("browser/started")), (3, 4))

        running = descendants(os.getpid()).keys() - before.keys()
        self.assertGreater(len(running), 3)
        await self.close()
        self.assertEqual(running & processes().keys(), set())
        self.assertEqual([t for t in threading.enumerate() if t.name.startswith("crawlkit")], [])

    async def test_a_timeout_is_retried_on_a_new_driver(self):
        site = serve_raw(self, {"/hangs": page("while (true);"), "/": page("show('ok')")})
        await self.open()
        impatient = {"download_timeout": 1, "max_retry_times": 1}
        message = await self.error(DownloadTimeoutError, site.url("/hangs"), meta=impatient)
        self.assertIn("DOWNLOAD_TIMEOUT", message)
        self.assertEqual(shown(await self.get(site.url())), ["ok"])
        self.assertEqual((self.stat("retry/count"), self.stat("browser/started")), (1, 3))

    async def test_a_missing_program_is_named(self):
        site = serve_raw(self, page())
        await self.open(BROWSER_DRIVER_PATH="/nowhere/chromedriver")
        for _ in range(2):
            message = await self.error(SetupError, site.url())
        self.assertIn("apt install chromium chromium-driver", message)
        self.assertIn("BROWSER_DRIVER_PATH is '/nowhere/chromedriver'", message)
        self.assertEqual((self.crawler.failures, site.visits), ([message], []))
        self.assertEqual((await self.get(site.url(), None)).status, 200)

    async def test_a_program_that_will_not_start_is_named(self):
        site = serve_raw(self, page())
        for setting in ("BROWSER_PATH", "BROWSER_DRIVER_PATH"):
            await self.open(**{setting: require_program("false")})
            self.assertIn(setting, await self.error(BrowserError, site.url()))
            await self.close()


SPIDER = """
import sys
import crawlkit
from crawlkit.crawler import CrawlerProcess

class Stuck(crawlkit.Spider):
    name = "stuck"

    def start_requests(self):
        yield crawlkit.Request(sys.argv[1], meta={"browser": {"wait_for": "#never"}})

process = CrawlerProcess({"SHUTDOWN_TIMEOUT": 0.1})
process.crawl(Stuck)
process.start()
"""


class ExitTests(SynchronousTestCase):
    def interrupt(self, number):
        """Signal a crawler in the middle of a page, see that it leaves nothing, give its log."""
        require_browser()
        rendering = threading.Event()
        site = serve_raw(self, {"/": page("fetch('/up')"), "/up": lambda _: rendering.set()})
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        # Talk with the driver must not take a proxy. The page is exempt by its own name.
        unused = serve_raw(self, reply())
        proxies = {"http_proxy": unused.url(), "no_proxy": f"localhost:{site.port}"}
        crawler = subprocess.Popen(
            [sys.executable, "-c", SPIDER, site.url(host="localhost")],
            env=child_environment(TMPDIR=folder.name, **proxies),
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.addCleanup(crawler.kill)
        self.assertTrue(rendering.wait(60))
        running = descendants(crawler.pid).keys()
        self.assertGreater(len(running), 3)
        self.assertNotEqual(os.listdir(folder.name), [])
        os.killpg(crawler.pid, number)  # As a terminal does.
        log = crawler.communicate(timeout=60)[1]
        deadline = time.monotonic() + 30
        while running & processes().keys() and time.monotonic() < deadline:
            time.sleep(0.05)
        self.assertEqual(running & processes().keys(), set())
        self.assertEqual((os.listdir(folder.name), unused.connections), ([], 0))
        return log

    def test_ctrl_c(self):
        log = self.interrupt(signal.SIGINT)
        self.assertIn("Spider closed (shutdown)", log)
        self.assertNotRegex(log, r"Traceback|ERROR|\[urllib3|\[selenium")

    def test_a_killed_crawler(self):
        self.interrupt(signal.SIGKILL)
