"""Ask for compressed bodies, and unpack them."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crawlkit import signals
from crawlkit.core.downloader.handlers.download import max_file_size
from crawlkit.downloadermiddlewares.retry import RetryMiddleware
from crawlkit.exceptions import (
    DownloadWriteError,
    NotConfigured,
    RequestLost,
    ResponseDataLossError,
)
from crawlkit.http import Request, TextResponse
from crawlkit.http.response.stored import START_SIZE, StoredBody
from crawlkit.responsetypes import responsetypes
from crawlkit.settings import default_settings
from crawlkit.utils._codings import CODINGS, BadChecksum, Damaged, TooLarge, unpack, unpack_file
from crawlkit.utils.defer import in_thread
from crawlkit.utils.eras import parameters, spider_optional
from crawlkit.utils.files import replacing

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
Unpacked = tuple[bytes | StoredBody, list[bytes], str | None, bool]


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
        # What a server packs as it sends cannot be continued after a break.
        wanted = b"identity" if request.meta.get("download_to") else b", ".join(ACCEPTED_ENCODINGS)
        dict.setdefault(request.headers, b"Accept-Encoding", [wanted])

    def process_response(
        self, request: Request, response: Response, spider: Spider | None = None
    ) -> Request | Response | Deferred[Request | Response]:
        values = dict.get(response.headers, b"Content-Encoding")
        if not values or not response.body_size or request.method == "HEAD":
            return response
        codings = [name.strip() for name in b",".join(values).lower().split(b",")]
        limit = request.meta.get("download_maxsize", self._max_size) or 0
        crawler = self.crawler
        # An override that calls this method expects its result at once.
        overridden = type(self).process_response is not HttpCompressionMiddleware.process_response
        setting = "DOWNLOAD_MAXSIZE"
        if response.stored and crawler:
            limit, setting = max_file_size(request, crawler.settings)
        body = response.stored or response.body
        context = (request, response, limit, setting)
        if overridden or not (crawler and crawler.crawling):
            return self._deliver(_unpack_all(body, codings, limit), *context)
        is_small = isinstance(body, bytes) and len(body) <= INLINE_PACKED_SIZE
        if is_small and (
            unpacked := _unpack_all(body, codings, min(limit or INLINE_SIZE, INLINE_SIZE))
        ):
            return self._deliver(unpacked, *context)
        waiting = in_thread(crawler.reactor, _unpack_all, body, codings, limit)
        return waiting.addCallback(self._deliver, *context)

    def _deliver(
        self,
        unpacked: Unpacked | None,
        request: Request,
        response: Response,
        limit: int,
        setting: str,
    ) -> Request | Response:
        if unpacked is None:
            problem = f"Ignored {response}: it unpacks to more than {setting} ({limit} B)."
            logger.warning("%s", problem)
            raise RequestLost(problem, reason="too large unpacked")
        content, left, damage, bad_checksum = unpacked
        if isinstance(content, bytes):
            body, size = content, len(content)
        else:
            body, size = content.start, content.size
        flags = response.flags
        if damage:
            if self._needs_whole_body(request, response):
                return self._retry_or_fail(request, response, damage)
            flags = flags if "dataloss" in flags else [*flags, "dataloss"]
        elif bad_checksum:  # A browser shows such a page.
            logger.warning("%s unpacks to its end but fails its checksum. It is kept.", response)
            flags = [*flags, "bad_checksum"]

        warn_size = request.meta.get("download_warnsize", self._warn_size) or 0
        if not response.stored and response.body_size < warn_size <= size:
            logger.warning(
                "%s unpacks to %d B, more than DOWNLOAD_WARNSIZE (%d B).",
                response,
                size,
                warn_size,
            )
        if self.stats is not None:
            self.stats.inc_value("httpcompression/response_bytes", size)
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
        if isinstance(content, StoredBody):
            plain.stored = content
        return plain

    def _needs_whole_body(self, request: Request, response: Response) -> bool:
        cut_on_purpose = response.status == 206 or "download_stopped" in response.flags
        wanted = request.meta.get("download_fail_on_dataloss", self._fail_on_dataloss)
        return bool(wanted or response.stored) and not cut_on_purpose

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


def _unpack_all(body: bytes | StoredBody, codings: list[bytes], limit: int) -> Unpacked | None:
    """Undo `codings`, last first, up to an unknown one. Return None if `limit` is passed."""
    left = [coding for coding in codings if coding not in (b"", b"identity", b"none")]
    if len(left) > MAX_STACKED_CODINGS:
        return b"", [], f"has more than {MAX_STACKED_CODINGS} content codings", False
    damage, bad_checksum = None, False
    while left and left[-1] in CODINGS:
        coding = left.pop()
        try:
            body, problem = _undo(body, coding, limit)
        except TooLarge:
            return None
        if isinstance(problem, BadChecksum):
            bad_checksum = True
        elif problem:
            damage = damage or f"is labelled {coding.decode()} but {problem}"
    return body, left, damage, bad_checksum


def _undo(
    body: bytes | StoredBody, coding: bytes, limit: int
) -> tuple[bytes | StoredBody, Damaged | None]:
    """What can be unpacked, and what is wrong with it. A file is replaced by its contents."""
    if isinstance(body, bytes):
        try:
            return unpack(body, coding, limit), None
        except Damaged as error:
            return error.partial, error
    path, problem = Path(body.path), None
    try:
        with replacing(path) as draft, path.open("rb") as packed, draft.open("w+b") as plain:
            try:
                unpack_file(packed, plain, coding, limit)
            except Damaged as error:
                problem = error
            size = plain.tell()
            plain.seek(0)
            return StoredBody(body.path, size, plain.read(START_SIZE)), problem
    except OSError as error:
        raise DownloadWriteError(f"Cannot unpack a file in {path.parent}: {error}") from error
