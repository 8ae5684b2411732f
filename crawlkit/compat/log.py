"""`scrapy.log`, which Scrapy had until 1.7, on top of Python's logging."""

from __future__ import annotations

import logging
from logging import CRITICAL, DEBUG, ERROR, INFO, WARNING
from typing import Any

from twisted.python.failure import Failure

from crawlkit.utils.log import configure_logging, failure_to_exc_info

__all__ = ["CRITICAL", "DEBUG", "ERROR", "INFO", "WARNING", "err", "logger", "msg", "start"]

logger = logging.getLogger("crawlkit.log")


def start(logfile: str | None = None, loglevel: int | str = INFO, logstdout: bool = False) -> None:
    configure_logging({"LOG_FILE": logfile, "LOG_LEVEL": loglevel, "LOG_STDOUT": logstdout})


def msg(message: Any = None, _level: int = INFO, **fields: Any) -> None:
    """Log `message`, or else the `format` field filled in from the others."""
    text = fields["format"] % fields if message is None and "format" in fields else message
    logger.log(fields.get("level", _level), "%s", text, extra={"spider": fields.get("spider")})


def err(_stuff: Any = None, _why: Any = None, **fields: Any) -> None:
    """Log a Failure, an exception or a message; by default, the exception being handled."""
    cause = Failure(_stuff) if isinstance(_stuff, BaseException) else _stuff
    exc_info = True if cause is None else failure_to_exc_info(cause)
    text = _why or _stuff or "Unhandled error"
    logger.log(fields.get("level", ERROR), "%s", text, exc_info=exc_info)
