"""What every HTTP handler does with a reply as it comes: limits, signals and the Response."""

from __future__ import annotations

import logging
from collections.abc import Callable
from io import BytesIO
from typing import TYPE_CHECKING, Any

from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.exceptions import ResponseDataLossError, StopDownload
from crawlkit.http import Headers, Request, Response
from crawlkit.http.meta import SINK
from crawlkit.http.urls import mask_url
from crawlkit.net import errors
from crawlkit.net.reader import Head
from crawlkit.responsetypes import responsetypes

if TYPE_CHECKING:
    from crawlkit.net.client import Producer

logger = logging.getLogger(__name__)

#: By `meta[SINK]`, what makes the receiver for a request whose body goes to a file.
sinks: dict[str, Callable[[Rules, Request, Any], Download]] = {}


def max_size(request: Request, spider: Any, default: int) -> int:
    """The most bytes of body that `request` may bring; 0 for no limit."""
    limit = request.meta.get("download_maxsize", getattr(spider, "download_maxsize", default))
    return int(limit or 0)


def max_file_size(request: Request, settings: Any) -> tuple[int, str]:
    """The same for a body that goes to a file, and the setting for an error to name."""
    if "download_maxsize" in request.meta:
        return int(request.meta["download_maxsize"] or 0), "DOWNLOAD_MAXSIZE"
    return settings.getint("DOWNLOAD_FILE_MAXSIZE"), "DOWNLOAD_FILE_MAXSIZE"


def too_large(request: Request, limit: int, setting: str = "DOWNLOAD_MAXSIZE") -> Exception:
    return errors.ResponseTooLargeError(
        f"The body of {mask_url(request.url)} is larger than the download max size ({limit}) that "
        f"{setting} or download_maxsize sets"
    )


class Rules:
    """What the downloads of one crawl have in common, read once."""

    def __init__(self, crawler: Any, settings: Any) -> None:
        self.crawler = crawler
        self.now = crawler.reactor.seconds
        self.timeout = settings.getfloat("DOWNLOAD_TIMEOUT")
        self.max_size = settings.getint("DOWNLOAD_MAXSIZE")
        self.warn_size = settings.getint("DOWNLOAD_WARNSIZE")
        self.fail_on_data_loss = settings.getbool("DOWNLOAD_FAIL_ON_DATALOSS")
        self.headers_received = crawler.signals.channel(signals.headers_received)
        self.bytes_received = crawler.signals.channel(signals.bytes_received)

    def download(self, request: Request, spider: Any) -> Download:
        """What receives the reply to `request`."""
        return sinks.get(request.meta.get(SINK, ""), Download)(self, request, spider)


class Download:
    """Receive the reply to `request`, as a `crawlkit.net.client.Receiver`."""

    __slots__ = (
        "_body",
        "_head",
        "_headers",
        "_max_size",
        "_request",
        "_rules",
        "_spider",
        "_started",
        "_warn_size",
        "timeout",
    )

    def __init__(self, rules: Rules, request: Request, spider: Any) -> None:
        meta = request.meta
        self._rules = rules
        self._request = request
        self._spider = spider
        self._max_size = max_size(request, spider, rules.max_size)
        default = getattr(spider, "download_warnsize", rules.warn_size)
        self._warn_size = int(meta.get("download_warnsize", default) or 0)
        self._body = BytesIO()
        self._started = rules.now()
        self.timeout = float(meta.get("download_timeout") or rules.timeout)

    def attach(self, producer: Producer) -> None:
        """A body that goes to memory never has to wait."""

    def head_received(self, head: Head) -> None:
        rules = self._rules
        self._request.meta["download_latency"] = rules.now() - self._started
        self._head = head
        self._headers = Headers.from_normalized(head.fields)
        if rules.headers_received.receivers:
            from twisted.web.iweb import UNKNOWN_LENGTH

            length = UNKNOWN_LENGTH if head.length is None else head.length
            self._announce(rules.headers_received, headers=self._headers, body_length=length)
        if head.length and head.length > self._max_size > 0:
            raise self._too_large()

    def body_received(self, data: bytes) -> None:
        self._body.write(data)
        if self._rules.bytes_received.receivers:
            self._announce(self._rules.bytes_received, data=data)
        size = self._body.tell()
        if size > self._max_size > 0:
            raise self._too_large()
        if size > self._warn_size > 0:
            logger.warning(
                "The body of %s is larger than the download warn size (%d) that DOWNLOAD_WARNSIZE "
                "or download_warnsize sets",
                mask_url(self._request.url),
                self._warn_size,
                extra={"spider": self._spider},
            )
            self._warn_size = 0

    def timed_out(self) -> Exception:
        return errors.DownloadTimeoutError(
            f"Getting {mask_url(self._request.url)} took longer than {self.timeout} seconds "
            "(DOWNLOAD_TIMEOUT or download_timeout)"
        )

    def finish(self, error: BaseException | None, ip_address: Any, certificate: Any) -> Response:
        if error is None:
            flags = ["partial"] if self._head.ends_at_close else None
        elif isinstance(error, StopDownload):
            flags = ["download_stopped"]
        elif not isinstance(error, ResponseDataLossError):
            raise error
        elif self._request.meta.get("download_fail_on_dataloss", self._rules.fail_on_data_loss):
            raise errors.data_loss(
                f"{error}. To keep such bodies, set DOWNLOAD_FAIL_ON_DATALOSS to False.",
                error.__cause__,
            )
        else:
            flags = ["dataloss"]
        url = self._request.url.partition("#")[0]
        body = self._body.getvalue()
        response = responsetypes.from_args(self._headers, url, None, body)(url, body=body)
        response.status, response.protocol = self._head.status, self._head.protocol
        response.certificate, response.ip_address = certificate, ip_address
        response.headers, response._flags = self._headers, flags
        if isinstance(error, StopDownload) and error.fail:
            error.response = response
            response.request = self._request
            raise error
        return response

    def _announce(self, channel: Any, **arguments: Any) -> None:
        for _, result in channel.send(request=self._request, spider=self._spider, **arguments):
            if isinstance(result, Failure) and isinstance(result.value, StopDownload):
                raise result.value

    def _too_large(self) -> Exception:
        error = too_large(self._request, self._max_size)
        logger.warning("%s", error, extra={"spider": self._spider})
        return error
