"""Why a download failed.

Where Twisted and `crawlkit.exceptions` each have a class for a failure, the error is an instance
of both, so `failure.check(...)` matches whichever one a spider names.
"""

from __future__ import annotations

from twisted.internet import defer, error

from crawlkit import exceptions


class _PlainMessage(Exception):
    """Shows its message alone; Twisted's classes would put their docstring in front of it."""

    #: The operating system's error number, if it gave one.
    osError: int | None = None

    def __init__(self, message: str = "") -> None:
        Exception.__init__(self, message)

    def __str__(self) -> str:
        return str(self.args[0])


class InvalidRequestError(ValueError):
    """The request cannot be sent as it is written."""


class CannotResolveHostError(
    _PlainMessage, exceptions.CannotResolveHostError, error.DNSLookupError
):
    """The host name has no address."""


class CannotConnectError(_PlainMessage, exceptions.DownloadFailedError, error.ConnectError):
    """No connection could be made, for a reason other than a refusal."""


class NoRouteError(CannotConnectError, error.NoRouteError):
    """The network has no way to the host."""


class DownloadConnectionRefusedError(
    _PlainMessage, exceptions.DownloadConnectionRefusedError, error.ConnectionRefusedError
):
    """Nothing listens at any of the host's addresses."""


class DownloadTimeoutError(_PlainMessage, exceptions.DownloadTimeoutError, error.TimeoutError):
    """The deadline for the whole download passed."""


class ConnectTimeoutError(DownloadTimeoutError, error.TCPTimedOutError):
    """The operating system gave up connecting."""


class DownloadCancelledError(
    _PlainMessage, exceptions.DownloadCancelledError, defer.CancelledError
):
    """The download was abandoned on purpose."""


class ResponseTooLargeError(DownloadCancelledError):
    """The head or the body of the reply is over its size limit."""


class CertificateError(Exception):
    """The server's certificate is not to be trusted. No retry can mend that."""


class TunnelError(Exception):
    """The proxy did not open a tunnel, by CONNECT or by SOCKS."""


# Twisted's errors for a connection that was never made, the most specific first.
_EQUIVALENTS: dict[type[Exception], type[_PlainMessage]] = {
    error.DNSLookupError: CannotResolveHostError,
    error.ConnectionRefusedError: DownloadConnectionRefusedError,
    error.TimeoutError: DownloadTimeoutError,
    error.TCPTimedOutError: ConnectTimeoutError,
    error.NoRouteError: NoRouteError,
}


def cannot_connect(message: str, cause: BaseException | None) -> Exception:
    """The error that stands for Twisted's `cause` in both eras."""
    matches = (ours for theirs, ours in _EQUIVALENTS.items() if isinstance(cause, theirs))
    ours = next(matches, CannotConnectError)(message)
    ours.osError = getattr(cause, "osError", None)
    return ours


def head_too_large(limit: int, part: str = "headers are") -> Exception:
    return ResponseTooLargeError(
        f"The reply's {part} larger than DOWNLOAD_MAX_HEADER_SIZE ({limit} bytes)"
    )


# The rest derive from classes in twisted.web, which a crawl with no failures need not import.


def no_reply(message: str, cause: BaseException | None = None) -> Exception:
    """The connection ended before any of the reply came."""
    from crawlkit.net.reply_errors import NoReplyError

    return NoReplyError(message, cause)


def is_no_reply(error: BaseException | None) -> bool:
    from crawlkit.net.reply_errors import NoReplyError

    return isinstance(error, NoReplyError)


def bad_reply(message: str, cause: BaseException | None = None) -> Exception:
    """What came is not an HTTP reply, or has no whole head."""
    from crawlkit.net.reply_errors import BadReplyError

    return BadReplyError(message, cause)


def data_loss(message: str, cause: BaseException | None = None) -> Exception:
    """The head came, but not all of the body."""
    from crawlkit.net.reply_errors import ResponseDataLossError

    return ResponseDataLossError(message, cause)
