"""Answer every request from WARC_REPLAY, in place of the network."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred, DeferredLock
from twisted.internet.error import ConnectionDone

from crawlkit import signals
from crawlkit.core.downloader.handlers.download import Rules
from crawlkit.exceptions import RequestLost, SetupError
from crawlkit.extensions.feedexport.options import own_file
from crawlkit.extensions.warc.archiver import LOCAL_SCHEMES
from crawlkit.extensions.warc.files import is_warc, parts_of
from crawlkit.extensions.warc.index import ArchiveIndex
from crawlkit.extensions.warc.redaction import account, redact_url
from crawlkit.http import Request, Response
from crawlkit.net.reader import ReplyReader
from crawlkit.utils.defer import Event
from crawlkit.utils.misc import require
from crawlkit.utils.threadqueue import ThreadQueue

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

_ABOVE_ALL = 1000
_NO_ROBOTS_TXT = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"


class _Flow:
    """The producer through which a body that goes to disk holds up the reading."""

    resumed: Event | None = None

    def pauseProducing(self) -> None:
        self.resumed = self.resumed or Event()

    def resumeProducing(self) -> None:
        resumed, self.resumed = self.resumed, None
        if resumed is not None:
            resumed.fire()


class Replay:
    """An extension, which makes itself the download handler of every scheme on the network."""

    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        self._crawler = crawler
        self._path = own_file(settings, "WARC_REPLAY")
        self._index = ArchiveIndex(require("warcio", "WARC_REPLAY"))
        self._words = settings.getlist("REDIRECT_CREDENTIAL_HEADERS")
        self._queue = ThreadQueue(crawler.reactor)
        self._loading = DeferredLock()
        self._is_loaded = False

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Replay:
        replay, settings = cls(crawler), crawler.settings
        schemes = {"http", "https", *settings.getwithbase("DOWNLOAD_HANDLERS")} - {*LOCAL_SCHEMES}
        handlers = settings.getdict("DOWNLOAD_HANDLERS") | dict.fromkeys(schemes, lambda: replay)
        settings.set("DOWNLOAD_HANDLERS", handlers, _ABOVE_ALL)
        settings.set("CONCURRENT_REQUESTS_PER_IP", 0, _ABOVE_ALL)  # It would look hosts up.
        settings.set("HTTPCACHE_ENABLED", False, _ABOVE_ALL)
        crawler.signals.connect(replay._ready, signals.spider_opened)
        crawler.signals.connect(replay._stop, signals.engine_stopped)
        return replay

    def _ready(self) -> Deferred[None]:
        """A pipeline may download before the spider is open."""
        return self._loading.run(self._load)

    async def _load(self) -> None:
        if self._is_loaded:
            return
        try:
            damage = await self._queue.run(self._read_files)
        except (OSError, ValueError) as error:
            raise SetupError(f"Cannot read WARC_REPLAY {self._path}: {error}") from error
        self._is_loaded = True
        for message in damage:
            self._crawler.report_failure(f"WARC_REPLAY: {message}")

    def _read_files(self) -> list[str]:
        if not (files := parts_of(self._path)):
            raise ValueError("there is no archive there")
        if files[0] == self._path and not is_warc(self._path):
            raise ValueError("it is not a WARC file")
        return self._index.load(files)

    def _stop(self) -> Deferred[None]:
        return self._queue.run(self._index.close)

    @cached_property
    def _rules(self) -> Rules:
        return Rules(self._crawler, self._crawler.settings)

    def download_request(self, request: Request, spider: Any = None) -> Deferred[Response]:
        return Deferred.fromCoroutine(self._download(request))

    async def _download(self, request: Request) -> Response:
        """The reply goes to the same receiver as one from a socket, with its limits and signals."""
        blocks = await self._find(request)
        receiver = self._rules.download(request, self._crawler.spider)
        receiver.attach(flow := _Flow())
        reader, error = ReplyReader(receiver, request.method, 0), None
        try:
            while not reader.done:
                if flow.resumed is not None:
                    await flow.resumed.wait()
                if block := await self._queue.run(_next_block, blocks):
                    reader.feed(block)
                else:
                    reader.end(ConnectionDone())
        except Exception as raised:
            if reader.head is None:
                raise
            error = raised
        return receiver.finish(error, None, None)

    async def _find(self, request: Request) -> Iterator[bytes]:
        if not self._is_loaded:
            await self._ready()
        about = (request.url, request.method, request.body, account(request, self._words))
        if (blocks := await self._queue.run(self._index.find, *about)) is not None:
            self._crawler.stats.inc_value("warc/replayed")
            return blocks
        if request.url_parts.target == "/robots.txt":  # The archive's maker may not have asked.
            return iter([_NO_ROBOTS_TXT])
        message = f"{self._path} has no reply to {request.method} {redact_url(request.url)}"
        raise RequestLost(message, reason="not in the archive")


def _next_block(blocks: Iterator[bytes]) -> bytes:
    return next(blocks, b"")


class ReplayMiddleware:
    """Comes last, and takes a request past its slot, since an archive needs no politeness."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        if crawler.get_extension(Replay) is None:
            raise SetupError(
                f"WARC_REPLAY needs the extension {__name__}.Replay, which is disabled"
            )

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> ReplayMiddleware:
        return cls(crawler)

    def process_request(self, request: Request, spider: Any = None) -> Any:
        return self._crawler.engine.downloader.handlers.download_request(request)
