"""Split, escape, join and compare URLs, quickly.

Web addresses follow the URL standard, with frostwork for their hosts. Other schemes, and what the
standard refuses, are left to `urllib.parse` and w3lib. Most URLs need nothing done to them, so a
pattern recognizes those first, and w3lib is not even imported until one does.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache, partial
from string import punctuation
from typing import NamedTuple
from urllib.parse import quote, quote_plus, unquote_to_bytes, urljoin, urlsplit

from frostwork import navigation

from crawlkit.http.encoding import encode_text, query_encoding
from crawlkit.http.memo import MAX_KEY_LENGTH, memoize
from crawlkit.panics import catch_panics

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
# The canonical form keeps these in a path: delimiters, and escapes of spaces and of non-ASCII.
_KEPT = r"[A-Za-z0-9\-._~!$&()*+,=:@]*"
_KEPT_SEGMENT = rf"/(?!\.){_KEPT}(?:%(?:20|[89A-F][0-9A-F]){_KEPT})*"
_NEARLY_CANONICAL = re.compile(
    rf"({_ORIGIN}(?:{_KEPT_SEGMENT})+)"
    rf"(?:\?(?:({_PAIR}(?:&{_PAIR})*)|([A-Za-z0-9\-._~!$&()*+,=:@%/?\[\]|]+)))?(#{_UNRESERVED}+)?"
)
_WEB_URL = re.compile(r"(https?://[\w.:-]+)(/[^\0- ?#]*(?:\?[^\0- #]*)?)(?:#.*)?", re.ASCII)
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:")
_WEB_SCHEME = re.compile(r"https?:", re.IGNORECASE | re.ASCII)
_NO_HOST = re.compile(r"https?:///+[^/?#]")
_BEFORE_QUERY = re.compile(r"[^?#]*")
# What the URL standard leaves unescaped in each part. As in Chromium, a path escapes | too.
_IN_PATH, _IN_QUERY, _IN_FRAGMENT = (
    "".join(set(punctuation) - set(escaped)) for escaped in ('"<>^`{|}', "\"#<>'", '"<>`')
)
_CONTROLS_AND_SPACE = "".join(map(chr, range(33)))
# Servers may read these in a path as delimiters, and their escapes as data (RFC 3986, 2.2).
_ESCAPED_DELIMITER = re.compile(r"%(2[3456BC]|3[ABD]|40)", re.IGNORECASE)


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
    mark = "?" if "?" in url.partition("#")[0] else ""
    target = (path or ("/" if netloc else "")) + mark + query
    return UrlParts(*_split_origin(url), target)


@memoize
def _is_plain_origin(origin: str) -> bool:
    return _PLAIN_ORIGIN.fullmatch(origin) is not None


def _trim(url: str) -> str:
    return url.strip(_CONTROLS_AND_SPACE).replace("\t", "").replace("\n", "").replace("\r", "")


def _cut(url: str) -> tuple[str, str]:
    """What comes before the query or fragment, and the rest."""
    end = _BEFORE_QUERY.match(url).end()  # type: ignore[union-attr]
    return url[:end], url[end:]


def _read_web_url(head: str) -> tuple[str, str, str]:
    """The scheme, authority and path of a URL with no query. Any slashes may lead to the host."""
    scheme, _, rest = head.replace("\\", "/").partition(":")
    authority, slash, path = rest.lstrip("/").partition("/")
    return scheme.lower(), authority, slash + path


def _remove_dot_segments(path: str) -> str:
    kept: list[str] = []
    dots = ""
    for segment in path.split("/")[1:]:
        dots = segment.lower().replace("%2e", ".")
        if dots == "..":
            del kept[-1:]
        elif dots != ".":
            kept.append(f"/{segment}")
    return "".join(kept) + ("/" if dots in (".", "..") else "")


@memoize
@catch_panics
def _standard_origin(origin: str) -> str | None:
    """The standard's spelling of a scheme and authority, or None if it refuses them."""
    spelled = navigation(b"", f"{origin}?", "utf-8", meta_refresh=False).base_url or ""
    if origin.endswith("/") or not spelled.endswith("/?"):  # Only a valid one gains a path.
        return None
    # The standard drops a default port, but fingerprints count it.
    default = DEFAULT_PORTS[origin.partition(":")[0]]
    written = origin.rpartition(":")[2].lstrip("0") == str(default)
    return spelled[:-2] + (f":{default}" if written else "")


