"""Build one middleware as a crawl would, without running a crawl."""

from twisted.internet.task import Clock

from crawlkit import Spider, signals
from crawlkit.http import Response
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
