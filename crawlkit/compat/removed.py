"""Functions that crawlkit has no use for itself, and that need more than a new name."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from typing import Any

from twisted.internet.defer import Deferred, DeferredList, DeferredLock, succeed
from twisted.python.failure import Failure

from crawlkit import Request, Spider
from crawlkit.settings import BaseSettings
from crawlkit.utils import request as requests
from crawlkit.utils.defer import gather, maybeDeferred_coro
from crawlkit.utils.reactor import is_reactor_installed

Callback = Callable[..., Any]


def request_to_dict(request: Request, spider: Spider | None = None) -> dict[str, Any]:
    return request.to_dict(spider=spider)


def request_from_dict(d: dict[str, Any], spider: Spider | None = None) -> Request:
    return requests.request_from_dict(d, spider=spider)


def get_concurrency_delay(
    concurrency: int, spider: Spider, settings: BaseSettings
) -> tuple[int, float]:
    return (
        getattr(spider, "max_concurrent_requests", concurrency),
        getattr(spider, "download_delay", settings.getfloat("DOWNLOAD_DELAY")),
    )


def set_asyncio_event_loop_policy() -> None:
    """Have asyncio make loops that a reactor can use. Only on Windows does it not."""
    if sys.platform == "win32":
        wanted = asyncio.WindowsSelectorEventLoopPolicy
        if not isinstance(asyncio.get_event_loop_policy(), wanted):
            asyncio.set_event_loop_policy(wanted())


def get_asyncio_event_loop_policy() -> Any:
    set_asyncio_event_loop_policy()
    return asyncio.get_event_loop_policy()


def is_reactorless() -> bool:
    """Whether this code runs on a plain asyncio loop."""
    return not is_reactor_installed() and asyncio._get_running_loop() is not None


def process_chain(callbacks: Iterable[Callback], input: Any, *a: Any, **kw: Any) -> Deferred[Any]:
    chain = succeed(input)
    for callback in callbacks:
        chain.addCallback(callback, *a, **kw)
    return chain


def process_chain_both(
    callbacks: Iterable[Callback], errbacks: Iterable[Callback], input: Any, *a: Any, **kw: Any
) -> Deferred[Any]:
    chain = succeed(input)
    for callback, errback in zip(callbacks, errbacks, strict=False):
        chain.addCallbacks(callback, errback, a, kw, a, kw)
    return chain


def process_parallel(
    callbacks: Iterable[Callback], input: Any, *a: Any, **kw: Any
) -> Deferred[list[Any]]:
    return gather(process_chain([callback], input, *a, **kw) for callback in callbacks)


def parallel_async(
    async_iterable: AsyncIterable[Any], count: int, callable: Callback, *args: Any, **named: Any
) -> Deferred[Any]:
    elements, turn, end = aiter(async_iterable), DeferredLock(), object()

    async def take() -> Any:
        return await anext(elements, end)

    async def work() -> None:
        # An async generator allows one reader at a time.
        while (element := await turn.run(maybeDeferred_coro, take)) is not end:
            await maybeDeferred_coro(callable, element, *args, **named)

    return DeferredList([Deferred.fromCoroutine(work()) for _ in range(count)])


async def aiter_errback(
    aiterable: AsyncIterable[Any], errback: Callback, *a: Any, **kw: Any
) -> AsyncIterator[Any]:
    try:
        async for element in aiterable:
            yield element
    except Exception:
        errback(Failure(), *a, **kw)
