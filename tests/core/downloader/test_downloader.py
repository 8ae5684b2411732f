"""The downloader's seams: a middleware's own lane, and a DOWNLOADER of the user's."""

import warnings

from twisted.internet.defer import maybeDeferred
from twisted.internet.task import deferLater
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider
from crawlkit.core.downloader.handlers import DownloadHandlers
from crawlkit.core.downloader.middleware import DownloaderMiddlewareManager
from crawlkit.testing import Page, run_crawl


class Listed(Spider):
    name = "listed"
    metas = ({},)

    def start_requests(self):
        self.seen = []
        for number, meta in enumerate(self.metas):
            yield Request(f"http://a.test/{number}", meta=meta)

    def parse(self, response):
        self.seen.append((response.meta.get("scan"), self.crawler.reactor.seconds()))


class Scanner:
    """Takes ten seconds over a page, and is its own lane, with room for one."""

    lane = "scan"
    opened = busy = 0

    def process_request(self, request, spider):
        if not request.meta.get("scan"):
            return None
        clock, downloader = spider.crawler.reactor, spider.crawler.engine.downloader
        page = downloader.through_slot(request, downloader.handlers.download_request)
        return page.addCallback(lambda response: deferLater(clock, 10, lambda: response))

    def open_lane(self, downloader, wake):
        self.opened += 1
        self.downloader, self.wake = downloader, wake
        return self

    def has_room(self, slot_key):
        return not self.busy and self.downloader.has_room(slot_key)

    def enter(self):
        self.busy += 1
        return True

    def leave(self):
        self.busy -= 1
        self.wake("a.test")

    def slot_freed(self, slot_key):
        self.wake(slot_key)


class LaneTests(SynchronousTestCase):
    def crawl(self, *metas):
        settings = {"DOWNLOADER_MIDDLEWARES": {Scanner: 940}, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
        spider = type("Scanned", (Listed,), {"metas": metas})
        spider = run_crawl(spider, lambda request: Page("page", delay=1), settings).spider
        return spider.seen, spider.crawler.get_downloader_middleware(Scanner).opened

    def test_a_lane_holds_back_its_own_requests_alone(self):
        seen, opened = self.crawl({"scan": True}, {"scan": True}, {}, {})
        self.assertEqual([scan for scan, _ in seen], [None, None, True, True])
        self.assertGreaterEqual(seen[3][1] - seen[2][1], 11)
        self.assertEqual(opened, 1)

    def test_a_lane_that_no_request_asks_for_is_never_opened(self):
        seen, opened = self.crawl({}, {"scan": False})
        self.assertEqual((len(seen), opened), (2, 0))


class PlainDownloader:
    """Scrapy's interface and no more, over the built-in chain and handlers."""

    def __init__(self, crawler):
        self.active, self.slots = set(), {}
        self.handlers = DownloadHandlers(crawler)
        self.middleware = DownloaderMiddlewareManager.from_crawler(crawler)

    def fetch(self, request, spider=None):
        def done(result):
            self.active.discard(request)
            return result

        self.active.add(request)
        download = self.handlers.download_request
        return maybeDeferred(self.middleware.download, download, request, spider).addBoth(done)

    def get_slot_key(self, request):
        return request.url_parts.host

    def needs_backout(self):
        return len(self.active) >= 4

    def close(self):
        return self.handlers.close()


class PlainDownloaderTests(SynchronousTestCase):
    def crawl(self, site, spider=Listed, **settings):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            spider = run_crawl(spider, site, {"DOWNLOADER": PlainDownloader, **settings}).spider
        self.assertEqual(len(spider.seen), 1)
        return " ".join(str(each.message) for each in caught)

    def test_a_retry_goes_on_without_its_pause(self):
        pages = iter([Page("busy", status=429, headers={"Retry-After": "5"}), Page("page")])
        self.assertIn("do not wait for Retry-After", self.crawl(lambda request: next(pages)))

    def test_a_crawl_delay_is_warned_of(self):
        rules = Page("User-agent: *\nCrawl-delay: 5")
        warned = self.crawl(lambda request: rules, ROBOTSTXT_OBEY=True)
        self.assertIn("Crawl-delay is not obeyed", warned)

    def test_a_browser_request(self):
        spider = type("Rendered", (Listed,), {"metas": [{"browser": True}]})
        self.crawl(lambda request: Page("<p>page"), spider)

    def test_the_queue_that_asks_for_the_load(self):
        queue = "crawlkit.pqueues.DownloaderAwarePriorityQueue"
        self.crawl(lambda request: Page("page"), SCHEDULER_PRIORITY_QUEUE=queue)
