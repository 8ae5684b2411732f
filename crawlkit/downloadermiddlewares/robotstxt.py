"""Obey each site's robots.txt: its rules and its Crawl-delay."""

from __future__ import annotations

import logging
from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import CancelledError, Deferred, maybeDeferred, succeed
from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.downloadermiddlewares.stats import error_name
from crawlkit.exceptions import IgnoreRequest, NotConfigured
from crawlkit.http import Request, Response
from crawlkit.http.meta import AUTH_PROXY, ROTATED_PROXY, SCHEME_PROXY
from crawlkit.http.request import NO_CALLBACK
from crawlkit.utils.conf import rotation_list
from crawlkit.utils.defer import as_deferred, in_thread
from crawlkit.utils.eras import optional_method, parameters, spider_optional
from crawlkit.utils.misc import load_setting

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
ROUTE_KEYS = (
    "proxy",
    AUTH_PROXY,
    SCHEME_PROXY,
    ROTATED_PROXY,
    "bindaddress",
    "download_verify_certificates",
)


class RobotsTxtMiddleware:
    """Hold a site's requests until its robots.txt is read, then refuse the forbidden ones."""

    DOWNLOAD_PRIORITY = 1000
    _never_called = ("_logerror", "_robots_error")

    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        if not settings.getbool("ROBOTSTXT_OBEY"):
            raise NotConfigured("ROBOTSTXT_OBEY is off")
        self.crawler = crawler
        rotated = rotation_list(settings, "USER_AGENTS")
        self._default_useragent = rotated[0] if rotated else settings.get("USER_AGENT")
        self._robotstxt_useragent = settings.get("ROBOTSTXT_USER_AGENT")
        self._max_delay = settings.getfloat("ROBOTSTXT_MAX_CRAWL_DELAY")
        self._parserimpl = load_setting(settings.get("ROBOTSTXT_PARSER"), "ROBOTSTXT_PARSER")
        self._parserimpl.from_crawler(crawler, b"")  # A missing library should fail the start.
        #: A site's rules, None if it has none, or the Deferred that overrides expect meanwhile.
        self._parsers: OrderedDict[str, Any] = OrderedDict()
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
        named = getattr(spider, "user_agent", None)
        agent = (
            self._robotstxt_useragent
            or request.headers.get(b"User-Agent")
            or (named if isinstance(named, str | bytes) else None)
            or self._default_useragent
            or "*"
        )
        if not rp.allowed(request.url, agent):
            logger.debug("Forbidden by robots.txt: %s", request, extra={"spider": spider})
            self.crawler.stats.inc_value("robotstxt/forbidden")
            raise IgnoreRequest("Forbidden by robots.txt", reason="robots.txt")
        # Parsers written for older Scrapy have no such method.
        if self._max_delay and hasattr(rp, "crawl_delay") and (delay := rp.crawl_delay(agent)):
            self._pace(request, delay)

    def robot_parser(
        self, request: Request, spider: Spider | None = None
    ) -> RobotParser | Deferred[RobotParser | None] | None:
        """The rules of the request's site, or a Deferred of them while they are fetched."""
        site = request.url_parts.netloc
        if site in self._parsers and site not in self._waiting:
            self._parsers.move_to_end(site)
            rules: RobotParser | None = self._parsers[site]
            return succeed(rules) if self._extended else rules
        waiter: Deferred[RobotParser | None] = Deferred()
        if site in self._waiting:
            self._waiting[site].append(waiter)
        else:
            self._waiting[site] = [waiter]
            self._fetch(site, request, spider or self.crawler.spider)
        return waiter

    def _fetch(self, site: str, cause: Request, spider: Spider) -> None:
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
        self._parsers[site] = Deferred()
        fetched = maybeDeferred(self.crawler.engine.download, request)
        fetched.addCallback(self._call_parse_robots, site, cause, spider)
        fetched.addCallback(lambda _: self._announce(self._parsers[site], cause))
        fetched.addErrback(self._unreadable, request)
        fetched.addCallback(lambda _: self._release(site))

    def _call_parse_robots(
        self, response: Response, site: str, cause: Request, spider: Spider
    ) -> Any:
        newer = "request" in parameters(self._parse_robots)
        parsed = spider_optional(self._parse_robots, 2)(response, site, cause if newer else spider)
        return as_deferred(parsed, self.crawler.reactor)

    def _parse_robots(
        self, response: Response, netloc: str, spider: object = None
    ) -> Deferred[None]:
        """Put the rules that `response` gives in `_parsers[netloc]`."""
        stats = self.crawler.stats
        stats.inc_value("robotstxt/response_count")
        stats.inc_value(f"robotstxt/response_status_count/{response.status}")
        body = response.body if 200 <= response.status < 300 else b""
        if len(body) > MAX_SIZE:  # Half a rule would say something else, so cut between lines.
            body = body[: max(body.rfind(b"\n", 0, MAX_SIZE), body.rfind(b"\r", 0, MAX_SIZE), 0)]
        parse = partial(self._parserimpl.from_crawler, self.crawler, body)
        parsed = (
            in_thread(self.crawler.reactor, parse) if len(body) > INLINE_SIZE else succeed(parse())
        )
        return parsed.addCallback(partial(self._parsers.__setitem__, netloc))

    def _announce(self, rules: Any, cause: Request) -> Deferred[Any] | None:
        if rules is None or isinstance(rules, Deferred):  # An override kept no rules.
            return None
        return self.crawler.signals.send_catch_log_deferred(
            signals.robots_parsed, robotparser=rules, request=cause
        )

    def _unreadable(self, failure: Failure, request: Request) -> None:
        if isinstance(failure.value, IgnoreRequest | CancelledError):
            return
        name = error_name(type(failure.value)).removeprefix("builtins.")
        self.crawler.stats.inc_value(f"robotstxt/exception_count/<class {name!r}>")
        logger.error(
            "Error downloading %s, so nothing there is forbidden: %s",
            request,
            failure.value,
            extra={"spider": self.crawler.spider},
        )

    def _release(self, site: str) -> None:
        rules = self._parsers.pop(site, None)
        rules = self._parsers[site] = None if isinstance(rules, Deferred) else rules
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
        downloader = self.crawler.engine.downloader
        set_min_delay = optional_method(downloader, "set_min_delay", "Crawl-delay is not obeyed")
        set_min_delay(request, min(delay, self._max_delay))

    @cached_property
    def _call_robot_parser(self) -> Callable[..., Any]:
        return spider_optional(self.robot_parser, 1)

    @cached_property
    def _call_check(self) -> Callable[..., None]:
        return spider_optional(self.process_request_2, 2)
