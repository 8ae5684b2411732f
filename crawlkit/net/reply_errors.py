"""The errors for broken replies. Make them through `crawlkit.net.errors`."""

from __future__ import annotations

from twisted.python.failure import Failure
from twisted.web.client import ResponseFailed, ResponseNeverReceived

from crawlkit import exceptions


class _ReplyError(ResponseFailed):
    def __init__(self, message: str, cause: BaseException | None = None) -> None:
        reason = Failure(cause or exceptions.DownloadFailedError(message))
        super().__init__([reason])  # type: ignore[no-untyped-call]
        self.args = (message,)
        self.__cause__ = cause


class NoReplyError(_ReplyError, exceptions.DownloadFailedError, ResponseNeverReceived):
    """The connection ended before any of the reply came."""


class BadReplyError(_ReplyError, exceptions.DownloadFailedError):
    """What came is not an HTTP reply, or has no whole head."""


class ResponseDataLossError(_ReplyError, exceptions.ResponseDataLossError):
    """The head came, but not all of the body."""
