"""Download the files that items list, and keep them in a store."""

from __future__ import annotations

import logging
import mimetypes
import os
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from hashlib import sha1
from io import BytesIO
from pathlib import PurePosixPath
from typing import IO, TYPE_CHECKING, Any, NoReturn

from itemadapter import ItemAdapter
from twisted.internet.defer import Deferred, DeferredSemaphore, execute
from twisted.internet.task import deferLater
from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.core.downloader.handlers.draft import Staged
from crawlkit.exceptions import IgnoreRequest, NotConfigured, SetupError
from crawlkit.extensions.wording import error_text
from crawlkit.http import HtmlResponse, Request, Response
from crawlkit.http.meta import STAGED
from crawlkit.http.request import NO_CALLBACK
from crawlkit.pipelines.media import REMEMBERED_DOWNLOADS, FileException, FileInfo, MediaPipeline
from crawlkit.pipelines.staging import Staging
from crawlkit.pipelines.stores import (
    FilesStoreProtocol,
    FSFilesStore,
    FsspecFilesStore,
    FTPFilesStore,
    GCSFilesStore,
    RemoteFilesStore,
    S3FilesStore,
    StatInfo,
    StoreAccess,
    StorePath,
    overrides,
)
from crawlkit.utils.eras import call_offering, parameters
from crawlkit.utils.files import FileBuffer
from crawlkit.utils.filesystems import has_file_system
from crawlkit.utils.log import failure_to_exc_info
from crawlkit.utils.misc import md5sum
from crawlkit.utils.overrides import is_overridden, warn_of_dead_overrides
from crawlkit.utils.python import binary_is_text

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.basespider import Spider
    from crawlkit.crawler import Crawler
    from crawlkit.settings import BaseSettings

__all__ = [
    "FSFilesStore",
    "FTPFilesStore",
    "FileException",
    "FilesPipeline",
    "FilesStoreProtocol",
    "FsspecFilesStore",
    "GCSFilesStore",
    "S3FilesStore",
    "StatInfo",
]

logger = logging.getLogger(__name__)

_DAY = 24 * 3600
#: The statuses whose body is the whole file.
_WHOLE = (200, 201, 203)
#: A larger file is handed to the store as a file, and not as a `BytesIO`.
_LARGEST_BUFFER = 256 * 1024
_LARGEST_KEPT = 32 * 1024 * 1024
_RESPONSE_HOOKS = ("media_downloaded", "file_downloaded", "image_downloaded", "get_images")


def _digest(data: bytes) -> str:
    return sha1(data, usedforsecurity=False).hexdigest()


