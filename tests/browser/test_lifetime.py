"""Drivers are replaced when they fail, and none outlives its crawl."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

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


class RootTests(BrowserTestCase):
    def setUp(self):
        super().setUp()
        if os.geteuid() != 0 or sys.platform != "linux":
            self.skipTest("Only root can start the browser as another user")

    def wrapper(self, script, mode):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        os.chmod(folder.name, mode)
        path = Path(folder.name, "chromium")
        path.write_text(f'#!/bin/sh\n{script}\nexec {require_program("chromium")} "$@"\n')
        path.chmod(0o755)
        return str(path)

    async def render(self, **settings):
        """Whether the browser is root's, whether it has a sandbox, and the warnings."""
        site = serve_raw(self, page("show('ok')"))
        await self.open(**settings)
        with self.assertLogs("crawlkit", "DEBUG") as logs:
            for _ in range(2):
                self.assertEqual(shown(await self.get(site.url())), ["ok"])
        pid, command = next(p for p in descendants(os.getpid()).items() if PARTS["browser"](p[1]))
        status = Path(f"/proc/{pid}/status").read_text()
        warnings = [line for line in logs.output if "Chromium runs" in line]
        return "Uid:\t0\t" in status, "--no-sandbox" not in command, warnings

    async def test_it_runs_as_another_user_who_gets_no_secrets(self):
        secret = mock.patch.dict(os.environ, SECRET="1")
        secret.start()
        self.addCleanup(secret.stop)
        path = self.wrapper('test -z "$SECRET" || exit 1', 0o755)
        is_root, has_sandbox, warnings = await self.render(BROWSER_PATH=path)
        self.assertEqual((is_root, len(warnings)), (False, 0 if has_sandbox else 1))

    async def test_a_system_with_no_sandbox_is_named_once(self):
        path = self.wrapper('case "$*" in *--no-sandbox*) ;; *) exit 1 ;; esac', 0o755)
        is_root, has_sandbox, (warning,) = await self.render(BROWSER_PATH=path)
        self.assertEqual((is_root, has_sandbox), (False, False))
        self.assertIn("without its sandbox", warning)

    async def test_a_browser_that_only_root_can_reach_is_named_once(self):
        is_root, _, (warning,) = await self.render(BROWSER_PATH=self.wrapper("", 0o700))
        self.assertTrue(is_root)
        self.assertIn("as root", warning)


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
