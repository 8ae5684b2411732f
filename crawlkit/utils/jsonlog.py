"""`LOG_JSON`: a log with one JSON object on each line."""

from __future__ import annotations

import json
import logging
import sys
import threading
import warnings
from contextlib import suppress
from datetime import datetime, timezone
from functools import cache
from typing import Any

from itemadapter import ItemAdapter
from twisted.logger import globalLogBeginner
from twisted.python.reflect import safe_str

from crawlkit.http import Request, Response
from crawlkit.http.urls import mask_url

logger = logging.getLogger("crawlkit")

# What every record has, and what stands for the spider or the URL, is no field of its own.
_NOT_EXTRA = {*vars(logging.makeLogRecord({})), "message", "asctime", "crawler", "spider_name"}
_NOT_EXTRA |= {"spider", "url", "request", "response"}


class JsonFormatter(logging.Formatter):
    """Gives valid JSON for any record, in ASCII, so that no encoding or reader can split a line."""

    def __init__(self, worker: int | None = None) -> None:
        super().__init__()
        self._worker = worker

    def format(self, record: logging.LogRecord) -> str:
        given, error = vars(record), record.exc_info and record.exc_info[1]
        spider = given.get("spider") or getattr(given.get("crawler"), "spidercls", None)
        fields = {
            "time": datetime.fromtimestamp(record.created, timezone.utc).isoformat(
                timespec="milliseconds"
            ),
            "level": record.levelname,
            "logger": record.name,
            "message": _message(record),
            "spider": getattr(spider, "name", spider) or given.get("spider_name"),
            "url": _url(record),
            "worker": self._worker,
        }
        if record.exc_info and error is not None:
            fields["exception"] = f"{type(error).__name__}: {safe_str(error)}".removesuffix(": ")
            fields["traceback"] = self.formatException(record.exc_info)
        fields["stack"] = record.stack_info
        fields = {name: value for name, value in fields.items() if value is not None}
        for name, value in given.items():
            if name not in _NOT_EXTRA:
                fields.setdefault(name, value)
        pairs = (f"{json.dumps(str(name))}: {_json(value)}" for name, value in fields.items())
        return f"{{{', '.join(pairs)}}}"


def _message(record: logging.LogRecord) -> str:
    try:
        return record.getMessage()
    except Exception:  # Python would print a traceback in place of the line.
        return f"{safe_str(record.msg)} % {safe_str(record.args)}"


def _url(record: logging.LogRecord) -> str | None:
    """That of `extra`, or else of the first request or response that the message names."""
    given, arguments = vars(record), record.args or ()
    for source in (given, arguments):
        if isinstance(source, dict) and isinstance(url := source.get("url"), str):
            return mask_url(url)
    values = arguments.values() if isinstance(arguments, dict) else arguments
    for value in (given.get("request"), given.get("response"), *values):
        if isinstance(value, Request | Response):
            return mask_url(value.url)
    return None


def _json(value: Any) -> str:
    try:
        return json.dumps(value, allow_nan=False, default=_plain)
    except Exception:  # Such as NaN, a circle, or a tuple as a key.
        return json.dumps(safe_str(value))


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    return dict(ItemAdapter(value)) if ItemAdapter.is_item(value) else safe_str(value)


class SharedStreamHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """Workers write in turn, since a pipe would mix the parts of their long lines."""

    def emit(self, record: logging.LogRecord) -> None:
        import fcntl

        with suppress(OSError, ValueError):
            fcntl.lockf(self.stream, fcntl.LOCK_EX)
        try:
            super().emit(record)
        finally:
            with suppress(OSError, ValueError):
                fcntl.lockf(self.stream, fcntl.LOCK_UN)


@cache
def log_what_python_prints() -> None:
    """Make records of what Python and Twisted would write to standard error by themselves."""
    logging.captureWarnings(True)
    show = warnings.showwarning
    globalLogBeginner.beginLoggingTo([], discardBuffer=True, redirectStandardIO=False)
    warnings.showwarning = show

    def uncaught(*exc_info: Any) -> None:
        logger.critical("Uncaught exception", exc_info=exc_info)

    def in_thread(about: Any) -> None:
        if about.exc_type is not SystemExit:
            uncaught(about.exc_type, about.exc_value, about.exc_traceback)

    def ignored(about: Any) -> None:
        exc_info = (about.exc_type, about.exc_value, about.exc_traceback)
        logger.warning("%s %r", about.err_msg or "Ignored in", about.object, exc_info=exc_info)

    if sys.excepthook is sys.__excepthook__:
        sys.excepthook = uncaught
    if threading.excepthook is threading.__excepthook__:
        threading.excepthook = in_thread
    if sys.unraisablehook is sys.__unraisablehook__:
        sys.unraisablehook = ignored