def _escape_web_url(url: str, encoding: str) -> str | None:
    head, tail = _cut(url)
    scheme, authority, path = _read_web_url(head)
    origin = _standard_origin(f"{scheme}://{authority}")
    if origin is None:
        return None
    query, _, fragment = tail.partition("#")
    return (
        origin
        + quote(_remove_dot_segments(path) or "/", _IN_PATH)
        + quote(encode_text(query, encoding, reference="%26%23{}%3B"), _IN_QUERY)
        + (f"#{quote(fragment, _IN_FRAGMENT)}" if fragment else "")
    )


def _escape(url: str, encoding: str) -> str:
    url = _trim(url)
    if _WEB_SCHEME.match(url) and (escaped := _escape_web_url(url, encoding)):
        return escaped
    from w3lib.url import safe_url_string  # It takes a few more hosts, and says what is wrong.

    try:
        escaped = safe_url_string(url, encoding)
    except UnicodeEncodeError:
        escaped = safe_url_string(url)
    if _NO_HOST.match(escaped):  # Read again, its path would pass for a host.
        raise ValueError("it has no host")
    return escaped


def is_safe_web_url(url: str) -> bool:
    """Whether this is plainly an http or https URL that `safe_url` would leave alone."""
    match = _SAFE.fullmatch(url)
    return match is not None and _is_plain_origin(match[1])


@memoize
def _safe_utf8_url(url: str) -> str:
    return url if is_safe_web_url(url) else _escape(url, "utf-8")


def safe_url(url: str, encoding: str = "utf-8") -> str:
    """The URL as a browser would send it, from a page in `encoding`."""
    if encoding == "utf-8" or url.isascii():
        return _safe_utf8_url(url)
    return _escape(url, query_encoding(encoding))


def url_escaper(encoding: str) -> Callable[[str], str]:
    """`safe_url` for the many links of one page."""
    return _safe_utf8_url if encoding == "utf-8" else partial(safe_url, encoding=encoding)


def _canonicalize_fully(url: str, keep_fragments: bool) -> str:
    from w3lib.url import canonicalize_url

    head, tail = _cut(url)
    path = head.find("/", head.find("//") + 2)
    if path < 0 or not _ESCAPED_DELIMITER.search(head, path):
        return canonicalize_url(url, keep_fragments=keep_fragments)
    # w3lib would unescape them, so they pass through it under a name that the URL lacks.
    from hashlib import sha256

    cover = "z" + sha256(ascii(url).encode()).hexdigest()[:16]  # No stray % can take the z.
    covered = _ESCAPED_DELIMITER.sub(lambda escape: cover + escape[1].upper(), head[path:])
    canonical = canonicalize_url(head[:path] + covered + tail, keep_fragments=keep_fragments)
    return canonical.replace(cover, "%")


@memoize
def _read_pair(pair: str) -> tuple[bytes, bytes, str]:
    """The name and value that a query's pairs are sorted by, and the pair's canonical spelling."""
    name, value = map(unquote_to_bytes, pair.replace("+", " ").partition("=")[::2])
    return name, value, f"{quote_plus(name)}={quote_plus(value)}"


