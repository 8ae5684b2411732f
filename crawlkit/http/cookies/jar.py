"""One session's cookies, indexed so that a lookup does not grow with the number of sites."""

from __future__ import annotations

import http.cookiejar
import time
from collections.abc import Callable, Collection, Iterator
from http.cookiejar import Cookie, CookiePolicy
from typing import TYPE_CHECKING, Any

from crawlkit.http.cookies.parsing import (
    Pair,
    format_cookie_header,
    make_cookie,
    parse_cookie_header,
    parse_set_cookie,
)
from crawlkit.http.cookies.scope import (
    domain_covers,
    path_covers,
    potential_domain_matches,
    reaches,
    scope_of,
)

if TYPE_CHECKING:
    from crawlkit.http import Request, Response

#: As in browsers. Past it, a server's new cookie pushes out the one that has gone unused longest.
MAX_COOKIES_PER_DOMAIN = 180
REMEMBERED_OLD_VALUES = 128


def _path(request: Request) -> str:
    return request.url_parts.target.partition("?")[0] or "/"


class CookieJar:
    """A set of `http.cookiejar.Cookie` objects. A `policy` may narrow what is kept and sent."""

    def __init__(
        self, policy: CookiePolicy | None = None, check_expired_frequency: int = 10000
    ) -> None:
        self.policy = policy
        self.check_expired_frequency = check_expired_frequency
        self.processed = 0
        #: Called with the domain that has changed, or with None for all.
        self.on_change: Callable[[str | None], None] | None = None
        #: By domain, path and name.
        self._cookies: dict[str, dict[str, dict[str, Cookie]]] = {}
        #: The pairs that a server has replaced or deleted, with the domain and path it did so for.
        self._outdated: dict[Pair, tuple[str, str]] = {}
        #: When each cookie was first set, and last set or sent, on a clock that counts such events.
        self._created: dict[Cookie, int] = {}
        self._used: dict[Cookie, int] = {}
        self._clock = 0

    @property
    def jar(self) -> CookieJar:
        """This jar, for code that reaches for the store inside Scrapy's."""
        return self

    def __iter__(self) -> Iterator[Cookie]:
        return iter([cookie for domain in self._cookies for cookie in self._of_domain(domain)])

    def __len__(self) -> int:
        return sum(len(names) for paths in self._cookies.values() for names in paths.values())

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "on_change": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(CookieJar()) | state)  # A stored jar may lack newer attributes.

    def set_policy(self, pol: CookiePolicy | None) -> None:
        self.policy = pol

    def set_cookie(self, cookie: Cookie) -> None:
        """Store `cookie` unchecked. One that has expired deletes its namesake instead."""
        if cookie.is_expired():
            self._remove(cookie)
            return
        names = self._cookies.setdefault(cookie.domain, {}).setdefault(cookie.path or "/", {})
        old = names.get(cookie.name)
        names[cookie.name] = cookie
        self._clock += 1
        self._created[cookie] = self._clock if old is None else self._forget_times(old)
        self._used[cookie] = self._clock
        if old is None or old is cookie or vars(old) != vars(cookie):
            self._changed(cookie.domain)

    def set_cookie_if_ok(self, cookie: Cookie, request: Request) -> bool:
        """Store `cookie` if the site of `request` may set it, and say whether it may."""
        request = getattr(request, "request", request)  # It may be a WrappedRequest.
        wrapped: Any = self.policy and WrappedRequest(request)
        allowed = domain_covers(cookie.domain, request.url_parts.host) and (
            self.policy is None or self.policy.set_ok(cookie, wrapped)
        )
        if allowed:
            self.set_cookie(cookie)
        return allowed

    def make_cookies(self, response: Response, request: Request) -> list[Cookie]:
        """The cookies that `response` asks for, not yet checked or stored."""
        host, path = request.url_parts.host, _path(request)
        headers = response.headers.getlist(b"Set-Cookie")[-MAX_COOKIES_PER_DOMAIN:]
        return [cookie for header in headers if (cookie := parse_set_cookie(header, host, path))]

    def extract_cookies(self, response: Response, request: Request) -> None:
        """Store the cookies that `response` sets."""
        self.accept(self.make_cookies(response, request), request)

    def accept(self, cookies: list[Cookie], request: Request) -> None:
        """Store the `cookies` of the response to `request`, noting which values they replace."""
        sent = dict(parse_cookie_header(b";".join(request.headers.getlist(b"Cookie"))))
        for cookie in cookies:
            if not self.set_cookie_if_ok(cookie, request):
                continue
            self._forget_outdated((cookie.name, cookie.value))
            if cookie.name in sent and (sent[cookie.name] != cookie.value or cookie.is_expired()):
                self._outdate((cookie.name, sent[cookie.name]), scope_of(cookie), cookie.path)
            paths = self._cookies.get(cookie.domain, {})
            if sum(map(len, paths.values())) > MAX_COOKIES_PER_DOMAIN:
                self._evict(cookie.domain, {*cookies, *self._matching(request)})

    def _evict(self, domain: str, in_use: set[Cookie]) -> None:
        """Remove an expired cookie, else the least recently used (RFC 6265, section 5.3)."""

        def worth(cookie: Cookie) -> tuple[int, ...]:
            return (
                not cookie.is_expired(),
                cookie in in_use,  # Times are not stored with a job.
                self._used.get(cookie, 0),
                cookie.secure or cookie.has_nonstandard_attr("HttpOnly"),  # As logins are.
                self._created.get(cookie, 0),
            )

        self._remove(min(self._of_domain(domain), key=worth))

    def is_outdated(self, pair: Pair, request: Request) -> bool:
        """Say whether the site of `request`, when sent `pair`, has set that cookie anew."""
        scope = self._outdated.pop(pair, None)
        if scope is None:
            return False
        self._outdated[pair] = domain, path = scope  # Still in use, so the last to be forgotten.
        return reaches(domain, request.url_parts.host) and path_covers(path, _path(request))

    def cookies_for(self, request: Request) -> list[Cookie]:
        """The cookies to send with `request`, by longest path and then by age."""
        self.processed += 1
        if self.processed % self.check_expired_frequency == 0:
            self.clear_expired_cookies()
        found = self._matching(request)
        if self.policy is not None:
            found = [cookie for cookie in found if self._policy_returns(cookie, request)]
        self._clock += 1
        for cookie in found:
            self._used[cookie] = self._clock
        found.sort(key=lambda cookie: (-len(cookie.path or "/"), self._created.get(cookie, 0)))
        return found

    def _matching(self, request: Request) -> list[Cookie]:
        host, path, now = request.url_parts.host, _path(request), time.time()
        secure = request.url_parts.scheme in ("https", "wss")
        return [
            cookie
            for domain in potential_domain_matches(host)
            if domain in self._cookies
            for cookie_path, names in self._cookies[domain].items()
            if path_covers(cookie_path, path)
            for cookie in names.values()
            if (secure or not cookie.secure) and (cookie.expires is None or cookie.expires > now)
            if domain == host or reaches(scope_of(cookie), host)
        ]

    def add_cookie_header(self, request: Request) -> None:
        """Give `request` its Cookie header, unless it has one."""
        if b"Cookie" not in request.headers and (cookies := self.cookies_for(request)):
            request.headers[b"Cookie"] = format_cookie_header((c.name, c.value) for c in cookies)

    def clear(
        self, domain: str | None = None, path: str | None = None, name: str | None = None
    ) -> None:
        """Delete every cookie, or those that match. Raises KeyError if none matches."""
        if (domain, path, name) == (None, None, None):
            self._cookies, self._outdated, self._created, self._used = {}, {}, {}, {}
            self._changed(None)
        elif not self._remove_all(
            lambda c: (
                domain in (None, c.domain) and path in (None, c.path) and name in (None, c.name)
            )
        ):
            raise KeyError(name or path or domain)

    def clear_session_cookies(self) -> None:
        self._remove_all(lambda cookie: cookie.discard)

    def clear_expired_cookies(self) -> None:
        self._remove_all(Cookie.is_expired)

    def to_list(self, domains: Collection[str] | None = None) -> list[dict[str, Any]]:
        """The jar, or its part for exactly these `domains`, as plain data for `update`."""
        cookies = [
            {
                **{key: getattr(cookie, key) for key in ("name", "value", "domain", "path")},
                "secure": cookie.secure,
                "expires": cookie.expires,
                "http_only": cookie.has_nonstandard_attr("HttpOnly"),
                "subdomains": cookie.domain_specified,
            }
            for domain in (self._cookies if domains is None else domains)
            for cookie in self._of_domain(domain)
        ]
        return cookies + [
            {"name": name, "value": value, "domain": domain, "path": path, "outdated": True}
            for (name, value), (domain, path) in self._outdated.items()
            if domains is None or domain in domains
        ]

    def update(self, cookies: list[dict[str, Any]]) -> None:
        """Add `cookies`, each a dict of the arguments of `make_cookie`."""
        for fields in cookies:
            if fields.get("outdated"):
                self._outdate((fields["name"], fields["value"]), fields["domain"], fields["path"])
            else:
                self.set_cookie(make_cookie(**fields))

    def replace_domains(self, domains: Collection[str], cookies: list[dict[str, Any]]) -> None:
        """`update`, having deleted what the jar held for exactly these `domains`."""
        for domain in domains:
            for cookie in self._of_domain(domain):
                self._remove(cookie)
        for pair in [pair for pair, (domain, _) in self._outdated.items() if domain in domains]:
            self._forget_outdated(pair)
        self.update(cookies)

    def _of_domain(self, domain: str) -> list[Cookie]:
        paths = self._cookies.get(domain, {})
        return [cookie for names in paths.values() for cookie in names.values()]

    def _outdate(self, pair: Pair, domain: str, path: str) -> None:
        if self._outdated.get(pair) != (domain, path):
            self._forget_outdated(pair)
            self._outdated[pair] = domain, path
            if len(self._outdated) > REMEMBERED_OLD_VALUES:
                self._forget_outdated(next(iter(self._outdated)))
            self._changed(domain)

    def _forget_outdated(self, pair: Pair) -> None:
        if scope := self._outdated.pop(pair, None):
            self._changed(scope[0])

    def _remove_all(self, matches: Callable[[Cookie], bool]) -> int:
        doomed = list(filter(matches, self))
        for cookie in doomed:
            self._remove(cookie)
        return len(doomed)

    def _remove(self, cookie: Cookie) -> None:
        paths, path = self._cookies.get(cookie.domain, {}), cookie.path or "/"
        if (stored := paths.get(path, {}).pop(cookie.name, None)) is None:
            return
        self._forget_times(stored)
        if not paths[path]:
            del paths[path]
        if not paths:
            del self._cookies[cookie.domain]
        self._changed(cookie.domain)

    def _forget_times(self, cookie: Cookie) -> int:
        """Returns when `cookie` was first set, which its replacement inherits."""
        self._used.pop(cookie, None)
        return self._created.pop(cookie, 0)

    def _changed(self, domain: str | None) -> None:
        if self.on_change is not None:
            self.on_change(domain)

    def _policy_returns(self, cookie: Cookie, request: Request) -> bool:
        # A policy can only be asked through a standard jar, which tells it the time.
        standard = http.cookiejar.CookieJar(self.policy)
        standard.set_cookie(cookie)
        probe = request.replace(headers={})
        wrapped: Any = WrappedRequest(probe)
        standard.add_cookie_header(wrapped)
        return b"Cookie" in probe.headers


