"""Slow down for a host that refuses, pause for one that is down, and say when a page is retried."""

from __future__ import annotations

import json
import logging
from collections import OrderedDict
from typing import TYPE_CHECKING, NamedTuple

from crawlkit import exceptions, signals
from crawlkit.extensions.hostrate import HostRate, Miss
from crawlkit.extensions.wording import LEARNT_RATE
from crawlkit.http.meta import FAILURES
from crawlkit.http.urls import split_url
from crawlkit.net import errors
from crawlkit.utils.conf import status_list

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.http import Request, Response

logger = logging.getLogger(__name__)

#: What a gateway answers when the site behind it is down.
GATEWAY_STATUSES = frozenset({502, 504, 521, 522, 523, 524})
UNREACHABLE = (
    errors.CannotConnectError,
    errors.ConnectTimeoutError,
    exceptions.CannotResolveHostError,
    exceptions.DownloadConnectionRefusedError,
)
#: The most hosts that are kept track of. The one that failed longest ago makes room.
MOST_HOSTS = 10_000


class Verdict(NamedTuple):
    """How to try a failed request again."""

    #: Whether the request keeps its retries.
    is_free: bool = False
    #: Seconds for which this request alone waits first.
    wait: float = 0.0
    #: Whether it keeps its priority, as its fate will tell load from a page that is broken.
    is_urgent: bool = False
    #: Whether the failure seems to be the page's own, so that its host need not wait.
    is_own: bool = False


class _History(NamedTuple):
    """How a request has failed so far. It travels in `meta`, to other workers too."""

    url: str = ""
    was_refused: bool = False
    #: Its host's `news` at the last failure.
    news: int | None = None
    free: int = 0
    waits: int = 0
    #: When it first failed.
    since: float | None = None


def _history(request: Request) -> _History:
    history = _History(*request.meta.get(FAILURES, ()))
    return history if history.url == request.url else _History()


