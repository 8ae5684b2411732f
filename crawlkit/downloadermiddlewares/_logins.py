"""Log each cookie jar in: once for each expiry, in one of a job's workers, and not for ever."""

from __future__ import annotations

import inspect
import json
import logging
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from twisted.internet.defer import CancelledError, Deferred, succeed
from twisted.internet.task import LoopingCall, deferLater

from crawlkit.exceptions import NotSupported, RequestLost
from crawlkit.extensions.wording import error_place, error_text
from crawlkit.http import Headers, Request, Response, TextResponse
from crawlkit.http.meta import LOGIN
from crawlkit.http.urls import mask_url, split_url
from crawlkit.utils.defer import as_deferred

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

logger = logging.getLogger(__name__)

#: Seconds between looks at another worker's login.
POLL = 0.05
#: A worker that logs in says so this often, and is taken for dead after so long a silence.
HEARTBEAT, SILENCE = 1.0, 4.0
#: Seconds in which other workers commit cookies that they were given before they heard of a login.
SETTLING = 0.2
#: Seconds for which one request may have a login to itself.
LONGEST_TRIAL = 3.0
MOST_SIGN_IN_PAGES = 100
#: The steps in which a login's time is counted.
TICKS = 10


def page_of(url: str) -> str:
    """A URL without its query, in which sign-in pages are told where to go next."""
    parts = split_url(url)
    return parts.origin + parts.target.partition("?")[0]


class Session:
    """One cookie jar's login. A spider's `log_in` is given it."""

    def __init__(self, name: Hashable, logins: Logins) -> None:
        #: The jar's key, which is `meta["cookiejar"]`.
        self.name = name
        #: Sent with each of the jar's requests to one of `origins`. Empty when `log_in` begins.
        self.headers = Headers()
        #: Such as "https://example.com". `fetch` adds to them.
        self.origins: set[str] = set()
        self._logins = logins
        #: Tells one login from the next. It is empty before the first.
        self.login_id = ""
        self.is_expired = True
        #: The URL that last ended a login, and whether it had come back logged out before.
        self.denied, self.was_denied_twice = "", False
        #: The URL that has the login to itself, and until when at most.
        self.trial, self.trial_until = "", 0.0
        #: The id of the login that is being made here.
        self.attempt: str | None = None
        self.sign_in_pages: set[str] = set()
        #: Logins made here since the last that was seen to work.
        self.tries: list[str] = []
        self.has_worked = False
        #: What was wrong with the last login, if that could be told at the time.
        self.trouble: str | None = None

    def fetch(self, request: Request | str) -> Deferred[Response]:
        """Download a request of the login with the jar, following redirects, past the waiting."""
        if self.attempt is None:
            raise RuntimeError("session.fetch can be used only while log_in runs")
        request = Request(request) if isinstance(request, str) else request.copy()
        defaults = {"allow_offsite": True, "dont_obey_robotstxt": True, "dont_cache": True}
        request.meta.update(defaults | request.meta, cookiejar=self.name)
        request.meta[LOGIN] = self.attempt
        parts = request.url_parts
        self.origins.add(parts.origin)
        if (parts.scheme, parts.port) == ("http", 80):
            self.origins.add("https" + parts.origin.removeprefix("http"))
        return self._logins.crawler.engine.download(request).addCallback(self._fetched)

    def _fetched(self, response: Response) -> Response:
        self.trouble = None
        if self._logins.is_logged_out(response):
            self.note_sign_in([*response.meta.get("redirect_urls", ()), response.url])
            self.trouble = f"log_in ended at {mask_url(response.url)}, which is logged out"
        elif response.status >= 400:
            self.trouble = f"{mask_url(response.url)} answered log_in with {response.status}"
        return response

    def note_sign_in(self, urls: list[str]) -> None:
        if len(self.sign_in_pages) < MOST_SIGN_IN_PAGES:
            self.sign_in_pages.update(map(page_of, urls))

    def worked(self, login_id: str, was_denied: bool) -> None:
        """A page came under that login, and is not logged out. It may be one that needs none."""
        if self.trouble and not was_denied:
            return
        self.has_worked = True
        if login_id in self.tries:
            del self.tries[: self.tries.index(login_id) + 1]
        elif login_id == self.login_id and not self.is_expired:
            self.tries.clear()

    def end_trial(self) -> None:
        self.trial, self.trial_until = "", 0.0

    def dump(self) -> bytes:
        headers = [
            (name.decode("latin-1"), [value.decode("latin-1") for value in values])
            for name, values in self.headers.items()
        ]
        fields = self.login_id, headers, sorted(self.origins), sorted(self.sign_in_pages)
        return json.dumps(fields).encode()

    def load(self, data: bytes) -> None:
        self.login_id, headers, origins, pages = json.loads(data)
        self.headers = Headers(headers, encoding="latin-1")
        self.origins, self.is_expired = set(origins), False
        self.sign_in_pages.update(pages)

    def __repr__(self) -> str:
        return f"<Session {self.name!r}>"


