import gzip
import tempfile
from pathlib import Path
from types import SimpleNamespace

from twisted.internet.task import Clock
from twisted.python.failure import Failure
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Spider
from crawlkit.extensions.feedexport import FeedExporter
from crawlkit.testing import run_crawl
from crawlkit.utils.test import get_crawler

GZIP = {"postprocessing": ["crawlkit.extensions.postprocessing.GzipPlugin"]}
TEXT_FORMATS = "jsonl", "json", "csv", "xml"


class TeaSpider(Spider):
    name = "teas"
    shelf = "top"


class Run:
    """A crawl's feeds, driven by hand."""

    def __init__(self, settings, log=None):
        self.clock = Clock()
        only_feeds = {"EXTENSIONS_BASE": {FeedExporter: 0}}
        self.crawler = get_crawler(TeaSpider, {**only_feeds, **settings}, reactor=self.clock)
        self.crawler.spider = self.spider = TeaSpider.from_crawler(self.crawler)
        self.stops, self.left_out = [], []
        self.crawler.engine = SimpleNamespace(
            scheduler=SimpleNamespace(item_log=log),
            spider=self.spider,
            stop=self.stops.append,
            finish_reason="finished",
        )
        self.feeds = self.crawler.get_extension(FeedExporter)
        self.failures = self.crawler.failures

    def open(self):
        return self.wait(self.feeds.open_spider(self.spider))

    def scrape(self, *items):
        for item in items:
            if isinstance(result := self.feeds.item_scraped(item, self.spider), Failure):
                self.left_out.append(result.value)
        return self

    def close(self):
        self.wait(self.feeds.close_spider(self.spider))
        self.crawler.finished.fire()
        return self

    def wait(self, deferred):
        outcome = []
        deferred.addBoth(outcome.append)
        self.clock.advance(0)
        if outcome[0] is not None:
            outcome[0].raiseException()
        return self


def crawl(items, path, settings=None, **options):
    """A whole crawl of one page that gives `items`, with `-O path`."""

    class OnePage(Spider):
        name, start_urls = "one", ["http://tea.example/"]

        def parse(self, response):
            for item in items:
                if isinstance(item, Exception):
                    raise item
                yield item

    settings = {"FEEDS": {str(path): {"overwrite": True, **options}}, **(settings or {})}
    return run_crawl(OnePage, lambda _: "Tea", settings, allow_errors=True).crawler


class FeedCase(SynchronousTestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name).resolve()

    def start(self, name, settings=None, log=None, **options):
        """Open one feed in the test's folder. A name that ends in .gz is compressed."""
        if name.endswith(".gz"):
            options = {"format": name.split(".")[-2], **GZIP, **options}
        return Run({"FEEDS": {str(self.folder / name): options}, **(settings or {})}, log).open()

    def write(self, name, items, settings=None, **options):
        run = self.start(name, settings, **options).scrape(*items).close()
        self.assertEqual(run.clock.getDelayedCalls(), [])
        return run

    def read(self, name):
        data = (self.folder / name).read_bytes()
        return gzip.decompress(data) if name.endswith(".gz") else data

    def names(self):
        return sorted(path.name for path in self.folder.iterdir())
