"""Keep a crawl within the spider's `allowed_domains`."""

from __future__ import annotations

import logging
import re
import warnings
from itertools import islice
from typing import TYPE_CHECKING, Any

from crawlkit import signals
from crawlkit.exceptions import IgnoreRequest
from crawlkit.http.hosts import in_domains, parse_domains
from crawlkit.http.reach import host_chosen_by_middleware

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.http import Request
    from crawlkit.spiders import Spider
    from crawlkit.statscollectors import StatsCollector

logger = logging.getLogger(__name__)

#: A spider may change its domains while it runs. Their number and this many are watched for that.
WATCHED_DOMAINS = 50
#: Past this many, filtered hosts are no longer logged or counted one by one.
MAX_REPORTED_HOSTS = 100_000


class URLWarning(UserWarning):
    """An entry of `allowed_domains` is a URL."""


class PortWarning(UserWarning):
    """An entry of `allowed_domains` has a port."""


def _allowed_domains(spider: Spider) -> set[str] | None:
    """The spider's usable domains, or None if it may go anywhere."""
    entries = getattr(spider, "allowed_domains", None)
    if not entries:
        return None
    domains = parse_domains(entries)
    for entry in domains.unusable:
        warnings.warn(
            f"allowed_domains takes bare domains, with no scheme, port or path, "
            f"so {entry.rpartition('@')[2]!r} matches nothing.",
            URLWarning if "/" in entry else PortWarning,
            stacklevel=1,
        )
    return domains.usable


class DomainFilter:
    """What the offsite middlewares of both chains share: the rule, the log line and the stats."""

    _never_called = ("_update_host_regex",)

    crawler: Crawler
    _watched: object = None
    _warned_of_start = False
    _domains: set[str] | None = None
    #: Set only where a subclass or its user decides by a pattern.
    _pattern: re.Pattern[str] | None = None

    def __init__(self, stats: StatsCollector) -> None:
        self.stats = stats
        self.domains_seen: set[str] = set()

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        middleware = cls(crawler.stats)
        middleware.crawler = crawler
        crawler.signals.connect(middleware.spider_opened, signals.spider_opened)
        return middleware

    def spider_opened(self, spider: Spider) -> None:
        self._watched = None
        self._refresh(spider)

    @property
    def host_regex(self) -> re.Pattern[str]:
        """The allowed hosts as a pattern. Assigning one replaces the rule."""
        return self._pattern or _as_pattern(self._domains)

    @host_regex.setter
    def host_regex(self, pattern: re.Pattern[str]) -> None:
        self._pattern = pattern

    def get_host_regex(self, spider: Spider) -> re.Pattern[str]:
        """Build `host_regex`. Override this for another rule, such as no subdomains."""
        return _as_pattern(_allowed_domains(spider))

    def should_follow(self, request: Request, spider: Spider) -> bool:
        """Say whether the request's host is allowed."""
        self._refresh(spider)
        if self._pattern is not None:
            return self._pattern.search(request.url_parts.host) is not None
        return self._domains is None or in_domains(request.url_parts.host, self._domains)

    def admits(self, request: Request, spider: Spider) -> bool:
        """Say whether `request` may go on; if not, count it, and log its host once."""
        if (
            request.dont_filter
            or self.should_follow(request, spider)
            or request.meta.get("allow_offsite")
            or host_chosen_by_middleware(request)
        ):
            return True
        host = request.url_parts.host
        if host and host not in self.domains_seen and len(self.domains_seen) < MAX_REPORTED_HOSTS:
            self.domains_seen.add(host)
            self.stats.inc_value("offsite/domains")
            logger.debug(
                "Filtered offsite request to %r: %s", host, request, extra={"spider": spider}
            )
        if request.meta.get("is_start_request") and not self._warned_of_start:
            # Scrapy let these through until 2.11.2, so an older spider may now crawl nothing.
            self._warned_of_start = True
            logger.warning(
                "The start request %s is dropped, as %r is not in allowed_domains. List it there, "
                "or give the request dont_filter=True. Further ones count in offsite/filtered.",
                request,
                host,
                extra={"spider": spider},
            )
        self.stats.inc_value("offsite/filtered")
        return False

    def _refresh(self, spider: Spider) -> None:
        entries: Any = getattr(spider, "allowed_domains", None)
        watched = (len(entries), *islice(entries, WATCHED_DOMAINS)) if entries else ()
        if watched == self._watched:
            return
        self._watched = watched
        if type(self).get_host_regex is not DomainFilter.get_host_regex:
            self._pattern = self.get_host_regex(spider)
        else:
            self._domains = _allowed_domains(spider)


def _as_pattern(domains: set[str] | None) -> re.Pattern[str]:
    if domains is None:
        return re.compile("")
    choices = "|".join(map(re.escape, sorted(domains))) or "(?!)"
    return re.compile(rf"(?:^|\.)(?:{choices})\.?$")


class OffsiteMiddleware(DomainFilter):
    """Refuse offsite requests that did not come through the spider chain, such as redirects."""

    def process_request(self, request: Request, spider: Spider | None = None) -> None:
        if not self.admits(request, spider or self.crawler.spider):
            message = f"Filtered offsite request to {request.url_parts.host!r}"
            raise IgnoreRequest(message, reason="offsite")

    def request_scheduled(self, request: Request, spider: Spider) -> None:
        """The same check, for a subclass to connect to the signal of this name."""
        self.process_request(request, spider)