def _canonicalize(url: str, keep_fragments: bool = False) -> str:
    match = _NEARLY_CANONICAL.fullmatch(url)
    if match is None or not _is_plain_origin(match[2]):
        return _canonicalize_fully(url, keep_fragments)
    canonical, _, query, escaped_query, fragment = match.groups()
    if escaped_query:
        pairs = sorted(map(_read_pair, filter(None, escaped_query.split("&"))))
        query = "&".join([spelled for _, _, spelled in pairs])
    elif query and "&" in query:
        # A space sorts before any character of a name, so names decide before values do.
        query = "&".join(sorted(query.replace("=", " ").split("&"))).replace(" ", "=")
    if query:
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

_SEGMENT = r"(?!(?:\.|%2[eE]){1,2}(?:[/?#]|\Z))[^\0- /\\?#;]+"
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
MAX_SITE_LINKS = 2000


@memoize
def _read_base(base: str) -> tuple[str, ...] | None:
    """What references keep of `base`: its folder first, and the other three at their numbers."""
    match = _PLAIN_BASE.fullmatch(base)
    if match is None:
        return None
    document, site, path = match.groups()
    return site + path.rpartition("/")[0], "", document, site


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


def _resolve(base: str, ref: str) -> str:
    ref = _trim(ref or "")
    named = _SCHEME.match(ref)
    if not _WEB_SCHEME.match(ref if named else base):
        return urljoin(base, ref)
    head, tail = _cut(ref)
    # An empty fragment goes, unless that would leave a space at the end, to be trimmed.
    if not tail.partition("#")[2] and ref[:-1] == _trim(ref[:-1]):
        tail = tail.removesuffix("#")
    scheme, authority, path = _read_web_url(_cut(base)[0])
    head = head.replace("\\", "/")
    if named:  # With the scheme of the base, a reference may still be relative.
        own, _, head = head.partition(":")
        if own.lower() != scheme:
            scheme, head = own.lower(), f"//{head}"
    if not head:
        return (_cut(base)[0] if tail[:1] == "?" else base.partition("#")[0]) + tail
    if head.startswith("//"):
        _, authority, path = _read_web_url(f":{head}")
        if not authority:
            return urljoin(base, ref)
    else:
        path = head if head[0] == "/" else f"{path.rpartition('/')[0]}/{head}"
    return f"{scheme}://{authority}{_remove_dot_segments(path)}{tail}"


def join_url(base: str, ref: str) -> str:
    """The URL that `ref` means on a page at `base`. It is not always escaped: see `safe_url`."""
    anchor = _read_base(base)
    step = _read_reference(ref) if anchor and ref else None
    if anchor is None or step is None:
        return _resolve(base, ref)
    keeps, tail = step
    if keeps <= 0:
        return anchor[keeps] + tail
    return max(anchor[0].rsplit("/", keeps)[0], anchor[_SITE], key=len) + tail


class _SiteLinks(dict[str, str]):
    """The escaped URL of each link that means the same on every page of a site, as menus' do."""

    def note(self, ref: str, url: str) -> None:
        step = _read_reference(ref) if ref and len(url) <= MAX_KEY_LENGTH else None
        if step and step[0] in (_SITE, _NOTHING):
            if len(self) >= MAX_SITE_LINKS:
                self.clear()
            self[ref] = url


@lru_cache(maxsize=16)
def _links_of(site: str, encoding: str) -> _SiteLinks:
    return _SiteLinks()


def site_links(base: str, encoding: str) -> _SiteLinks:
    """What other pages have shown of the links of a page at `base`."""
    anchor = _read_base(base)
    return _links_of(anchor[_SITE], encoding) if anchor else _SiteLinks()


# A password with an unescaped "/", "?" or "#" makes the URL malformed, and is hidden all the same.
_PASSWORD = re.compile(
    r"\A(?!data:|mailto:)((?:[^/?#@]*//)?[^/?#:\[]*:)(?:[^/?#]+|(?![0-9]*[/?#]).+)@", re.DOTALL
)


def mask_url(url: str) -> str:
    """The URL with its password, if it has one, replaced by asterisks."""
    return _PASSWORD.sub(r"\1***@", url) if "@" in url else url
