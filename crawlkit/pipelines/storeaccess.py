"""Do a files pipeline's slow work off the reactor, as far as its subclass allows."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from io import BytesIO
from typing import Any

from twisted.internet.defer import Deferred, DeferredSemaphore, execute, maybeDeferred
from twisted.python.failure import Failure

from crawlkit.pipelines.media import FileException
from crawlkit.pipelines.stores import FSFilesStore, name_in_store
from crawlkit.utils.defer import as_deferred, gather, in_thread
from crawlkit.utils.overrides import users_classes

# Older subclasses expect plain values from these, and newer ones await them.
_TWO_STYLE_HOOKS = ("media_downloaded", "file_downloaded", "image_downloaded")
_THREADS = 4


def overrides(component: object, name: str) -> list[Any]:
    """The definitions of a method that come from outside crawlkit."""
    return [vars(cls)[name] for cls in users_classes(component) if name in vars(cls)]


class StoreAccess:
    """Every call gives a Deferred. For a subclass of the older style it has fired already."""

    def __init__(self, pipeline: Any) -> None:
        self._pipeline = pipeline
        styles = [
            (name, inspect.iscoroutinefunction(method))
            for name in _TWO_STYLE_HOOKS
            for method in overrides(pipeline, name)
        ]
        self._at_once = not all(is_async for _, is_async in styles)
        self._awaited = {name for name, is_async in styles if is_async}
        self._threads = DeferredSemaphore(_THREADS)
        self._uploads: list[Deferred[Any]] = []
        self._reported = False

    def compute(self, function: Callable[..., Any], *args: Any) -> Deferred[Any]:
        """Call a function that is slow and safe in a thread."""
        return execute(function, *args) if self._at_once else self._in_thread(function, *args)

    def stat(self, path: str, info: Any) -> Deferred[Any]:
        store = self._pipeline.store
        if type(store) is FSFilesStore:
            return self._in_thread(store.stat_file, path, info)
        return maybeDeferred(lambda: as_deferred(store.stat_file(path, info), self._reactor))

    def persist(self, path: str, buf: BytesIO, info: Any, **details: Any) -> Deferred[Any]:
        store = self._pipeline.store

        def write() -> Any:
            name_in_store(path)  # A user's store gets the same protection as ours.
            buf.seek(0)
            if type(store) is FSFilesStore:
                return self.compute(store.persist_file, path, buf, info)
            written = as_deferred(store.persist_file(path, buf, info, **details), self._reactor)
            if self._at_once and isinstance(written, Deferred):
                self._uploads.append(written.addErrback(self._report))
                return None
            return written

        return maybeDeferred(write).addErrback(self._report)

    def after_uploads(self, result: Any) -> Deferred[Any]:
        """`result`, once the uploads that `persist` could not wait for have succeeded."""
        uploads, self._uploads = self._uploads, []
        return gather(uploads).addCallback(lambda _: result)

    def answer(self, hook: str, outcome: Deferred[Any]) -> Any:
        """`outcome` in the form that the overrides of `hook` expect from `super()`."""
        if not self._at_once or hook in self._awaited:
            return outcome
        ready: list[Any] = []
        outcome.addBoth(ready.append)
        if not ready:
            return outcome.addCallback(lambda _: ready[0])
        if isinstance(ready[0], Failure):
            ready[0].raiseException()
        return ready[0]

    @property
    def _reactor(self) -> Any:
        return getattr(self._pipeline.crawler, "reactor", None)

    def _in_thread(self, function: Callable[..., Any], *args: Any) -> Deferred[Any]:
        return self._threads.run(in_thread, self._reactor, function, *args)

    def _report(self, failure: Failure) -> Failure:
        """A store that cannot be written makes the crawl a failure; one bad name does not."""
        crawler = self._pipeline.crawler
        if crawler and not self._reported and not isinstance(failure.value, FileException):
            self._reported = True
            name = type(self._pipeline).__name__
            crawler.report_failure(f"{name} cannot write to its store: {failure.value}")
        return failure
