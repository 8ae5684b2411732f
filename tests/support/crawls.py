"""Shorthand for tests that run a crawl."""

import logging

from crawlkit import Spider

URL = "http://site.test/"


def spider_with(**members):
    """A spider class that starts at URL and yields nothing, but for `members`."""
    defaults = {"name": "sample", "start_urls": [URL], "parse": lambda self, response: None}
    return type("Sample", (Spider,), defaults | members)


def any_page(request):
    return "<p>A page</p>"


def capture_log(test, level=logging.WARNING):
    """The list that crawlkit's log lines are added to, with tracebacks, until `test` ends."""
    lines = []
    handler = logging.Handler(level)
    handler.emit = lambda record: lines.append(handler.format(record))
    logger = logging.getLogger("crawlkit")
    test.addCleanup(logger.setLevel, logger.level)
    test.addCleanup(logger.removeHandler, handler)
    logger.setLevel(level)
    logger.addHandler(handler)
    return lines
