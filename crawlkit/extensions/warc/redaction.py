"""Keep credentials out of an archive, and still tell one request from another in a replay.

A token gives way to a digest, since it may be all that two pages differ by. A password gives way
to nothing, since its digest could be guessed. Redacting twice changes no more than doing it once.
"""

from __future__ import annotations

import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from typing import TYPE_CHECKING
from urllib.parse import unquote

from crawlkit.extensions.masking import is_secret
from crawlkit.http.urls import canonical_url
from crawlkit.utils.request import jar_suffix

if TYPE_CHECKING:
    from crawlkit.http import Headers, Request

REDACTED = "redacted"

_ALREADY = re.compile(rf"{REDACTED}(?:-[0-9a-f]{{16}})?")
_PASSWORD = re.compile(r"passw|passphrase|pwd|(?<![a-z])(?:pass|pw|otp)(?![a-z])", re.I)
_USERINFO = re.compile(r"(?<=://)[^\s/?#]*@")
#: Also within a parameter that is itself a URL, as after a redirect to a login page.
_PARAMETERS = (
    re.compile(r"(?<=[?&;#])([^\s=&;#?/]{1,99})(=)([^\s&;#?<>\"]+)"),
    re.compile(r"(?:(?<=%3F)|(?<=%26))([\w.-]{1,99})(%3D)((?:(?!%26)[^\s&;#<>\"])+)", re.I),
)
#: The name of a field in a form, in JSON, in a multipart body or in XML.
_FIELD = re.compile(
    rb'(?:^|&)([^&=\s"<{]{1,99})=|"([^"\s]{1,99})"(?:\s{0,9}:|\r\n)|<([\w:-]{1,99})'
)


def redact_url(text: str) -> str:
    """A URL, or a header's value that may hold some."""
    text = _USERINFO.sub("", text)
    for pattern in _PARAMETERS:
        text = pattern.sub(lambda found: found[1] + found[2] + _value(found[1], found[3]), text)
    return text


def _value(name: str, value: str) -> str:
    name = unquote(name)
    if _PASSWORD.search(name):
        return REDACTED
    if not is_secret(name) or _ALREADY.fullmatch(value):
        return value
    return _stand_in(unquote(unquote(value)).encode(errors="replace"))


def _stand_in(secret: bytes) -> str:
    return f"{REDACTED}-{sha256(secret).hexdigest()[:16]}"


def redact_body(body: bytes) -> bytes:
    """A request's body goes whole if any of its fields is a secret."""
    found = {b"".join(field.groups(b"")) for field in _FIELD.finditer(body)}
    names = [unquote(name.decode("latin-1")) for name in found]
    if any(map(_PASSWORD.search, names)):
        return REDACTED.encode()
    return _stand_in(_without_boundary(body)).encode() if any(map(is_secret, names)) else body


def _without_boundary(body: bytes) -> bytes:
    """That of a multipart body is chosen anew each time."""
    return body.replace(body.partition(b"\r\n")[0], b"") if body.startswith(b"--") else body


def _is_credential(name: bytes, words: list[str]) -> bool:
    text = name.decode("latin-1")
    return is_secret(text) or any(word.lower() in text.lower() for word in words)


def sent_fields(headers: Headers, words: list[str]) -> Iterator[tuple[bytes, list[bytes]]]:
    """`words` is REDIRECT_CREDENTIAL_HEADERS."""
    for name, values in headers.as_written():
        if not _is_credential(name, words):
            yield name, [redact_url(each.decode("latin-1")).encode("latin-1") for each in values]


def received_fields(headers: Headers) -> Iterator[tuple[str, str]]:
    for raw, values in headers.items():
        name = raw.decode("latin-1")
        if name.startswith("Set-Cookie"):
            continue
        for value in (each.decode("latin-1") for each in values):
            is_plain = name.startswith("Access-Control-")
            yield name, value if is_plain else redact_url(_value(name, value))


def account(request: Request, words: list[str]) -> str:
    """A digest of whom `request` is made for, or "" for nobody. No password goes into it."""
    parts = [jar_suffix(request)]
    for name, values in sorted(request.headers.items()):
        if _is_credential(name, words) and name not in (b"Cookie", b"Proxy-Authorization"):
            parts += [_user(value) for value in values if not _PASSWORD.search(repr(name))]
    return sha256(ascii(parts).encode()).hexdigest()[:16] if any(parts) else ""


def _user(value: bytes) -> str:
    if value[:6].lower() == b"basic ":
        with suppress(ValueError):
            value = b64decode(value[6:]).partition(b":")[0]
    return value.decode("latin-1")


def page_key(url: str) -> str:
    """What a URL is looked up by, whether or not it has been redacted."""
    return canonical_url(redact_url(url))


def request_key(method: str, body: bytes) -> str:
    return (
        f"{method} {sha256(_without_boundary(redact_body(body))).hexdigest()}" if body else method
    )
