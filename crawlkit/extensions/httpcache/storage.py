"""Keep cached responses on disk, laid out as Scrapy does so that either can read them."""

from __future__ import annotations

import gzip
import hashlib
import io
import logging
import os
import pickle
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from w3lib.http import headers_raw_to_dict

from crawlkit.exceptions import SetupError
from crawlkit.http import Headers, Request, Response, TextResponse
from crawlkit.http.meta import account_of
from crawlkit.http.urls import canonical_url, mask_url
from crawlkit.responsetypes import responsetypes
from crawlkit.utils.misc import class_path, own_path
from crawlkit.utils.project import data_path
from crawlkit.utils.request import scrapy_twin

if TYPE_CHECKING:
    from crawlkit.basespider import Spider
    from crawlkit.settings import BaseSettings

logger = logging.getLogger(__name__)

#: Entries that Scrapy wrote carry no number, and have the layout of format 1.
FORMAT = 1

_LEFT_OUT = ("url", "status", "headers", "body", "encoding", "request", "certificate")
_HARMLESS_GLOBALS = {
    ("ipaddress", "IPv4Address"),
    ("ipaddress", "IPv6Address"),
    ("_codecs", "encode"),  # How pickle protocol 2, in old caches, spells bytes.
}


class UnreadableEntry(Exception):
    """A cache entry is damaged, holds more than plain data, or has a newer format."""


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("__builtin__", "bytes"):
            return lambda: b""
        if (module, name) not in _HARMLESS_GLOBALS:
            raise UnreadableEntry(f"it refers to {module}.{name}, and only plain data is read")
        return super().find_class(module, name)


def pack(record: dict[str, Any]) -> bytes:
    return pickle.dumps(record, protocol=4)


def unpack(data: bytes) -> dict[str, Any]:
    """Read a pickled dict without running any code that it names."""
    return dict(_PlainUnpickler(io.BytesIO(data), encoding="latin-1").load())


def check_format(number: int) -> None:
    if number > FORMAT:
        raise UnreadableEntry(f"it has format {number}, from a newer crawlkit")


def details_of(response: Response) -> dict[str, Any]:
    """What it takes to rebuild `response`, beside its URL, status, headers and body."""
    values = {
        name: getattr(response, name) for name in response.attributes if name not in _LEFT_OUT
    }
    details = {name: value for name, value in values.items() if _is_plain(value)}
    if isinstance(response, TextResponse):
        details["encoding"] = response._encoding  # Not a guess: the body may still be compressed.
    details["flags"] = [flag for flag in response.flags if flag != "cached"]
    if type(response) is not Response:  # For a plain one, its headers and body decide.
        details["_class"] = class_path(type(response))
    return details


def rebuild(record: dict[str, Any]) -> Response:
    """The response that a record of URL, status, headers, body and details describes."""
    record = {**record, "headers": Headers(record["headers"])}
    # Only a class that is already loaded: a path from disk must not cause an import.
    wanted = own_path(record.get("_class", ""))
    cls = next((known for known in _family(Response) if class_path(known) == wanted), None)
    cls = cls or responsetypes.from_args(record["headers"], record["url"], body=record["body"])
    return cls(**{name: record[name] for name in cls.attributes if name in record})


def _family(cls: type[Response]) -> Iterator[type[Response]]:
    yield cls
    for child in cls.__subclasses__():
        yield from _family(child)


def _is_plain(value: Any) -> bool:
    try:
        unpack(pack({"value": value}))
    except (UnreadableEntry, pickle.PickleError, TypeError, AttributeError):
        return False
    return True


def _make_private_folder(folder: Path) -> None:
    """`mkdir` gives its mode to the last folder only."""
    if not folder.parent.exists():
        _make_private_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)


_CREDENTIAL_HEADERS = (b"Authorization", b"Proxy-Authorization", b"Cookie")


class _Storage:
    def __init__(self, settings: BaseSettings) -> None:
        self.cachedir = data_path(settings["HTTPCACHE_DIR"])
        self.expiration_secs = settings.getint("HTTPCACHE_EXPIRATION_SECS")

    def open_spider(self, spider: Spider) -> None:
        self._fingerprinter = spider.crawler.request_fingerprinter
        try:
            _make_private_folder(Path(self.cachedir))
        except OSError as error:
            raise SetupError(f"HTTPCACHE_DIR: cannot use {self.cachedir}: {error}") from error
        logger.debug("The HTTP cache is in %s", self.cachedir, extra={"spider": spider})

    def retrieve_response(self, spider: Spider, request: Request) -> Response | None:
        """The stored response, or None if there is none that is in date and can be read."""
        try:
            record = self._read_data(spider, request) or self._read_twin(spider, request)
            if record is None:
                return None
            response = rebuild(record)
        except Exception as error:  # Damaged bytes can make a decoder raise almost anything.
            logger.warning(
                "Ignoring the cache entry for %s in %s: %s",
                *(request, self.cachedir, error),
                extra={"spider": spider},
            )
            spider.crawler.stats.inc_value("httpcache/retrieve_error")
            return None
        if "timestamp" in record:
            request.meta["cache_timestamp"] = record["timestamp"]
        return response

    def _read_data(self, spider: Spider, request: Request) -> dict[str, Any] | None:
        raise NotImplementedError

    def _read_twin(self, spider: Spider, request: Request) -> dict[str, Any] | None:
        twin = scrapy_twin(request)
        record = self._read_data(spider, twin) if twin else None
        same = record and canonical_url(record["url"]) == canonical_url(request.url)
        return record if same else None

    def _key(self, spider: Spider, request: Request) -> str:
        fingerprint: bytes = spider.crawler.request_fingerprinter.fingerprint(request)
        if account := account_of(request):
            fingerprint = hashlib.sha256(fingerprint + account.encode()).digest()[:20]
        return fingerprint.hex()

    def _has_expired(self, stored_at: float) -> bool:
        return self.expiration_secs > 0 and stored_at + self.expiration_secs < time.time()


