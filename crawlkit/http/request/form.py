"""A request that submits a form."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias
from urllib.parse import urlencode, urlsplit

from crawlkit.http.caseless import Pairs, pairs_of
from crawlkit.http.coerce import is_listlike, to_unicode
from crawlkit.http.request import Request
from crawlkit.http.urls import query_encoding

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.http.response.text import TextResponse

FormdataType: TypeAlias = Pairs | None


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
        # As in a browser, a character that the encoding lacks goes as a numeric reference.
        return value.encode(encoding, "xmlcharrefreplace")
    if type(value) in (int, float):
        return str(value).encode()
    raise TypeError(
        f"Form field {name!r} must be a str, bytes, a number or an Upload, "
        f"got {type(value).__name__}"
    )


def _fields(formdata: FormdataType, encoding: str) -> Iterator[tuple[Any, bytes | Upload]]:
    for name, values in _checked_pairs(formdata):
        several = is_listlike(values) and not isinstance(values, Upload)
        for value in values if several else [values]:
            yield name, value if isinstance(value, Upload) else _encode(value, name, encoding)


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
        if self.headers.get("Content-Type") == b"multipart/form-data" or any(
            isinstance(value, Upload) for _, value in fields
        ):
            self._submit_multipart(fields)
            return
        query = urlencode([(_encode(name, name, encoding), value) for name, value in fields])
        if self.method == "POST":
            self.headers.setdefault("Content-Type", "application/x-www-form-urlencoded")
            self._set_body(query.encode())
        else:
            self._set_url(urlsplit(self.url)._replace(query=query).geturl())

    def _submit_multipart(self, fields: list[tuple[Any, bytes | Upload]]) -> None:
        from crawlkit.http.request.multipart import encode_multipart

        if self.method in ("GET", "HEAD"):
            raise ValueError(f'A {self.method} request cannot upload. Pass method="POST"')
        named = [(to_unicode(name, self.encoding), value) for name, value in fields]
        self.headers["Content-Type"], body = encode_multipart(named)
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
        from crawlkit.http.request.htmlform import HtmlForm, find_form

        element = find_form(response, formname, formid, formxpath, formcss, formnumber)
        form = HtmlForm(response, element)
        encoding = kwargs.setdefault("encoding", form.encoding)
        given = _checked_pairs(formdata)
        replaced = {to_unicode(name, encoding, "replace") for name, _ in given}
        own = [*form.entries(), *([] if dont_click else form.click(clickdata))]
        entries = [entry for entry in own if entry[0] not in replaced]
        entries += [entry for entry in given if entry[1] is not None]

        url = kwargs.pop("url", None)
        method = (kwargs.pop("method", None) or form.method).upper()
        request = cls(
            url=form.action if url is None else response.urljoin(url),
            method=method if method in cls.valid_form_methods else "GET",
            formdata=entries,
            **kwargs,
        )
        request.led_from = response.leads_from
        return request
