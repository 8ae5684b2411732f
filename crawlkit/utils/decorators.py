"""Decorators that Scrapy code imports."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from twisted.internet.defer import Deferred, maybeDeferred
from twisted.internet.threads import deferToThread

from crawlkit.exceptions import ScrapyDeprecationWarning


def deprecated(use_instead: Any = None) -> Any:
    """Make a function warn when it is called. Use it bare, or with the name of a replacement."""
    if callable(use_instead):
        return deprecated()(use_instead)
    advice = f" Use {use_instead} instead." if use_instead else ""

    def decorate(func: Callable[..., Any]) -> Callable[..., Any]:
        message = f"Call to deprecated function {func.__name__}.{advice}"

        @wraps(func)
        def warn_and_call(*args: Any, **kwargs: Any) -> Any:
            warnings.warn(message, ScrapyDeprecationWarning, stacklevel=2)
            return func(*args, **kwargs)

        return warn_and_call

    return decorate


def _called_through(
    runner: Callable[..., Deferred[Any]], func: Callable[..., Any]
) -> Callable[..., Deferred[Any]]:
    @wraps(func)
    def call(*args: Any, **kwargs: Any) -> Deferred[Any]:
        return runner(partial(func, *args, **kwargs))

    return call


def defers(func: Callable[..., Any]) -> Callable[..., Deferred[Any]]:
    """Make a function always return a Deferred."""
    return _called_through(maybeDeferred, func)


def inthread(func: Callable[..., Any]) -> Callable[..., Deferred[Any]]:
    """Make a function run in the reactor's thread pool and return a Deferred."""
    return _called_through(deferToThread, func)
