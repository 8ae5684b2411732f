"""Write each exchange to WARC_FILE, before the crawl may use it."""

from __future__ import annotations

import tempfile
from http.client import responses as reasons
from io import BytesIO
from typing import IO, TYPE_CHECKING, Any
from uuid import uuid4

from twisted.internet.defer import CancelledError, Deferred
from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.exceptions import SetupError
from crawlkit.extensions.feedexport.options import own_file
from crawlkit.extensions.warc import redaction
from crawlkit.extensions.warc.files import BLOCK_SIZE, ArchiveFiles
from crawlkit.http import Request, Response
from crawlkit.http.urls import split_url
from crawlkit.net.route import locate
from crawlkit.net.writer import write_request
from crawlkit.utils.misc import require
from crawlkit.utils.threadqueue import ThreadQueue
from crawlkit.version import __version__

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

#: Schemes that cross no wire.
LOCAL_SCHEMES = ("data", "file")
#: The field of a record that says whose the exchange was, where it was anybody's.
ACCOUNT = "Crawlkit-Account"
_TRUNCATED = {"dataloss": "disconnect", "download_stopped": "unspecified"}


class _Head:
    """An HTTP head for warcio, whose own class would percent-encode what is not ASCII."""

    def __init__(self, data: bytes) -> None:
        self.headers_buff = data

    def compute_headers_buffer(self, header_filter: object = None) -> None:
        pass


class Archiver:
    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        if settings["WARC_REPLAY"]:
            raise SetupError("A replay downloads nothing. Set WARC_FILE or WARC_REPLAY, not both")
        self._warcio = require("warcio", "WARC_FILE")
        self._crawler = crawler
        self._path = own_file(settings, "WARC_FILE")
        self._files = ArchiveFiles(self._path, settings.getint("WARC_MAX_SIZE"), self._warcinfo)
        self._words = settings.getlist("REDIRECT_CREDENTIAL_HEADERS")
        self._queue = ThreadQueue(crawler.reactor)
        self._id = uuid4().hex
        self._has_failed = False

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Archiver:
        archiver = cls(crawler)
        crawler.signals.connect(archiver._open, signals.spider_opened)
        crawler.signals.connect(archiver._archive, signals.reply_received)
        crawler.signals.connect(archiver._close, signals.engine_stopped)
        return archiver

    async def _open(self) -> None:
        try:
            await self._queue.run(self._files.open)
        except (OSError, ValueError) as error:
            raise SetupError(f"Cannot write WARC_FILE {self._path}: {error}") from error

    def _close(self) -> Deferred[Any]:
        return self._queue.run(self._files.close).addErrback(self._failed)

    def _archive(self, request: Request, response: Response) -> Deferred[Any] | None:
        scheme = request.url_parts.scheme
        is_http = scheme in ("http", "https")
        if scheme in LOCAL_SCHEMES or not (is_http or response.status == 200):
            return None
        url = redaction.redact_url(request.url.partition("#")[0])
        fields = {
            "WARC-IP-Address": not request.meta.get("proxy") and response.ip_address,
            "WARC-Protocol": (response.protocol or "").lower(),
            "WARC-Truncated": next(filter(None, map(_TRUNCATED.get, response.flags)), None),
            ACCOUNT: redaction.account(request, self._words),
        }
        present = {name: str(value) for name, value in fields.items() if value}
        written = self._queue.run(self._write, request if is_http else None, response, url, present)
        return written.addCallbacks(self._count, self._failed)

    def _count(self, _: None) -> None:
        self._crawler.stats.inc_value("warc/archived")

    def _failed(self, failure: Failure) -> None:
        """The downloads in hand are given up, so that a job makes and archives them again."""
        if failure.check(CancelledError):
            return
        if not self._has_failed:
            self._has_failed = True
            if failure.check(OSError):
                failure = Failure(SetupError(failure.getErrorMessage()))
            self._crawler.abort("archive_failed", f"Cannot write WARC_FILE {self._path}", failure)
        self._crawler.engine.stop_at_once()

    # In the queue's thread

    def _writer(self, output: IO[bytes]) -> Any:
        is_plain = self._path.suffix.lower() == ".warc"
        return self._warcio.WARCWriter(output, gzip=not is_plain, warc_version="1.1")

    def _warcinfo(self, name: str) -> IO[bytes]:
        log = getattr(self._crawler.engine.scheduler, "item_log", None)
        about = {
            "software": f"crawlkit/{__version__}",
            "format": "WARC File Format 1.1",
            "isPartOf": log.job_id if log else self._id,
        }
        writer = self._writer(output := BytesIO())
        writer.write_record(writer.create_warcinfo_record(name, about))
        return output

    def _write(
        self, request: Request | None, response: Response, url: str, fields: dict[str, str]
    ) -> None:
        """With no `request`, the reply was not HTTP. The records are appended in one piece."""
        self._files.open()
        with (
            tempfile.SpooledTemporaryFile(BLOCK_SIZE, dir=str(self._path.parent)) as output,
            open(response.stored.path, "rb") if response.stored else BytesIO(response.body) as body,
        ):
            writer = self._writer(output)
            kind, head, content_type = "resource", None, "application/octet-stream"
            if request is not None:
                sent = self._request_record(writer, request, url)
                fields["WARC-Concurrent-To"] = sent.rec_headers["WARC-Record-ID"]
                fields["WARC-Date"] = sent.rec_headers["WARC-Date"]
                writer.write_record(sent)
                is_whole = request.method != "HEAD" and "WARC-Truncated" not in fields
                kind, head, content_type = "response", _response_head(response, is_whole), ""
            record = writer.create_warc_record(
                url, kind, body, response.body_size, content_type, fields, http_headers=head
            )
            writer.write_record(record)
            self._files.append(output)

    def _request_record(self, writer: Any, request: Request, url: str) -> Any:
        parts, body = split_url(url), redaction.redact_body(request.body)
        host = request.headers.get(b"Host") or locate(parts.scheme, parts.host, parts.port)[1]
        sent = redaction.sent_fields(request.headers, self._words)
        head = write_request(request.method, parts.target, host, sent, body).removesuffix(body)
        return writer.create_warc_record(
            url, "request", BytesIO(body), len(body), http_headers=_Head(head)
        )


def _response_head(response: Response, is_whole: bool) -> _Head:
    """In HTTP/1, which is all that readers of WARC know, and for a body with no chunks."""
    status = response.status
    protocol = "HTTP/1.0" if response.protocol == "HTTP/1.0" else "HTTP/1.1"
    fields = list(redaction.received_fields(response.headers))
    if is_whole and status not in (204, 304):
        fields = [field for field in fields if field[0] != "Content-Length"]
        fields.append(("Content-Length", str(response.body_size)))
    lines = [f"{name}: {value}" for name, value in fields if name != "Transfer-Encoding"]
    lines = [f"{protocol} {status} {reasons.get(status, '')}", *lines, "", ""]
    return _Head("\r\n".join(lines).encode("latin-1"))
