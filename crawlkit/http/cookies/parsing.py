"""Read and write cookie headers as a browser does (RFC 6265, section 5.2).

`http.cookiejar` follows older rules: one bad attribute loses the cookie, and a site can delete
another's cookies. Only its `Cookie` class is used.
"""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterable
from http.cookiejar import Cookie

from crawlkit.http.cookies.scope import default_path, is_public_suffix, parent_domains
from crawlkit.http.dates import cookie_date_to_epoch

#: A name and a value; the value is None for a bare word.
Pair = tuple[str, str | None]

_BREAKS_PAIR = re.compile(r"[\x00-\x08\x0a-\x1f\x7f;]")
_SECONDS = re.compile(r"-?[0-9]+")
#: A longer Max-Age is cut to this, which is over 300 years.
_LONGEST_LIFE = 10**10
#: As in browsers, an attribute with a longer value is ignored.
_LONGEST_ATTRIBUTE = 1024


def make_cookie(
    name: str,
    value: str | None,
    domain: str,
    path: str = "/",
    secure: bool = False,
    expires: float | None = None,
    http_only: bool = False,
    subdomains: bool = False,
) -> Cookie:
    """Build a cookie for `CookieJar.set_cookie`. Without `expires` it lasts for the session.

    It goes to the hosts under `domain` if that starts with a dot, or with `subdomains`.
    """
    return Cookie(
        version=0,
        name=name,
        value=value,
        port=None,
        port_specified=False,
        domain=domain,
        domain_specified=subdomains or domain.startswith("."),
        domain_initial_dot=domain.startswith("."),
        path=path,
        path_specified=True,
        secure=secure,
        expires=None if expires is None else int(expires),
        discard=expires is None,
        comment=None,
        comment_url=None,
        rest={"HttpOnly": ""} if http_only else {},
    )


def _split_pair(text: str) -> Pair:
    name, equals, value = text.partition("=")
    return name.strip(" \t"), value.strip(" \t") if equals else None


def _pieces(header: bytes) -> list[Pair]:
    # Bytes that are not UTF-8 must go back to the server as they came.
    return [_split_pair(piece) for piece in header.decode("utf-8", "surrogateescape").split(";")]


def parse_cookie_header(header: bytes) -> list[Pair]:
    return [pair for pair in _pieces(header) if pair[0]]


def format_cookie_header(pairs: Iterable[Pair]) -> bytes:
    """Join `pairs`, escaping whatever would end a pair or the header early."""
    texts = (name if value is None else f"{name}={value}" for name, value in pairs)
    header = "; ".join([_BREAKS_PAIR.sub(_escape, text) for text in texts])
    return header.encode("utf-8", "surrogateescape")


def _escape(match: re.Match[str]) -> str:
    return f"%{ord(match[0]):02X}"


def parse_set_cookie(header: bytes, host: str, path: str) -> Cookie | None:
    """The cookie that a page at `host` and `path` asks for, whether or not it may."""
    (name, value), *rest = _pieces(header)
    if not name:
        return None
    attributes: dict[str, str] = {}
    dated = timed = None
    # Of an attribute that is repeated, the last one that can be read counts.
    for key, text in rest:
        key, text = key.lower(), text or ""
        if len(text) > _LONGEST_ATTRIBUTE:
            continue
        if key == "expires" and (moment := cookie_date_to_epoch(text)) is not None:
            dated = moment
        elif key == "max-age" and _SECONDS.fullmatch(text):
            seconds = min(int(text), _LONGEST_LIFE)
            timed = math.ceil(time.time()) + seconds if seconds > 0 else 0
        elif text or key != "domain":
            attributes[key] = text
    domain = attributes.get("domain", "").removeprefix(".").lower()
    if domain == host and (not parent_domains(host) or is_public_suffix(host)):
        domain = ""  # It can reach no other host, so it is the same cookie as one without.
    wanted_path = attributes.get("path", "")
    return make_cookie(
        name,
        value,
        f".{domain}" if domain else host,
        wanted_path if wanted_path.startswith("/") else default_path(path),
        "secure" in attributes,
        dated if timed is None else timed,
        "httponly" in attributes,
    )
