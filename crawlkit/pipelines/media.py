"""The base of pipelines that download the files which an item refers to."""

from __future__ import annotations

import logging
from collections import OrderedDict
from collections.abc import Callable
from copy import copy
from hashlib import sha1
from typing import TYPE_CHECKING, Any, TypedDict

from twisted.internet.defer import CancelledError, Deferred, DeferredList, maybeDeferred
from twisted.python.failure import Failure

from crawlkit.core.outcomes import FILE, IncompleteItem, Loss
from crawlkit.downloadermiddlewares._origins import carries_credentials
from crawlkit.exceptions import DropItem, IgnoreRequest
from crawlkit.http import Response
from crawlkit.http.request import NO_CALLBACK
from crawlkit.http.urls import mask_url
from crawlkit.settings import BaseSettings, Settings
from crawlkit.utils.datatypes import SequenceExclude
from crawlkit.utils.defer import as_deferred
from crawlkit.utils.eras import call_offering
from crawlkit.utils.job import is_temporary
from crawlkit.utils.log import failure_to_exc_info
from crawlkit.utils.misc import arg_to_iter
from crawlkit.utils.request import fingerprint, jar_suffix

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.basespider import Spider
    from crawlkit.crawler import Crawler
    from crawlkit.http import Request

logger = logging.getLogger(__name__)

#: How many outcomes a pipeline keeps. For an older one it asks its store again.
REMEMBERED_DOWNLOADS = 100_000


class FileInfo(TypedDict):
    """What an item gets for each file that was stored."""

    url: str
    path: str
    checksum: str | None
    status: str


class FileException(Exception):
    """A file was not stored, for the reason in the message.

    The account has it under `reason`: as filtered, or with `lost` as a loss.
    """

    reason: str | None = None
    lost = False

    def __init__(self, *args: object, reason: str | None = None, lost: bool = False) -> None:
        super().__init__(*args)
        self.reason, self.lost = reason or self.reason, lost or self.lost


class _Refused(IgnoreRequest):
    """A reply outside 200-299, in the form in which the account reads its status."""

    def __init__(self, response: Response) -> None:
        self.response = response


FileInfoOrError = tuple[bool, "FileInfo | Failure"]


