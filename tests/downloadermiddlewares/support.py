"""Build one middleware as a crawl would, or run a small crawl in memory."""

from collections import defaultdict

from twisted.internet.task import Clock

from crawlkit import Request, Spider, signals
from crawlkit.http import Response
from crawlkit.testing import Page, run_crawl
from crawlkit.testing.site import Script
from crawlkit.utils.misc import build_from_crawler
from crawlkit.utils.test import get_crawler


def open_middleware(cls, settings=None, **spider_attributes):
    """The middleware and its crawler, whose spider has been opened."""
    spidercls = type("TestSpider", (Spider,), {"name": "test", **spider_attributes})
    crawler = get_crawler(spidercls, settings, reactor=Clock())
    crawler.spider = spidercls.from_crawler(crawler)
    middleware = build_from_crawler(cls, crawler)
    crawler.signals.send_catch_log(signals.spider_opened, spider=crawler.spider)
    return middleware, crawler


def build(cls, settings=None, **spider_attributes):
    return open_middleware(cls, settings, **spider_attributes)[0]


def sent(middleware, request):
    """`request`, once the middleware has let it pass."""
    assert middleware.process_request(request) is None
    return request


def answer(middleware, request, status=200, headers=None, body=b"", cls=Response):
    response = cls(request.url, status=status, headers=headers, body=body)
    return middleware.process_response(request, response)


def moved(middleware, request, location, status=302):
    return answer(middleware, request, status, {"Location": location})


class Visitor(Spider):
    """Requests `urls`, each a URL or a Request, and notes how each ended."""

    name = "visitor"

    def __init__(self, urls, **attributes):
        super().__init__(**attributes)
        self.urls = urls
        self.pages = []
        self.failures = []

    def start_requests(self):
        for each in self.urls:
            request = Request(each) if isinstance(each, str) else each
            yield request.replace(callback=self.parse, errback=self.failed)

    def parse(self, response):
        self.pages.append(response)

    def failed(self, failure):
        self.failures.append(failure.value)


def visit(site, settings=None, urls=None, **options):
    """Crawl `urls`, or the first page of `site`. The result's `times` has each URL's visits."""
    clock, times = Clock(), defaultdict(list)
    replies = Script(site, repeat_last=True) if isinstance(site, dict) else site

    def serve(request):
        times[request.url].append(clock.seconds())
        return replies(request)

    urls = urls or [next(iter(site))]
    result = run_crawl(Visitor, serve, settings, clock=clock, urls=urls, **options)
    result.times = dict(times)
    return result


def redirect_to(location, status=302, **headers):
    return Page(status=status, headers={"Location": location, **headers})