class FilesPipeline(MediaPipeline):
    """Store each URL in an item's `file_urls`, and list the results in its `files`."""

    MEDIA_NAME = "file"
    #: For how many days a stored file is not downloaded again.
    EXPIRES = 90
    DEFAULT_FILES_URLS_FIELD = "file_urls"
    DEFAULT_FILES_RESULT_FIELD = "files"
    STORE_SCHEMES: dict[str, Any] = {
        "": FSFilesStore,
        "file": FSFilesStore,
        "ftp": FTPFilesStore,
        "ftps": FTPFilesStore,
        "gs": GCSFilesStore,
        "s3": S3FilesStore,
    }

    _PREFIX = "FILES"
    #: How many downloads are worked on at once. The others wait on disk.
    _AT_ONCE = 64
    #: The size up to which one waits in memory instead.
    _LARGEST_WAITING = _LARGEST_BUFFER
    _staging: Staging | None = None
    _explained_filter = _explained_names = False
    _never_called = ("_file_downloaded", "_onsuccess", "_update_stores")

    def __init__(
        self,
        store_uri: StorePath | None,
        download_func: Callable[..., Any] | None = None,
        settings: Any = None,
        *,
        crawler: Crawler | None = None,
    ) -> None:
        if not store_uri:
            raise NotConfigured(f"{self._PREFIX}_STORE must name a folder or a URI")
        super().__init__(download_func, settings, crawler=crawler)
        self.expires = self._settings.getfloat(
            self._key_for_pipe(f"{self._PREFIX}_EXPIRES"), self.EXPIRES
        )
        self.files_urls_field = self._field("FILES_URLS_FIELD")
        self.files_result_field = self._field("FILES_RESULT_FIELD")
        self.store = self._get_store(os.fspath(store_uri))
        warn_of_dead_overrides(self.store)
        self._access = StoreAccess(self)
        self._hooks_get_response = any(overrides(self, name) for name in _RESPONSE_HOOKS)
        self._turns = DeferredSemaphore(self._AT_ONCE)
        self._owners: OrderedDict[int, str] = OrderedDict()

    @classmethod
    def from_settings(cls, settings: BaseSettings) -> Self:
        """Build the pipeline on the store that the settings name."""
        pipeline: Self = call_offering(cls, settings[f"{cls._PREFIX}_STORE"], settings=settings)
        return pipeline

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        uri = crawler.settings[f"{cls._PREFIX}_STORE"]
        pipeline: Self = call_offering(cls, uri, settings=crawler.settings, crawler=crawler)
        pipeline.crawler = crawler
        return pipeline

    def get_media_requests(self, item: Any, info: Any) -> Any:
        return self._requests_for(item, self.files_urls_field, info)

    def file_path(
        self,
        request: Request,
        response: Response | None = None,
        info: Any = None,
        *,
        item: Any = None,
    ) -> str:
        return f"full/{self._url_digest(request)}{_extension(request)}"

    def media_to_download(self, request: Request, info: Any, *, item: Any = None) -> Any:
        def judge(stat: StatInfo | None) -> FileInfo | None:
            if not stat or time.time() - (stat.get("last_modified") or 0) > self.expires * _DAY:
                return None
            return self._stored(request, info, path, stat.get("checksum"), "uptodate")

        def shrug(failure: Failure) -> None:
            if not isinstance(failure.value, FileException):
                logger.warning("Cannot look for %r in the store: %s", path, failure.value)

        path = self._own_name(request, call_offering(self.file_path, request, info=info, item=item))
        return self._access.stat(path, info).addCallbacks(judge, shrug)

    def media_downloaded(
        self, response: Response, request: Request, info: Any, *, item: Any = None
    ) -> Any:
        if response.status not in _WHOLE:
            redirect = " (see MEDIA_ALLOW_REDIRECTS)" if 300 <= response.status < 400 else ""
            self._note_failure(
                info, f"code: {response.status}", f"Error downloading file from {request}{redirect}"
            )
            is_unfinished = response.status in (202, 206)
            raise FileException(
                "download-error", reason=f"HTTP {response.status}", lost=is_unfinished
            )
        if "download_stopped" in response.flags:
            self._note_failure(info, "stopped", f"StopDownload cut {request} short")
            raise FileException("download-stopped", reason="download stopped")
        if not response.body_size:
            self._note_failure(info, "empty-content", f"Empty file from {request}")
            raise FileException("empty-content", reason="empty file")
        status = "cached" if "cached" in response.flags else "downloaded"

        def describe(checksum: str) -> FileInfo:
            path = self._path_of(response, request, info, item)
            return self._stored(request, info, path, checksum, status)

        def explain(failure: Failure) -> NoReturn:
            error = failure.value
            if isinstance(error, FileException):
                self._note_failure(info, "error", f"Cannot store {request}: {error}")
                raise error
            self._note_failure(info, "unknown-error", f"Cannot store {request}: {error!r}", failure)
            raise FileException(str(error)) from error

        stored = self._attempt(self.file_downloaded, response, request, info, item=item)
        return self._access.answer(
            "media_downloaded", stored.addCallback(describe).addErrback(explain)
        )

    def file_downloaded(
        self, response: Response, request: Request, info: Any, *, item: Any = None
    ) -> Any:
        """Write the file to the store, and give its checksum."""
        path = self._path_of(response, request, info, item)

        def persist(opened: tuple[IO[bytes], str]) -> Deferred[str]:
            return self._access.persist(path, opened[0], info).addCallback(moved, opened[1])

        def moved(_: object, checksum: str) -> str:
            if response.stored and STAGED in request.meta and type(self.store) is FSFilesStore:
                response.stored.path = self.store._get_filesystem_path(path)
                response.stored.identity = None
            return checksum

        is_quick = response.stored is None and response.body_size <= _LARGEST_BUFFER
        opened = execute(_open, response) if is_quick else self._access.compute(_open, response)
        written = opened.addCallback(persist)
        return self._access.answer("file_downloaded", written)

    def media_failed(self, failure: Failure, request: Request, info: Any) -> NoReturn:
        error = failure.value
        kind = "filtered" if isinstance(error, IgnoreRequest) else "unknown-error"
        self._note_failure(info, kind, f"Cannot download {request}: {error}")
        if kind == "filtered" and not self._explained_filter:
            self._explained_filter = True
            logger.info(
                "%s is not stored: %s. allowed_domains and robots.txt hold for media too, unless "
                "its meta has allow_offsite or dont_obey_robotstxt. Further ones count in "
                "file_failed_count.",
                request,
                error,
                extra={"spider": getattr(info, "spider", None)},
            )
        raise FileException(str(error)) from error

    def item_completed(self, results: list[Any], item: Any, info: Any) -> Any:
        return self._with_results(item, self.files_result_field, results)

    def inc_stats(self, *arguments: Any) -> None:
        """Count a stored file. Takes `(status)` or `(spider, status)`."""
        self._count("file_count")
        self._count(f"file_status_count/{arguments[-1]}")

    def _start(self, spider: Spider | None) -> None:
        super()._start(spider)
        if self.crawler and isinstance(self.store, RemoteFilesStore):
            # A subclass may start uploads of its own and not wait for them.
            self.crawler.signals.connect(self.store.drain, signals.spider_closed)
            if not is_overridden(self.store, "persist_file"):  # Or it may log in its own way.
                self.crawler.signals.connect(self._check_store, signals.spider_opened)
        if self.crawler and self.crawler.engine and not (self.download_func or self._staging):
            self._staging = Staging(self.store, self.crawler.settings)
            self.crawler.signals.connect(self._leave_staging, signals.spider_closed)

    def _check_store(self) -> Deferred[Any]:
        def refuse(failure: Failure) -> NoReturn:
            error: Any = failure.value
            raise SetupError(f"Cannot use {self._PREFIX}_STORE: {error_text(error)}") from None

        return self._access.in_thread(self.store._check).addErrback(refuse)

    def _leave_staging(self) -> Deferred[Any] | None:
        staging, self._staging = self._staging, None
        return self._access.in_thread(staging.close) if staging else None

    def _field(self, name: str) -> Any:
        """An item field's name, from the settings, a class attribute or its DEFAULT_ twin."""
        default = getattr(self, name, getattr(self, f"DEFAULT_{name}"))
        setattr(self, name, default)  # Subclasses read it, whether or not they define it.
        return self._settings.get(self._key_for_pipe(name), default)

    def _get_store(self, uri: str) -> Any:
        scheme = uri.partition("://")[0].lower() if "://" in uri else ""
        if scheme not in self.STORE_SCHEMES and not has_file_system(scheme):
            known = ", ".join(f"{name}://" for name in self.STORE_SCHEMES if name)
            raise SetupError(
                f"{self._PREFIX}_STORE takes a folder, {known} or a scheme of fsspec's, "
                f"not {scheme}://"
            )
        store_class = self.STORE_SCHEMES.get(scheme, FsspecFilesStore)
        if isinstance(store_class, type) and issubclass(store_class, RemoteFilesStore):
            store_class = store_class.configured(self._settings, self._PREFIX)
        try:
            return store_class(uri)
        except OSError as error:
            raise SetupError(f"{self._PREFIX}_STORE: {error}") from error

    def _requests_for(self, item: Any, field: str, info: Any) -> list[Request]:
        urls = ItemAdapter(item).get(field, [])
        if not isinstance(urls, Iterable) or isinstance(urls, str | bytes | Mapping):
            raise TypeError(f"{field} must be a list of URLs, got {type(urls).__name__}")
        requests = []
        for url in urls:
            try:
                requests.append(Request(url, callback=NO_CALLBACK))
            except (TypeError, ValueError) as error:  # One bad link must not cost the item.
                self._count("file_failed_count")
                logger.warning("Skipping an entry of %s: %s", field, error)
                is_given = url is not None and bool(str(url).strip())
                problem = FileException(error, reason="malformed URL", lost=is_given)
                if self.crawler and (held := self._record_failure(str(url), problem)):
                    raise held from None
        return requests

    def _with_results(self, item: Any, field: str, results: list[Any]) -> Any:
        with suppress(KeyError):  # An item with fixed fields need not have this one.
            ItemAdapter(item)[field] = [result for succeeded, result in results if succeeded]
        return item

    def _download(
        self, request: Request, info: Any, item: Any, troubles: list[Failure]
    ) -> Deferred[Any]:
        """The body goes to a file that lasts for as long as the hooks work on it."""
        staging, meta = self._staging, request.meta
        if staging is None or "download_to" in meta:
            return super()._download(request, info, item, troubles)
        path = meta["download_to"] = staging.new_path()
        # Writing a small file twice would double its cost, but a subclass may want its path.
        is_plain = not (self._hooks_get_response or overrides(self, "file_path"))
        staged = meta[STAGED] = Staged(
            name=_digest(self._key_of(request)),
            largest_in_memory=self._LARGEST_WAITING if is_plain else -1,
            may_be_on_disk=staging.had_leftovers or self._can_retry(),
        )

        def ended(result: Any) -> Any:
            del meta["download_to"], meta[STAGED]
            if not staged.may_be_on_disk:
                return result
            draft = staged.name if troubles and not self._can_retry() else None
            return self._access.in_thread(staging.discard, path, draft).addBoth(lambda _: result)

        return super()._download(request, info, item, troubles).addBoth(ended)

    def _receive(self, response: Response, request: Request, info: Any, item: Any) -> Deferred[Any]:
        if self._redirects_unasked and _was_sent_to_a_page(request, response):
            text = f"{request} leads to the page {response} (see MEDIA_ALLOW_REDIRECTS)"
            self._note_failure(info, "redirected", text)
            raise FileException(text, reason="redirected to a page")
        receive = super()._receive

        def work() -> Deferred[Any]:
            done = receive(response, request, info, item).addBoth(self._access.after_uploads)
            return done.addBoth(self._outlast_file, response, request)

        if self._staging is None:
            return work()
        if self._turns.tokens:
            return self._turns.run(work)
        # Turns that ended at once would otherwise call each other, however many were waiting.
        return self._turns.run(deferLater, self._reactor, 0, work)

    def _outlast_file(self, result: Any, response: Response, request: Request) -> Any:
        """A subclass may have kept `response`, to read its body when the file has gone."""
        is_staged = STAGED in request.meta and response.path == request.meta["download_to"]
        may_be_kept = self._hooks_get_response and response.body_size <= _LARGEST_KEPT
        if is_staged and (result is response or may_be_kept):
            return self._access.in_thread(getattr, response, "body").addBoth(lambda _: result)
        return result

    def _path_of(self, response: Response, request: Request, info: Any, item: Any) -> Any:
        path = call_offering(self.file_path, request, response=response, info=info, item=item)
        return self._own_name(request, path)

    def _url_digest(self, request: Request) -> str:
        return _digest((request.url + self._jar_of(request)).encode())

    def _own_name(self, request: Request, path: Any) -> Any:
        """`path`, or another name if this crawl has given that to another account for this URL."""
        account = self._account_of(request)
        owner = self._owners.setdefault(hash((str(path), request.url)), account)
        if len(self._owners) > REMEMBERED_DOWNLOADS:
            self._owners.popitem(last=False)
        if owner == account:
            return path
        if not self._explained_names:
            self._explained_names = True
            logger.warning(
                "Two accounts ask for %s and would share %r, so the later one gets a name of its "
                "own. Put the account in file_path(), so that later crawls keep them apart too.",
                request,
                path,
            )
        stem, extension = os.path.splitext(path)
        return f"{stem}-{account[:12] or 'default'}{extension}"

    def _stored(
        self, request: Request, info: Any, path: str, checksum: str | None, status: str
    ) -> FileInfo:
        spider = getattr(info, "spider", None)
        wants_spider = len(parameters(self.inc_stats)) > 1
        self.inc_stats(*((spider, status) if wants_spider else (status,)))
        logger.debug(
            "File (%s): Downloaded file from %s to %s",
            *(status, request, path),
            extra={"spider": spider},
        )
        return {"url": request.url, "path": path, "checksum": checksum, "status": status}

    def _unstored(self, result: Any, request: Request) -> None:
        """Report what a subclass's hook raised or swallowed. Our own hooks have reported theirs."""
        name = type(self).__name__
        if not isinstance(result, Failure):
            self._note_failure(self.spiderinfo, "error", f"{name} has no file from {request}")
        elif not isinstance(result.value, FileException):
            text = f"{name} raised {result.value!r}"
            self._note_failure(self.spiderinfo, "unknown-error", text, result)

    def _note_failure(self, info: Any, kind: str, text: str, bug: Failure | None = None) -> None:
        self._count("file_failed_count")
        logger.log(
            logging.ERROR if bug else logging.DEBUG if kind == "filtered" else logging.WARNING,
            "File (%s): %s",
            kind,
            text,
            exc_info=failure_to_exc_info(bug),
            extra={"spider": getattr(info, "spider", None)},
        )

    def _count(self, stat: str) -> None:
        if self.crawler is not None:
            self.crawler.stats.inc_value(stat)


