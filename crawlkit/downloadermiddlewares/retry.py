"""Try again after a failure that may pass, and slow down for a host that asks."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from twisted.internet.task import deferLater

from crawlkit.downloadermiddlewares.stats import error_name
from crawlkit.exceptions import NotConfigured, RequestLost
from crawlkit.extensions.rates import RateLearner, Verdict
from crawlkit.http.dates import rfc1123_to_epoch
from crawlkit.http.meta import exempt_once
from crawlkit.net.pool import is_out_of_files
from crawlkit.settings.default_settings import RETRY_EXCEPTIONS
from crawlkit.utils.conf import status_list
from crawlkit.utils.eras import optional_method, spider_optional
from crawlkit.utils.misc import load_setting
from crawlkit.utils.response import response_status_message

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.http import Request, Response
    from crawlkit.settings import BaseSettings
    from crawlkit.spiders import Spider

retry_logger = logging.getLogger(__name__)

Reason = str | Exception | type[Exception]


def get_retry_request(
    request: Request,
    *,
    spider: Spider,
    reason: Reason = "unspecified",
    max_retry_times: int | None = None,
    priority_adjust: int | None = None,
    logger: logging.Logger = retry_logger,
    give_up_log_level: int | str | None = None,
    stats_base_key: str = "retry",
) -> Request | None:
    """Return a copy of `request` to try again, or None once it has had all its retries.

    After None the request is lost, unless the callback that asked yields something.
    An option left out comes from the request's `meta`, and failing that from the settings.
    """
    crawler = spider.crawler
    failures = request.meta.get("retry_times", 0) + 1
    limit = _first(
        max_retry_times, request.meta.get("max_retry_times"), crawler.settings["RETRY_TIMES"]
    )
    details = {"request": request, "retry_times": failures, "reason": reason}
    line = "%(request)s (failed %(retry_times)d times): %(reason)s"

    if failures > int(limit):
        level = _first(
            give_up_log_level,
            request.meta.get("give_up_log_level"),
            crawler.settings["RETRY_GIVE_UP_LOG_LEVEL"],
        )
        number = logging.getLevelName(level.upper()) if isinstance(level, str) else level
        if not isinstance(number, int):
            raise ValueError(f"Invalid give-up log level: {level!r} (see RETRY_GIVE_UP_LOG_LEVEL)")
        logger.log(number, f"Gave up retrying {line}", details, extra={"spider": spider})
        crawler.stats.inc_value(f"{stats_base_key}/max_reached")
        if crawler.engine is not None:
            error = RequestLost(str(reason), reason="retries used up")
            crawler.engine.scraper.give_up_on(request, error)
        return None

    logger.debug(f"Retrying {line}", details, extra={"spider": spider})
    crawler.stats.inc_value(f"{stats_base_key}/count")
    crawler.stats.inc_value(f"{stats_base_key}/reason_count/{_reason_name(reason)}")
    step = _first(
        priority_adjust,
        request.meta.get("priority_adjust"),
        crawler.settings["RETRY_PRIORITY_ADJUST"],
    )
    again = request.copy()
    again.priority += int(step)
    again.meta["retry_times"] = failures
    exempt_once(again)
    return again


def _first(*choices: Any) -> Any:
    return next((choice for choice in choices if choice is not None), 0)


def _reason_name(reason: Reason) -> str:
    kind = type(reason) if isinstance(reason, BaseException) else reason
    return error_name(kind) if isinstance(kind, type) else str(reason)


def load_exceptions(names: list[Any]) -> tuple[type[BaseException], ...]:
    """The classes in the value of `RETRY_EXCEPTIONS`, which may also hold their paths."""
    return tuple(load_setting(name, "RETRY_EXCEPTIONS") for name in names)


def retry_after(response: Response) -> float | None:
    """The seconds that the response's Retry-After header asks for (RFC 9110, section 10.2.3)."""
    value = (response.headers.get(b"Retry-After") or b"").strip()
    if value.replace(b".", b"", 1).isdigit():
        return float(value)
    moment = rfc1123_to_epoch(value)
    if moment is None:
        return None
    # The server's own clock, since ours may differ from it by more than the wait.
    now = rfc1123_to_epoch(response.headers.get(b"Date")) or time.time()
    return max(moment - now, 0.0)


class _ConfiguredExceptions:
    """`EXCEPTIONS_TO_RETRY`, which older subclasses read, extend or replace."""

    def __get__(self, instance: Any, owner: type) -> tuple[type[BaseException], ...]:
        return load_exceptions(getattr(instance, "_exception_names", RETRY_EXCEPTIONS))


