"""Copy a jar's cookies to a page, and copy back what the page changed."""

from __future__ import annotations

import contextlib
from email.utils import formatdate
from http.cookiejar import Cookie
from typing import TYPE_CHECKING

from crawlkit.browser import BrowserError
from crawlkit.http.cookies import CookieJar, make_cookie
from crawlkit.http.cookies.parsing import format_cookie_header, parse_cookie_header
from crawlkit.http.cookies.scope import domain_covers, parent_domains, reaches, scope_of

if TYPE_CHECKING:
    from crawlkit.browser.devtools import DevTools, Message
    from crawlkit.http import Request, Response

Key = tuple[str, str, str]


class CookieSync:
    """Only the sites that the tab itself goes to get their cookies.

    A jar keeps no SameSite, so with more, a page could act as the user at any site in the jar.
    """

    def __init__(self, devtools: DevTools, context: str, jar: CookieJar, request: Request) -> None:
        self._devtools = devtools
        self._context = context
        self._jar = jar
        self._request = request
        self._sites: set[str] = set()
        self._given: dict[Key, Cookie] = {}

    async def begin(self, document: Response) -> None:
        """Give the browser what the request was sent with, and what `document` set."""
        request, host = self._request, self._request.url_parts.host
        sent = parse_cookie_header(b";".join(request.headers.getlist(b"Cookie")))
        stored = {(cookie.name, cookie.value) for cookie in self._jar.cookies_for(request)}
        own = {name: value for name, value in sent if (name, value) not in stored}
        draft = CookieJar()
        for cookie in self._of_site(host):
            if not (cookie.name in own and reaches(scope_of(cookie), host)):
                draft.set_cookie(cookie)
        for name, value in own.items():
            draft.set_cookie(make_cookie(name, value, host))
        draft.extract_cookies(document, request)
        await self._give(list(draft), host)

    async def extend(self, host: str) -> bool:
        """Give the browser the cookies of another site, and say whether there were any."""
        cookies = [] if site_of(host) in self._sites else self._of_site(host)
        if cookies:
            await self._give(cookies, host)
        return bool(cookies)

    async def end(self) -> list[bytes]:
        """Give the changes as Set-Cookie values, but store those that the request cannot set."""
        now, host = await self._read(), self._request.url_parts.host
        changed = [
            cookie
            for key, cookie in now.items()
            if key not in self._given or vars(cookie) != vars(self._given[key])
        ]
        deleted = [
            make_cookie(name, "", domain, path, expires=0)
            for domain, path, name in self._given.keys() - now.keys()
        ]
        lines = []
        for cookie in deleted + changed:
            shared = cookie.domain.startswith(".") and domain_covers(cookie.domain, host)
            if shared or cookie.domain == host:
                lines.append(_as_header(cookie))
            else:
                self._jar.set_cookie(cookie)
        return lines

    def _of_site(self, host: str) -> list[Cookie]:
        site = site_of(host)
        self._sites.add(site)
        return [cookie for cookie in self._jar if f".{cookie.domain}".endswith(f".{site}")]

    async def _give(self, cookies: list[Cookie], host: str) -> None:
        if not cookies:
            return
        given = [_for_browser(cookie, host) for cookie in cookies]
        for fields in given:
            # One at a time, since a cookie that the browser refuses fails the whole command.
            with contextlib.suppress(BrowserError):
                await self._devtools.call(
                    "Storage.setCookies", cookies=[fields], browserContextId=self._context
                )
        keys = {(fields["domain"].strip("[]"), fields["path"], fields["name"]) for fields in given}
        self._given |= {key: cookie for key, cookie in (await self._read()).items() if key in keys}

    async def _read(self) -> dict[Key, Cookie]:
        reply = await self._devtools.call("Storage.getCookies", browserContextId=self._context)
        cookies = [
            _from_browser(fields)
            for fields in reply["cookies"]
            if fields["name"] and "partitionKey" not in fields
        ]
        return {(cookie.domain, cookie.path, cookie.name): cookie for cookie in cookies}


def site_of(host: str) -> str:
    """The widest domain that `host` may set cookies for."""
    return [name for name in (host, *parent_domains(host)) if domain_covers(name, host)][-1]


def _for_browser(cookie: Cookie, host: str) -> Message:
    domain = cookie.domain if cookie.domain == host else scope_of(cookie)
    pair = format_cookie_header([(cookie.name, cookie.value)]).decode(errors="replace")
    name, _, value = pair.partition("=")
    return {
        "name": name,
        "value": value,
        "domain": f"[{domain}]" if ":" in domain else domain,
        "path": cookie.path or "/",
        "secure": cookie.secure,
        "httpOnly": cookie.has_nonstandard_attr("HttpOnly"),
        **({} if cookie.expires is None else {"expires": cookie.expires}),
    }


def _from_browser(fields: Message) -> Cookie:
    return make_cookie(
        fields["name"],
        fields["value"],
        fields["domain"].strip("[]"),
        fields["path"],
        fields["secure"],
        None if fields["session"] else fields["expires"],
        fields["httpOnly"],
    )


def _as_header(cookie: Cookie) -> bytes:
    parts: list[tuple[str, str | None]] = [(cookie.name, cookie.value), ("Path", cookie.path)]
    if cookie.domain.startswith("."):
        parts.append(("Domain", cookie.domain))
    if cookie.expires is not None:
        parts.append(("Expires", formatdate(cookie.expires, usegmt=True)))
    if cookie.secure:
        parts.append(("Secure", None))
    if cookie.has_nonstandard_attr("HttpOnly"):
        parts.append(("HttpOnly", None))
    return format_cookie_header(parts)
