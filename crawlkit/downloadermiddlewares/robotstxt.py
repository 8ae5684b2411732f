"""Obey each site's robots.txt: its rules and its Crawl-delay."""

from __future__ import annotations

import logging
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from twisted.internet.defer import CancelledError, Deferred, fail, maybeDeferred, succeed
from twisted.internet.error import ConnectError, ConnectionClosed, DNSLookupError
from twisted.internet.task import deferLater
from twisted.python.failure import Failure

from crawlkit import exceptions, signals
from crawlkit.downloadermiddlewares._origins import same_or_upgraded_origin
from crawlkit.downloadermiddlewares.redirect import REDIRECT_STATUSES
from crawlkit.downloadermiddlewares.stats import error_name
from crawlkit.exceptions import IgnoreRequest, NotConfigured, RequestLost
from crawlkit.http import Request, Response
from crawlkit.http.meta import AUTH_PROXY, ROTATED_PROXY, SCHEME_PROXY
from crawlkit.http.request import NO_CALLBACK
from crawlkit.http.urls import join_url
from crawlkit.net import errors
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
#: The files kept come to at most so many bytes, with `SITE_OVERHEAD` added for each.
REMEMBERED_SIZE = 8 * 1024 * 1024
SITE_OVERHEAD = 400
#: Seconds for which an answer holds: the file (section 2.4), going on without it, and giving up.
FILE_LIFE = 24 * 3600
STOPGAP_LIFE = 600
REFUSAL_LIFE = 60
#: Seconds before asking again in an outage. Each further pause is twice as long.
FIRST_PAUSE = 5
LONGEST_PAUSE = 60
MOST_REDIRECTS = 5
#: No page could be had either, and its errback expects to hear why.
CANNOT_CONNECT = (
    exceptions.CannotResolveHostError,
    exceptions.DownloadConnectionRefusedError,
    errors.CannotConnectError,
    errors.CertificateError,
    errors.TunnelError,
    DNSLookupError,
)
NO_ANSWER = (
    exceptions.DownloadFailedError,
    exceptions.DownloadTimeoutError,
    exceptions.ResponseDataLossError,
    *(ConnectError, ConnectionClosed, ConnectionError, TimeoutError),  # From others' handlers.
)
#: How a request is to reach its site, which holds for the site's robots.txt as well.
ROUTE_KEYS = (
    "proxy",
    AUTH_PROXY,
    SCHEME_PROXY,
    ROTATED_PROXY,
    "bindaddress",
    "download_verify_certificates",
)


class _Kept(NamedTuple):
    """How long a site's entry in `_parsers` holds, and what it weighs."""

    until: float
    size: int = 0
    #: Why the site's requests are given up, if they are.
    refusal: str | None = None