class Logins:
    """A crawl's sessions. A job keeps each, and the claims by which one worker logs in for all."""

    prefix = "session "

    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        self.crawler = crawler
        self.sessions: dict[str, Session] = {}
        self.most_tries = max(settings.getint("SESSIONS_LOGIN_TRIES"), 1)
        self._timeout = settings.getfloat("SESSIONS_LOGIN_TIMEOUT")
        self._backoff = settings.getfloat("RETRY_BACKOFF")
        self._clock = crawler.reactor
        self._running: dict[Session, Deferred[None]] = {}
        self._waiters: dict[Session, list[tuple[int, Deferred[None]]]] = {}
        self._failure: str | None = None
        # What the job is told, and what it has told.
        self._is_shared = bool(settings["FRONTIER_WORKER"] or settings["FRONTIER_URL"])
        self._worker = uuid4().hex
        self._unsaved: dict[str, bytes] = {}
        self._unused: dict[str, bytes] = {}  # Stored sessions that no request here has needed.
        self._claims: dict[str, float] = {}  # This worker's, with when each was last renewed.
        self._rivals: dict[str, dict[str, float]] = {}  # Others', with when each was last heard.
        self._next_commit: list[Deferred[None]] = []

    def session(self, name: Hashable) -> Session:
        key = ascii(name)
        if (session := self.sessions.get(key)) is None:
            session = self.sessions[key] = Session(name, self)
            if key in self._unused:
                session.load(self._unused.pop(key))
        return session

    def is_logged_out(self, response: Response) -> bool:
        judge = getattr(self.crawler.spider, "is_logged_out", None)
        try:
            return bool(judge(response)) if judge else response.status == 401
        except (AttributeError, NotSupported):
            if isinstance(response, TextResponse):
                raise
            return False  # It looked for text in an image.

    def is_ready(self, session: Session) -> bool:
        return not (session.is_expired or session in self._running or self._has_rival(session))

    def admits(self, session: Session, url: str) -> bool:
        """Whether a request that began at `url` may go. After a doubtful login, one goes alone."""
        if not self.is_ready(session):
            return False
        if self._clock.seconds() >= session.trial_until:
            session.trial = ""
            return True
        session.trial = session.trial or url
        return session.trial == url

    def wait(self, session: Session, priority: int) -> Deferred[None]:
        """Fires when `admits` may say otherwise, for the highest priority first."""
        if self.is_ready(session):
            return Deferred.fromCoroutine(self._sit_out_trial(session))
        waiter: Deferred[None] = Deferred()
        self._waiters.setdefault(session, []).append((priority, waiter))
        if session not in self._running:
            running = self._running[session] = deferLater(self._clock, 0)
            running.addCallback(lambda _: Deferred.fromCoroutine(self._renew(session)))
            running.addBoth(self._ended, session)
        return waiter

    async def _sit_out_trial(self, session: Session) -> None:
        while self._clock.seconds() < session.trial_until:
            await deferLater(self._clock, POLL)

    def close(self) -> None:
        for running in list(self._running.values()):
            running.cancel()

    def _ended(self, result: Any, session: Session) -> None:
        del self._running[session]
        for _, waiter in sorted(self._waiters.pop(session, ()), key=lambda pair: -pair[0]):
            if not waiter.called:
                waiter.callback(result)

    async def _renew(self, session: Session) -> None:
        try:
            if await self._is_chosen(session):
                await self._log_in(session)
        finally:
            self._withdraw(session)

    async def _log_in(self, session: Session) -> None:
        spider, stats = self.crawler.spider, self.crawler.stats
        while not self._failure:
            # Even before giving up, as slow pages may yet show that a login worked.
            if len(session.tries) > (0 if session.trouble else 1):
                await deferLater(self._clock, self._backoff * min(2 * len(session.tries), 4))
            if len(session.tries) >= self.most_tries:
                break
            session.attempt, session.headers, session.trouble = uuid4().hex, Headers(), None
            session.tries.append(session.attempt)
            logger.info("Logging in%s", _as(session), extra={"spider": spider})
            stats.inc_value("sessions/logins")
            try:
                await self._call_log_in(session)
                session.login_id, session.headers = session.attempt, Headers(session.headers)
            except Exception as error:
                if isinstance(error, CancelledError) and self.crawler.engine.closing:
                    raise
                place = error_place(error)
                session.trouble = error_text(error) + (f" ({place})" if place else "")
                logger.warning("log_in failed: %s", session.trouble, extra={"spider": spider})
                stats.inc_value("sessions/login_errors")
            else:
                session.is_expired = False
                if session.was_denied_twice or len(session.tries) > 1:
                    session.trial_until = self._clock.seconds() + LONGEST_TRIAL
                self._unsaved[self._name(ascii(session.name))] = session.dump()
                return
            finally:
                session.attempt = None
        if not self._failure:
            why = session.trouble or f"{mask_url(session.denied)} is still logged out"
            self._failure = f"Could not log in{_as(session)} in {self.most_tries} tries: {why}"
            self.crawler.abort("login_failed", self._failure)
        raise RequestLost(self._failure, reason="login failed")

    def _call_log_in(self, session: Session) -> Deferred[None]:
        ticks = 0

        def check(result: Any) -> None:
            if inspect.isgenerator(result) or isinstance(result, Request | list):
                raise TypeError("log_in cannot yield or return requests: use session.fetch")

        def tick() -> None:
            nonlocal ticks
            ticks += not self.crawler.engine.paused  # A paused job holds the login's requests too.
            if ticks >= TICKS:
                called.cancel()

        def ended(result: Any) -> Any:
            timer.stop()
            if ticks < TICKS:
                return result
            raise TimeoutError(
                f"log_in took over {self._timeout:g} seconds (SESSIONS_LOGIN_TIMEOUT). Any request "
                "of its own must go through session.fetch, or it waits for the login."
            )

        spider: Any = self.crawler.spider
        called = succeed(None).addCallback(
            lambda _: as_deferred(spider.log_in(session), self._clock)
        )
        if self._timeout:
            timer = LoopingCall(tick)
            timer.clock = self._clock
            timer.start(self._timeout / TICKS, now=False)
            called.addBoth(ended)
        return called.addCallback(check)

    # Choosing the worker that logs in. The store takes commits one by one, and answers each with
    # those before it. So of several claims only the first is answered with no other.

    async def _is_chosen(self, session: Session) -> bool:
        """Wait until this worker is to log in; False if another has done so."""
        login_id = session.login_id
        while session.login_id == login_id:
            if not self._has_rival(session):
                if not (session.is_expired and self._is_shared):
                    return session.is_expired
                if await self._claim(session) and session.login_id == login_id:
                    await deferLater(self._clock, SETTLING)
                    return True
                self._withdraw(session)
            await deferLater(self._clock, POLL)
        return False

    async def _claim(self, session: Session) -> bool:
        """Whether this worker's claim is the first."""
        self._claims[ascii(session.name)] = float("-inf")
        # One commit takes the claim, and it has been answered by the time of the next.
        for _ in range(2):
            self._next_commit.append(commit := Deferred[None]())
            # A job that is being left may make no more commits.
            await commit.addTimeout(SILENCE, self._clock, lambda *_: None)
        return not self._has_rival(session)

    def _has_rival(self, session: Session) -> bool:
        rivals = self._rivals.get(ascii(session.name)) if self._rivals else None
        return max(rivals.values()) > self._clock.seconds() - SILENCE if rivals else False

    def _withdraw(self, session: Session) -> None:
        """Take back this worker's claim, and those of the dead."""
        key = ascii(session.name)
        workers = [] if self._has_rival(session) else list(self._rivals.pop(key, ()))
        workers += [self._worker] * (self._claims.pop(key, None) is not None)
        self._unsaved |= {self._name(key, worker): b"" for worker in workers}

    def _name(self, *parts: str) -> str:
        return self.prefix + json.dumps(parts)

    def changes(self) -> dict[str, bytes]:
        commits, self._next_commit = self._next_commit, []
        for commit in commits:
            if not commit.called:
                commit.callback(None)
        now = self._clock.seconds()
        for key, renewed in list(self._claims.items()):
            if now - renewed >= HEARTBEAT:
                self._claims[key] = now
                self._unsaved[self._name(key, self._worker)] = b"%f" % now
        changes, self._unsaved = self._unsaved, {}
        return changes

    def restore(self, values: dict[str, bytes]) -> None:
        for name, data in values.items():
            key, *worker = json.loads(name.removeprefix(self.prefix))
            if not worker:
                if key not in self.sessions:
                    self._unused[key] = data
                elif self.sessions[key].attempt is None:
                    self.sessions[key].load(data)
            elif data and self._is_shared and worker[0] != self._worker:
                self._rivals.setdefault(key, {})[worker[0]] = self._clock.seconds()
            else:
                self._rivals.get(key, {}).pop(worker[0], None)


def _as(session: Session) -> str:
    return "" if session.name is None else f" as {session.name!r}"
