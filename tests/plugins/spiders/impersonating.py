import os
from ipaddress import ip_address

import scrapy

from tests.plugins.spiders.shop import ShopSpider


class AsChrome:
    def process_request(self, request, spider):
        request.meta["impersonate"] = "chrome"
        request.meta["impersonate_args"] = {"verify": os.environ.get("SSL_CERT_FILE", True)}


class Saver(ShopSpider):
    name = "saver"

    def start_requests(self):
        yield scrapy.Request(self.url, meta={"download_to": "saved"})

    def parse(self, response):
        yield {"path": response.path}


class Limited(ShopSpider):
    """Asks for more than it may have. Its second request passes for a link on a public page."""

    name = "limited"

    def start_requests(self):
        yield scrapy.Request(self.url, errback=self.failed, meta={"download_maxsize": 9})

    def failed(self, failure):
        yield {"name": type(failure.value).__name__}
        if failure.request.url == self.url:
            page = scrapy.http.Response("http://public.test/", ip_address=ip_address("1.2.3.4"))
            yield page.follow(self.url.replace("127.0.0.1", "localhost"), errback=self.failed)
