"""Requests, responses and their headers."""

from crawlkit.http.headers import Headers
from crawlkit.http.request import Request
from crawlkit.http.request.form import FormRequest, Upload
from crawlkit.http.request.json_request import JsonRequest
from crawlkit.http.request.rpc import XmlRpcRequest
from crawlkit.http.response import Response
from crawlkit.http.response.html import HtmlResponse
from crawlkit.http.response.json import JsonResponse
from crawlkit.http.response.text import TextResponse
from crawlkit.http.response.xml import XmlResponse

__all__ = [
    "FormRequest",
    "Headers",
    "HtmlResponse",
    "JsonRequest",
    "JsonResponse",
    "Request",
    "Response",
    "TextResponse",
    "Upload",
    "XmlResponse",
    "XmlRpcRequest",
]
