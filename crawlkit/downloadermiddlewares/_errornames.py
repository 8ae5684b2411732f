"""Name errors in stats as Scrapy does, since monitors look for those keys."""

from __future__ import annotations

from crawlkit import exceptions
from crawlkit.net.errors import TunnelError
from crawlkit.utils.python import global_object_name

_OURS_ALONE = (exceptions.SetupError, exceptions.InvalidOutput, exceptions.UnsafeRequestError)


def error_name(kind: type) -> str:
    """The path of the class that Scrapy has for `kind`, or else its own path."""
    if kind is TunnelError:
        return "scrapy.core.downloader.handlers.http11.TunnelError"
    if kind.__module__.startswith("crawlkit.") and not issubclass(kind, _OURS_ALONE):
        for base in kind.__mro__:
            if base.__module__ in (exceptions.__name__, "crawlkit.spidermiddlewares.httperror"):
                return "scrapy" + global_object_name(base).removeprefix("crawlkit")
    return global_object_name(kind)
