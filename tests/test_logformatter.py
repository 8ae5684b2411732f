import logging

from crawlkit.exceptions import DropItem
from crawlkit.logformatter import LogFormatter
from crawlkit.testing import CrawlTestCase
from tests.support.crawls import URL, any_page, capture_log, spider_with

Yielding = spider_with(parse=lambda self, response: {"n": 1})


class LogFormatterTests(CrawlTestCase):
    def test_pages_and_items_are_logged_in_the_form_that_tools_parse(self):
        log = capture_log(self, logging.DEBUG)
        self.crawl(Yielding, any_page)
        self.assertIn(f"Crawled (200) <GET {URL}> (referer: None)", log)
        self.assertIn(
            [f"Scraped from <200 {URL}>", "{'n': 1}"], [line.splitlines() for line in log]
        )

    def test_a_formatter_may_raise_a_lines_level_or_silence_it(self):
        class Dropping:
            def process_item(self, item):
                raise DropItem("no")

        class Own(LogFormatter):
            def crawled(self, request, response, spider):
                return {"level": logging.WARNING, "msg": "got %s", "args": (response.status,)}

            def dropped(self, item, exception, response, spider):
                return None

        log = capture_log(self)
        self.crawl(Yielding, any_page, {"LOG_FORMATTER": Own, "ITEM_PIPELINES": {Dropping: 1}})
        self.assertEqual(log, ["got 200"])

    def test_a_faulty_formatter_loses_no_item(self):
        class Faulty(LogFormatter):
            scraped = crawled = None

        log = capture_log(self)
        self.assertEqual(
            self.crawl(Yielding, any_page, {"LOG_FORMATTER": Faulty}).items, [{"n": 1}]
        )
        self.assertIn("LOG_FORMATTER failed in crawled", log[0])
