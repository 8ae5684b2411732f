from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater

from crawlkit import Request
from crawlkit.core.downloader import Downloader
from crawlkit.http import HtmlResponse
from crawlkit.testing import CrawlTestCase, start_crawl
from tests.support.crawls import URL, any_page, spider_with


class Older:
    """All that Scrapy's engine asks of a downloader."""

    def __init__(self, crawler):
        self.crawler, self.active, self.peak = crawler, set(), 0

    def fetch(self, request, spider):
        def reply():
            self.active.remove(request)
            return HtmlResponse(request.url, body=b"<p>")

        self.active.add(request)
        self.peak = max(self.peak, len(self.active))
        return deferLater(self.crawler.reactor, 1, reply)

    def needs_backout(self):
        return len(self.active) >= 2

    def close(self):
        pass


class Newer(Older):
    async def fetch(self, request):
        return await super().fetch(request, None)


class Subclass(Downloader):
    peak = 2

    async def fetch(self, request):
        return await super().fetch(request)


def parse(self, response):
    yield {"url": response.url}
    yield from (Request(f"{URL}{n}") for n in range(5))


class AdapterTests(CrawlTestCase):
    def test_a_downloader_of_either_era_runs_a_crawl(self):
        for downloader in (Older, Newer, Subclass):
            settings = {"DOWNLOADER": downloader, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
            result = self.crawl(spider_with(parse=parse), any_page, settings)
            self.assertEqual(len({item["url"] for item in result.items}), 6)
            self.assertEqual(result.crawler.engine.downloader.peak, 2)

    def test_a_stop_gives_up_on_its_downloads(self):
        class Stuck(Older):
            def fetch(self, request, spider):
                return Deferred()

        crawl = start_crawl(spider_with(), any_page, {"DOWNLOADER": Stuck})
        crawl.advance(1)
        crawl.crawler.stop()
        self.assertEqual(crawl.finish().stats["outcomes/request/left"], 1)
