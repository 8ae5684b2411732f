"""Ask for compressed bodies, and unpack them."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from crawlkit import signals
from crawlkit.downloadermiddlewares.retry import RetryMiddleware
from crawlkit.exceptions import NotConfigured, RequestLost, ResponseDataLossError
from crawlkit.http import Request, TextResponse
from crawlkit.responsetypes import responsetypes
from crawlkit.settings import default_settings
from crawlkit.utils._codings import CODINGS, BadChecksum, Damaged, TooLarge, unpack
from crawlkit.utils.defer import in_thread
from crawlkit.utils.eras import parameters, spider_optional

if TYPE_CHECKING:
    from twisted.internet.defer import Deferred
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.http import Response
    from crawlkit.spiders import Spider
    from crawlkit.statscollectors import StatsCollector

logger = logging.getLogger(__name__)

ACCEPTED_ENCODINGS = [b"gzip", b"deflate", b"br", b"zstd"]
MAX_STACKED_CODINGS = 5
#: A body past these sizes, packed or unpacked, would hold the reactor up, so a thread takes over.
INLINE_PACKED_SIZE = 256 * 1024
INLINE_SIZE = 2 * 1024 * 1024

#: The body, the codings that are still on it, what is wrong with it, and whether a checksum is.
Unpacked = tuple[bytes, list[bytes], str | None, bool]


class HttpCompressionMiddleware:
    """Unpack gzip, deflate, brotli and zstd, stacked or not, within `DOWNLOAD_MAXSIZE`."""

    _never_called = ("_decode", "_handle_encoding", "_split_encodings", "_warn_unknown_encoding")

    crawler: Crawler | None = None
    stats: StatsCollector | None = None
    _max_size = default_settings.DOWNLOAD_MAXSIZE
    _warn_size = default_settings.DOWNLOAD_WARNSIZE
    _fail_on_dataloss = True

    def __init__(
        self, stats: StatsCollector | None = None, *, crawler: Crawler | None = None
    ) -> None:
        self.stats = stats
        if crawler is not None:
            self._configure(crawler)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        if not crawler.settings.getbool("COMPRESSION_ENABLED"):
            raise NotConfigured("COMPRESSION_ENABLED is off")
        # A subclass's constructor may be older than either argument.
        offered: dict[str, Any] = {"crawler": crawler, "stats": crawler.stats}
        wanted = offered.keys() & parameters(cls).keys()
        middleware = cls(**{name: offered[name] for name in wanted})
        middleware._configure(crawler)
        return middleware

    def _configure(self, crawler: Crawler) -> None:
        self.crawler = crawler
        self.stats = crawler.stats
        self._max_size = crawler.settings.getint("DOWNLOAD_MAXSIZE")
        self._warn_size = crawler.settings.getint("DOWNLOAD_WARNSIZE")
        self._fail_on_dataloss = crawler.settings.getbool("DOWNLOAD_FAIL_ON_DATALOSS")
        crawler.signals.connect(self.open_spider, signals.spider_opened)

    def open_spider(self, spider: Spider) -> None:
        self._max_size = int(getattr(spider, "download_maxsize", self._max_size) or 0)
        self._warn_size = int(getattr(spider, "download_warnsize", self._warn_size) or 0)

    def process_request(self, request: Request, spider: Spider | None = None) -> None:
        dict.setdefault(request.headers, b"Accept-Encoding", [b", ".join(ACCEPTED_ENCODINGS)])

    def process_response(
        self, request: Request, response: Response, spider: Spider | None = None
    ) -> Request | Response | Deferred[Request | Response]:
        values = dict.get(response.headers, b"Content-Encoding")
        if not values or not response.body or request.method == "HEAD":
            return response
        codings = [name.strip() for name in b",".join(values).lower().split(b",")]
        limit = request.meta.get("download_maxsize", self._max_size) or 0
        crawler = self.crawler
        # An override that calls this method expects its result at once.
        overridden = type(self).process_response is not HttpCompressionMiddleware.process_response
        body, context = response.body, (request, response, limit)
        if overridden or not (crawler and crawler.crawling):
            return self._deliver(_unpack_all(body, codings, limit), *context)
        if len(body) <= INLINE_PACKED_SIZE and (
            unpacked := _unpack_all(body, codings, min(limit or INLINE_SIZE, INLINE_SIZE))
        ):
            return self._deliver(unpacked, *context)
        waiting = in_thread(crawler.reactor, _unpack_all, body, codings, limit)
        return waiting.addCallback(self._deliver, *context)

    def _deliver(
        self, unpacked: Unpacked | None, request: Request, response: Response, limit: int
    ) -> Request | Response:
        if unpacked is None:
            problem = f"Ignored {response}: it unpacks to more than DOWNLOAD_MAXSIZE ({limit} B)."
            logger.warning("%s", problem)
            raise RequestLost(problem, reason="too large unpacked")
        body, left, damage, bad_checksum = unpacked
        flags = response.flags
        if damage:
            if self._needs_whole_body(request, response):
                return self._retry_or_fail(request, response, damage)
            flags = flags if "dataloss" in flags else [*flags, "dataloss"]
        elif bad_checksum:  # A browser shows such a page.
            logger.warning("%s unpacks to its end but fails its checksum. It is kept.", response)
            flags = [*flags, "bad_checksum"]

        warn_size = request.meta.get("download_warnsize", self._warn_size) or 0
        if len(response.body) < warn_size <= len(body):
            logger.warning(
                "%s unpacks to %d B, more than DOWNLOAD_WARNSIZE (%d B).",
                response,
                len(body),
                warn_size,
            )
        if self.stats is not None:
            self.stats.inc_value("httpcompression/response_bytes", len(body))
            self.stats.inc_value("httpcompression/response_count")

        headers = response.headers.copy()
        del headers[b"Content-Encoding"]
        if left:
            headers[b"Content-Encoding"] = left
            names = b",".join(left).decode("latin-1")
            logger.warning(
                "%s is left packed: the encoding %.100r is unsupported.", response, names
            )
        # The class and the charset were guessed from packed bytes, so both are found anew.
        cls = responsetypes.from_args(headers=headers, url=response.url, body=body)
        charset: dict[str, Any] = {"encoding": None} if issubclass(cls, TextResponse) else {}
        plain: Response = response.replace(
            cls=cls, body=body, headers=headers, flags=flags, **charset
        )
        return plain

    def _needs_whole_body(self, request: Request, response: Response) -> bool:
        cut_on_purpose = response.status == 206 or "download_stopped" in response.flags
        wanted = request.meta.get("download_fail_on_dataloss", self._fail_on_dataloss)
        return bool(wanted) and not cut_on_purpose

    def _retry_or_fail(self, request: Request, response: Response, damage: str) -> Request:
        error = ResponseDataLossError(
            f"The body of {response} {damage}. "
            "Set DOWNLOAD_FAIL_ON_DATALOSS = False to get what can be read of it."
        )
        # What process_response raises skips the exception chain, so ask for the retry here.
        crawler = self.crawler
        if (
            crawler
            and crawler.crawling
            and (retry := crawler.get_downloader_middleware(RetryMiddleware))
        ):
            again: Request | None = spider_optional(retry.process_exception, 2)(
                request, error, crawler.spider
            )
            if isinstance(again, Request):
                if "cached" in response.flags:
                    again.meta["dont_cache"] = True
                return again
        raise error


def _unpack_all(body: bytes, codings: list[bytes], limit: int) -> Unpacked | None:
    """Undo `codings`, last first, up to an unknown one. Return None if `limit` is passed."""
    left = [coding for coding in codings if coding not in (b"", b"identity", b"none")]
    if len(left) > MAX_STACKED_CODINGS:
        return b"", [], f"has more than {MAX_STACKED_CODINGS} content codings", False
    damage, bad_checksum = None, False
    while left and left[-1] in CODINGS:
        coding = left.pop()
        try:
            body = unpack(body, coding, limit)
        except TooLarge:
            return None
        except BadChecksum as error:
            body, bad_checksum = error.partial, True
        except Damaged as error:
            body, damage = error.partial, damage or f"is labelled {coding.decode()} but {error}"
    return body, left, damage, bad_checksum
