"""A crawl that goes on until something stops it."""

from crawlkit import Request, Spider
from crawlkit.testing import Page, start_crawl


class Counting(Spider):
    """Asks for page after page, with an item from each of the first `items`."""

    name = "counting"
    start_urls = ["http://a.test/1"]
    pages = items = float("inf")

    def parse(self, response):
        number = int(response.url.rpartition("/")[2])
        if number < self.pages:
            yield Request(f"http://a.test/{number + 1}")
        if number <= self.items:
            yield {"number": number}


def start_counting(settings=None, spider=Counting, **arguments):
    """Each page takes one second."""
    return start_crawl(spider, lambda request: Page(delay=1), settings, **arguments)
