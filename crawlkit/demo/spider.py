"""The spider that `crawlkit demo` runs."""

from collections.abc import Iterator
from typing import Any

from crawlkit import Request, Spider
from crawlkit.http import TextResponse


class TeaSpider(Spider):
    name = "teas"
    start_urls = ["http://127.0.0.1:8000/"]

    def parse(self, response: TextResponse) -> Iterator[Request]:
        yield from response.follow_all(css="li.tea a", callback=self.parse_tea)
        yield from response.follow_all(css="a.next")

    def parse_tea(self, response: TextResponse) -> Iterator[dict[str, Any]]:
        yield {
            "name": response.css("h1::text").get(),
            "kind": response.css(".kind::text").get(),
            "origin": response.css(".origin::text").get(),
            "price": float(response.css(".price::text").re(r"[\d.]+")[0]),
            "url": response.url,
        }
