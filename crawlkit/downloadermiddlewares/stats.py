"""Count what passes through the downloader."""

from __future__ import annotations

from functools import lru_cache
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from crawlkit import exceptions
from crawlkit.exceptions import NotConfigured
from crawlkit.net.errors import TunnelError
from crawlkit.utils.python import global_object_name

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.http import Request, Response
    from crawlkit.spiders import Spider
    from crawlkit.statscollectors import StatsCollector

REQUEST_FRAME = len("  HTTP/1.1\r\nHost: \r\n\r\n\r\n")
RESPONSE_FRAME = len("\r\n\r\n\r\n")
_NOT_IN_SCRAPY = (
    *(exceptions.SetupError, exceptions.InvalidOutput),
    *(exceptions.UnsafeRequestError, exceptions.DownloadWriteError, exceptions.FTPLoginError),
)


def get_header_size(headers: dict[Any, Any]) -> int:
    """The length of the header lines, less the line end after the last."""
    size = -2
    for name, values in dict.items(headers):
        for value in values:
            size += len(name) + len(value) + 4
    return size


@lru_cache(maxsize=128)
def get_status_size(response_status: int) -> int:
    """The length of the status line, less its line end."""
    phrase = next((known.phrase for known in HTTPStatus if known == response_status), "")
    return len(f"HTTP/1.1 {response_status} {phrase}")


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
        count("downloader/request_bytes", size + get_header_size(request.headers))

    def process_response(
        self, request: Request, response: Response, spider: Spider | None = None
    ) -> Response:
        count = self.stats.inc_value
        size = RESPONSE_FRAME + get_status_size(response.status) + response.body_size
        count("downloader/response_count")
        count(f"downloader/response_status_count/{response.status}")
        count("downloader/response_bytes", size + get_header_size(response.headers))
        return response

    def process_exception(
        self, request: Request, exception: Exception, spider: Spider | None = None
    ) -> None:
        name = error_name(type(exception))
        self.stats.inc_value("downloader/exception_count")
        self.stats.inc_value(f"downloader/exception_type_count/{name}")


def error_name(kind: type) -> str:
    """The path of Scrapy's class for `kind`, which monitors look for in stats, or else its own."""
    if kind is TunnelError:
        return "scrapy.core.downloader.handlers.http11.TunnelError"
    if kind.__module__.startswith("crawlkit.") and not issubclass(kind, _NOT_IN_SCRAPY):
        for base in kind.__mro__:
            if base.__module__ in (exceptions.__name__, "crawlkit.spidermiddlewares.httperror"):
                return "scrapy" + global_object_name(base).removeprefix("crawlkit")
    return global_object_name(kind)
