"""`ftp:` URLs."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from twisted.internet.defer import Deferred, maybeDeferred, succeed
from twisted.python.failure import Failure

from crawlkit.core.downloader.handlers.base import BaseDownloadHandler
from crawlkit.core.downloader.handlers.download import Rules
from crawlkit.exceptions import FTPLoginError
from crawlkit.http import Request, Response
from crawlkit.http.meta import AUTH_PROXY
from crawlkit.net.client import Client
from crawlkit.net.route import Route, Server, locate, parse_proxy
from crawlkit.resolver import build_resolver
from crawlkit.responsetypes import responsetypes
from crawlkit.settings import BaseSettings, default_settings
from crawlkit.utils.python import to_unicode

if TYPE_CHECKING:
    from crawlkit.core.downloader.handlers.disk import Disk
    from crawlkit.net.ftp import FTPClient

_RANGE = re.compile(rb"bytes=(\d{1,20})-")


class FTPDownloadHandler(BaseDownloadHandler):
    """Download a file over FTP. It is built from `(crawler)`, or from `(settings)`."""

    lazy = True
    #: The status of the response, by the code with which the server refuses.
    CODE_MAPPING: dict[str, int] = {"550": 404, "default": 503}

    _client: FTPClient | None = None
    _disk: Disk | None = None

    def __init__(self, crawler: Any = None) -> None:
        super().__init__(None if isinstance(crawler, BaseSettings) else crawler)

    def download_request(self, request: Request, spider: Any = None) -> Any:
        """A Deferred of the response. An override may be a coroutine function."""
        self.crawler = self.crawler or spider.crawler
        meta = request.meta
        is_saved = meta.get("ftp_local_filename") and not meta.get("download_to")
        fetch = self._save if is_saved else self._retrieve
        return maybeDeferred(fetch, request, spider or self.crawler.spider)

    def close(self) -> Deferred[Any]:
        closed = self._client.close() if self._client else succeed(None)
        return closed.addCallback(lambda _: self._disk and self._disk.close())

    def _save(self, request: Request, spider: Any) -> Deferred[Response]:
        """`ftp_local_filename` is `download_to`, with the path for a body."""
        from crawlkit.core.downloader.handlers.disk import Disk

        disk = self._disk = self._disk or Disk(self.crawler)
        name = os.fsencode(request.meta["ftp_local_filename"])
        sent = request.copy()
        sent.meta["download_to"] = os.fsdecode(name)

        def respond(response: Response) -> Response:
            request.meta["download_latency"] = sent.meta["download_latency"]
            if response.path is None:
                return response
            headers = {"Local Filename": name, "Size": response.body_size}
            kind = responsetypes.from_args(url=response.url, body=name)
            return kind(response.url, headers=headers, body=name, ip_address=response.ip_address)

        fetched = disk.download(sent, lambda: self._retrieve(sent, spider))
        return fetched.addCallback(disk.deliver, sent).addCallback(respond)

    def _retrieve(self, request: Request, spider: Any) -> Deferred[Response]:
        from crawlkit.net.ftp import Retrieval

        meta, settings = request.meta, self.crawler.settings
        client = self._client or self._make_client()
        address_filter = self.crawler.reach.guard(request, settings)
        route = self._route(request)
        offset = _RANGE.fullmatch(request.headers.get(b"Range") or b"")
        wanted = Retrieval(
            route,
            *self._login(request),
            path=unquote_to_bytes(urlsplit(request.url).path) or b"/",
            passive=bool(meta.get("ftp_passive", settings.getbool("FTP_PASSIVE_MODE"))),
            status_of=self._status_of,
            resumable=bool(meta.get("download_to")),
            resume=offset and (int(offset[1]), request.headers.get(b"If-Range") or b""),
        )
        receiver = self._rules.download(request, spider)
        address_filter = address_filter if route.is_looked_up_here else None
        fetched = client.retrieve(wanted, receiver, address_filter)
        if wanted.user == default_settings.FTP_USER != settings["FTP_USER"]:
            fetched.addErrback(_explain_anonymous_login)
        return fetched.addCallback(_add_headers)

    def _make_client(self) -> FTPClient:
        from crawlkit.net.ftp import FTPClient

        crawler = self.crawler
        self._rules = Rules(crawler, crawler.settings)
        resolver = getattr(getattr(crawler.engine, "downloader", None), "resolver", None)
        limit = crawler.settings.getint("DOWNLOAD_MAX_HEADER_SIZE")
        self._client = FTPClient(
            Client(crawler.reactor, resolver or build_resolver(crawler), self._tls_options, limit)
        )
        return self._client

    def _tls_options(self, proxy: Server, verify: bool | None) -> Any:
        from crawlkit.core.downloader import contextfactory

        settings = self.crawler.settings
        factory = contextfactory.load_context_factory_from_settings(settings, self.crawler)
        verify = settings.getbool("DOWNLOAD_VERIFY_CERTIFICATES")
        return contextfactory.options_for(factory, proxy, verify)

    def _route(self, request: Request) -> Route:
        url, meta = request.url_parts, request.meta
        site = locate("http", url.host, url.port)[0]
        if bind := meta.get("bindaddress") or self.crawler.settings["DOWNLOAD_BIND_ADDRESS"]:
            bind = (bind, 0) if isinstance(bind, str) else (bind[0], 0)  # It takes two ports.
        if not meta.get("proxy"):
            return Route(site, bind=bind)
        proxy, credentials = parse_proxy(meta["proxy"])
        if meta.get(AUTH_PROXY, meta["proxy"]) == meta["proxy"]:
            credentials = credentials or request.headers.get(b"Proxy-Authorization")
        return Route(site, proxy, credentials, bind=bind, tunnel=True)

    def _login(self, request: Request) -> tuple[str, str]:
        """The login in the settings goes to no server that only a remote page has named."""
        settings, url = self.crawler.settings, urlsplit(request.url)
        user, password = default_settings.FTP_USER, default_settings.FTP_PASSWORD
        host, named = f".{request.url_parts.host}", self.crawler.reach.named_hosts
        if request.led_from is None or any(host.endswith(f".{name}") for name in named):
            user, password = settings["FTP_USER"], settings["FTP_PASSWORD"]
        if url.username:
            user = unquote(url.username)
        if url.password is not None:
            password = unquote(url.password)
        meta = request.meta
        return _text(meta.get("ftp_user", user)), _text(meta.get("ftp_password", password))

    def _status_of(self, code: int) -> int:
        return self.CODE_MAPPING.get(str(code), self.CODE_MAPPING["default"])


def _explain_anonymous_login(failure: Failure) -> None:
    failure.trap(FTPLoginError)
    raise FTPLoginError(
        f"{failure.value} (where a remote page leads, FTP_USER is only for the hosts of "
        "allowed_domains and of the start requests)"
    )


def _add_headers(response: Response) -> Response:
    response.protocol = None
    if response.status == 200:
        response.headers.update({"Local Filename": "", "Size": response.body_size})
    return response


def _text(value: Any) -> str:
    return to_unicode(value) if isinstance(value, bytes) else "" if value is None else str(value)
