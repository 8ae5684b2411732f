"""Timers and threads for coroutines, on whichever reactor is installed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from twisted.internet.defer import CancelledError
from twisted.internet.task import LoopingCall, deferLater

from crawlkit.utils.defer import (
    deferred_f_from_coro_f,
    in_thread,
    maybe_deferred_to_future,
    running_loop,
)
from crawlkit.utils.reactor import global_reactor, is_asyncio_reactor_installed

T = TypeVar("T")


def is_asyncio_available() -> bool:
    """Whether coroutines may await asyncio's futures."""
    return is_asyncio_reactor_installed() or running_loop() is not None


def call_later(delay: float, func: Callable[..., Any], *args: Any) -> Any:
    """Call `func` after `delay` seconds. The result has a `cancel` that is always safe."""
    return deferLater(global_reactor(), delay, func, *args).addErrback(_unless_cancelled)


def _unless_cancelled(failure: Any) -> None:
    failure.trap(CancelledError)


def create_looping_call(func: Callable[..., Any], *args: Any, **kwargs: Any) -> LoopingCall:
    """A LoopingCall whose function may be a coroutine function."""
    return LoopingCall(deferred_f_from_coro_f(func), *args, **kwargs)


async def sleep(seconds: float) -> None:
    await maybe_deferred_to_future(deferLater(global_reactor(), seconds))


async def run_in_thread(func: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    work = partial(func, *args, **kwargs)
    return await maybe_deferred_to_future(in_thread(global_reactor(), work))