class FilesystemCacheStorage(_Storage):
    """A folder of small files for each response. It counts once `pickled_meta` is in it."""

    def __init__(self, settings: BaseSettings) -> None:
        super().__init__(settings)
        self.use_gzip = settings.getbool("HTTPCACHE_GZIP")
        self._open: Callable[..., Any] = gzip.open if self.use_gzip else open

    def close_spider(self, spider: Spider) -> None:
        """Nothing stays open between calls."""

    def store_response(self, spider: Spider, request: Request, response: Response) -> None:
        meta = {
            "format": FORMAT,
            "url": mask_url(request.url),
            "method": request.method,
            "status": response.status,
            "response_url": response.url,
            "timestamp": time.time(),
        }
        sent = {n: v for n, v in request.headers.items() if n not in _CREDENTIAL_HEADERS}
        self._write_entry(
            Path(self._get_request_path(spider, request)),
            request_headers=Headers.from_normalized(sent).to_string(),
            request_body=request.body,
            response_headers=response.headers.to_string(),
            response_body=response.body,
            response_data=pack(details_of(response)),
            meta=repr(meta).encode(),
            pickled_meta=pack(meta),
        )

    def _get_request_path(self, spider: Spider, request: Request) -> str:
        key = self._key(spider, request)
        return os.path.join(self.cachedir, spider.name, key[:2], key)

    def _read_meta(self, spider: Spider, request: Request) -> dict[str, Any] | None:
        path = Path(self._get_request_path(spider, request), "pickled_meta")
        if not path.exists() or self._has_expired(path.stat().st_mtime):
            return None
        meta = unpack(self._read(path))
        check_format(meta.get("format", 1))
        return meta

    def _read_data(self, spider: Spider, request: Request) -> dict[str, Any] | None:
        meta = self._read_meta(spider, request)
        if meta is None:
            return None
        folder = Path(self._get_request_path(spider, request))
        details = folder / "response_data"
        return {
            **meta,
            **(unpack(self._read(details)) if details.exists() else {}),
            "url": meta["response_url"],
            "headers": headers_raw_to_dict(self._read(folder / "response_headers")),
            "body": self._read(folder / "response_body"),
        }

    def _read(self, path: Path) -> Any:
        with self._open(path, "rb") as file:
            return file.read()

    def _write_entry(self, folder: Path, **files: Any) -> None:
        """A crash leaves the old entry, no entry or the new one, and never a mixture.

        The folder itself is not swapped, since a subclass may nest entries or add files to it.
        """
        _make_private_folder(folder)
        with TemporaryDirectory(dir=folder, prefix=".writing-") as draft:
            for name, content in files.items():
                with self._open(Path(draft, name), "wb") as file:
                    file.write(content)
                Path(draft, name).chmod(0o600)  # Until it is moved, the draft folder hides it.
            (folder / "pickled_meta").unlink(missing_ok=True)
            for name in sorted(files, key=lambda name: name == "pickled_meta"):
                os.replace(Path(draft, name), folder / name)


class DbmCacheStorage(_Storage):
    """One database for each spider, through the module that HTTPCACHE_DBM_MODULE names."""

    def __init__(self, settings: BaseSettings) -> None:
        super().__init__(settings)
        try:
            self.dbmodule = import_module(settings["HTTPCACHE_DBM_MODULE"])
        except ImportError as error:
            raise SetupError(f"HTTPCACHE_DBM_MODULE: {error}") from error
        self.db: Any = None

    def open_spider(self, spider: Spider) -> None:
        super().open_spider(spider)
        path = os.path.join(self.cachedir, f"{spider.name}.db")
        try:
            self.db = self.dbmodule.open(path, "c", 0o600)
        except Exception as error:  # Each DBM module has error classes of its own.
            raise SetupError(f"HTTPCACHE_DIR: cannot open {path}: {error}") from error

    def close_spider(self, spider: Spider) -> None:
        if self.db is not None:
            self.db.close()

    def store_response(self, spider: Spider, request: Request, response: Response) -> None:
        key = self._key(spider, request)
        self.db[f"{key}_format"] = str(FORMAT)
        self.db[f"{key}_data"] = pack(
            {
                **details_of(response),
                "url": response.url,
                "status": response.status,
                "headers": dict(response.headers.items()),
                "body": response.body,
            }
        )
        self.db[f"{key}_time"] = str(time.time())

    def _read_data(self, spider: Spider, request: Request) -> dict[str, Any] | None:
        key = self._key(spider, request)
        if f"{key}_time" not in self.db:
            return None
        if f"{key}_format" in self.db:
            check_format(int(self.db[f"{key}_format"]))
        stored_at = float(self.db[f"{key}_time"])
        if self._has_expired(stored_at):
            return None
        return {**unpack(self.db[f"{key}_data"]), "timestamp": stored_at}