def _text(value: bytes) -> str:
    return value.decode("utf-8", "replace")


class WrappedRequest:
    """A request with the interface of `urllib.request.Request`."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.full_url = request.url
        self.type = request.url_parts.scheme
        self.host = request.url_parts.netloc
        self.origin_req_host = request.url_parts.host
        self.unverifiable = bool(request.meta.get("is_unverifiable"))

    def get_full_url(self) -> str:
        return self.full_url

    def get_type(self) -> str:
        return self.type

    def get_host(self) -> str:
        return self.host

    def is_unverifiable(self) -> bool:
        return self.unverifiable

    def has_header(self, name: str) -> bool:
        return name in self.request.headers

    def get_header(self, name: str, default: str | None = None) -> str | None:
        value = self.request.headers.get(name)
        return default if value is None else _text(value)

    def header_items(self) -> list[tuple[str, list[str]]]:
        headers = dict.items(self.request.headers)
        return [(_text(name), list(map(_text, values))) for name, values in headers]

    def add_unredirected_header(self, name: str, value: str) -> None:
        self.request.headers.appendlist(name, value)


class WrappedResponse:
    """A response with the interface of what `urllib.request.urlopen` returns."""

    def __init__(self, response: Response) -> None:
        self.response = response

    def info(self) -> WrappedResponse:
        return self

    def get_all(self, name: str, default: Any = None) -> list[str]:
        return list(map(_text, self.response.headers.getlist(name)))
