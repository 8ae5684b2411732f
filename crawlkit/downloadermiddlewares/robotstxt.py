"""Obey each site's robots.txt: its rules and its Crawl-delay."""

from __future__ import annotations

import logging
from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import CancelledError, Deferred, maybeDeferred, succeed
from twisted.python.failure import Failure

from crawlkit.exceptions import IgnoreRequest, NotConfigured
from crawlkit.http import Request, Response
from crawlkit.http.request import NO_CALLBACK
from crawlkit.utils.defer import as_deferred, in_thread
from crawlkit.utils.misc import load_object, spider_optional

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.robotstxt import RobotParser
    from crawlkit.spiders import Spider

logger = logging.getLogger(__name__)

#: How much of a file is read (RFC 9309, section 2.5), and how much is parsed without a thread.
MAX_SIZE = 500 * 1024
INLINE_SIZE = 32 * 1024
REMEMBERED_SITES = 20_000
#: How a request is to reach its site, which holds for the site's robots.txt as well.
ROUTE_KEYS = ("proxy", "_auth_proxy", "_scheme_proxy", "_rotated_proxy", "bindaddress")


class RobotsTxtMiddleware:
    """Hold a site's requests until its robots.txt is read, then refuse the forbidden ones."""

    DOWNLOAD_PRIORITY = 1000

    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        if not settings.getbool("ROBOTSTXT_OBEY"):
            raise NotConfigured("ROBOTSTXT_OBEY is off")
        self.crawler = crawler
        self._default_useragent = settings["USER_AGENT"]
        self._robotstxt_useragent = settings["ROBOTSTXT_USER_AGENT"]
        self._max_delay = settings.getfloat("ROBOTSTXT_MAX_CRAWL_DELAY")
        self._parserimpl = load_object(settings["ROBOTSTXT_PARSER"])
        self._parserimpl.from_crawler(crawler, b"")  # A missing library should fail the start.
        #: None stands for a site with no rules.
        self._parsers: OrderedDict[str, RobotParser | None] = OrderedDict()
        self._waiting: dict[str, list[Deferred[RobotParser | None]]] = {}
        # Subclasses of both eras add callbacks to, or await, what the base methods return.
        self._extended = type(self) is not RobotsTxtMiddleware

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def process_request(
        self, request: Request, spider: Spider | None = None
    ) -> Deferred[None] | None:
        if request.meta.get("dont_obey_robotstxt") or not request.url.startswith("http"):
            return succeed(None) if self._extended else None
        spider = spider or self.crawler.spider
        rules = self._call_robot_parser(request, spider)
        if self._extended:
            rules = maybeDeferred(as_deferred, rules, self.crawler.reactor)
        if isinstance(rules, Deferred):
            return rules.addCallback(self._call_check, request, spider)
        self.process_request_2(rules, request, spider)
        return None

    def process_request_2(
        self, rp: RobotParser | None, request: Request, spider: Spider | None = None
    ) -> None:
        """Raise IgnoreRequest if the rules `rp` forbid `request`; otherwise pace its host."""
        if rp is None:
            return
        agent = (
            self._robotstxt_useragent
            or request.headers.get(b"User-Agent")
            or getattr(spider, "user_agent", None)
            or self._default_useragent
            or "*"
        )
        if not rp.allowed(request.url, agent):
            logger.debug("Forbidden by robots.txt: %s", request, extra={"spider": spider})
            self.crawler.stats.inc_value("robotstxt/forbidden")
            raise IgnoreRequest("Forbidden by robots.txt")
        # Parsers written for older Scrapy have no such method.
        if self._max_delay and hasattr(rp, "crawl_delay") and (delay := rp.crawl_delay(agent)):
            self._pace(request, delay)

    def robot_parser(
        self, request: Request, spider: Spider | None = None
    ) -> RobotParser | Deferred[RobotParser | None] | None:
        """The rules of the request's site, or a Deferred of them while they are fetched."""
        site = request.url_parts.netloc
        if site in self._parsers:
            self._parsers.move_to_end(site)
            return succeed(self._parsers[site]) if self._extended else self._parsers[site]
        waiter: Deferred[RobotParser | None] = Deferred()
        if site in self._waiting:
            self._waiting[site].append(waiter)
        else:
            self._waiting[site] = [waiter]
            self._fetch(site, request)
        return waiter

    def _fetch(self, site: str, cause: Request) -> None:
        route = {key: cause.meta[key] for key in ROUTE_KEYS if key in cause.meta}
        request = Request(
            f"{cause.url_parts.scheme}://{site}/robots.txt",
            callback=NO_CALLBACK,
            priority=self.DOWNLOAD_PRIORITY,
            meta={**route, "dont_obey_robotstxt": True, "allow_offsite": True},
        )
        request.led_from = cause.led_from
        if "proxy" in route and (auth := cause.headers.get(b"Proxy-Authorization")):
            request.headers[b"Proxy-Authorization"] = auth
        self.crawler.stats.inc_value("robotstxt/request_count")
        fetched = maybeDeferred(self.crawler.engine.download, request)
        parsed = fetched.addCallback(self._read).addErrback(self._unreadable, request)
        parsed.addCallback(self._release, site)

    def _read(self, response: Response) -> Any:
        stats = self.crawler.stats
        stats.inc_value("robotstxt/response_count")
        stats.inc_value(f"robotstxt/response_status_count/{response.status}")
        if not 200 <= response.status < 300:
            return None
        body = response.body
        if len(body) > MAX_SIZE:  # Half a rule would say something else, so cut between lines.
            body = body[: max(body.rfind(b"\n", 0, MAX_SIZE), body.rfind(b"\r", 0, MAX_SIZE), 0)]
        if len(body) > INLINE_SIZE:
            return in_thread(
                self.crawler.reactor, self._parserimpl.from_crawler, self.crawler, body
            )
        return self._parserimpl.from_crawler(self.crawler, body)

    def _unreadable(self, failure: Failure, request: Request) -> None:
        if isinstance(failure.value, IgnoreRequest | CancelledError):
            return
        self.crawler.stats.inc_value(f"robotstxt/exception_count/{failure.type}")
        logger.error(
            "Error downloading %s, so the site has no rules: %s",
            request,
            failure.value,
            extra={"spider": self.crawler.spider},
        )

    def _release(self, rules: RobotParser | None, site: str) -> None:
        self._parsers[site] = rules
        if len(self._parsers) > REMEMBERED_SITES:
            self._parsers.popitem(last=False)
        for waiter in self._waiting.pop(site):
            if not waiter.called:  # It may have been cancelled.
                waiter.callback(rules)

    def _pace(self, request: Request, delay: float) -> None:
        stats = self.crawler.stats
        if delay > self._max_delay and delay > stats.get_value("robotstxt/max_crawl_delay", 0):
            logger.warning(
                "%s asks for a Crawl-delay of %g s; using %g s, which is ROBOTSTXT_MAX_CRAWL_DELAY",
                request.url_parts.host,
                delay,
                self._max_delay,
                extra={"spider": self.crawler.spider},
            )
        stats.max_value("robotstxt/max_crawl_delay", delay)
        self.crawler.engine.downloader.set_min_delay(request, min(delay, self._max_delay))

    @cached_property
    def _call_robot_parser(self) -> Callable[..., Any]:
        return spider_optional(self.robot_parser, 1)

    @cached_property
    def _call_check(self) -> Callable[..., None]:
        return spider_optional(self.process_request_2, 2)
