"""Keep a panic in a Rust library from ending the process."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def catch_panics(function: Callable[P, T]) -> Callable[P, T]:
    """Wrap `function`, which hands a site's bytes to Rust, so that a panic is a RuntimeError.

    PyO3 raises a panic as a BaseException that cannot be imported, and that passes every
    `except Exception` on its way out.
    """

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            if type(error).__name__ != "PanicException":
                raise
            raise RuntimeError(f"The page cannot be read: its parser panicked ({error})") from error

    return call
