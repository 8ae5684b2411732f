"""HTTP Basic authentication, limited to one domain."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from crawlkit import signals
from crawlkit.downloadermiddlewares._origins import was_led_away
from crawlkit.exceptions import SetupError
from crawlkit.http.hosts import in_domains, normal_domain
from crawlkit.settings import SETTINGS_PRIORITIES

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.http import Request
    from crawlkit.spiders import Spider

logger = logging.getLogger(__name__)


class HttpAuthMiddleware:
    """Send the credentials from a request's `meta`, the spider's attributes or the settings."""

    auth: bytes | None = None
    #: None stands for every domain.
    domain: str | None = None
    _awaits_domain = False

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        middleware = cls()
        settings = crawler.settings
        middleware.auth = _basic(settings["HTTPAUTH_USER"], settings["HTTPAUTH_PASS"])
        middleware.domain = settings["HTTPAUTH_DOMAIN"]
        chosen = (settings.getpriority("HTTPAUTH_DOMAIN") or 0) > SETTINGS_PRIORITIES["default"]
        if middleware.auth and not (middleware.domain or chosen):
            raise _DomainMissing(
                "Say which site HTTPAUTH_USER and HTTPAUTH_PASS are for: "
                "set HTTPAUTH_DOMAIN to its domain, or to None for every site."
            )
        crawler.signals.connect(middleware.spider_opened, signals.spider_opened)
        return middleware

    def spider_opened(self, spider: Spider) -> None:
        auth = _basic(getattr(spider, "http_user", None), getattr(spider, "http_pass", None))
        if auth:
            self.auth = auth
            self.domain = getattr(spider, "http_auth_domain", self.domain)
            self._awaits_domain = not (self.domain or hasattr(spider, "http_auth_domain"))

    def process_request(self, request: Request, spider: Spider | None = None) -> None:
        meta = request.meta
        if ("http_user" in meta or "http_pass" in meta) and (
            auth := _basic(meta.get("http_user"), meta.get("http_pass"))
        ):
            _offer(request, auth, meta.get("http_auth_domain"))
        elif self.auth:
            if self._awaits_domain and not self._adopt_domain(request, spider):
                return
            _offer(request, self.auth, self.domain)

    def _adopt_domain(self, request: Request, spider: Spider | None) -> bool:
        if request.url_parts.host:
            self.domain = request.url_parts.host
            self._awaits_domain = False
            logger.warning(
                "The spider has no http_auth_domain, so its credentials go only to %s, "
                "the host of its first request.",
                self.domain,
                extra={"spider": spider},
            )
        return not self._awaits_domain


class _DomainMissing(SetupError, ValueError):
    """Code written for Scrapy expects a ValueError here."""


def _basic(user: Any, password: Any) -> bytes | None:
    if not (user or password):
        return None
    from w3lib.http import basic_auth_header

    try:
        return basic_auth_header(user or "", password or "")
    except UnicodeEncodeError:
        return basic_auth_header(user or "", password or "", "utf-8")  # RFC 7617, section 2.1


def _offer(request: Request, auth: bytes, domain: str | None) -> None:
    url = request.url_parts
    if domain and not in_domains(url.host, [normal_domain(domain)]):
        return
    if was_led_away(request):
        began_secure = request.meta.get("redirect_urls", [""])[0].startswith("https:")
        if not domain or (began_secure and url.scheme != "https"):
            return
    request.headers.setdefault(b"Authorization", auth)
