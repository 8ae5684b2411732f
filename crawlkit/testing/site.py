"""A web in memory: pages, faults, and the download handler that serves them."""

from __future__ import annotations

import json
import mimetypes
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from twisted.internet.task import deferLater

from crawlkit.extensions.recorder import read_recording
from crawlkit.http import Headers, Request, Response
from crawlkit.http.urls import canonical_url
from crawlkit.net import errors
from crawlkit.responsetypes import responsetypes
from crawlkit.utils.request import fingerprint, scrapy_twin


@dataclass
class Page:
    """A reply. `body` is text, bytes, a file's path, or a dict to send as JSON."""

    body: str | bytes | Path | Mapping[str, Any] = ""
    status: int = 200
    headers: Mapping[str, Any] = field(default_factory=dict)
    #: Seconds of the test's clock before it arrives.
    delay: float = 0

    def response_to(self, request: Request) -> Response:
        """This page as the response to `request`."""
        body, named = self.body, request.url_parts.target.partition("?")[0]
        if isinstance(body, Mapping):
            body, named = json.dumps(body), "reply.json"
        elif isinstance(body, Path):
            named, body = body.name, body.read_bytes()
        kind = _TYPES.guess_type(named)
        content_type = "application/gzip" if kind[1] else kind[0] or "text/html"
        if isinstance(body, str):
            body, content_type = body.encode(), f"{content_type}; charset=utf-8"
        headers = Headers({"Content-Type": content_type})
        headers.update(self.headers)
        cls = responsetypes.from_args(headers=headers, url=request.url, body=body)
        return cls(request.url, status=self.status, headers=headers, body=body)


# Python's own table, which unlike the module's functions is the same on every machine.
_TYPES = mimetypes.MimeTypes()


class Timeout:
    """No reply comes, and the download's time limit passes."""


class Reset:
    """The connection is cut before any reply."""


class Refused:
    """The connection is refused."""


class Script:
    """Replies by URL. A list is used up in order."""

    def __init__(self, replies: Mapping[str, Any], repeat_last: bool) -> None:
        self._replies = {canonical_url(Request(url).url): reply for url, reply in replies.items()}
        self._repeat_last = repeat_last
        self._visits: Counter[str] = Counter()

    def __call__(self, request: Request) -> Any:
        url = canonical_url(request.url)
        run = self._replies.get(url)
        run = run if isinstance(run, list) else [run]
        turn = self._visits[url]
        self._visits[url] += 1
        if turn < len(run):
            return run[turn]
        return run[-1] if run and self._repeat_last else None


class NoDNS:
    """Keeps CONCURRENT_REQUESTS_PER_IP off the network: each host then has its own slot."""

    def __init__(self, reactor: Any) -> None:
        pass

    def getHostByName(self, name: str) -> str:
        raise LookupError("a crawl under test looks nothing up")


class MemoryHandler:
    """Asks each source in turn for a reply. With none, the page is not found."""

    def __init__(self, crawler: Any, sources: list[Callable[[Request], Any]]) -> None:
        self._crawler = crawler
        self._sources = sources

    def download_request(self, request: Request) -> Any:
        for source in self._sources:
            reply = source(request)
            if callable(reply) and not isinstance(reply, type):
                reply = reply(request)
            if reply is not None:
                return self._serve(reply() if isinstance(reply, type) else reply, request)
        return self._serve(404, request)

    def _serve(self, reply: Any, request: Request) -> Any:
        if isinstance(reply, int):
            reply = Page(status=reply)
        elif isinstance(reply, str | bytes | Path | Mapping):
            reply = Page(reply)
        limit = request.meta.get("download_timeout") or self._crawler.settings["DOWNLOAD_TIMEOUT"]
        if isinstance(reply, Timeout) or (isinstance(reply, Page) and reply.delay > float(limit)):
            message = f"{request} took longer than {limit} seconds (DOWNLOAD_TIMEOUT)"
            return self._later(float(limit), errors.DownloadTimeoutError(message), request)
        if isinstance(reply, Reset):
            raise errors.no_reply("The connection was reset")
        if isinstance(reply, Refused):
            raise errors.DownloadConnectionRefusedError("The connection was refused")
        if isinstance(reply, BaseException):
            raise reply
        if not isinstance(reply, Page):
            return reply
        request.meta["download_latency"] = reply.delay
        response = reply.response_to(request)
        return self._later(reply.delay, response, request) if reply.delay else response

    def _later(self, delay: float, reply: Any, request: Request) -> Any:
        return deferLater(self._crawler.reactor, delay, self._serve, reply, request)


class UnrecordedRequest(AssertionError):
    """The crawl made a request that the recording has no answer to."""


class Replay:
    """Answers each request as it was answered then, retries included."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = path
        self._replies: dict[bytes, list[Any]] = defaultdict(list)
        for key, reply in read_recording(path):
            self._replies[key].append(reply)
        self._visits: Counter[bytes] = Counter()
        self._unrecorded: list[Request] = []

    def _key(self, request: Request) -> bytes:
        key = fingerprint(request)
        if key not in self._replies and (twin := scrapy_twin(request)):
            earlier = fingerprint(twin)
            urls = (getattr(reply, "url", request.url) for reply in self._replies.get(earlier, ()))
            if set(map(canonical_url, urls)) == {canonical_url(request.url)}:
                return earlier
        return key

    def __call__(self, request: Request) -> Any:
        key = self._key(request)
        if key not in self._replies:
            self._unrecorded.append(request)
            return UnrecordedRequest(f"{request} is not in {self._path}")
        replies = self._replies[key]
        reply = replies[min(self._visits[key], len(replies) - 1)]
        self._visits[key] += 1
        return reply if isinstance(reply, Exception) else reply.replace(url=request.url)

    def check(self) -> None:
        """Fail if a request had no answer, even if an errback took that in its stride."""
        unrecorded, self._unrecorded = self._unrecorded, []
        self._visits.clear()
        if unrecorded:
            listed = "".join(f"\n  {request}" for request in unrecorded[:20])
            raise UnrecordedRequest(f"Not in {self._path}; record the crawl again:{listed}")
