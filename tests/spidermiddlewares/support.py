"""Run one spider middleware by itself."""

from twisted.internet.defer import Deferred
from twisted.internet.task import Clock

from crawlkit import Request, Spider
from crawlkit.http import Response
from crawlkit.utils.asyncgen import as_async_generator, collect_asyncgen
from crawlkit.utils.test import get_crawler


def build(cls, settings=None, **spider_attributes):
    crawler = get_crawler(Spider, settings, reactor=Clock())
    crawler.spider = Spider.from_crawler(crawler, "teas", **spider_attributes)
    return cls.from_crawler(crawler)


def page(url="http://a.test/", meta=None, **details):
    return Response(url, request=Request(url, meta=meta), **details)


def output(middleware, response, *values):
    return list(middleware.process_spider_output(response, iter(values)))


def drain(stream):
    collected = []
    Deferred.fromCoroutine(collect_asyncgen(stream)).addCallback(collected.extend)
    return collected


def async_output(middleware, response, *values):
    return drain(middleware.process_spider_output_async(response, as_async_generator(values)))