class RateLearner:
    """Keeps a `HostRate` for each slot that has failed, of which `RetryMiddleware` tells it."""

    #: Of the values that a job keeps for it.
    prefix = "rate "

    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        self._backoff = settings.getfloat("RETRY_BACKOFF")
        self._longest_pause = settings.getfloat("RETRY_BACKOFF_MAX")
        if min(self._backoff, self._longest_pause) <= 0 or not settings.getbool("RETRY_ENABLED"):
            raise exceptions.NotConfigured
        self._longest_outage = settings.getfloat("RETRY_OUTAGE_WAIT")
        self._most_free = settings.getint("RETRY_FREE_TIMES")
        self._refusals = frozenset(status_list(settings, "RETRY_BACKOFF_HTTP_CODES"))
        self._crawler = crawler
        self._hosts: OrderedDict[str, HostRate] = OrderedDict()
        self._down: set[str] = set()
        self._unsaved: dict[str, float | None] = {}

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def failed(
        self, request: Request, answer: Response | Exception, asked: float | None
    ) -> Verdict:
        """`request` ended in an `answer` that may be retried. `asked` is its Retry-After."""
        status = None if isinstance(answer, Exception) else answer.status
        is_refusal = status in self._refusals
        if not (is_refusal or status in GATEWAY_STATUSES or self._is_silence(request, status)):
            return Verdict()
        now, key, meta = self._crawler.reactor.seconds(), self._slot_key(request), request.meta
        host = self._hosts.get(key) or self._track(key, failures=status is not None)
        self._hosts.move_to_end(key)
        past = _history(request)
        has_news = bool(host.served) and past.news != host.news
        is_certain = status == 429 or (bool(host.served) and isinstance(answer, UNREACHABLE))
        sent_at = now - meta.get("download_latency", 0)
        host.fail(now, Miss(request.url, sent_at, not past.url, is_refusal, is_certain, asked or 0))
        self._apply(key, host, now)

        outage = host.outage(now)
        if is_refusal:
            self._crawler.stats.inc_value("rate/refused")
            # A limit may be by the minute. Only a 429 is sure enough to be one to wait for that.
            lately = self._longest_pause if is_certain else 4 * host.gap
            is_free = has_news or now - host.served_at < lately
        else:
            is_free = outage is not None and (has_news or is_certain)
        is_free &= past.free < self._most_free
        wait, since = 0.0, now if past.since is None else past.since
        if asked is None and (is_refusal or outage is not None) and not (is_free and has_news):
            # A free try may come soon, as a limit of many pages a second has passed by then.
            doublings = past.waits - 3 if is_free else meta.get("retry_times", 0)
            wait = max(self._backoff * 2.0 ** min(doublings, 32), outage or 0)
            if outage is None and not (is_free or host.is_limited) and host.served_at > since:
                # A broken page's waits so far, and its time in the queue, count towards this one.
                wait = min(wait, max(2 * wait - self._backoff - (now - since), 0.0))
        counts = past.free + is_free, past.waits + bool(wait)
        meta[FAILURES] = list(_History(request.url, is_refusal, host.news, *counts, since))
        return Verdict(
            is_free,
            min(wait, self._longest_pause),
            is_urgent=is_free and not (past.url or host.is_limited or host.delay),
            is_own=has_news and bool(past.url) and not host.is_limited,
        )

    def _is_silence(self, request: Request, status: int | None) -> bool:
        """Whether no response came from the very server that answers: a host has many ports."""
        if status is not None:
            return False
        slot = self._crawler.engine.downloader.slots.get(self._slot_key(request))
        answered = slot and slot.last_answered
        return not answered or split_url(answered).origin == request.url_parts.origin

    def _downloaded(self, response: Response, request: Request) -> None:
        host = self._hosts.get(key := self._slot_key(request))
        if host is None or response.status in self._refusals or response.status in GATEWAY_STATUSES:
            return
        now, meta, rate = self._crawler.reactor.seconds(), request.meta, host.rate
        host.serve(now, now - meta.get("download_latency", 0), _history(request).was_refused)
        meta.pop(FAILURES, None)
        if host.is_forgotten:
            self._forget(key)
            return
        if host.rate != rate:
            self._unsaved[key] = host.rate
            logger.debug("The rate for %s is now %s", key, host.rate)
        self._apply(key, host, now)

    def _slot_key(self, request: Request) -> str:
        key: str = self._crawler.engine.downloader.get_slot_key(request)
        return key

    def _track(self, key: str, failures: int = 0) -> HostRate:
        crawler = self._crawler
        if not self._hosts:  # Until now, responses have cost nothing here.
            crawler.signals.connect(self._downloaded, signals.response_downloaded)
        elif len(self._hosts) >= MOST_HOSTS:
            self._forget(next(iter(self._hosts)))
        slot = crawler.engine.downloader.slots.get(key)
        served = max(slot.responses - failures, 0) if slot else 0
        now = crawler.reactor.seconds()
        host = self._hosts[key] = HostRate(now, served, self._longest_pause, self._longest_outage)
        return host

    def _forget(self, key: str) -> None:
        if self._hosts.pop(key).rate:
            self._unsaved[key] = None
        self._down.discard(key)
        self._publish(key, 0.0, None)
        if not self._hosts:
            self._crawler.signals.disconnect(self._downloaded, signals.response_downloaded)

    def _apply(self, key: str, host: HostRate, now: float) -> None:
        extra = {"spider": self._crawler.spider}
        is_down = host.is_down(now)
        if is_down and key not in self._down:
            self._down.add(key)
            self._crawler.stats.inc_value("rate/pauses")
            logger.warning("%s is down. It is paused, and tried now and then.", key, extra=extra)
        elif not is_down and key in self._down:
            self._down.remove(key)
            logger.info("%s is serving again", key, extra=extra)
        self._publish(key, host.delay, 0.0 if is_down else host.rate)

    def _publish(self, key: str, delay: float, rate: float | None) -> None:
        self._crawler.engine.downloader.limit_slot(key, delay, "learnt rate")
        stats, name = self._crawler.stats, f"{LEARNT_RATE}{key}"
        if rate is not None:
            stats.set_value(name, round(rate, 3))
        elif stats.get_value(name) is not None:
            stats.get_stats().pop(name, None)

    def job_state(self) -> Self | None:
        """A job keeps the rates, for its other workers and its next run."""
        return self if hasattr(self._crawler.engine.downloader, "limit_slot") else None

    def changes(self) -> dict[str, bytes]:
        unsaved, self._unsaved = self._unsaved, {}
        return {
            self.prefix + key: json.dumps(rate).encode() if rate else b""
            for key, rate in unsaved.items()
            if isinstance(key, str)
        }

    def restore(self, values: dict[str, bytes]) -> None:
        for name, data in values.items():
            key = name.removeprefix(self.prefix)
            if data or key in self._hosts:
                host = self._hosts.get(key) or self._track(key)
                host.adopt(json.loads(data) if data else None)
                self._apply(key, host, self._crawler.reactor.seconds())
