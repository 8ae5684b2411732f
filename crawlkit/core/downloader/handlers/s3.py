"""`s3:` URLs, which are signed and sent by the handler of `https:`."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import quote, unquote, unquote_to_bytes, urlsplit

from twisted.internet.defer import Deferred, maybeDeferred, succeed

from crawlkit.core.downloader.handlers import DownloadHandlers
from crawlkit.core.downloader.handlers.base import BaseDownloadHandler
from crawlkit.exceptions import UnsafeRequestError
from crawlkit.http import Request, Response
from crawlkit.http.urls import mask_url
from crawlkit.net.errors import InvalidRequestError
from crawlkit.settings import BaseSettings
from crawlkit.utils.boto import is_off, sign

_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
#: A bucket's name that can stand in a host name under Amazon's certificate.
_LABEL = re.compile(r"[a-z0-9-]+")

Keys = tuple[str, str, str | None]


class S3DownloadHandler(BaseDownloadHandler):
    """Download `s3://bucket/key`. With no keys in the settings, the request goes unsigned."""

    lazy = True

    def __init__(self, crawler: Any = None) -> None:
        super().__init__(None if isinstance(crawler, BaseSettings) else crawler)
        self._regions: dict[str, str] = {}
        self._own_handlers: DownloadHandlers | None = None

    def download_request(self, request: Request, spider: Any = None) -> Any:
        """A Deferred of the response. An override may be a coroutine function."""
        self.crawler = self.crawler or spider.crawler
        return Deferred.fromCoroutine(self._download(request, spider))

    def close(self) -> Deferred[Any]:
        return self._own_handlers.close() if self._own_handlers else succeed(None)

    async def _download(self, request: Request, spider: Any) -> Response:
        bucket = request.url_parts.netloc
        if not _BUCKET.fullmatch(bucket):
            raise InvalidRequestError(f"{mask_url(request.url)} is not of the form s3://bucket/key")
        keys = self._keys(request)
        region = self._regions.get(bucket) or self.crawler.settings["AWS_REGION_NAME"]
        response = await self._send(request, spider, keys, region)
        # Asked in the wrong region, S3 names the right one.
        named = (response.headers.get(b"X-Amz-Bucket-Region") or b"").decode("latin-1")
        if response.status in (301, 307, 400) and named != region and _LABEL.fullmatch(named):
            self._regions[bucket] = named
            response = await self._send(request, spider, keys, named)
        return response

    def _keys(self, request: Request) -> Keys | None:
        settings, url = self.crawler.settings, urlsplit(request.url)
        if url.username and url.password:
            return unquote(url.username), unquote(url.password), None
        key, secret = settings["AWS_ACCESS_KEY_ID"], settings["AWS_SECRET_ACCESS_KEY"]
        if not ((key and secret) or settings["AWS_ENDPOINT_URL"]):
            return None
        if not (
            request.led_from is None
            or request.url_parts.host in self.crawler.reach.named_hosts
            or settings.getbool("DOWNLOAD_ALLOW_REMOTE_TO_FILE")
        ):
            raise UnsafeRequestError(
                f"A remote page led to {mask_url(request.url)}, which would be fetched with your "
                "AWS settings. To allow that, name the bucket in allowed_domains or set "
                "DOWNLOAD_ALLOW_REMOTE_TO_FILE."
            )
        return (key, secret, settings["AWS_SESSION_TOKEN"]) if key and secret else None

    async def _send(
        self, request: Request, spider: Any, keys: Keys | None, region: str | None
    ) -> Response:
        """The signature goes on a copy, so that no job, cache or redirect ever holds it."""
        settings = self.crawler.settings
        root = self._root(request, region)
        path, mark, query = request.url_parts.target.partition("?")
        url = root + _encode(path, "/") + mark + _encode_query(query)
        if {".", ".."} & set(unquote(path).split("/")):  # It could climb into another bucket.
            raise InvalidRequestError(f"The key in {mask_url(request.url)} has a . or .. segment")
        sent = request.replace(url=url)
        sent.meta.pop("download_to", None)  # Its file is being seen to already.
        sent.led_from = None if settings["AWS_ENDPOINT_URL"] else request.led_from
        if is_off(settings["AWS_VERIFY"]):
            sent.meta.setdefault("download_verify_certificates", False)
        if keys:
            sign(sent, keys, region or "us-east-1")
        try:
            response: Response = await maybeDeferred(
                self._handlers().download_request, sent, spider
            )
        finally:
            if "download_latency" in sent.meta:
                request.meta["download_latency"] = sent.meta["download_latency"]
        return response

    def _root(self, request: Request, region: str | None) -> str:
        """The URL of the request's bucket."""
        settings, bucket = self.crawler.settings, request.url_parts.netloc
        if endpoint := settings["AWS_ENDPOINT_URL"]:
            return f"{endpoint.rstrip('/')}/{bucket}"
        is_secure = request.meta.get("is_secure", not is_off(settings["AWS_USE_SSL"]))
        scheme = "https" if is_secure else "http"
        host = f"s3.{region}.amazonaws.com" if region else "s3.amazonaws.com"
        if region and region.startswith("cn-"):
            host += ".cn"
        if _LABEL.fullmatch(bucket):
            return f"{scheme}://{bucket}.{host}"
        return f"{scheme}://{host}/{bucket}"

    def _handlers(self) -> Any:
        """The crawl's own, unless there is no engine or its DOWNLOADER has none."""
        shared = getattr(getattr(self.crawler.engine, "downloader", None), "handlers", None)
        if shared is None and self._own_handlers is None:
            self._own_handlers = DownloadHandlers(self.crawler)
        return shared or self._own_handlers


def _encode(text: str, safe: str = "") -> str:
    """In the one spelling over which S3 computes the signature."""
    return quote(unquote_to_bytes(text), safe)


def _encode_query(query: str) -> str:
    pairs = (pair.replace("+", " ").split("=", 1) for pair in query.split("&"))
    return "&".join("=".join(map(_encode, pair)) for pair in pairs)
