"""The downloader chain: requests go up it, responses and exceptions come down."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from twisted.internet.defer import Deferred, fail, succeed
from twisted.internet.task import deferLater
from twisted.python.failure import Failure

from crawlkit.exceptions import InvalidOutput
from crawlkit.http import Request, Response
from crawlkit.http.meta import TURNED_BACK
from crawlkit.http.reach import note_replacement
from crawlkit.middleware import MiddlewareManager
from crawlkit.middleware.hooks import Hook
from crawlkit.utils.defer import maybe_deferred_to_future
from crawlkit.utils.eras import spider_optional

Download = Callable[[Request, Any], Any]

#: Once `process_request` has replaced a request so many times in a row, each takes TURN_PAUSE.
FREE_TURNS = 20
TURN_PAUSE = 0.1


class DownloaderMiddlewareManager(MiddlewareManager):
    """Each stage is a plain loop until a hook must wait, and then resumes as a callback."""

    component_name = "downloader middleware"
    setting = "DOWNLOADER_MIDDLEWARES"
    ascending = ("process_request",)
    descending = ("process_response", "process_exception")

    def __init__(self, *middlewares: Any, crawler: Any = None) -> None:
        super().__init__(*middlewares, crawler=crawler)
        self._request_hooks = self.hooks["process_request"]
        self._response_hooks = self.hooks["process_response"]
        self._exception_hooks = self.hooks["process_exception"]
        self._response_exceptions = bool(
            crawler and crawler.settings.getbool("DOWNLOADER_RESPONSE_EXCEPTIONS")
        )

    def download(
        self, download_func: Callable[..., Any], request: Request, spider: Any = None
    ) -> Deferred[Any]:
        """Send `request` through the chain. Gives a Response, or a Request to make instead."""
        download = spider_optional(download_func, 1)
        return self.run(lambda *a: self.as_deferred(download(*a)), request, self._spider(spider))

    async def download_async(self, download_func: Callable[..., Any], request: Request) -> Any:
        return await maybe_deferred_to_future(self.download(download_func, request))

    def run(self, download: Download, request: Request, spider: Any) -> Deferred[Any]:
        """`download`, for a function that takes the spider and gives a value or a Deferred."""
        try:
            result = self.process_request(self._request_hooks, download, request, spider)
        except BaseException:
            result = fail()
        outcome = result if isinstance(result, Deferred) else succeed(result)
        on_response = (self._response_hooks, request, spider)
        on_failure = (self._exception_hooks, request, spider)
        if self._response_exceptions:
            outcome.addCallback(self.process_response, *on_response)
            return outcome.addErrback(self.process_exception, *on_failure)
        return outcome.addCallbacks(
            self.process_response, self.process_exception, on_response, errbackArgs=on_failure
        )

    def process_request(
        self, hooks: list[Hook], download: Download, request: Request, spider: Any
    ) -> Any:
        """Up the chain, until a hook gives a Response or a Request. If none does, download."""
        for hook in hooks:
            result = hook.call(request, spider)
            if result is not None:
                return self._then(result, self._request_hook_done, hook, download, request, spider)
        request.meta.pop(TURNED_BACK, None)
        return download(request, spider)

    def _request_hook_done(
        self, result: Any, hook: Hook, download: Download, request: Request, spider: Any
    ) -> Any:
        if result is None:
            rest = _after(hook, self._request_hooks)
            return self.process_request(rest, download, request, spider)
        if isinstance(result, Response):
            request.meta.pop(TURNED_BACK, None)
            return result
        if isinstance(result, Request):
            return self._reschedule(hook, request, result)
        raise hook.invalid(result, "None, a Response or a Request")

    def process_response(
        self, response: Any, hooks: list[Hook], request: Request, spider: Any
    ) -> Any:
        """Down the chain, until a hook gives a Request."""
        if isinstance(response, Request):
            return response
        for hook in hooks:
            result = hook.call(request, response, spider)
            if result is not response:
                return self._then(result, self._response_hook_done, hook, request, spider)
        return response

    def _response_hook_done(self, result: Any, hook: Hook, request: Request, spider: Any) -> Any:
        if isinstance(result, Response | Request):
            rest = _after(hook, self._response_hooks)
            return self.process_response(result, rest, request, spider)
        raise hook.invalid(result, "a Response or a Request")

    def process_exception(
        self, failure: Failure, hooks: list[Hook], request: Request, spider: Any
    ) -> Any:
        """Down the chain, until a hook gives a Request, or a Response for `process_response`."""
        if isinstance(failure.value, InvalidOutput):
            return failure  # A middleware that retries on anything would hide the mistake.
        for hook in hooks:
            result = hook.call(request, failure.value, spider)
            if result is not None:
                return self._then(result, self._exception_hook_done, hook, failure, request, spider)
        return failure

    def _exception_hook_done(
        self, result: Any, hook: Hook, failure: Failure, request: Request, spider: Any
    ) -> Any:
        if result is None:
            rest = _after(hook, self._exception_hooks)
            return self.process_exception(failure, rest, request, spider)
        if isinstance(result, Response | Request):
            return self.process_response(result, self._response_hooks, request, spider)
        raise hook.invalid(result, "None, a Response or a Request")

    def _then(self, result: Any, step: Callable[..., Any], *arguments: Any) -> Any:
        result = self.as_deferred(result)
        if isinstance(result, Deferred):
            return result.addCallback(step, *arguments)
        return step(result, *arguments)

    def _reschedule(self, hook: Hook, request: Request, instead: Request) -> Any:
        """Some hooks do this to wait, as for a login, and others by mistake and for ever."""
        if instead is request:
            self.warn_once(
                hook,
                "returned the request that it was given, which schedules it anew. "
                "Return None to let it go on.",
            )
        note_replacement(request, instead)
        if self.crawler is None:
            return instead
        reactor, limit = self.crawler.reactor, self.crawler.settings.getfloat("DOWNLOAD_TIMEOUT")
        times, since = request.meta.pop(TURNED_BACK, (0, reactor.seconds()))
        if times >= FREE_TURNS and reactor.seconds() - since > limit:
            raise InvalidOutput(
                f"{hook.label} has returned a Request in place of {request} again and again for "
                f"{limit:g} seconds (DOWNLOAD_TIMEOUT). Return None to let it go on."
            )
        instead.meta[TURNED_BACK] = (times + 1, since)
        return instead if times < FREE_TURNS else deferLater(reactor, TURN_PAUSE, lambda: instead)


def _after(hook: Hook, hooks: list[Hook]) -> list[Hook]:
    return hooks[hooks.index(hook) + 1 :]
