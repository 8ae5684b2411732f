"""Split, escape, join and compare URLs, quickly.

Each function gives the result of a library call: `urllib.parse` for splitting and joining,
w3lib for escaping and canonical forms. Most URLs need nothing done to them, so a pattern
recognizes those first, and w3lib is not even imported until one does.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

from crawlkit.http.memo import memoize

DEFAULT_PORTS = {"http": 80, "https": 443, "ftp": 21, "ws": 80, "wss": 443}

_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_NAME = r"(?:(?!xn--)[a-z0-9][a-z0-9-]*\.)*(?!xn--)[a-z][a-z0-9-]*"
_PORT = r"(?:[1-5]?[0-9]{4}|6[0-4][0-9]{3}|[0-9]{1,3})"
_PLAIN_ORIGIN = re.compile(rf"https?://(?:{_NAME}|{_OCTET}(?:\.{_OCTET}){{3}})(?::(?!0){_PORT})?")
_ORIGIN = r"(https?://[^/]+)"
_UNESCAPED = r"A-Za-z0-9\-._~!$&()*+,;=:@%"
_UNRESERVED = r"[A-Za-z0-9\-._~]"
_PAIR = rf"{_UNRESERVED}+={_UNRESERVED}*"

_SAFE = re.compile(
    rf"{_ORIGIN}(?:/(?!\.|%2[eE])[{_UNESCAPED}]*)+(?:\?[{_UNESCAPED}/?]+)?(?:#[{_UNESCAPED}/?]+)?"
)
_NEARLY_CANONICAL = re.compile(
    rf"({_ORIGIN}(?:/(?!\.){_UNRESERVED}*)+)(?:\?({_PAIR}(?:&{_PAIR})*))?(#{_UNRESERVED}+)?"
)
_WEB_URL = re.compile(r"(https?://[\w.:-]+)(/[^\0- ?#]*(?:\?[^\0- #]+)?)(?:#.*)?", re.ASCII)


class UrlParts(NamedTuple):
    """What it takes to send a request to a URL."""

    scheme: str
    host: str
    """In lower case, and with no brackets round an IPv6 address. Empty if there is none."""
    port: int
    """The scheme's default if the URL names none, or 0 if the scheme has no default."""
    netloc: str
    """Host and port as written, without any user name or password."""
    origin: str
    """`scheme://host:port`, less a default port. Equal for URLs of the same origin."""
    target: str
    """The path and query."""


@memoize
def _split_origin(url: str) -> tuple[str, str, int, str, str]:
    parts = urlsplit(url)
    scheme, host = parts.scheme, parts.hostname or ""
    default_port = DEFAULT_PORTS.get(scheme, 0)
    port = default_port if parts.port is None else parts.port
    origin = f"{scheme}://[{host}]" if ":" in host else f"{scheme}://{host}"
    if port != default_port:
        origin += f":{port}"
    return scheme, host, port, parts.netloc.rpartition("@")[2], origin


@memoize
def split_url(url: str) -> UrlParts:
    """The parts of a URL. Raises ValueError if its host or port is malformed."""
    if match := _WEB_URL.fullmatch(url):
        return tuple.__new__(UrlParts, (*_split_origin(match[1]), match[2]))
    _, netloc, path, query, _ = urlsplit(url)
    target = (path or ("/" if netloc else "")) + (f"?{query}" if query else "")
    return UrlParts(*_split_origin(url), target)


@memoize
def _is_plain_origin(origin: str) -> bool:
    return _PLAIN_ORIGIN.fullmatch(origin) is not None


def _escape(url: str, encoding: str) -> str:
    from w3lib.url import safe_url_string

    return safe_url_string(url, encoding)


def is_safe_web_url(url: str) -> bool:
    """Whether this is plainly an http or https URL that `safe_url` would leave alone."""
    match = _SAFE.fullmatch(url)
    return match is not None and _is_plain_origin(match[1])


@memoize
def _safe_utf8_url(url: str) -> str:
    return url if is_safe_web_url(url) else _escape(url, "utf-8")


@lru_cache(maxsize=64)
def query_encoding(encoding: str) -> str:
    """The encoding for queries and forms on a page in `encoding`. Browsers never use UTF-16."""
    return encoding if "a=b".encode(encoding) == b"a=b" else "utf-8"


