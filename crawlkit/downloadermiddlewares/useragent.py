"""Set the User-Agent header, from one name or from several in turn."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from crawlkit import signals
from crawlkit.utils.conf import rotation_list

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.http import Request
    from crawlkit.spiders import Spider


class UserAgentMiddleware:
    """Name the client in requests that do not: by the spider, `USER_AGENTS` or `USER_AGENT`."""

    user_agent: str | bytes | None = None
    _rotation: Sequence[str] = ()
    _turn = -1

    def __init__(self, user_agent: str | bytes | None = "crawlkit") -> None:
        self.user_agent = user_agent

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        middleware = cls(crawler.settings["USER_AGENT"])
        middleware._rotation = rotation_list(crawler.settings, "USER_AGENTS")
        crawler.signals.connect(middleware.spider_opened, signals.spider_opened)
        return middleware

    def spider_opened(self, spider: Spider) -> None:
        if hasattr(spider, "user_agent"):
            self.user_agent = spider.user_agent
            self._rotation = ()

    def process_request(self, request: Request, spider: Spider | None = None) -> None:
        if self._rotation:
            if b"User-Agent" not in request.headers:
                request.headers[b"User-Agent"] = self._pick(request)
        elif self.user_agent:
            headers = request.headers
            dict.setdefault(headers, b"User-Agent", headers.normvalue(self.user_agent))

    def _pick(self, request: Request) -> str:
        jar = request.meta.get("cookiejar")
        if jar is None:
            self._turn += 1
            return self._rotation[self._turn % len(self._rotation)]
        # A checksum, unlike hash(), is the same after a restart and in every worker.
        number = jar if isinstance(jar, int) else zlib.crc32(ascii(jar).encode())
        return self._rotation[number % len(self._rotation)]
