"""A request that submits a form."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from hashlib import sha256
from io import BytesIO
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias
from urllib.parse import urlencode, urlsplit

from crawlkit.http.coerce import is_listlike
from crawlkit.http.request import Request
from crawlkit.http.urls import query_encoding

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.http.response.text import TextResponse

FormdataType: TypeAlias = Mapping[Any, Any] | Iterable[tuple[Any, Any]] | None

MULTIPART = "multipart/form-data"


class Upload(NamedTuple):
    """A file to send as the value of a form field."""

    filename: str
    content: bytes
    content_type: str = "application/octet-stream"


def _pairs(formdata: FormdataType) -> list[tuple[Any, Any]]:
    try:
        entries = formdata.items() if isinstance(formdata, Mapping) else formdata or ()
        return [(name, value) for name, value in entries]
    except (TypeError, ValueError):
        raise ValueError("formdata should be a dict or iterable of tuples") from None


def _field_bytes(value: object, name: object, encoding: str) -> bytes:
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        # As in a browser, a character that the encoding lacks goes as a numeric reference.
        return value.encode(encoding, "xmlcharrefreplace")
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value).encode()
    raise TypeError(
        f"Form field {name!r} must be a str, bytes, a number or an Upload, "
        f"got {type(value).__name__}"
    )


def _encode_fields(formdata: FormdataType, encoding: str) -> list[tuple[bytes, bytes | Upload]]:
    return [
        (
            _field_bytes(name, name, encoding),
            value if isinstance(value, Upload) else _field_bytes(value, name, encoding),
        )
        for name, values in _pairs(formdata)
        for value in (
            values if is_listlike(values) and not isinstance(values, Upload) else [values]
        )
    ]


class FormRequest(Request):
    """Sends `formdata` in the body of a POST, or in the query with any other `method`."""

    valid_form_methods = ["GET", "POST"]

    def __init__(self, *args: Any, formdata: FormdataType = None, **kwargs: Any) -> None:
        if formdata and len(args) < 3 and kwargs.get("method") is None:
            kwargs["method"] = "POST"
        super().__init__(*args, **kwargs)
        if not formdata:
            return
        fields = _encode_fields(formdata, query_encoding(self.encoding))
        if self.method == "POST":
            self.headers.setdefault("Content-Type", "application/x-www-form-urlencoded")
            self._set_body(urlencode(fields))
        else:
            self._set_url(urlsplit(self.url)._replace(query=urlencode(fields)).geturl())
