"""Base classes for spider middlewares that look at one request or item at a time."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from typing import TYPE_CHECKING, Any

from crawlkit.http import Request, Response
from crawlkit.utils.overrides import is_overridden, users_classes

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.basespider import Spider
    from crawlkit.crawler import Crawler

RequestStep = Callable[[Request], "Request | None"]


class BaseSpiderMiddleware:
    """Override `get_processed_request` or `get_processed_item`, and every hook uses them."""

    _never_called: tuple[str, ...] = ("_get_processed",)

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        """Build the middleware, with the crawl as its `crawler`."""
        return cls(crawler)

    def get_processed_request(self, request: Request, response: Response | None) -> Request | None:
        """The request to pass on, or None to drop it. A start request has no `response`."""
        return request

    def get_processed_item(self, item: Any, response: Response | None) -> Any:
        """The item to pass on, or None to drop it. A start item has no `response`."""
        return item

    def process_start_requests(
        self, start_requests: Iterable[Any], spider: Spider | None = None
    ) -> Iterable[Any]:
        """Pass a plain start through the two `get_processed` methods."""
        return self._sift(start_requests, None)

    async def process_start(self, start: AsyncIterable[Any]) -> AsyncIterator[Any]:
        """Pass an asynchronous start through the two `get_processed` methods."""
        async for value in self._sift_async(start, None):
            yield value

    def process_spider_output(
        self, response: Response, result: Iterable[Any], spider: Spider | None = None
    ) -> Iterable[Any]:
        """Pass plain output through the two `get_processed` methods."""
        self._begin_output(response, spider)
        return self._sift(result, response)

    async def process_spider_output_async(
        self, response: Response, result: AsyncIterable[Any], spider: Spider | None = None
    ) -> AsyncIterator[Any]:
        """Pass asynchronous output through the two `get_processed` methods."""
        self._begin_output(response, spider)
        async for value in self._sift_async(result, response):
            yield value

    def _begin_output(self, response: Response, spider: Spider | None) -> None:
        """Called before a response's output is read."""

    def _followed_by(self, other: Any) -> BaseSpiderMiddleware | None:
        """One middleware that treats output as this one and then `other` do, if there is one."""
        return _Series(self, other) if _only_sifts(self) and _only_sifts(other) else None

    def _request_step(self, response: Response | None) -> RequestStep:
        return lambda request: self.get_processed_request(request, response)

    def _sift(self, values: Iterable[Any], response: Response | None) -> Iterable[Any]:
        step, keeps_items = None, getattr(self.get_processed_item, "__func__", None) is _KEEP_ITEM
        for value in values:
            if isinstance(value, Request):
                step = step or self._request_step(response)
                value = step(value)
            elif not keeps_items and value is not None:
                value = self.get_processed_item(value, response)
            if value is not None:
                yield value

    async def _sift_async(
        self, values: AsyncIterable[Any], response: Response | None
    ) -> AsyncIterator[Any]:
        step = None
        async for value in values:
            if isinstance(value, Request):
                step = step or self._request_step(response)
                value = step(value)
            elif value is not None:
                value = self.get_processed_item(value, response)
            if value is not None:
                yield value


_KEEP_ITEM = BaseSpiderMiddleware.get_processed_item


def _only_sifts(middleware: Any) -> bool:
    """Whether it is a built-in that does nothing to output but take a step for each request."""
    return not users_classes(middleware) and all(
        getattr(getattr(middleware, name, None), "__func__", None)
        is vars(BaseSpiderMiddleware)[name]
        for name in ("process_spider_output", "process_spider_output_async", "get_processed_item")
    )


class _Series(BaseSpiderMiddleware):
    """Built-in middlewares in a row, which output passes in one loop."""

    def __init__(self, first: BaseSpiderMiddleware, second: BaseSpiderMiddleware) -> None:
        self._members: tuple[BaseSpiderMiddleware, ...] = (
            first,
            *(second._members if isinstance(second, _Series) else [second]),
        )

    def _begin_output(self, response: Response, spider: Spider | None) -> None:
        for member in self._members:
            member._begin_output(response, spider)

    def _request_step(self, response: Response | None) -> RequestStep:
        steps = [member._request_step(response) for member in self._members]

        def each(request: Any) -> Any:
            for step in steps:
                if (request := step(request)) is None:
                    break
            return request

        return each


class LinkMiddleware(BaseSpiderMiddleware):
    """A base for middlewares that do part of their work once for all the links of a page."""

    def _prepare(self, response: Response) -> RequestStep:
        """The function that handles each request that `response` leads to."""
        raise NotImplementedError

    def get_processed_request(self, request: Request, response: Response | None) -> Request | None:
        return request if response is None else self._prepare(response)(request)

    def process_start_requests(
        self, start_requests: Iterable[Any], spider: Spider | None = None
    ) -> Iterable[Any]:
        if is_overridden(self, "get_processed_request", "get_processed_item"):
            return super().process_start_requests(start_requests, spider)
        return start_requests  # None of them is a link.

    # A class that defines only one of the twin hooks would mean only that one to run.
    process_start = BaseSpiderMiddleware.process_start

    def _request_step(self, response: Response | None) -> RequestStep:
        is_own = type(self).get_processed_request is LinkMiddleware.get_processed_request
        if is_own and response is not None:
            return self._prepare(response)
        return super()._request_step(response)
