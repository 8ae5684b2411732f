"""Turn a request into bytes, such that no part of it can pose as another."""

from __future__ import annotations

import re
from collections.abc import Iterable
from urllib.parse import quote

from crawlkit.http.memo import memoize
from crawlkit.net.errors import InvalidRequestError

is_token = re.compile(rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+").fullmatch
_INVISIBLE = re.compile(r"[^!-~]+")
_BREAKS_TO_SPACES = bytes.maketrans(b"\r\n\0", b"   ")
_METHODS_WITH_BODY = ("POST", "PUT", "PATCH")

#: Fields that the client writes itself. A stale length would cut the body short or run into the
#: next request, and a proxy's credentials must not reach the site.
OWN_FIELDS = frozenset([b"Content-Length", b"Host", b"Proxy-Authorization", b"Transfer-Encoding"])


def write_request(
    method: str,
    target: str,
    host: bytes,
    fields: Iterable[tuple[bytes, list[bytes]]] = (),
    body: bytes = b"",
    proxy_authorization: bytes | None = None,
) -> bytes:
    """Return the whole request. The `OWN_FIELDS` among `fields` are left out."""
    if not (target.isascii() and target.isprintable()) or " " in target:
        target = _INVISIBLE.sub(lambda run: quote(run[0], errors="surrogatepass"), target)
    lines = [
        _method_prefix(method) + target.encode() + b" HTTP/1.1",
        b"Host: " + host.translate(_BREAKS_TO_SPACES),
    ]
    for name, values in fields:
        if prefix := _field_prefix(name):
            for value in values:
                lines.append(prefix + value.translate(_BREAKS_TO_SPACES))
    if proxy_authorization:
        lines.append(b"Proxy-Authorization: " + proxy_authorization.translate(_BREAKS_TO_SPACES))
    if body or method in _METHODS_WITH_BODY:
        lines.append(b"Content-Length: %d" % len(body))
    lines += (b"", body)
    return b"\r\n".join(lines)


@memoize
def _method_prefix(method: str) -> bytes:
    if not (method.isascii() and is_token(method.encode())):
        raise InvalidRequestError(f"{method!r} is not an HTTP method")
    return method.encode() + b" "


@memoize
def _field_prefix(name: bytes) -> bytes | None:
    name = name.strip()
    if not is_token(name):
        # Only up to the colon: a whole header line given as a name may hold a secret.
        shown = name[:1] + name[1:].partition(b":")[0]
        raise InvalidRequestError(
            f"The header name that starts {shown[:40]!r} has a character that HTTP does not allow"
        )
    return None if name.title() in OWN_FIELDS else name + b": "
