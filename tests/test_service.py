import json
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from twisted.application.service import IService
from twisted.internet.task import Clock, deferLater
from twisted.trial.unittest import SynchronousTestCase
from zope.interface.verify import verifyObject

from crawlkit import Request
from crawlkit.service import CrawlService
from tests.support import ROOT, child_environment
from tests.support.crawls import spider_with
from tests.support.servers import reply, serve_raw
from tests.test_docs import DEMO_SITE, examples


class ServiceTests(SynchronousTestCase):
    def start(self, seconds, settings=(), **options):
        """A service whose crawls take `seconds`. Each item is the time at which one began."""
        self.clock, self.items = Clock(), []

        def parse(spider, response):
            return deferLater(self.clock, seconds, dict, began=self.clock.seconds())

        service = CrawlService(
            spider_with(parse=parse),
            {"LOG_TO_TWISTED": False, **dict(settings)},
            on_item=lambda item: self.items.append(item["began"]),
            reactor=self.clock,
            start_urls=["data:,"],
            **options,
        )
        service.startService()
        self.clock.advance(0)
        return service

    def test_with_no_interval_it_crawls_once(self):
        verifyObject(IService, self.start(1))
        self.clock.pump([1] * 30)
        self.assertEqual((self.items, self.clock.getDelayedCalls()), ([0], []))

    def test_crawls_keep_to_the_interval_and_never_overlap(self):
        for seconds, began in ((3, [0, 10, 20]), (12, [0, 12])):
            self.start(seconds, interval=10)
            self.clock.pump([1] * 25)
            self.assertEqual(self.items, began)

    def test_stopping_drains_and_plans_nothing_more(self):
        stopped = self.start(3, interval=10).stopService()
        self.assertNoResult(stopped)
        self.clock.advance(3)
        self.successResultOf(stopped)
        self.assertEqual((self.items, self.clock.getDelayedCalls()), ([0], []))

    def serve(self, settings, on_item, **members):
        self.clock = Clock()
        settings = {"LOG_TO_TWISTED": False, **settings}
        service = CrawlService(
            spider_with(**members), settings, interval=10, on_item=on_item, reactor=self.clock
        )
        service.startService()
        return service

    def test_with_a_job_every_crawl_is_whole_and_the_state_carries_on(self):
        def start_requests(spider):
            spider.state["round"] = spider.state.get("round", 0) + 1
            yield Request("data:,first")

        def parse(spider, response):
            yield {"seen": (spider.state["round"], response.text)}
            yield from (Request("data:,first"), Request("data:,second"))

        items = []
        with tempfile.TemporaryDirectory() as job:
            service = self.serve(
                {"JOBDIR": job}, items.append, start_requests=start_requests, parse=parse
            )
            self.clock.pump([0.1] * 280)
            self.successResultOf(service.stopService())
        wanted = [(number, page) for number in (1, 2, 3) for page in ("first", "second")]
        self.assertEqual([item["seen"] for item in items], wanted)

    def test_an_error_in_on_item_is_a_loss(self):
        async def later(item):
            await deferLater(self.clock, 1)
            raise KeyError

        for on_item in (lambda item: item["price"], later):
            service = self.serve({}, on_item, start_urls=["data:,"], parse=lambda *_: {"a": 1})
            self.clock.pump([1] * 5)
            [loss] = service.crawl.errors
            self.assertEqual((loss.kind, type(loss.exception)), ("item", KeyError))
            self.assertEqual(service.crawler.exit_status, 3)

    def test_a_failed_start_is_followed_by_the_next(self):
        service = self.start(0, {"SCHEDULER": "no.Such"}, interval=10)
        first = service.crawler
        self.clock.advance(10)
        self.assertIsNot(service.crawler, first)
        self.assertIn("no.Such", service.crawler.failures[0])


class TwistdTests(SynchronousTestCase):
    def test_the_manuals_application_serves_the_web_while_it_crawls(self):
        page = reply(b'<li class="tea"><a>Assam</a></li>', b"Content-Type: text/html")
        manual = (ROOT / "docs" / "embedding.md").read_text(encoding="utf-8")
        manual = manual.replace(DEMO_SITE, serve_raw(self, page).url("")).replace("8080", "0")
        folder = Path(self.mktemp())
        folder.mkdir()
        for name, command, body in examples(manual):
            if name and not command:
                (folder / name).write_text(body, encoding="utf-8")
        twistd = subprocess.Popen(
            [
                sys.executable,
                "-c",
                "from twisted.scripts.twistd import run; run()",
                "-ny",
                "teas.tac",
            ],
            cwd=folder,
            env=child_environment(),
            stdout=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(twistd.communicate)
        self.addCleanup(twistd.kill)
        log = ""
        while "Spider opened" not in log:
            log += twistd.stdout.readline() or self.fail(log)
        url = "http://127.0.0.1:" + re.search(r"starting on (\d+)", log)[1]
        for _ in range(600):
            with build_opener(ProxyHandler({})).open(url) as response:
                if teas := json.load(response):
                    break
            time.sleep(0.05)
        self.assertEqual(teas, ["Assam"])
        self.assertIn("[crawlkit.core.engine#info] Spider opened", log)
        twistd.send_signal(signal.SIGTERM)
        self.assertIn("Server Shut Down", twistd.stdout.read())
