"""Count what passes through the downloader."""

from __future__ import annotations

from functools import lru_cache
from http import HTTPStatus
from typing import TYPE_CHECKING

from crawlkit.exceptions import NotConfigured
from crawlkit.utils.python import global_object_name

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.http import Headers, Request, Response
    from crawlkit.spiders import Spider
    from crawlkit.statscollectors import StatsCollector

REQUEST_FRAME = len("  HTTP/1.1\r\nHost: \r\n\r\n")


def _header_bytes(headers: Headers) -> int:
    size = 0
    for name, values in dict.items(headers):
        for value in values:
            size += len(name) + len(value) + 4
    return size


@lru_cache(maxsize=128)
def _status_facts(status: int) -> tuple[str, int]:
    """The stats key for `status`, and the size of a reply that has nothing but the status."""
    phrase = next((known.phrase for known in HTTPStatus if known == status), "")
    frame = f"HTTP/1.1 {status} {phrase}\r\n\r\n"
    return f"downloader/response_status_count/{status}", len(frame)


class DownloaderStats:
    """Keep the `downloader/*` stats. Sizes are those of the messages as plain HTTP/1.1."""

    def __init__(self, stats: StatsCollector) -> None:
        self.stats = stats

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        if not crawler.settings.getbool("DOWNLOADER_STATS"):
            raise NotConfigured("DOWNLOADER_STATS is off")
        return cls(crawler.stats)

    def process_request(self, request: Request, spider: Spider | None = None) -> None:
        url, method, count = request.url_parts, request.method, self.stats.inc_value
        size = REQUEST_FRAME + len(method) + len(url.target) + len(url.host) + len(request.body)
        count("downloader/request_count")
        count(f"downloader/request_method_count/{method}")
        count("downloader/request_bytes", size + _header_bytes(request.headers))

    def process_response(
        self, request: Request, response: Response, spider: Spider | None = None
    ) -> Response:
        count = self.stats.inc_value
        key, size = _status_facts(response.status)
        count("downloader/response_count")
        count(key)
        size += _header_bytes(response.headers) + len(response.body)
        count("downloader/response_bytes", size)
        return response

    def process_exception(
        self, request: Request, exception: Exception, spider: Spider | None = None
    ) -> None:
        name = global_object_name(type(exception))
        self.stats.inc_value("downloader/exception_count")
        self.stats.inc_value(f"downloader/exception_type_count/{name}")
