"""Tell whom a request is made for, so that the cache keeps each account's pages apart."""

from __future__ import annotations

import hashlib
import re
import zlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from crawlkit.http.cookies.parsing import Pair, parse_cookie_header
from crawlkit.http.meta import CACHE_ACCOUNT, COOKIE_HEADER

if TYPE_CHECKING:
    from crawlkit.http import Request, Response

_USERINFO = re.compile(r"[^/]*//([^/?#]*)@")
#: A field of a form or a JSON object, with its name and value.
_FIELDS = (
    re.compile(rb"(?:^|&)([^&=]{1,99})=([^&]*)"),
    re.compile(rb'"([^"]{1,99})"(?:\s{0,9}:\s{0,9}"?|\r\n\r\n)([^"\r]{0,999})'),
)
_PASSWORD = re.compile(rb"passw|pwd|(?<![a-z])(?:pass|pw)(?![a-z])", re.IGNORECASE)
_USER = re.compile(rb"user|login|mail|name|account|^log$", re.IGNORECASE)
_LONGEST_LOGIN = 256 * 1024


class _Origin(NamedTuple):
    """What a cookie stands for: a value that the spider gave, a login, or neither."""

    given: Pair | None = None
    login: str | None = None


class Accounts:
    """An account is a jar's name and whatever credentials the spider gave.

    The values of a site's own cookies do not count. They vary with the order of responses, so a
    crawl could never be replayed. Such a cookie stands for the login or the cookie it came from.
    """

    def __init__(self) -> None:
        self._origins: dict[tuple[object, Pair], _Origin] = {}

    def identify(self, request: Request, is_credential: Callable[[bytes], bool]) -> None:
        """Fix `account_of(request)`, which must not change while the request is under way."""
        meta, userinfo = request.meta, _USERINFO.match(request.url)
        origins = self._sent(request).values()
        parts = {
            "jar": meta.get("cookiejar"),
            "headers": sorted(
                (name.lower(), values)
                for name, values in request.headers.items()
                if values and is_credential(name)
            ),
            "cookies": sorted({repr(origin.given) for origin in origins if origin.given}),
            # Its own counts already, and must count the same with cookies as without.
            "logins": sorted({o.login for o in origins if o.login} - {_authorization(request)}),
            "url": userinfo and userinfo[1],
            **{key: meta.get(key) for key in ("ftp_user", "ftp_password")},
        }
        present = {name: part for name, part in parts.items() if part not in (None, [])}
        vars(request)[CACHE_ACCOUNT] = _digest(present) if present else ""

    def learn(self, request: Request, response: Response) -> None:
        """Note the cookies that `response` sets."""
        jar, sent = request.meta.get("cookiejar"), self._sent(request)
        lines = response.headers.getlist(b"Set-Cookie")
        received = [pair for line in lines for pair in parse_cookie_header(line)[:1]]
        login = _form_login(request) or _authorization(request)
        if login:  # A site may keep the session's cookie, and only change whose it is.
            for pair, origin in sent.items():
                self._origins[jar, pair] = sent[pair] = origin._replace(login=login)
        login = login or next((origin.login for origin in sent.values() if origin.login), None)
        replaced = {name: origin for (name, _), origin in sent.items()}
        for pair in received:
            self._origins[jar, pair] = replaced.get(pair[0], _Origin(login=login))

    def _sent(self, request: Request) -> dict[Pair, _Origin]:
        header = b"; ".join(request.headers.getlist(b"Cookie"))
        if not header:
            return {}
        checksum, length = request.meta.get(COOKIE_HEADER) or (None, 0)
        own = parse_cookie_header(header[:length] if checksum == zlib.crc32(header) else header)
        cookies: Any = request.cookies or ()
        names = cookies if isinstance(cookies, Mapping) else [each.get("name") for each in cookies]
        given = {n.decode(errors="replace") if isinstance(n, bytes) else n for n in names}
        jar, sent = request.meta.get("cookiejar"), {}
        for pair in parse_cookie_header(header):
            known = None if pair in own or pair[0] in given else self._origins.get((jar, pair))
            sent[pair] = known or _Origin(given=pair)
        return sent


def _authorization(request: Request) -> str | None:
    value = request.headers.get(b"Authorization")
    return _digest(value) if value else None


def _form_login(request: Request) -> str | None:
    """A digest of the user and password that `request` sends, less one-time tokens."""
    text = request.body or request.url.partition("?")[2].encode()
    if len(text) > _LONGEST_LOGIN or not _PASSWORD.search(text):
        return None
    fields = [field for pattern in _FIELDS for field in pattern.findall(text)]
    if not any(value and _PASSWORD.search(name) for name, value in fields):
        return None
    return _digest(sorted(f for f in fields if _PASSWORD.search(f[0]) or _USER.search(f[0])))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
