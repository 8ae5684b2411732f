"""crawlkit's downloader chain as a Twisted `IAgent`, for treq and other Twisted code."""

from __future__ import annotations

from dataclasses import dataclass
from io import BytesIO
from typing import Any

from twisted.internet.defer import Deferred, succeed
from twisted.python.failure import Failure
from twisted.web.client import ResponseDone
from twisted.web.http import RESPONSES
from twisted.web.http_headers import Headers
from twisted.web.iweb import IAgent, IClientRequest, IResponse
from zope.interface import implementer

from crawlkit import signals
from crawlkit.basespider import Spider
from crawlkit.crawler import Crawler
from crawlkit.exceptions import DontCloseSpider
from crawlkit.http import Request, Response
from crawlkit.net.errors import DownloadCancelledError
from crawlkit.net.writer import is_token
from crawlkit.utils.defer import Event

__all__ = ["CrawlAgent"]

# A project's settings may be passed whole, but an agent has no items, no job and no end.
_NOT_FOR_AN_AGENT: dict[str, Any] = {
    "FEEDS": {},
    "FEED_URI": None,
    "FRONTIER_URL": None,
    "ITEM_PIPELINES": {},
    "JOBDIR": None,
    "LOGSTATS_INTERVAL": 0,
    "MEMUSAGE_ENABLED": False,
}


class _AgentSpider(Spider):
    """Middlewares need a spider, though this one has nothing to fetch."""

    name = "agent"

    @classmethod
    def update_settings(cls, settings: Any) -> None:
        limits = {name: 0 for name in settings if name.startswith("CLOSESPIDER_")}
        settings.setdict(_NOT_FOR_AN_AGENT | limits, priority="cmdline")


def _stay_open() -> None:
    raise DontCloseSpider


# Without zope's plugin, a type checker takes only a class of unknown base for an `IAgent`.
_AnyAgent: Any = object


@implementer(IAgent)
class CrawlAgent(_AnyAgent):  # type: ignore[misc]
    """Send requests through the downloader middlewares, slots and handlers that `settings` give.

    As with any agent, redirects and cookies are the caller's business, and treq sees to both.
    The agent starts at its first request; `close` it to release its sockets and timers.
    """

    def __init__(self, reactor: Any, settings: Any = None) -> None:
        #: The crawl behind the agent, for its `stats` and `signals`.
        self.crawler = Crawler(_AgentSpider, settings, reactor=reactor)
        self._ready: Event | None = None
        self._ended: BaseException | None = None

    def request(
        self, method: bytes, uri: bytes, headers: Headers | None = None, bodyProducer: Any = None
    ) -> Deferred[Any]:
        """Give an `IResponse` once its whole body has come, after any retries."""
        sent = _ClientRequest(method, uri, Headers() if headers is None else headers)
        return Deferred.fromCoroutine(self._request(sent, bodyProducer))

    def close(self) -> Deferred[None]:
        """Let the requests in hand finish, for up to SHUTDOWN_TIMEOUT, and then stop."""
        self._ended = self._ended or DownloadCancelledError("The CrawlAgent has been closed")
        return self.crawler.stop()

    async def _request(self, sent: _ClientRequest, producer: Any) -> _ClientResponse:
        body = _Upload()
        if producer is not None:
            await producer.startProducing(body)
        await self._start()
        if self._ended is not None:
            raise self._ended.with_traceback(None)
        request = Request(
            sent.absoluteURI.decode(),
            method=sent.method.decode(),
            headers=dict(sent.headers.getAllRawHeaders()),
            body=body.getvalue(),
            meta={"dont_redirect": True, "dont_merge_cookies": True},
        )
        return _ClientResponse(sent, await self.crawler.engine.download(request))

    def _start(self) -> Deferred[None]:
        if self._ended is not None:
            return succeed(None)
        if self._ready is None:
            self._ready = ready = Event()
            self.crawler.signals.connect(ready.fire, signals.engine_started)
            self.crawler.signals.connect(_stay_open, signals.spider_idle)
            self.crawler.crawl().addBoth(self._end, ready)
        return self._ready.wait()

    def _end(self, outcome: Failure | None, ready: Event) -> None:
        problem = None if outcome is None else outcome.value
        self._ended = problem or DownloadCancelledError("The CrawlAgent has been closed")
        ready.fire()


class _Upload(BytesIO):
    """An `IConsumer` that keeps a request's body, since a retry sends it again."""

    def registerProducer(self, producer: Any, streaming: bool) -> None:
        """It never asks for a pause."""

    def unregisterProducer(self) -> None:
        """See `registerProducer`."""


@implementer(IClientRequest)
@dataclass
class _ClientRequest:
    method: bytes
    absoluteURI: bytes
    headers: Headers


class _Delivered:
    """The transport of a body that has all arrived, so that there is nothing to pause or stop."""

    def pauseProducing(self) -> None:
        pass

    resumeProducing = stopProducing = loseConnection = abortConnection = pauseProducing


@implementer(IResponse)
class _ClientResponse:
    def __init__(self, request: _ClientRequest, response: Response) -> None:
        self.request = request
        self.previousResponse = None
        self.code = response.status
        self.phrase = RESPONSES.get(response.status, b"")
        self.version = (b"HTTP", 1, 0 if response.protocol == "HTTP/1.0" else 1)
        self.length = len(response.body)
        self.headers = Headers()
        for name, values in response.headers.items():
            if is_token(name):  # Twisted refuses to hold any other name.
                self.headers.setRawHeaders(name, values)
        if request.method != b"HEAD":  # As with Twisted's agent, `length` stands in for it.
            self.headers.removeHeader(b"Content-Length")
        self._body = response.body

    def setPreviousResponse(self, response: Any) -> None:
        self.previousResponse = response

    def deliverBody(self, protocol: Any) -> None:
        protocol.makeConnection(_Delivered())
        if self._body:
            protocol.dataReceived(self._body)
        protocol.connectionLost(Failure(ResponseDone()))
