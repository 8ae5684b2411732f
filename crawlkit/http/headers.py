"""HTTP headers: names in any case, several values to a name."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from crawlkit.http.caseless import CaseInsensitiveDict, CaselessDict, Pairs, pairs_of
from crawlkit.http.coerce import is_listlike, to_bytes
from crawlkit.http.memo import memoize

if TYPE_CHECKING:
    from typing_extensions import Self

HeadersLike: TypeAlias = Pairs

_LIST_MEMBER = re.compile(rb'(?:[^",]|"(?:[^"\\]|\\.)*"?)+')
_MEDIA_TYPE = re.compile(rb"\s*([\w!#$%&'*+.^`|~-]+/[\w!#$%&'*+.^`|~-]+)\s*(?:;|$)")
_CHARSET = re.compile(rb"(?:^|;)\s*(charset=[^;]+)", re.IGNORECASE)


@memoize
def _title_case(name: str | bytes) -> bytes:
    return to_bytes(name).title()


@memoize
def _own_spelling(name: str | bytes) -> bytes | None:
    written = to_bytes(name)
    return None if written == written.title() else written


def content_type(headers: Headers) -> bytes:
    """The Content-Type that counts where there are several (Fetch, "extract a MIME type")."""
    values = dict.get(headers, b"Content-Type")
    return _choose_type(b",".join(values)) if values else b""


@memoize
def _choose_type(values: bytes) -> bytes:
    if b"," not in values:
        return values
    chosen, essence, charset = b"", None, None
    for member in _LIST_MEMBER.findall(values):
        media_type, own = _MEDIA_TYPE.match(member), _CHARSET.search(member)
        if media_type is None:  # As in "text/html, charset=utf-8".
            charset = charset or own
        elif media_type[1] != b"*/*":
            if own or essence not in (None, media_type[1].lower()):
                charset = own
            chosen, essence = member.strip(), media_type[1].lower()
    return chosen + b"; " + charset[1] if charset and not _CHARSET.search(chosen) else chosen


class Headers(CaselessDict):
    """A dict of `b"Title-Case"` names to lists of byte values.

    Indexing and `get` give the last value of a name, and `getlist` gives all of them.
    A name is sent as it was written.
    """

    encoding = "utf-8"
    #: The written form of each name that was not written in Title-Case.
    spellings: dict[bytes, bytes] | None = None

    def __init__(self, seq: HeadersLike | None = None, encoding: str = "utf-8") -> None:
        if encoding != "utf-8":
            self.encoding = encoding
        if seq:
            self.update(seq)

    @classmethod
    def from_normalized(cls, mapping: Mapping[bytes, list[bytes]]) -> Self:
        """Adopt names and lists that already have the stored form, unchecked and uncopied."""
        headers = dict.__new__(cls)
        dict.update(headers, mapping)
        return headers

    def normkey(self, key: str | bytes) -> bytes:
        """The stored form of a name."""
        return _title_case(key)

    def normvalue(self, value: Any) -> list[bytes]:
        """The stored form of a value, a list of values or None."""
        if isinstance(value, bytes):
            return [value]
        if isinstance(value, str):
            return [value.encode(self.encoding)]
        if value is None:
            return []
        return [self._encode(each) for each in (value if is_listlike(value) else [value])]

    def _encode(self, value: object) -> bytes:
        if isinstance(value, bytes | str):
            return to_bytes(value, self.encoding)
        if isinstance(value, int):
            return str(value).encode()
        raise TypeError(
            f"Unsupported value type: {type(value)}. A header value is a str, bytes or an int"
        )

    def __getitem__(self, key: str | bytes) -> bytes | None:
        values: list[bytes] = dict.__getitem__(self, self.normkey(key))
        return values[-1] if values else None

    def __setitem__(self, key: str | bytes, value: Any) -> None:
        dict.__setitem__(self, self.normkey(key), self.normvalue(value))
        if _own_spelling(key):
            self.spell(key)

    def setdefault(self, key: str | bytes, def_val: Any = None) -> Any:
        if _own_spelling(key) and key not in self:
            self.spell(key)
        return dict.setdefault(self, self.normkey(key), self.normvalue(def_val))

    def __delitem__(self, key: str | bytes) -> None:
        self.pop(key)

    def pop(self, key: str | bytes, *default: Any) -> Any:
        name = self.normkey(key)
        if self.spellings:
            self.spellings.pop(name, None)
        return dict.pop(self, name, *default)

    def spell(self, name: str | bytes) -> None:
        """Have a header sent under this form of its name."""
        if self.spellings is None:
            self.spellings = {}
        self.spellings[self.normkey(name)] = to_bytes(name)

    def as_written(self) -> Iterable[tuple[bytes, list[bytes]]]:
        """The items, with each name as it was written."""
        if not (spellings := self.spellings):
            return dict.items(self)
        return [(spellings.get(name, name), values) for name, values in dict.items(self)]

    def get(self, key: str | bytes, def_val: Any = None) -> bytes | None:
        """The last value of a header, or `def_val` as bytes."""
        values: list[bytes] | None = dict.get(self, self.normkey(key))
        if values is None and def_val is not None:
            values = self.normvalue(def_val)
        return values[-1] if values else None

    def getlist(self, key: str | bytes, def_val: Any = None) -> list[bytes]:
        """Every value of a header, or `def_val` as a list of bytes."""
        values: list[bytes] | None = dict.get(self, self.normkey(key))
        return self.normvalue(def_val) if values is None else values

    def setlist(self, key: str | bytes, list_: Iterable[Any]) -> None:
        """Replace every value of a header."""
        self[key] = list_

    def setlistdefault(self, key: str | bytes, default_list: Iterable[Any] = ()) -> Any:
        """Give a header these values unless it is present, and return its values."""
        return self.setdefault(key, default_list)

    def appendlist(self, key: str | bytes, value: Any) -> None:
        """Add a value, or several, after those that a header has."""
        self[key] = self.getlist(key) + self.normvalue(value)

    def update(self, seq: HeadersLike) -> None:  # type: ignore[override]
        """Replace the headers that `seq` names. A name that it repeats gets all those values."""
        if type(seq) is Headers is type(self):
            dict.update(self, {name: values[:] for name, values in dict.items(seq)})
            if seq.spellings:
                self.spellings = (self.spellings or {}) | seq.spellings
            return
        gathered: dict[bytes, list[bytes]] = {}
        for name, value in seq.as_written() if isinstance(seq, Headers) else pairs_of(seq):
            gathered.setdefault(self.normkey(name), []).extend(self.normvalue(value))
            if _own_spelling(name):
                self.spell(name)
        dict.update(self, gathered)

    def items(self) -> Iterator[tuple[bytes, list[bytes]]]:  # type: ignore[override]
        return iter(dict.items(self))

    def values(self) -> list[bytes | None]:  # type: ignore[override]
        """The last value of each header."""
        return [values[-1] if values else None for values in dict.values(self)]

    def __copy__(self) -> Self:
        return type(self)(self, self.encoding)

    def to_string(self) -> bytes:
        """The headers as lines of an HTTP message."""
        return b"\r\n".join(
            name + b": " + value for name, values in self.items() for value in values
        )

    def to_tuple_list(self) -> list[tuple[str, str]]:
        """A (name, value) pair of strings for each value."""
        return [
            (self._decode(name), self._decode(value))
            for name, values in self.items()
            for value in values
        ]

    def to_unicode_dict(self) -> CaseInsensitiveDict:
        """The headers as strings, with the values of each joined by commas."""
        return CaseInsensitiveDict(
            {self._decode(name): self._decode(b",".join(values)) for name, values in self.items()}
        )

    def _decode(self, data: bytes) -> str:
        return data.decode(self.encoding, "replace")
