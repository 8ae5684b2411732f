"""`file:` URLs."""

from __future__ import annotations

from functools import partial
from io import BytesIO, FileIO
from typing import Any

from twisted.internet.defer import Deferred, fail

from crawlkit.core.downloader.handlers.base import BaseDownloadHandler
from crawlkit.core.downloader.handlers.download import Download, Rules, max_size, too_large
from crawlkit.exceptions import UnsafeRequestError
from crawlkit.http import Request, Response
from crawlkit.http.meta import SINK
from crawlkit.net.reader import Head
from crawlkit.responsetypes import responsetypes
from crawlkit.utils.defer import in_thread


class FileDownloadHandler(BaseDownloadHandler):
    """Read a local file, unless a remote page led to it."""

    def download_request(self, request: Request, spider: Any = None) -> Deferred[Response]:
        from w3lib.url import file_uri_to_path

        crawler = self.crawler or spider.crawler
        settings = crawler.settings
        try:
            crawler.reach.guard(request, settings, local_file=True)
        except UnsafeRequestError:
            return fail()
        path = file_uri_to_path(request.url)
        if SINK in request.meta:
            download = Rules(crawler, settings).download(request, spider or crawler.spider)
            return Deferred.fromCoroutine(_Copier(crawler.reactor).copy(path, download))
        limit = max_size(request, spider or crawler.spider, settings.getint("DOWNLOAD_MAXSIZE"))

        def respond(body: bytes) -> Response:
            return responsetypes.from_args(filename=path, body=body)(request.url, body=body)

        return in_thread(crawler.reactor, _read, request, path, limit).addCallback(respond)


class _Copier:
    """Hands a file to `download_to` no faster than it is written."""

    def __init__(self, reactor: Any) -> None:
        self._reactor = reactor
        self._resumed: Deferred[None] | None = None

    async def copy(self, path: str, download: Download) -> Response:
        download.attach(self)
        error = None
        with await in_thread(self._reactor, FileIO, path) as file:
            try:
                download.head_received(Head(200, "", {}, None, False))
                while block := await in_thread(self._reactor, file.read, 1 << 20):
                    download.body_received(block)
                    if self._resumed is not None:
                        await self._resumed
            except Exception as problem:
                error = problem
        response = download.finish(error, None, None)
        response.protocol = None
        return response

    def pauseProducing(self) -> None:
        self._resumed = self._resumed or Deferred()

    def resumeProducing(self) -> None:
        resumed, self._resumed = self._resumed, None
        if resumed is not None:
            resumed.callback(None)


def _read(request: Request, path: str, limit: int) -> bytes:
    """Read by the block, since a device or a pipe has no size to check first."""
    body = BytesIO()
    with open(path, "rb") as file:
        for block in iter(partial(file.read, 1 << 16), b""):
            body.write(block)
            if body.tell() > limit > 0:
                raise too_large(request, limit)
    return body.getvalue()
