"""Take one request past the duplicate filter without exempting those that it leads to."""

from __future__ import annotations

from typing import TYPE_CHECKING

from crawlkit.http.meta import REFETCH

if TYPE_CHECKING:
    from crawlkit.http import Request


def exempt_once(request: Request) -> None:
    """Set `dont_filter`, remembering that the spider did not ask for it."""
    if not request.dont_filter:
        request.dont_filter = True
        request.meta[REFETCH] = request.url


def is_exempt(request: Request) -> bool:
    """Say whether `request` has `dont_filter` only by `exempt_once`."""
    return bool(request.meta.get(REFETCH) == request.url)


def end_exemption(request: Request, successor: Request) -> None:
    """Take back the `dont_filter` that `successor` has only because `request` was exempt."""
    if successor.meta.pop(REFETCH, None) == request.url:
        successor.dont_filter = False
