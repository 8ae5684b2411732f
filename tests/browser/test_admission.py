"""Requests that wait for a browser hold up no plain ones."""

from twisted.internet.defer import DeferredSemaphore
from twisted.internet.task import deferLater
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider
from crawlkit.testing import Page, run_crawl


class SlowBrowser:
    """One browser, which takes ten seconds over a page."""

    def __init__(self):
        self.browser = DeferredSemaphore(1)

    def process_request(self, request, spider):
        if not request.meta.get("browser"):
            return None
        clock, downloader = spider.crawler.reactor, spider.crawler.engine.downloader

        def render(page):
            spider.longest_line = max(spider.longest_line, len(self.browser.waiting))
            return self.browser.run(deferLater, clock, 10, lambda: page)

        page = downloader.through_slot(request, downloader.handlers.download_request)
        return page.addCallback(render)


class Mixed(Spider):
    name = "mixed"
    longest_line = 0

    def start_requests(self):
        self.plain, self.rendered = [], []
        for number in range(90):
            host = "ab"[number % 2]
            yield Request(f"http://{host}.test/{number}", meta={"browser": True}, priority=1)
        for number in range(30):
            yield Request(f"http://{'abc'[number % 3]}.test/plain/{number}")

    def parse(self, response):
        times = self.rendered if response.meta.get("browser") else self.plain
        times.append(self.crawler.reactor.seconds())


def crawl(**settings):
    middlewares = {SlowBrowser: 940}
    settings = {"DOWNLOADER_MIDDLEWARES": middlewares, "CONCURRENT_REQUESTS": 8, **settings}
    return run_crawl(Mixed, lambda request: Page("page", delay=0.1), settings).spider


class AdmissionTests(SynchronousTestCase):
    def test_plain_requests_pass_those_that_wait_for_a_browser(self):
        for settings in ({}, {"CONCURRENT_REQUESTS_PER_DOMAIN": 1}, {"JOBDIR": self.mktemp()}):
            spider = crawl(**settings)
            self.assertEqual((len(spider.plain), len(spider.rendered)), (30, 90))
            self.assertLess(max(spider.plain), min(spider.rendered), settings)
            self.assertLessEqual(spider.longest_line, 12)

    def test_both_kinds_share_a_hosts_delay(self):
        spider = crawl(DOWNLOAD_DELAY=20, RANDOMIZE_DOWNLOAD_DELAY=False)
        self.assertEqual((len(spider.plain), len(spider.rendered)), (30, 90))
        self.assertGreater(max(spider.plain), 54 * 20)
