"""A request that submits a form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias
from urllib.parse import urlencode, urlsplit

from crawlkit.http.caseless import Pairs, pairs_of
from crawlkit.http.coerce import is_listlike, to_unicode
from crawlkit.http.encoding import encode_text, query_encoding
from crawlkit.http.headers import Headers
from crawlkit.http.request import Request

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.http.request.htmlform import Entry
    from crawlkit.http.response.text import TextResponse

FormdataType: TypeAlias = Pairs | None

_MULTIPART = b"multipart/form-data"


class Upload(NamedTuple):
    """A file to send as the value of a form field. Its type defaults to what its name implies."""

    filename: str
    content: bytes | str
    content_type: str | None = None


def _checked_pairs(formdata: FormdataType) -> list[tuple[Any, Any]]:
    try:
        return [(name, value) for name, value in pairs_of(formdata or ())]
    except (TypeError, ValueError):
        raise ValueError("formdata should be a dict or iterable of tuples") from None


def _encode(value: object, name: object, encoding: str) -> bytes:
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return encode_text(value, encoding)
    if type(value) in (int, float):
        return str(value).encode()
    raise TypeError(
        f"Form field {name!r} must be a str, bytes, a number or an Upload, "
        f"got {type(value).__name__}"
    )


def _fields(formdata: FormdataType, encoding: str) -> Iterator[tuple[bytes, bytes | Upload]]:
    for name, values in _checked_pairs(formdata):
        several = is_listlike(values) and not isinstance(values, Upload)
        key = _encode(name, name, encoding)
        for value in values if several else [values]:
            yield key, value if isinstance(value, Upload) else _encode(value, name, encoding)


def _has_upload(fields: Iterable[tuple[bytes, bytes | Upload]]) -> bool:
    return any(isinstance(value, Upload) for _, value in fields)


def _merge(
    own: list[Entry], given: list[tuple[Any, Any]], encoding: str, multipart: bool
) -> list[tuple[Any, Any]]:
    """The form's own entries, with those `given` instead of any of the same name.

    They go last, as in Scrapy, but keep their place among parts, which servers read in order.
    """
    names = [to_unicode(name, encoding, "replace") for name, _ in given]
    replaced = set(names)
    no_file = Upload("", b"") if multipart else ""
    places: dict[str, int] = {}
    entries: list[tuple[int, Any, Any]] = []
    for place, (name, value) in enumerate(own):
        if name not in replaced:
            entries.append((place, name, no_file if value is None else value))
        elif multipart:
            places.setdefault(name, place)
    for name, entry in zip(names, given, strict=True):
        if entry[1] is not None:
            entries.append((places.get(name, len(own)), *entry))
    return [(name, value) for _, name, value in sorted(entries, key=lambda entry: entry[0])]


class FormRequest(Request):
    """Sends `formdata` in the body of a POST, or in the query with any other `method`.

    The body is multipart if a value is an `Upload`, or if Content-Type is `multipart/form-data`.
    """

    valid_form_methods = ["GET", "POST"]

    def __init__(self, *args: Any, formdata: FormdataType = None, **kwargs: Any) -> None:
        method_is_positional = len(args) > 2
        if formdata and not method_is_positional and kwargs.get("method") is None:
            kwargs["method"] = "POST"
        super().__init__(*args, **kwargs)
        if formdata:
            self._submit(formdata)

    def _submit(self, formdata: FormdataType) -> None:
        encoding = query_encoding(self.encoding)
        fields = list(_fields(formdata, encoding))
        if self.headers.get("Content-Type") == _MULTIPART or _has_upload(fields):
            self._submit_multipart(fields, encoding)
            return
        query = urlencode(fields)
        if self.method == "POST":
            self.headers.setdefault("Content-Type", "application/x-www-form-urlencoded")
            self._set_body(query.encode())
        else:
            self._set_url(urlsplit(self.url)._replace(query=query).geturl())

    def _submit_multipart(self, fields: list[tuple[bytes, bytes | Upload]], encoding: str) -> None:
        from crawlkit.http.request.multipart import encode_multipart

        if self.method in ("GET", "HEAD"):
            raise ValueError(f'A {self.method} request cannot upload. Pass method="POST"')
        self.headers["Content-Type"], body = encode_multipart(fields, encoding)
        self._set_body(body)

    @classmethod
    def from_response(
        cls,
        response: TextResponse,
        formname: str | None = None,
        formid: str | None = None,
        formnumber: int = 0,
        formdata: FormdataType = None,
        clickdata: Mapping[str, Any] | None = None,
        dont_click: bool = False,
        formxpath: str | None = None,
        formcss: str | None = None,
        **kwargs: Any,
    ) -> Self:
        """Submit a form of the page, with its own values but for those in `formdata`.

        A value of None leaves that field out. The first submit button is pressed, or the one
        whose attributes `clickdata` gives, or none with `dont_click`.
        """
        from crawlkit.http.request.htmlform import PageForms, Submission

        forms = PageForms(response)
        element = forms.find(formname, formid, formxpath, formcss, formnumber)
        form = Submission(response, element, forms.controls(element), clickdata, not dont_click)
        encoding = query_encoding(kwargs.setdefault("encoding", form.encoding))
        url = kwargs.pop("url", None)
        method = (kwargs.pop("method", None) or form.method).upper()
        method = method if method in cls.valid_form_methods else "GET"

        given = _checked_pairs(formdata)
        chosen = Headers(kwargs.get("headers")).get("Content-Type")
        enctype = chosen or (method != "GET" and form.enctype.encode())
        multipart = enctype == _MULTIPART or _has_upload(
            _fields([entry for entry in given if entry[1] is not None], encoding)
        )
        entries = _merge(list(form.entries(encoding)), given, encoding, multipart)
        request = cls(
            url=form.action if url is None else response.urljoin(url),
            method=method,
            formdata=None if multipart else entries,
            **kwargs,
        )
        if multipart:
            request._submit_multipart(list(_fields(entries, encoding)), encoding)
        elif not chosen and enctype == b"text/plain":
            request.headers["Content-Type"] = enctype
            request._set_body(b"".join(b"%s=%s\r\n" % pair for pair in _fields(entries, encoding)))
        request.led_from = response.leads_from
        return request