class RetryMiddleware:
    """Retry the statuses in `RETRY_HTTP_CODES` and the errors in `RETRY_EXCEPTIONS`."""

    EXCEPTIONS_TO_RETRY: Any = _ConfiguredExceptions()

    crawler: Crawler
    max_retry_times: int | None = None
    priority_adjust: int | None = None
    give_up_log_level: int | str | None = None

    def __init__(self, settings: BaseSettings) -> None:
        if not settings.getbool("RETRY_ENABLED"):
            raise NotConfigured("RETRY_ENABLED is off")
        self.max_retry_times = settings.getint("RETRY_TIMES")
        self.priority_adjust = settings.getint("RETRY_PRIORITY_ADJUST")
        self.give_up_log_level = settings["RETRY_GIVE_UP_LOG_LEVEL"]
        self.retry_http_codes = set(status_list(settings, "RETRY_HTTP_CODES"))
        self._exception_names = settings.getlist("RETRY_EXCEPTIONS")
        # A user's mistake should fail the start. The defaults can wait: some are slow to import.
        load_exceptions([n for n in self._exception_names if n not in RETRY_EXCEPTIONS])
        status_list(settings, "RETRY_BACKOFF_HTTP_CODES")

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        middleware = cls(crawler.settings)
        middleware.crawler = crawler
        return middleware

    @cached_property
    def exceptions_to_retry(self) -> tuple[type[BaseException], ...]:
        return tuple(self.EXCEPTIONS_TO_RETRY)

    def process_response(
        self, request: Request, response: Response, spider: Spider | None = None
    ) -> Any:
        if response.status not in self.retry_http_codes:
            return response
        spider = spider or self.crawler.spider
        crawler, verdict = getattr(self, "crawler", None) or spider.crawler, Verdict()
        if crawler.crawling and "cached" not in response.flags:
            asked = _asked_pause(crawler, response)
            verdict = _judge(crawler, request, response, asked)
            if asked and verdict.is_own:
                verdict = verdict._replace(wait=asked)
            elif asked:
                _hold(crawler, request, asked)
        if request.meta.get("dont_retry"):
            return response
        reason = response_status_message(response.status)
        again = self._try_again(request, reason, spider, verdict, "process_response")
        if not 200 <= response.status < 300:
            request.given_up = None  # The status speaks for itself.
        return again or response

    def process_exception(
        self, request: Request, exception: Exception, spider: Spider | None = None
    ) -> Any:
        if request.meta.get("dont_retry"):
            return None
        spider, verdict = spider or self.crawler.spider, Verdict()
        # With no file to spare, the classes could not even be imported.
        if not is_out_of_files(exception):
            if not isinstance(exception, self.exceptions_to_retry):
                return None
            crawler = getattr(self, "crawler", None) or spider.crawler
            if crawler.crawling:
                verdict = _judge(crawler, request, exception, None)
        again = self._try_again(request, exception, spider, verdict, "process_exception")
        request.given_up = None  # So does the error, and a later middleware may make up for it.
        return again

    def _try_again(
        self, request: Request, reason: Reason, spider: Spider, verdict: Verdict, hook: str
    ) -> Any:
        """The next try, or a Deferred of it if it has to wait; None to give up."""
        failed = request
        if verdict.is_free:
            failed = request.replace(meta={**request.meta, "retry_times": 0})
        again = self._call_retry(failed, reason, spider)
        if again is None:
            return None
        if verdict.is_free:
            again.meta["retry_times"] = request.meta.get("retry_times", 0)
        if verdict.is_urgent:
            again.priority = request.priority
        if not verdict.wait:
            return again
        crawler = spider.crawler
        if getattr(type(self), hook) is not getattr(RetryMiddleware, hook):
            _hold(crawler, request, verdict.wait)  # An override expects no Deferred.
            return again
        waiting = deferLater(crawler.reactor, verdict.wait, lambda: again)
        if wait_for := getattr(crawler.engine.downloader, "wait_for", None):
            wait_for(request, waiting)()
        return waiting

    def _retry(
        self, request: Request, reason: Reason, spider: Spider | None = None
    ) -> Request | None:
        """Return the request that tries again, or None to give up."""
        meta = request.meta
        return get_retry_request(
            request,
            spider=spider or self.crawler.spider,
            reason=reason,
            max_retry_times=meta.get("max_retry_times", self.max_retry_times),
            priority_adjust=meta.get("priority_adjust", self.priority_adjust),
            give_up_log_level=meta.get("give_up_log_level") or self.give_up_log_level,
        )

    @cached_property
    def _call_retry(self) -> Callable[..., Request | None]:
        return spider_optional(self._retry, 2)


def _judge(
    crawler: Crawler, request: Request, answer: Response | Exception, asked: float | None
) -> Verdict:
    learner = crawler.get_extension(RateLearner)
    if learner is None or not hasattr(crawler.engine.downloader, "limit_slot"):
        return Verdict()
    return learner.failed(request, answer, asked)


def _asked_pause(crawler: Crawler, response: Response) -> float | None:
    """The seconds of the response's Retry-After that are obeyed."""
    longest = crawler.settings.getfloat("RETRY_AFTER_MAX")
    asked = retry_after(response) if longest else None
    if asked is None:
        return None
    crawler.stats.inc_value("retry/retry_after")
    if asked > longest:
        retry_logger.warning(
            "%s asks for a pause of %.0f s; pausing for %g s, which is RETRY_AFTER_MAX",
            response,
            asked,
            longest,
            extra={"spider": crawler.spider},
        )
    return min(asked, longest)


def _hold(crawler: Crawler, request: Request, seconds: float) -> None:
    loss = "retries do not wait for Retry-After"
    optional_method(crawler.engine.downloader, "hold", loss)(request, seconds)
