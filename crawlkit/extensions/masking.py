"""Make what a crawl handled safe to show: no secrets, and no control characters."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

MASK = "***"
#: A shorter secret is masked where its name stands beside it, and not wherever it occurs.
MIN_RECOGNISED = 6
MAX_REMEMBERED = 200

# Applied to a name in snake_case. Short words must stand alone: "author" and "keywords" are data.
_SECRET_NAME = re.compile(
    r"passw|passphrase|secret|token|credential|authori[sz]ation|cookie(?!jar)|[cx]srf|jwt"
    r"|signature|(?:api|access|private|auth)key|sess(?:ion)?id"
    r"|(?:^|_)(?:o?auth|pass|pwd|session|sid|sig|otp|bearer)(?:_|$)|(?:^|_)keys?$"
)
_CLASS_NAME = re.compile(r"(?:Error|Exception|Warning|Middleware|Pipeline)$")
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+")
# A proxy's key is often the user name, so all of the userinfo goes.
_USERINFO = re.compile(
    r"(?<=://)[^\s/?#'\"]+(?=@)|(?<![^\s'\"=])[\w.%-]+:[^\s/'\"]{0,200}(?=@[\w.-]+:\d)"
)
_NAME_BEFORE_VALUE = re.compile(r"(?<![\w-])([\w-]{1,80})(?:['\"]?\]?|%5D)(?:(=|%3D)| ?[:=] ?)")
_VALUE = re.compile(
    r"""\[?b?(?:"((?:\\.|[^"\\])*)"?|'((?:\\.|[^'\\])*)'?)"""
    r"""|((?:(?:Basic|Bearer|Digest|Token) )?[^\s&#;'"<>)]+(?:; ?[\w.-]+=[^\s;'"<>)]*)*)"""
)


def is_secret(name: str) -> bool:
    """Whether a header, parameter, field or setting of this name is likely to hold a secret."""
    words = _WORD_BREAK.sub("_", name).lower().strip("_")
    return _SECRET_NAME.search(words) is not None and not _CLASS_NAME.search(name)


def printable(text: str) -> str:
    """`text` with line breaks, escapes and other characters that act on a terminal spelt out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class Secrets:
    """Masks secrets by their names, and remembers them to know them where they have none."""

    def __init__(self, *sources: Mapping[Any, Any]) -> None:
        """`sources`, such as the settings, hold secrets that are never forgotten."""
        self._recent: dict[str, None] = {}
        for source in sources:
            for name, value in source.items():
                if isinstance(value, str):
                    self.hide(value, str(name))
        self._lasting, self._recent = self._recent, {}

    def hide(self, value: Any, name: str = "") -> Any:
        """A copy of a value made of JSON's types, with whatever is named as a secret masked."""
        if value is None or isinstance(value, bool):
            return value
        if is_secret(name):
            return self._hide_all(value, name.lower())
        if isinstance(value, dict):
            return {key: self.hide(inner, str(key)) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.hide(inner) for inner in value]
        return self._hide_in(value) if isinstance(value, str) else value

    def scrub(self, text: str) -> str:
        """`text` without any secret that `hide` has met."""
        found = [secret for secret in (*self._lasting, *self._recent) if secret in text]
        for secret in sorted(found, key=len, reverse=True):
            text = text.replace(secret, MASK)
        return text

    def mask(self, text: str) -> str:
        """`hide` and `scrub` in one, for a text that is shown at once."""
        return self.scrub(self._hide_in(text))

    def _hide_all(self, value: Any, name: str) -> Any:
        if isinstance(value, dict):
            return {key: self._hide_all(inner, "") for key, inner in value.items()}
        if isinstance(value, list):
            return [self._hide_all(inner, name) for inner in value]
        text = str(value)
        if name not in ("cookie", "set-cookie"):
            self._remember(text)
            self._remember(text.rpartition(" ")[2])  # What follows "Bearer".
            return MASK
        # Which cookies went is often the very question, so their names stay.
        pairs = [pair.strip().partition("=") for pair in text.split(";")]
        shown = []
        for cookie, equals, content in pairs if name == "cookie" else pairs[:1]:
            self._remember(content or cookie)
            shown.append(f"{cookie}={MASK}" if equals and content.strip("=") else MASK)
        return "; ".join(shown)

    def _hide_in(self, text: str) -> str:
        return "".join(self._pieces(_USERINFO.sub(self._hide_userinfo, text)))

    def _hide_userinfo(self, userinfo: re.Match[str]) -> str:
        user, _, password = userinfo[0].partition(":")
        self._remember(password or user)
        return MASK

    def _pieces(self, text: str) -> Iterator[str]:
        """The parts of `text`, with a mask for the value in each `token=…` or `'token': …`."""
        done = position = 0
        while named := _NAME_BEFORE_VALUE.search(text, position):
            position = named.end()
            if is_secret(named[1]) and (value := _VALUE.match(text, position)):
                start, end = value.span(value.lastindex or 0)
                if named[2]:  # After a colon, it may be no more than the next word of a sentence.
                    self._remember(text[start:end])
                yield text[done:start] + MASK
                done, position = end, value.end()
        yield text[done:]

    def _remember(self, secret: str) -> None:
        if len(secret) < MIN_RECOGNISED:
            return
        for spelling in (secret, unquote(secret), quote(secret, safe="", errors="replace")):
            self._recent.pop(spelling, None)
            self._recent[spelling] = None
        while len(self._recent) > MAX_REMEMBERED:
            del self._recent[next(iter(self._recent))]
