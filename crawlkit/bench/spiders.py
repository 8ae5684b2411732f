"""The benchmark's spiders, as a script. Scrapy runs it too, with only its imports renamed."""

from __future__ import annotations

import gc
import json
import sys
import time
from collections.abc import Iterator
from typing import Any

from crawlkit import Request, Spider
from crawlkit.crawler import CrawlerProcess
from crawlkit.linkextractors import LinkExtractor
from crawlkit.spiders import CrawlSpider, Rule

SETTINGS = {
    "LOG_LEVEL": "INFO",
    "CONCURRENT_REQUESTS": 32,
    "CONCURRENT_REQUESTS_PER_DOMAIN": 32,
    "FEED_EXPORT_ENCODING": "utf-8",
    "REMOTE_CONTROL_ENABLED": False,
    "TELNETCONSOLE_ENABLED": False,
}


def broad_hosts(pages: int) -> list[str]:
    """Loopback addresses, one for every ten pages."""
    return [f"127.1.{host // 250}.{host % 250 + 1}" for host in range(max(1, pages // 10))]


class Fetch(Spider):
    """Parses nothing, so that all the cost is the framework's."""

    name = "fetch"

    def parse(self, response: Any) -> Iterator[Any]:
        yield {"url": response.url, "size": len(response.body)}


class Http2(Spider):
    """The same, and shows in its items that HTTP/2 was spoken."""

    name = "http2"

    def parse(self, response: Any) -> Iterator[Any]:
        yield {"url": response.url, "size": len(response.body), "protocol": response.protocol}


class Quotes(Spider):
    """Many small selections, and ten items a page."""

    name = "quotes"

    def parse(self, response: Any) -> Iterator[Any]:
        for quote in response.css("div.quote"):
            yield {
                "id": quote.attrib["id"],
                "text": quote.css("span.text::text").get(),
                "author": quote.xpath("span/small/text()").get(),
                "tags": quote.css("div.tags a.tag::text").getall(),
            }
        yield from response.follow_all(css="li.next a")


class Shop(CrawlSpider):
    """A whole site, with some 80 links a page that were nearly all seen before."""

    name = "shop"
    allowed_domains = ["127.0.0.1"]
    rules = [Rule(LinkExtractor(allow=r"/\d+\?"), callback="parse_product", follow=True)]

    def parse_product(self, response: Any) -> Iterator[Any]:
        yield {
            "sku": response.css("main.product::attr(data-sku)").get(),
            "name": response.css("h1::text").get(),
            "price": response.css("p.price::text").re_first(r"[\d.]+"),
            "specs": response.xpath("//table//td/text()").getall(),
        }


class File(Spider):
    """Has `FilesPipeline` store one file."""

    name = "file"
    custom_settings = {
        "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1},
        "FILES_STORE": "store",
    }

    async def start(self) -> Any:
        yield {"file_urls": self.start_urls}


class Watched(Spider):
    """Has a timer note the longest time for which the reactor did not run it.

    Times are CPU time, which other programs on the machine do not inflate.
    """

    longest_hold = longest_own_hold = 0.0
    collecting = 0.0  # Since the last tick.
    timer: Any = None
    thresholds = gc.get_threshold()

    def watch(self) -> None:
        if self.timer is None:
            gc.set_threshold(*self.thresholds)  # As in a host's program, with no CrawlerProcess.
            gc.callbacks.append(self.time_collection)
            self.tick(time.thread_time())

    def time_collection(self, phase: str, _: object) -> None:
        self.collecting += time.thread_time() * (1 if phase == "stop" else -1)

    def tick(self, last: float) -> None:
        now, collecting, self.collecting = time.thread_time(), self.collecting, 0.0
        self.longest_hold = max(self.longest_hold, now - last)
        self.longest_own_hold = max(self.longest_own_hold, now - last - collecting)
        self.timer = sys.modules["twisted.internet.reactor"].callLater(0.001, self.tick, now)

    def closed(self, reason: str) -> None:
        self.timer.cancel()
        print(
            f"timers waited for at most {self.longest_hold * 1000:.0f} ms, "
            f"or {self.longest_own_hold * 1000:.0f} ms without garbage collections"
        )


class Broad(Watched):
    """Many slow hosts over TLS."""

    name = "broad"

    def parse(self, response: Any) -> Iterator[Any]:
        yield {"url": response.url}
        yield from response.follow_all(css="a")
        self.watch()


class Flood(Watched):
    """One callback yields every request."""

    name = "flood"
    pages: int

    def parse(self, response: Any) -> Iterator[Any]:
        self.watch()
        for number in range(1, self.pages):
            yield Request(response.urljoin(str(number)), self.count)

    def count(self, response: Any) -> Iterator[Any]:
        yield {"url": response.url}


def main(workload: str, port: int, pages: int, settings: dict[str, Any]) -> None:
    start_urls = [f"http://127.0.0.1:{port}/0?ref=list&lang=en"]
    if workload in ("fetch", "limits"):
        start_urls = [f"http://127.0.0.1:{port}/{number}" for number in range(pages)]
    elif workload == "http2":
        start_urls = [f"https://127.0.0.1:{port}/{number}" for number in range(pages)]
        handler = "scrapy.core.downloader.handlers.http2.H2DownloadHandler"
        settings = {"DOWNLOAD_HANDLERS": {"https": handler}} | settings
    elif workload == "broad":
        start_urls = [f"https://{host}:{port}/0" for host in broad_hosts(pages)]
        settings = {"CONCURRENT_REQUESTS": 1000} | settings
    spiders = {spider.name: spider for spider in (Fetch, File, Http2, Quotes, Shop, Broad, Flood)}
    process = CrawlerProcess(({} if workload == "limits" else SETTINGS) | settings)
    process.crawl(spiders.get(workload, Fetch), start_urls=start_urls, pages=pages)
    process.start()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), json.loads(sys.argv[4]))
