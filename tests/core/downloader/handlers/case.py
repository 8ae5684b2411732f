"""What the tests of download handlers share."""

import unittest

from twisted.internet import reactor
from twisted.trial.unittest import TestCase

from crawlkit.core.downloader.handlers import DownloadHandlers
from crawlkit.http import Request
from crawlkit.spiders import Spider
from crawlkit.utils.test import get_crawler


def then(data, ending):
    """An answer for `serve_raw` that sends `data`, then calls `ending` with the visit."""

    def answer(visit):
        visit.send(data)
        ending(visit)

    return answer


class HandlerTestCase(TestCase):
    timeout = 30
    reactor = reactor
    assertLogs = unittest.TestCase.assertLogs

    def handlers(self, settings=None):
        self.crawler = get_crawler(Spider, settings, reactor=self.reactor)
        self.assertIs(self.crawler.reactor, self.reactor)
        self.crawler.spider = Spider("test")
        handlers = DownloadHandlers(self.crawler)
        self.addCleanup(handlers.close)
        return handlers

    def fetch(self, url, settings=None, led_from=None, **options):
        request = Request(url, **options)
        request.led_from = led_from
        return self.handlers(settings).download_request(request)

    def failure(self, kind, url, settings=None, **options):
        return self.assertFailure(self.fetch(url, settings, **options), kind)