class MediaPipeline:
    """Holds each item until its media requests are done. An account fetches each URL once."""

    LOG_FAILED_RESULTS = True

    _separates_jars = True
    _credential_words = ["authorization", "cookie"]

    _never_called: tuple[str, ...] = ("_check_media_to_download", "_log_exception")

    class SpiderInfo:
        """The downloads of one crawl, by request fingerprint. Hooks get it as `info`."""

        def __init__(self, spider: Spider) -> None:
            self.spider = spider
            self.downloading: set[bytes] = set()
            self.downloaded: OrderedDict[bytes, Any] = OrderedDict()
            self.waiting: dict[bytes, list[Deferred[Any]]] = {}

    # An older subclass is built from settings alone, and meets the crawler with the spider.
    crawler: Any = None
    spiderinfo: Any = None
    download_func: Callable[..., Any] | None = None

    def __init__(
        self,
        download_func: Callable[..., Any] | None = None,
        settings: Any = None,
        *,
        crawler: Crawler | None = None,
    ) -> None:
        self.download_func = download_func
        self.crawler = crawler or self.crawler
        if settings is None and self.crawler is not None:
            settings = self.crawler.settings
        self._settings = settings if isinstance(settings, BaseSettings) else Settings(settings)
        redirects = self._key_for_pipe("MEDIA_ALLOW_REDIRECTS")
        self._redirects_unasked = self._settings.get(redirects) is None
        self.allow_redirects = self._redirects_unasked or self._settings.getbool(redirects)
        self._handle_statuses(self.allow_redirects)
        self._separates_jars = self._settings.getbool("DUPEFILTER_SEPARATE_JARS")
        words = self._settings.getlist("REDIRECT_CREDENTIAL_HEADERS")
        self._credential_words = [*self._credential_words, *words]

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        """Build the pipeline from the crawl's settings."""
        pipeline: Self = call_offering(cls, settings=crawler.settings, crawler=crawler)
        pipeline.crawler = crawler
        return pipeline

    def open_spider(self, spider: Spider | None = None) -> None:
        """Make this crawl's `spiderinfo`."""
        self._start(spider)

    def _start(self, spider: Spider | None) -> None:
        self.spiderinfo = self.SpiderInfo(spider or self.crawler.spider)
        self.crawler = self.crawler or getattr(spider, "crawler", None)

    def process_item(self, item: Any, spider: Spider | None = None) -> Deferred[Any]:
        """Download the item's media, and then give the results to `item_completed`."""
        if self.spiderinfo is None:  # A subclass's open_spider did not call this one.
            self._start(spider)
        info = self.spiderinfo
        requests = list(arg_to_iter(self.get_media_requests(item, info)))
        outcomes = [self._attempt(self._process_request, r, info, item=item) for r in requests]
        return DeferredList(outcomes, consumeErrors=True).addCallback(self._complete, item, info)

    def _complete(self, results: list[Any], item: Any, info: SpiderInfo) -> Any:
        """An item that is held back skips `item_completed`, which might drop it for good."""
        held = (result for succeeded, result in results if not succeeded and _holds_back(result))
        return next(held, None) or self._attempt(self.item_completed, results, item, info)

    # Hooks for subclasses

    def get_media_requests(self, item: Any, info: SpiderInfo) -> Any:
        """The requests for the media of `item`."""

    def media_to_download(self, request: Request, info: SpiderInfo, *, item: Any = None) -> Any:
        """A result that makes the download needless, or None to go ahead."""

    def media_downloaded(
        self, response: Response, request: Request, info: SpiderInfo, *, item: Any = None
    ) -> Any:
        """The result of a download that got a response."""
        return response

    def media_failed(self, failure: Failure, request: Request, info: SpiderInfo) -> Any:
        """The result of a download that got none."""
        return failure

    def item_completed(self, results: list[Any], item: Any, info: SpiderInfo) -> Any:
        """The item to pass on. `results` has (True, result) or (False, Failure) by request."""
        for succeeded, outcome in results:
            if self.LOG_FAILED_RESULTS and not succeeded:
                logger.error(
                    "%s could not get the media of %s",
                    type(self).__name__,
                    item,
                    exc_info=failure_to_exc_info(outcome),
                    extra={"spider": info.spider},
                )
        return item

    def file_path(
        self,
        request: Request,
        response: Response | None = None,
        info: Any = None,
        *,
        item: Any = None,
    ) -> str:
        """Where in the store the media of `request` goes."""
        raise NotImplementedError(f"{type(self).__name__} must define file_path()")

    # Settings

    def _key_for_pipe(
        self, key: str, base_class_name: str | None = None, settings: BaseSettings | None = None
    ) -> str:
        """`MYPIPELINE_<key>` if there is such a setting for this class, else `key`."""
        own = f"{type(self).__name__.upper()}_{key}"
        is_subclass = type(self).__name__ != base_class_name
        return own if is_subclass and (settings or self._settings).get(own) is not None else key

    def _handle_statuses(self, allow_redirects: bool) -> None:
        self.handle_httpstatus_list = SequenceExclude(range(300, 400)) if allow_redirects else None

    # One request

    @property
    def _reactor(self) -> Any:
        return getattr(self.crawler, "reactor", None)

    def _attempt(self, hook: Callable[..., Any], *args: Any, **offered: Any) -> Deferred[Any]:
        """The outcome of a hook, however it is written."""
        return maybeDeferred(
            lambda: as_deferred(call_offering(hook, *args, **offered), self._reactor)
        )

    def _key_of(self, request: Request) -> bytes:
        """Requests with one key get one download."""
        identify = self.crawler.request_fingerprinter.fingerprint if self.crawler else fingerprint
        key: bytes = identify(request)
        return key + self._account_of(request).encode()

    def _account_of(self, request: Request) -> str:
        """A digest of the cookie jar and the credentials that `request` was made with, or ""."""
        if "_media_account" not in vars(request):  # Middlewares will add headers of their own.
            words, meta = self._credential_words, request.meta
            parts = [
                self._jar_of(request),
                request.cookies,
                sorted(
                    each for each in request.headers.items() if carries_credentials(each[0], words)
                ),
                *map(meta.get, ("http_user", "ftp_user", "dont_merge_cookies")),
            ]
            digest = sha1(ascii(parts).encode(), usedforsecurity=False).hexdigest()
            vars(request)["_media_account"] = digest if any(parts) else ""
        account: str = vars(request)["_media_account"]
        return account

    def _jar_of(self, request: Request) -> str:
        return jar_suffix(request) if self._separates_jars else ""

    def _process_request(self, request: Request, info: SpiderInfo, item: Any) -> Deferred[Any]:
        key = self._key_of(request)
        outcome: Deferred[Any] = Deferred()
        if request.callback not in (None, NO_CALLBACK):
            outcome.addCallback(request.callback)
        if (errback := request.errback) is not None:
            outcome.addErrback(
                lambda failure: failure if _holds_back(failure) else errback(failure)
            )
        request.callback, request.errback = NO_CALLBACK, None

        if key in info.downloaded:
            outcome.callback(_own_copy(info.downloaded[key]))
            return outcome
        info.waiting.setdefault(key, []).append(outcome)
        if key not in info.downloading:
            info.downloading.add(key)
            troubles: list[Failure] = []
            known = self._attempt(self.media_to_download, request, info, item=item)
            known.addCallback(
                lambda found: (
                    self._download(request, info, item, troubles) if found is None else found
                )
            )
            known.addBoth(self._settle, request, troubles)
            known.addBoth(self._cache_result_and_execute_waiters, key, info)
        return outcome

    def _modify_media_request(self, request: Request) -> None:
        if self.handle_httpstatus_list:
            request.meta["handle_httpstatus_list"] = self.handle_httpstatus_list
        else:
            request.meta["handle_httpstatus_all"] = True

    def _download(
        self, request: Request, info: SpiderInfo, item: Any, troubles: list[Failure]
    ) -> Deferred[Any]:
        """What goes wrong is noted in `troubles` first, since a subclass's hook may hide it."""

        def received(response: Response) -> Deferred[Any]:
            if _is_refusal(response):
                troubles.append(Failure(_Refused(response)))
            return self._receive(response, request, info, item)

        def failed(failure: Failure) -> Deferred[Any]:
            troubles.append(failure)
            return self._attempt(self.media_failed, failure, request, info)

        if self.download_func is not None:
            download = self._attempt(self.download_func, request, info.spider)
        else:
            engine = self.crawler.engine
            self._modify_media_request(request)
            self.crawler.reach.made_for_item(request)
            download = self._attempt(engine.download_async, request)
        return download.addCallbacks(received, failed)

    def _receive(
        self, response: Response, request: Request, info: SpiderInfo, item: Any
    ) -> Deferred[Any]:
        return self._attempt(self.media_downloaded, response, request, info, item=item)

    def _cache_result_and_execute_waiters(self, result: Any, fp: bytes, info: SpiderInfo) -> None:
        info.downloading.discard(fp)
        if not _holds_back(result):  # The job may be told to retry while it runs.
            info.downloaded[fp] = _without_frames(result) if isinstance(result, Failure) else result
        if len(info.downloaded) > REMEMBERED_DOWNLOADS:
            info.downloaded.popitem(last=False)
        for waiter in info.waiting.pop(fp):
            waiter.callback(_own_copy(result))

    # The account

    def _settle(self, result: Any, request: Request, troubles: list[Failure]) -> Any:
        """Record how a file ended. As with an errback, a hook that gives something has coped."""
        if self.crawler is None:
            return result
        is_failure = isinstance(result, Failure)
        trouble = troubles[0] if troubles else result if is_failure else None
        has_coped = not (result is None or is_failure or _is_refusal(result))
        if trouble is None or has_coped or getattr(trouble, "handled", None) is True:
            self.crawler.outcomes.done(FILE)
            return result
        held = self._record_failure(request.url, trouble.value)
        self._unstored(result, request)
        return result if held is None else Failure(held)

    def _unstored(self, result: Any, request: Request) -> None:
        """A file ended in `result`, and was not stored."""

    def _record_failure(self, url: str, error: Any) -> IncompleteItem | None:
        """Put a file in the account, and give the error that holds its items back, if any."""
        outcomes, engine = self.crawler.outcomes, self.crawler.engine
        if isinstance(error, FileException) and not error.reason:
            error = error.__cause__ or error  # It only wraps what went wrong.
        reason = getattr(error, "reason", None) or type(error).__name__
        loss = None
        if isinstance(error, CancelledError) and engine and engine.closing:
            outcomes.leave(FILE)
            loss = Loss.of(FILE, url, error)
        elif not isinstance(error, FileException | DropItem):
            loss = outcomes.fail(FILE, url, error)
        elif getattr(error, "lost", False):
            outcomes.lose(loss := Loss(FILE, mask_url(url), reason, str(error), exception=error))
        else:
            outcomes.filter(FILE, reason, mask_url(url))
        return IncompleteItem(loss) if loss and self._can_retry() else None

    def _can_retry(self) -> bool:
        """Whether this is a job that outlasts the crawl."""
        engine = self.crawler.engine
        in_job = engine and getattr(engine.scheduler, "item_log", None) is not None
        return bool(in_job) and not is_temporary(self.crawler.settings)


def _is_refusal(result: Any) -> bool:
    return isinstance(result, Response) and not 200 <= result.status < 300


def _holds_back(result: Any) -> bool:
    return isinstance(result, Failure) and isinstance(result.value, IncompleteItem)


def _own_copy(result: Any) -> Any:
    """Items that share a file must not share the dict that describes it."""
    return copy(result) if isinstance(result, dict) else result


def _without_frames(failure: Failure) -> Failure:
    """A traceback's frames would keep the response body in memory."""
    error = failure.value
    assert error is not None
    error.__cause__ = error.__context__ = None
    return Failure(error.with_traceback(None))
