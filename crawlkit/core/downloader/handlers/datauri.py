"""`data:` URLs."""

from __future__ import annotations

from typing import Any

from twisted.internet.defer import Deferred, execute
from w3lib.encoding import resolve_encoding

from crawlkit.core.downloader.handlers.base import BaseDownloadHandler
from crawlkit.http import Request, Response, TextResponse
from crawlkit.responsetypes import responsetypes


class DataURIDownloadHandler(BaseDownloadHandler):
    """Answer with the content that the URL itself holds."""

    def download_request(self, request: Request, spider: Any = None) -> Deferred[Response]:
        return execute(_decode, request.url)


def _decode(url: str) -> Response:
    from w3lib.url import parse_data_uri

    uri = parse_data_uri(url)
    cls = responsetypes.from_mimetype(uri.media_type)
    if issubclass(cls, TextResponse):
        charset = uri.media_type_parameters.get("charset", "")
        return cls(url, body=uri.data, encoding=charset if resolve_encoding(charset) else None)
    return cls(url, body=uri.data)
