"""Crawls on the real reactor, with real Chromium."""

import subprocess

from twisted.internet import reactor
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure
from twisted.trial.unittest import TestCase

from crawlkit import Request, Spider
from crawlkit.utils.test import get_crawler
from tests.support import require_module, require_program
from tests.support.servers import reply


def require_browser():
    require_module("selenium")
    require_program("chromium")
    require_program("chromedriver")


def page(script="", *headers, status=200):
    """A reply whose `script` may call `show(text)`."""
    html = f"""<!doctype html><body><script>
        const show = t => document.body.appendChild(document.createElement("output")).append(t);
        {script}
    </script>"""
    return reply(html.encode(), *headers, status=status)


def shown(response):
    return response.css("output::text").getall()


def redirect(location, *headers):
    return reply(b"", b"Location: " + location.encode(), *headers, status=302)


def descendants(pid):
    """The command line of every live process under `pid`, by its id."""
    table, found = processes(), {}
    parents = {pid}
    while parents := {child for child, (parent, _) in table.items() if parent in parents}:
        found |= {child: table[child][1] for child in parents}
    return found


def processes():
    command = ["ps", "-ww", "-A", "-o", "pid=,ppid=,stat=,args="]
    listing = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
    rows = [line.split(None, 3) for line in listing.stdout.splitlines()]
    return {
        int(row[0]): (int(row[1]), row[-1])
        for row in rows
        if row[0].isdigit() and row[2][0] != "Z" and not row[-1].startswith("ps ")
    }


class Waiting(Spider):
    """Does nothing by itself, for as long as a test sends requests through its engine."""

    name = "waiting"

    async def start(self):
        self.began.callback(None)
        await self.released
        return
        yield


class BrowserTestCase(TestCase):
    timeout = 180

    def setUp(self):
        require_browser()

    async def open(self, allowed_domains=None, **settings):
        settings = {"BROWSER_POOL_SIZE": 1, "RETRY_TIMES": 0, "DOWNLOAD_TIMEOUT": 60, **settings}
        self.crawler = get_crawler(settings_dict=settings, reactor=reactor, spidercls=Waiting)
        began, self._released = Deferred(), Deferred()
        self._crawl = self.crawler.crawl(
            began=began, released=self._released, allowed_domains=allowed_domains
        )
        self.addCleanup(self.close)
        await began

    def close(self):
        if not self._released.called:
            self._released.callback(None)
        return self._crawl

    def get(self, url, browser=True, meta=(), **arguments):
        """A Deferred of the response."""
        request = Request(url, meta={"browser": browser, **dict(meta)}, **arguments)
        return self.crawler.engine.download(request)

    async def error(self, kind, *arguments, **named):
        outcome = await self.get(*arguments, **named).addErrback(lambda failure: [failure])
        self.assertIsInstance(outcome, list)
        failure: Failure = outcome[0]
        if not failure.check(kind):
            failure.raiseException()
        return str(failure.value)

    def stat(self, name):
        return self.crawler.stats.get_value(name)