def _open(response: Response) -> tuple[IO[bytes], str]:
    """The body as a store takes it, and its checksum."""
    is_large = response.stored and response.body_size > _LARGEST_BUFFER
    content = FileBuffer(response.path) if is_large else BytesIO(response.body)
    return content, md5sum(content)


def _was_sent_to_a_page(request: Request, response: Response) -> bool:
    """Whether a redirect ended at a page, such as a login form, in place of the file."""
    if not (isinstance(response, HtmlResponse) and response.status in _WHOLE and response.request):
        return False
    start = response.body_start[
        :1024
    ]  # Scripts that serve files often leave them labelled as HTML.
    is_page = binary_is_text(start) and not start.startswith(b"%PDF")
    wants_a_page = _extension(request) in (".html", ".htm")
    return is_page and not wants_a_page and "redirect_urls" in response.request.meta


def _extension(request: Request) -> str:
    """Only an extension of a known media type, as a URL may end in anything."""
    path = request.url_parts.target.partition("?")[0]
    guessed = mimetypes.guess_type(request.url)[0] or mimetypes.guess_type(path)[0]
    for suffix in (PurePosixPath(path).suffix, PurePosixPath(request.url).suffix):
        if suffix in mimetypes.types_map:
            return suffix
    return (guessed and mimetypes.guess_extension(guessed)) or ""
