"""Hold a cookie jar's requests while it logs in, and fetch again what came back logged out."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater

from crawlkit import signals
from crawlkit.downloadermiddlewares._logins import LONGEST_TRIAL, Logins, Session, page_of
from crawlkit.downloadermiddlewares.redirect import BaseRedirectMiddleware
from crawlkit.exceptions import IgnoreRequest, NotConfigured, RequestLost, SetupError
from crawlkit.http.meta import CACHE_LATER, LOGIN, SESSION, end_exemption, exempt_once, is_exempt
from crawlkit.http.urls import mask_url

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.http import Request, Response
    from crawlkit.spiders import Spider

__all__ = ["Session", "SessionMiddleware"]

logger = logging.getLogger(__name__)

#: Seconds after which other jars' requests may pass those that wait for a login.
LONG_WAIT = 1.0
#: A change of priority that puts a request before, or behind, all others.
LEAP = 10**6
#: A sign-in page is often on another host, or closed to robots.
_PASSES = ("allow_offsite", "dont_obey_robotstxt")


class _Journey(NamedTuple):
    """What a request has been through. It travels in `meta`, along redirects and into a job."""

    #: The request as it was before any redirect.
    first: dict[str, Any]
    #: The login under which it was last sent, and the headers that it was given for that.
    login_id: str = ""
    added: Any = ()
    #: How often it came back logged out, and whether it has with a new login to itself.
    denials: int = 0
    is_suspect: bool = False
    #: The redirects that the duplicate filter has let by for it, and would not let by again.
    claimed: Any = ()
    #: Redirects that pass the filter only to see if they are logged out, and one that was not.
    probes: Any = ()
    cleared: str = ""

    def hops(self, request: Request) -> list[str]:
        """The URLs from the first to that of `request`. Spiders pass on older ones in `meta`."""
        earlier = len(self.first["meta"].get("redirect_urls", ()))
        return [*request.meta.get("redirect_urls", ())[earlier:], request.url]

    def put_on(self, request: Request, **changes: Any) -> None:
        request.meta[SESSION] = list(self._replace(**changes))


def _journey_of(request: Request) -> _Journey | None:
    journey = _Journey(*request.meta[SESSION]) if SESSION in request.meta else None
    return journey if journey and journey.hops(request)[0] == journey.first["url"] else None


def _snapshot(request: Request) -> dict[str, Any]:
    names = ("url", "method", "body", "cookies", "priority", "dont_filter", "led_from")
    meta = {key: value for key, value in request.meta.items() if key != SESSION}
    headers = [[name, list(values)] for name, values in request.headers.as_written()]
    return {name: getattr(request, name) for name in names} | {"meta": meta, "headers": headers}


def _take_off(request: Request) -> _Journey | None:
    """Leave no token on a request, since a redirect or a spider may send a copy anywhere."""
    journey = _journey_of(request)
    for name in _Journey(*request.meta.pop(SESSION, [{}])).added:
        request.headers.pop(name, None)
    return journey


class SessionMiddleware:
    """Calls the spider's `log_in` and `is_logged_out`, with SESSIONS_ENABLED."""

    def __init__(self, crawler: Crawler) -> None:
        if not crawler.settings.getbool("SESSIONS_ENABLED"):
            raise NotConfigured("SESSIONS_ENABLED is off")
        spider = crawler.spider or crawler.spidercls
        log_in, judge = (getattr(spider, name, None) for name in ("log_in", "is_logged_out"))
        if log_in is None and judge is None:
            raise NotConfigured("the spider has no method log_in")
        if log_in is None or inspect.isasyncgenfunction(log_in):
            raise SetupError("SESSIONS_ENABLED needs a method log_in(session), that yields nothing")
        if inspect.iscoroutinefunction(judge):
            raise SetupError("is_logged_out must be a plain method, and not `async def`")
        self.crawler = crawler
        self._logins = Logins(crawler)
        crawler.signals.connect(self._downloaded, signals.response_downloaded)
        crawler.signals.connect(self._scheduled, signals.request_scheduled)
        crawler.signals.connect(self._dropped, signals.request_dropped)
        crawler.signals.connect(self._logins.close, signals.engine_stopped)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def job_state(self) -> Logins:
        return self._logins

    def _session(self, request: Request) -> Session:
        return self._logins.session(request.meta.get("cookiejar"))

    def process_request(self, request: Request, spider: Spider | None = None) -> Any:
        journey, parts = _take_off(request), request.url_parts
        is_public = request.meta.get("dont_log_in") or parts.target == "/robots.txt"
        if is_public or parts.scheme not in ("http", "https"):
            return None
        journey, session = journey or _Journey(_snapshot(request)), self._session(request)
        if _is_login(request, session):
            journey.put_on(request, added=_add_headers(request, session))
            return None
        if not self._logins.admits(session, journey.first["url"]):
            journey.put_on(request, added=())
            return self._wait(request, session)
        if journey.login_id != session.login_id and _may_be_sign_in(request, journey, session):
            # Under the new login, that page would send it anywhere.
            return self._start_again(request, journey)
        journey.put_on(request, login_id=session.login_id, added=_add_headers(request, session))
        vars(request)[CACHE_LATER] = []
        return None

    def _wait(self, request: Request, session: Session) -> Deferred[Any]:
        waiter, timer = self._logins.wait(session, request.priority), None
        step_aside = self._step_aside(request, waiter)
        if session.trial or session.name is not None or len(self._logins.sessions) > 1:
            timer = self.crawler.reactor.callLater(LONG_WAIT, step_aside)

        def stop_timer(result: Any) -> Any:
            if timer and timer.active():
                timer.cancel()
            return result

        def go_on(_: None) -> Any:
            if not (timer and timer.called):
                return self.process_request(request)
            # Very many may have come to wait, and this login need not last for them all.
            again = request.copy()
            exempt_once(again)
            return again

        return waiter.addBoth(stop_timer).addCallback(go_on)

    def _step_aside(self, request: Request, event: Deferred[Any]) -> Callable[[], None]:
        """Count `request` as waiting. What this returns lets others pass it."""
        wait_for = getattr(self.crawler.engine.downloader, "wait_for", None)
        return wait_for(request, event) if wait_for else lambda: None

    def _downloaded(self, response: Response, request: Request) -> None:
        """A late answer to an expired login must not replace the cookies of the next."""
        if b"Set-Cookie" in response.headers and (journey := _journey_of(request)):
            session = self._session(request)
            is_current = journey.login_id == session.login_id and self._logins.is_ready(session)
            if not (is_current or _is_login(request, session)):
                del response.headers[b"Set-Cookie"]

    def process_response(
        self, request: Request, response: Response, spider: Spider | None = None
    ) -> Any:
        journey, stores = _take_off(request), vars(request).pop(CACHE_LATER, None)
        if journey is None or stores is None:
            return response
        session = self._session(request)
        if response.request is None:
            response.request = request  # So that `is_logged_out` can read `response.meta`.
        if self._logins.is_logged_out(response):
            return self._denied(request, response, session, journey)
        is_cached = "cached" in response.flags
        if session.trial == journey.first["url"]:
            session.end_trial()
        if response.status < 400 and not is_cached:
            session.worked(journey.login_id, was_denied=bool(journey.denials))
        if request.url in journey.probes:
            session.sign_in_pages.discard(page_of(request.url))
            if is_exempt(request) and request.url not in journey.claimed:
                self._leave_to_filter(request, journey)
        storing = stores[0]() if stores else None
        return response if storing is None else storing.addCallback(lambda _: response)

    def process_exception(
        self, request: Request, exception: Exception, spider: Spider | None = None
    ) -> None:
        _take_off(request)

    def _denied(
        self, request: Request, response: Response, session: Session, journey: _Journey
    ) -> Request | Deferred[Request]:
        self.crawler.stats.inc_value("sessions/logged_out")
        session.note_sign_in(journey.hops(request)[1:][-1:])
        is_cached = "cached" in response.flags
        is_news = journey.login_id == session.login_id and not (is_cached or session.is_expired)
        url = journey.first["url"]
        # With a new login to itself, the page cannot blame an expiry.
        is_strike = is_news and session.trial == url and not session.trouble
        if is_news:
            session.end_trial()
            session.denied, session.was_denied_twice = url, bool(journey.denials)
            session.is_expired = not is_strike
        if is_strike and journey.is_suspect and session.has_worked:
            session.tries.clear()
            problem = "it is logged out even straight after a login"
            extra = {"spider": self.crawler.spider}
            logger.warning("Lost %s: %s", mask_url(url), problem, extra=extra)
            raise RequestLost(problem, reason="logged out")
        is_suspect = journey.is_suspect or is_strike
        denied = journey._replace(denials=journey.denials + 1, is_suspect=is_suspect)
        again = self._start_again(request, denied)
        if is_cached or journey.denials > 1:  # A crawl without sessions may have filled the cache.
            again.meta["dont_cache"] = True
        if not is_strike:
            return again
        again.priority -= LEAP  # Other pages must first show whether the login works.
        later = deferLater(self.crawler.reactor, 2 * LONGEST_TRIAL, lambda: again)
        self._step_aside(request, later)()
        return later

    def _start_again(self, request: Request, journey: _Journey) -> Request:
        if redirects := self.crawler.get_downloader_middleware(BaseRedirectMiddleware):
            redirects.forget_redirects(request)
        fields = dict(journey.first)
        led_from = fields.pop("led_from")
        again = request.replace(**fields)
        again.led_from = led_from
        again.priority += journey.denials
        exempt_once(again)
        claimed = [url for url in journey.hops(request)[1:] if url not in journey.probes]
        journey.put_on(
            again, added=(), claimed=[*{*journey.claimed, *claimed}], probes=(), cleared=""
        )
        return again

    # Many requests are redirected to one sign-in page, and none of them is a duplicate.

    def _scheduled(self, request: Request) -> None:
        if not (journey := _journey_of(request)):
            return
        if self._session(request).trial == journey.first["url"]:
            request.priority += LEAP  # All the others wait for it.
        if len(journey.hops(request)) == 1 or request.url in journey.probes:
            return
        if journey.probes:
            _set_passes(request, journey.first["meta"])
        if request.method == "GET" and _may_be_sign_in(request, journey, self._session(request)):
            _set_passes(request, dict.fromkeys(_PASSES, True))
            journey.put_on(request, probes=[*journey.probes, request.url])
            exempt_once(request)
        elif request.url in journey.claimed:
            exempt_once(request)

    def _dropped(self, request: Request) -> None:
        journey = _journey_of(request) if "redirect_urls" in request.meta else None
        if not journey or len(journey.hops(request)) == 1 or request.method != "GET":
            return
        if request.url not in (journey.cleared, *journey.probes):
            probe = request.copy()
            journey.put_on(probe, probes=[*journey.probes, request.url])
            exempt_once(probe)
            self.crawler.engine.crawl(probe)

    def _leave_to_filter(self, probe: Request, journey: _Journey) -> NoReturn:
        """The probe was no sign-in page, so it is a redirect like any other."""
        again = probe.copy()
        end_exemption(probe, again)
        _set_passes(again, journey.first["meta"])
        journey.put_on(again, probes=journey.probes[:-1], cleared=probe.url, added=())
        self.crawler.engine.crawl(again)
        probe.errback = None
        raise IgnoreRequest("It was fetched to see if it is logged out", reason="login check")


def _is_login(request: Request, session: Session) -> bool:
    return session.attempt is not None and request.meta.get(LOGIN) == session.attempt


def _may_be_sign_in(request: Request, journey: _Journey, session: Session) -> bool:
    is_redirect = len(journey.hops(request)) > 1 and journey.cleared != request.url
    return is_redirect and (
        request.url in journey.probes or page_of(request.url) in session.sign_in_pages
    )


def _add_headers(request: Request, session: Session) -> list[Any]:
    if request.url_parts.origin not in session.origins:
        return []
    request.headers.update(session.headers)
    return list(session.headers)


def _set_passes(request: Request, source: dict[str, Any]) -> None:
    for key in _PASSES:
        request.meta.pop(key, None)
    request.meta.update({key: source[key] for key in _PASSES if key in source})