@dataclass
class _Reading:
    """The fetching of one site's file."""

    waiters: list[Deferred[Any]] = field(default_factory=list)
    #: For each waiter, what lets other requests pass it. None once they all do.
    step_aside: list[Callable[[], None]] | None = field(default_factory=list)
    pause: Deferred[Any] | None = None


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
        self._kept: dict[str, _Kept] = {}
        self._kept_size = 0
        self._readings: dict[str, _Reading] = {}
        self._outage_wait = settings.getfloat("ROBOTSTXT_OUTAGE_WAIT")
        self._allow_on_outage = settings.getbool("ROBOTSTXT_ALLOW_ON_OUTAGE")
        # An override is promised a host and port, which it may use as a key of its own.
        self._by_netloc = type(self)._parse_robots is not RobotsTxtMiddleware._parse_robots
        crawler.signals.connect(self._stop_asking, signals.spider_closed)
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
        agent = self._agent_of(request, spider)
        if not rp.allowed(request.url, agent):
            logger.debug("Forbidden by robots.txt: %s", request, extra={"spider": spider})
            self.crawler.stats.inc_value("robotstxt/forbidden")
            raise IgnoreRequest("Forbidden by robots.txt", reason="robots.txt")
        # Parsers written for older Scrapy have no such method.
        if self._max_delay and hasattr(rp, "crawl_delay") and (delay := rp.crawl_delay(agent)):
            self._pace(request, delay)

    def _agent_of(self, request: Request, spider: Spider | None) -> Any:
        named = getattr(spider, "user_agent", None)
        return (
            self._robotstxt_useragent
            or request.headers.get(b"User-Agent")
            or (named if isinstance(named, str | bytes) else None)
            or self._default_useragent
            or "*"
        )

    def robot_parser(
        self, request: Request, spider: Spider | None = None
    ) -> RobotParser | Deferred[RobotParser | None] | None:
        """The rules of the request's origin, or a Deferred of them while they are fetched."""
        site = request.url_parts.netloc if self._by_netloc else request.url_parts.origin
        reading, kept = self._readings.get(site), self._kept.get(site)
        # Rules that a subclass has put there itself hold for ever.
        is_fresh = kept is None or self._now() < kept.until
        if reading is None and is_fresh and site in self._parsers:
            self._parsers.move_to_end(site)
            if kept and kept.refusal:
                return fail(_lost(kept.refusal))
            rules: RobotParser | None = self._parsers[site]
            return succeed(rules) if self._extended else rules
        is_first = reading is None
        reading = self._readings[site] = reading or _Reading()
        waiter: Deferred[RobotParser | None] = Deferred()
        reading.waiters.append(waiter)
        if wait_for := getattr(self.crawler.engine.downloader, "wait_for", None):
            step_aside = wait_for(request, waiter)
            if reading.step_aside is None:
                step_aside()
            else:
                reading.step_aside.append(step_aside)
        if is_first:
            read = Deferred.fromCoroutine(self._read(site, request, spider or self.crawler.spider))
            read.addBoth(self._release, site)
        return waiter

    async def _read(self, site: str, cause: Request, spider: Spider) -> Any:
        """Get and keep the site's rules. Give them, or an error for the waiting requests."""
        old, size = self._forget(site)
        is_needed = old is None and not self._allow_on_outage
        answer = await self._ask(site, cause, self._outage_wait if is_needed else 0)
        if not _is_outage(answer):
            return await self._adopt(answer, site, cause, spider)
        if not is_needed:  # Section 2.4: an outage prolongs the old rules.
            result = "nothing there is forbidden" if old is None else "the old rules still hold"
            self._log_failure(logging.ERROR, cause, answer, result)
            return self._keep(site, old, STOPGAP_LIFE, size)
        if isinstance(answer, CANNOT_CONNECT):
            return Failure(answer)
        refusal = self._log_failure(logging.ERROR, cause, answer, "the site's requests are lost")
        self._keep(site, None, REFUSAL_LIFE, refusal=refusal)
        return Failure(_lost(refusal))

    async def _ask(self, site: str, cause: Request, patience: float) -> Response | Exception:
        """Fetch the file, and in an outage go on trying for `patience` seconds."""
        reading, pause = self._readings[site], FIRST_PAUSE
        answer = await self._fetch(cause)
        deadline = self._now() + patience
        while (
            _is_outage(answer)
            and not isinstance(answer, CANNOT_CONNECT)
            and (left := deadline - self._now()) > 1e-6
        ):
            if reading.step_aside is not None:
                result = f"the site's requests wait for up to {patience:g} s"
                self._log_failure(logging.WARNING, cause, answer, result)
                steps, reading.step_aside = reading.step_aside, None
                for step_aside in steps:
                    step_aside()
            if all(waiter.called for waiter in reading.waiters):
                raise CancelledError
            reading.pause = deferLater(self.crawler.reactor, min(pause, left))
            await reading.pause
            pause = min(2 * pause, LONGEST_PAUSE)
            answer = await self._fetch(cause, dont_retry=True)
        return answer

    def _stop_asking(self) -> None:
        for reading in list(self._readings.values()):
            if reading.pause is not None:
                reading.pause.cancel()

    async def _fetch(self, cause: Request, **meta: Any) -> Response | Exception:
        stats = self.crawler.stats
        stats.inc_value("robotstxt/request_count")
        meta |= {key: cause.meta[key] for key in ROUTE_KEYS if key in cause.meta}
        meta |= {"dont_obey_robotstxt": True, "allow_offsite": True}
        url = f"{cause.url_parts.scheme}://{cause.url_parts.netloc}/robots.txt"
        try:
            for _ in range(MOST_REDIRECTS + 1):
                request = Request(url, NO_CALLBACK, priority=self.DOWNLOAD_PRIORITY, meta=meta)
                request.led_from = cause.led_from
                if "proxy" in meta and (auth := cause.headers.get(b"Proxy-Authorization")):
                    request.headers[b"Proxy-Authorization"] = auth
                response: Response = await self.crawler.engine.download(request)
                if not (url := _unfollowed_redirect(url, response)):
                    break
        except Exception as error:
            if isinstance(error, CancelledError) and self.crawler.engine.closing:
                raise
            if not isinstance(error, IgnoreRequest):
                name = error_name(type(error)).removeprefix("builtins.")
                stats.inc_value(f"robotstxt/exception_count/<class {name!r}>")
            return error
        stats.inc_value("robotstxt/response_count")
        stats.inc_value(f"robotstxt/response_status_count/{response.status}")
        return response

    async def _adopt(
        self, answer: Response | Exception, site: str, cause: Request, spider: Spider
    ) -> RobotParser | None:
        """Keep the rules that a reply gives. Failing through no fault of the site gives none."""
        size, self._parsers[site] = 0, Deferred()
        try:
            if isinstance(answer, Exception):
                raise answer
            size = len(_readable_part(answer))
            await self._call_parse_robots(answer, site, cause, spider)
        except IgnoreRequest:
            pass
        except Exception as error:
            self._log_failure(logging.ERROR, cause, error, "nothing there is forbidden")
        rules = self._parsers.pop(site, None)
        if rules is None or isinstance(rules, Deferred):
            return self._keep(site, None, STOPGAP_LIFE)
        self._keep(site, rules, FILE_LIFE, size)
        if size > INLINE_SIZE:  # A parser may put off its work until it knows the crawler's name.
            agent = self._agent_of(cause, spider)
            await in_thread(self.crawler.reactor, rules.allowed, cause.url, agent)
        announce = self.crawler.signals.send_catch_log_deferred
        await maybeDeferred(announce, signals.robots_parsed, robotparser=rules, request=cause)
        adopted: RobotParser = rules
        return adopted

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
        body = _readable_part(response)
        parse = partial(self._parserimpl.from_crawler, self.crawler, body)
        parsed = (
            in_thread(self.crawler.reactor, parse) if len(body) > INLINE_SIZE else succeed(parse())
        )
        return parsed.addCallback(partial(self._parsers.__setitem__, netloc))

    def _now(self) -> float:
        return float(self.crawler.reactor.seconds())  # Projects' tests pass a mock as the crawler.

    def _keep(
        self,
        site: str,
        rules: RobotParser | None,
        life: float,
        size: int = 0,
        refusal: str | None = None,
    ) -> RobotParser | None:
        self._kept_size += size + SITE_OVERHEAD
        while self._kept_size > REMEMBERED_SIZE and self._kept:
            self._forget(next(filter(self._kept.__contains__, chain(self._parsers, self._kept))))
        self._parsers[site] = rules
        self._kept[site] = _Kept(self._now() + life, size, refusal)
        return rules

    def _forget(self, site: str) -> tuple[RobotParser | None, int]:
        """Drop the site's rules, and return them with their size."""
        kept = self._kept.pop(site, None)
        if kept is None:
            return None, 0
        self._kept_size -= kept.size + SITE_OVERHEAD
        return self._parsers.pop(site, None), kept.size

    def _release(self, result: Any, site: str) -> None:
        for waiter in self._readings.pop(site).waiters:
            if waiter.called:  # It has been cancelled.
                continue
            if isinstance(result, Failure) and result.value is not None:
                # Each waiter would otherwise add to one traceback.
                waiter.errback(Failure(result.value.with_traceback(None)))
            else:
                waiter.callback(result)

    def _log_failure(
        self, level: int, cause: Request, answer: Response | Exception, result: str
    ) -> str:
        why = f"status {answer.status}" if isinstance(answer, Response) else answer
        problem = f"Error downloading {cause.url_parts.origin}/robots.txt ({why})"
        logger.log(level, "%s, so %s", problem, result, extra={"spider": self.crawler.spider})
        return problem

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


