"""`http:` and `https:` URLs, through the host program's own `IAgent` or treq client."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from http.cookiejar import CookieJar
from typing import Any

from twisted.internet.defer import Deferred, maybeDeferred, succeed
from twisted.internet.error import ConnectError, DNSLookupError
from twisted.internet.protocol import Protocol, connectionDone
from twisted.python.failure import Failure
from twisted.web import client
from twisted.web.http import PotentialDataLoss
from twisted.web.http_headers import Headers
from twisted.web.iweb import UNKNOWN_LENGTH, IAgent, IBodyProducer
from zope.interface import implementer

from crawlkit.core.downloader.handlers.base import BaseDownloadHandler
from crawlkit.core.downloader.handlers.download import Download, Rules
from crawlkit.exceptions import NotSupported, SetupError
from crawlkit.http import Request, Response
from crawlkit.net import errors
from crawlkit.net.reader import Head
from crawlkit.net.tls import refuses_certificate
from crawlkit.net.writer import OWN_FIELDS
from crawlkit.utils.misc import load_setting

_LEFT_OUT = OWN_FIELDS - {b"Host"}


class AgentDownloadHandler(BaseDownloadHandler):
    """Download with DOWNLOAD_AGENT, which the host goes on owning: it is never closed here."""

    def __init__(self, crawler: Any) -> None:
        super().__init__(crawler)
        self._rules = Rules(crawler, crawler.settings)
        agent = crawler.settings.get("DOWNLOAD_AGENT")
        if isinstance(agent, str):
            agent = load_setting(agent, "DOWNLOAD_AGENT")
        if callable(agent):
            agent = agent(crawler.reactor)
        if not hasattr(agent, "request"):
            raise SetupError(
                "DOWNLOAD_AGENT must be an IAgent, a treq client, or a function that makes one "
                f"from the reactor, not {agent!r}"
            )
        self._agent = agent
        self._is_treq = not IAgent.providedBy(agent) and hasattr(agent, "post")

    def download_request(self, request: Request, spider: Any = None) -> Deferred[Response]:
        return maybeDeferred(self._download, request, spider or self.crawler.spider)

    def _download(self, request: Request, spider: Any) -> Deferred[Response]:
        for key in ("proxy", "bindaddress"):
            if request.meta.get(key):  # Going on without it would reveal the crawler's address.
                raise NotSupported(
                    f"meta[{key!r}] cannot be honoured, since DOWNLOAD_AGENT makes its own "
                    "connections. If the environment set it, set HTTPPROXY_ENABLED to False."
                )
        self.crawler.reach.guard(request, self.crawler.settings)
        download = self._rules.download(request, spider)
        return _Transfer(self.crawler.reactor, download, maybeDeferred(self._send, request)).result

    def _send(self, request: Request) -> Any:
        url = request.url_parts.origin + request.url_parts.target
        fields = request.headers.as_written()
        headers = _SpelledHeaders({n: v for n, v in fields if v and n.title() not in _LEFT_OUT})
        body = _BytesProducer(request.body) if request.body else None
        if self._is_treq:
            return self._client_for(request).request(
                request.method,
                url,
                headers=headers,
                data=body,
                allow_redirects=False,
                unbuffered=True,
                reactor=self.crawler.reactor,
            )
        return self._agent.request(request.method.encode(), url.encode(), headers, body)

    def _client_for(self, request: Request) -> Any:
        """A treq client has one jar, which only the crawl's default jar may share."""
        meta = request.meta
        is_apart = meta.get("cookiejar") is not None or meta.get("dont_merge_cookies")
        if self.crawler.settings.getbool("COOKIES_ENABLED") and not is_apart:
            return self._agent
        client = copy(self._agent)
        for name, value in vars(self._agent).items():  # treq has no way to pass another jar.
            if isinstance(value, CookieJar):
                setattr(client, name, CookieJar())
        return client