def safe_url(url: str, encoding: str = "utf-8") -> str:
    """Escape what may not be sent as it is.

    The query is written in `encoding`, or in UTF-8 if that cannot express it.
    """
    if encoding == "utf-8" or url.isascii():
        return _safe_utf8_url(url)
    try:
        return _escape(url, query_encoding(encoding))
    except UnicodeEncodeError:
        return _safe_utf8_url(url)


def _canonicalize(url: str, keep_fragments: bool = False) -> str:
    match = _NEARLY_CANONICAL.fullmatch(url)
    if match is None or not _is_plain_origin(match[2]):
        from w3lib.url import canonicalize_url

        return canonicalize_url(url, keep_fragments=keep_fragments)
    canonical, _, query, fragment = match.groups()
    if query:
        if "&" in query:
            # A space sorts before any character of a name, so names decide before values do.
            query = "&".join(sorted(query.replace("=", " ").split("&"))).replace(" ", "=")
        canonical = f"{canonical}?{query}"
    return canonical + fragment if keep_fragments and fragment else canonical


_canonical_without_fragment = memoize(_canonicalize)


def canonical_url(url: str, keep_fragments: bool = False) -> str:
    """One spelling for URLs that differ only in escaping, order of parameters or fragment."""
    if keep_fragments and "#" in url:
        return _canonicalize(url, keep_fragments)
    return _canonical_without_fragment(url)


# Joining. A plain reference keeps some prefix of the base and adds a fixed tail, so a link met
# on one page needs no parsing on the next.

_SEGMENT = r"(?!\.\.?(?:[/?#]|\Z))[^\0- /?#;]+"
_PATH = rf"(?:{_SEGMENT}(?:/{_SEGMENT})*/?)?"
_QUERY = r"(?:\?[^\0- #]+)?"
_FRAGMENT = r"(?:#[^\0- ]+)?"
_PLAIN_BASE = re.compile(rf"((https?://[\w.:-]+)(/{_PATH}){_QUERY})(?:#.*)?", re.ASCII)
_PLAIN_REFERENCE = re.compile(
    rf"(https?://[\w.:-]+/|/|\./|(?:\.\./)+|(?=[^:/?#]+(?:[/?#]|\Z)))({_PATH}{_QUERY}{_FRAGMENT})",
    re.ASCII,
)
_PLAIN_FRAGMENT = re.compile(r"#[^\0- ]+")

# What a reference keeps of the base. A number from 0 up is its folder, less so many levels.
_NOTHING, _DOCUMENT, _SITE = -3, -2, -1


@memoize
def _read_base(base: str) -> tuple[str, str, str] | None:
    match = _PLAIN_BASE.fullmatch(base)
    if match is None:
        return None
    document, site, path = match.groups()
    return document, site, path


@memoize
def _read_reference(reference: str) -> tuple[int, str] | None:
    match = _PLAIN_REFERENCE.fullmatch(reference)
    if match is None:
        return (_DOCUMENT, reference) if _PLAIN_FRAGMENT.fullmatch(reference) else None
    start, tail = match.groups()
    if start == "/":
        return _SITE, reference
    if start.startswith("http"):
        return _NOTHING, reference
    return start.count("../"), f"/{tail}"


def join_url(base: str, ref: str) -> str:
    """The URL that `ref` means on a page at `base`."""
    anchor = _read_base(base)
    step = _read_reference(ref) if anchor and ref else None
    if anchor is None or step is None:
        return urljoin(base, ref)
    keeps, tail = step
    if keeps == _SITE:
        return anchor[1] + tail
    if keeps == _NOTHING:
        return tail
    if keeps == _DOCUMENT:
        return anchor[0] + tail
    return anchor[1] + anchor[2].rsplit("/", keeps + 1)[0] + tail


# A password with an unescaped "/", "?" or "#" makes the URL malformed, and is hidden all the same.
_PASSWORD = re.compile(
    r"\A(?!data:|mailto:)((?:[^/?#@]*//)?[^/?#:\[]*:)(?:[^/?#]+|(?![0-9]*[/?#]).+)@", re.DOTALL
)


def mask_url(url: str) -> str:
    """The URL with its password, if it has one, replaced by asterisks."""
    return _PASSWORD.sub(r"\1***@", url) if "@" in url else url