def _is_outage(answer: Response | Exception) -> bool:
    """Whether the file is unreachable (section 2.3.1.4), rather than there or missing."""
    if isinstance(answer, Response):
        return 500 <= answer.status < 600 or answer.status == 429
    return isinstance(answer, NO_ANSWER + CANNOT_CONNECT)


def _lost(problem: str) -> RequestLost:
    return RequestLost(
        f"{problem}. To crawl such sites all the same, set ROBOTSTXT_ALLOW_ON_OUTAGE to True.",
        reason="robots.txt unreachable",
    )


def _unfollowed_redirect(url: str, response: Response) -> str:
    """Where the file is, if the crawl leaves redirects alone and no credentials could go astray."""
    location = response.headers.get(b"Location")
    if location is None or response.status not in REDIRECT_STATUSES:
        return ""
    target = join_url(response.url, location.decode(errors="replace"))
    return target if same_or_upgraded_origin(url, target) else ""


def _readable_part(response: Response) -> bytes:
    body = response.body if 200 <= response.status < 300 else b""
    if len(body) > MAX_SIZE:  # Half a rule would say something else, so cut between lines.
        body = body[: max(body.rfind(b"\n", 0, MAX_SIZE), body.rfind(b"\r", 0, MAX_SIZE), 0)]
    return body