class _SpelledHeaders(Headers):
    """Twisted's own would choose the case of each name."""

    def __init__(self, fields: dict[bytes, Any]) -> None:
        super().__init__(fields)
        self._written = {name.lower(): name for name in fields}

    def getAllRawHeaders(self) -> Iterator[tuple[bytes, Sequence[bytes]]]:
        for name, values in super().getAllRawHeaders():
            yield self._written.get(name.lower(), name), values

    def copy(self) -> _SpelledHeaders:
        return _SpelledHeaders(dict(self.getAllRawHeaders()))


@implementer(IBodyProducer)
class _BytesProducer:
    """Twisted's own producer would need the global reactor."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        self.length = len(body)

    def startProducing(self, consumer: Any) -> Deferred[None]:
        consumer.write(self._body)
        return succeed(None)

    def pauseProducing(self) -> None:
        """The body is written all at once."""

    resumeProducing = stopProducing = pauseProducing


class _Transfer(Protocol):
    """Hand the `IResponse` that `pending` brings to `download`, within its deadline."""

    transport: Any = None

    def __init__(self, clock: Any, download: Download, pending: Deferred[Any]) -> None:
        self._download = download
        self._pending = pending
        self._over = False
        self._timer = None
        self.result: Deferred[Response] = Deferred(
            lambda _: self._finish(errors.DownloadCancelledError("The download was cancelled"))
        )
        download.attach(self)
        if download.timeout:
            self._timer = clock.callLater(
                download.timeout, lambda: self._finish(download.timed_out())
            )
        pending.addCallback(self._begin).addErrback(
            lambda failure: self._finish(_translate(failure.value))
        )

    def _begin(self, response: Any) -> None:
        fields = {name.title(): list(each) for name, each in response.headers.getAllRawHeaders()}
        length = None if response.length == UNKNOWN_LENGTH else response.length
        if length is not None:
            fields.setdefault(b"Content-Length", [b"%d" % length])
        name, major, minor = response.version
        head = Head(response.code, f"{name.decode()}/{major}.{minor}", fields, length, False)
        self._pass_on(self._download.head_received, head)
        response.deliverBody(self)  # Even if it is over: only then can the transport be stopped.

    def connectionMade(self) -> None:
        if self._over:
            self.transport.stopProducing()

    def pauseProducing(self) -> None:
        if self.transport is not None and not self._over:
            self.transport.pauseProducing()

    def resumeProducing(self) -> None:
        if self.transport is not None and not self._over:
            self.transport.resumeProducing()

    def dataReceived(self, data: bytes) -> None:
        self._pass_on(self._download.body_received, data)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self.transport = None
        if isinstance(reason.value, client.ResponseDone):
            self._finish(None)
        elif isinstance(reason.value, PotentialDataLoss):
            self._finish(None, "partial")
        else:
            self._finish(errors.data_loss("The body was cut short", reason.value))

    def _pass_on(self, receive: Any, part: object) -> None:
        if not self._over:
            try:
                receive(part)
            except Exception as error:
                self._finish(error)

    def _finish(self, error: BaseException | None, *flags: str) -> None:
        if self._over:
            return
        self._over = True
        if self._timer is not None and self._timer.active():
            self._timer.cancel()
        self._pending.cancel()
        if self.transport is not None:
            self.transport.stopProducing()
        try:
            response = self._download.finish(error, None, None)
        except Exception:
            self.result.errback()
        else:
            response.flags.extend(flags)
            self.result.callback(response)


def _translate(error: Any) -> Any:
    """The error that crawlkit's own client raises where Twisted's raised `error`."""
    if isinstance(error, ConnectError | DNSLookupError):
        return errors.cannot_connect(str(error), error)
    if not isinstance(error, client.ResponseFailed | client.RequestTransmissionFailed):
        return error
    cause = error.reasons[0].value
    if refuses_certificate(cause):
        return errors.CertificateError(f"DOWNLOAD_AGENT refused the certificate: {cause}")
    if isinstance(error, client.ResponseNeverReceived | client.RequestTransmissionFailed):
        return errors.no_reply(f"No reply came: {cause}", cause)
    return errors.bad_reply(f"The reply cannot be read: {cause}", cause)
