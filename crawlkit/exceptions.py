"""Exceptions that components raise to steer a crawl, and that a crawl reports."""

from __future__ import annotations

from typing import Any


class NotConfigured(Exception):
    """Raised while a component is built, to leave it out of the crawl."""


class SetupError(Exception):
    """The crawl cannot start because of a mistake that the message explains in full."""


class InvalidOutput(TypeError):
    """A hook returned something that its contract does not allow."""


class IgnoreRequest(Exception):
    """Leave a request out on purpose. Its errback is called, and no error is logged."""

    #: What the crawl's account counts it under, in place of the class's name.
    reason: str | None = None

    def __init__(self, *args: object, reason: str | None = None) -> None:
        super().__init__(*args)
        if reason is not None:
            self.reason = reason


class RequestLost(IgnoreRequest):
    """Give up on a request that was wanted, as at a limit. It counts as a loss."""


class UnsafeRequestError(Exception):
    """A remote page led the crawl to a local file or a private address."""


class DontCloseSpider(Exception):
    """Raised by a receiver of `spider_idle` to keep the crawl open."""


class CloseSpider(Exception):
    """Raised by a callback to end the crawl; `reason` becomes the finish reason."""

    def __init__(self, reason: str = "cancelled") -> None:
        super().__init__(reason)
        self.reason = reason


class StopDownload(Exception):
    """Cut a download short. What arrived goes to the errback, or with `fail=False` the callback."""

    response: Any = None

    def __init__(self, *, fail: bool = True) -> None:
        super().__init__()
        self.fail = fail


class DropItem(Exception):
    """Raised by a pipeline to keep an item from later pipelines and the feeds."""

    log_level: str | None = None

    def __init__(self, *args: object, log_level: str | None = None, message: object = None) -> None:
        super().__init__(*(args if message is None else (message, *args)))
        self.log_level = log_level


class NotSupported(Exception):
    """The object cannot do what was asked of it."""


class UnsupportedURLSchemeError(NotSupported):
    """No download handler takes the URL's scheme."""


class CannotResolveHostError(Exception):
    """The host name has no address."""


class DownloadConnectionRefusedError(Exception):
    """Nothing accepts connections at that address and port."""


class DownloadTimeoutError(Exception):
    """The download did not finish within its time limit."""


class DownloadCancelledError(Exception):
    """The download was abandoned on purpose, such as for its size."""


class DownloadFailedError(Exception):
    """The connection broke, or the reply was not HTTP."""


class ResponseDataLossError(Exception):
    """The body ended before it was whole."""


class FTPLoginError(Exception):
    """An FTP server refused the user or the password. No retry can mend that."""

    @classmethod
    def of(cls, server: object, user: str, password: str, reply: str) -> FTPLoginError:
        reply = reply.replace(f"PASS {password}", "PASS ***")  # Some servers quote the command.
        return cls(
            f"The FTP server {server} refused the login of {user or 'anonymous'!r}: {reply!r}"
        )


class DownloadWriteError(Exception):
    """The body cannot be written to `meta["download_to"]`, as on a full disk."""

    #: The operating system's error number, if it gave one.
    errno: int | None = None


class UsageError(Exception):
    """A command was called with wrong arguments."""

    def __init__(self, *args: object, print_help: bool = True) -> None:
        super().__init__(*args)
        self.print_help = print_help


class ContractFail(AssertionError):
    """A callback broke one of its contracts."""


class ScrapyDeprecationWarning(Warning):
    """The category that Scrapy plugins give to their deprecation warnings."""
