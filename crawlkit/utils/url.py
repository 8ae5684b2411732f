"""Questions about URLs, and w3lib's URL functions under the path that old code uses."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import ParseResult, urldefrag, urlparse

from crawlkit.http.coerce import to_unicode
from crawlkit.http.hosts import in_domains, normal_domain, parse_domains
from crawlkit.http.urls import DEFAULT_PORTS

UrlT: TypeAlias = str | bytes | ParseResult

_FROM_W3LIB = {
    *("add_or_replace_parameter", "add_or_replace_parameters", "any_to_uri", "canonicalize_url"),
    *("file_uri_to_path", "is_url", "parse_data_uri", "path_to_file_uri", "safe_download_url"),
    *("safe_url_string", "url_query_cleaner", "url_query_parameter"),
}
_FILE_PATH = re.compile(r"(?:\.|\.\.|~)/.|/[^/]|[a-z]:\\|\\\\", re.IGNORECASE)


def __getattr__(name: str) -> Any:
    if name in _FROM_W3LIB:  # w3lib.url is slow to import.
        return getattr(import_module("w3lib.url"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def parse_url(url: UrlT, encoding: str | None = None) -> ParseResult:
    """`urlparse`, for a URL that may be bytes or parsed already."""
    return url if isinstance(url, ParseResult) else urlparse(to_unicode(url, encoding))


def url_is_from_any_domain(url: UrlT, domains: Iterable[str]) -> bool:
    """Whether the URL is on one of the domains or a subdomain. A domain may name a port."""
    parsed = parse_url(url)
    if not parsed.hostname:
        return False
    names = (f".{parsed.hostname}", f".{parsed.netloc.rpartition('@')[2].lower()}")
    suffixes = tuple(f".{domain.lower()}" for domain in domains)
    return any(name.endswith(suffixes) for name in names)


def url_is_from_spider(url: UrlT, spider: Any) -> bool:
    """Whether the URL is on one of a spider's `allowed_domains`, or the domain it is named for."""
    domains = parse_domains(getattr(spider, "allowed_domains", None))
    if in_domains(normal_domain(parse_url(url).hostname or ""), domains.usable):
        return True
    # This only chooses a spider for a URL, so an entry with a port counts, for that port.
    names = [getattr(spider, "name", None), *domains.unusable]
    return url_is_from_any_domain(url, filter(None, names))


def url_has_any_extension(url: UrlT, extensions: Iterable[str]) -> bool:
    """Whether the path ends in one of the extensions, given in lower case with their dots."""
    return parse_url(url).path.lower().endswith(tuple(extensions))


def escape_ajax(url: str) -> str:
    """Turn a `#!state` fragment into the `_escaped_fragment_` parameter of AJAX crawling."""
    page, fragment = urldefrag(url)
    if not fragment.startswith("!"):
        return url
    from w3lib.url import add_or_replace_parameter

    return add_or_replace_parameter(page, "_escaped_fragment_", fragment[1:])


def add_http_if_no_scheme(url: str) -> str:
    """Put `http://` before a URL that has no scheme."""
    return url if re.match(r"[\w+.-]+://", url) else f"http://{url.removeprefix('//')}"


def guess_scheme(url: str) -> str:
    """Complete what a user typed: `file:` for something like a path, else `http:`."""
    if _FILE_PATH.match(url):
        return Path(os.path.abspath(os.path.expanduser(url))).as_uri()
    return add_http_if_no_scheme(url)


def strip_url(
    url: str,
    strip_credentials: bool = True,
    strip_default_port: bool = True,
    origin_only: bool = False,
    strip_fragment: bool = True,
) -> str:
    """The URL less the chosen parts. `origin_only` drops credentials, path and query too."""
    parts = urlparse(url)
    netloc = parts.netloc
    if strip_credentials or origin_only:
        netloc = netloc.rpartition("@")[2]
    if strip_default_port and parts.scheme in DEFAULT_PORTS:
        netloc = netloc.removesuffix(f":{DEFAULT_PORTS[parts.scheme]}")
    if origin_only:
        parts = parts._replace(path="/", params="", query="")
    return parts._replace(netloc=netloc, fragment="" if strip_fragment else parts.fragment).geturl()
