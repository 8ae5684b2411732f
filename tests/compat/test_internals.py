"""Undocumented parts of Scrapy that plugins rely on."""

from crawlkit.testing import CrawlTestCase
from tests.support.crawls import URL, any_page, spider_with


class InternalsTests(CrawlTestCase):
    def test_a_plugin_may_lift_the_delay_of_a_slot(self):
        class Hurry:
            def process_request(self, request, spider):
                spider.key, slot = spider.crawler.engine.downloader._get_slot(request, spider)
                slot.delay = 0

        settings = {"DOWNLOAD_DELAY": 60, "DOWNLOADER_MIDDLEWARES": {Hurry: 1}}
        result = self.crawl(spider_with(start_urls=[URL, URL + "b"]), any_page, settings)
        self.assertEqual((len(result.urls), result.spider.key), (2, "site.test"))
        self.assertLess(result.elapsed, 1)
