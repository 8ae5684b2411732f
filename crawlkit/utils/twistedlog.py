"""Send crawlkit's log to `twisted.logger`."""

from __future__ import annotations

import logging

from twisted.logger import Logger, LogLevel
from twisted.python.failure import Failure

_LEVELS = (
    (logging.CRITICAL, LogLevel.critical),
    (logging.ERROR, LogLevel.error),
    (logging.WARNING, LogLevel.warn),
    (logging.INFO, LogLevel.info),
    (logging.NOTSET, LogLevel.debug),
)


class TwistedHandler(logging.Handler):
    """Emits each record as an event whose namespace is the logger's name."""

    def emit(self, record: logging.LogRecord) -> None:
        level = next(theirs for ours, theirs in _LEVELS if record.levelno >= ours)
        try:
            fields: dict[str, object] = {"message_text": record.getMessage()}
            if record.exc_info and record.exc_info[1] is not None:
                kind, error, traceback = record.exc_info
                fields["log_failure"] = Failure(error, kind, traceback)
            Logger(record.name).emit(level, "{message_text}", **fields)
        except Exception:
            self.handleError(record)


def log_to_twisted(level: int | str = logging.INFO, *names: str) -> None:
    """From now on, send crawlkit's records and those of the named loggers to `twisted.logger`."""
    for logger in map(logging.getLogger, ("crawlkit", *names)):
        handlers = [each for each in logger.handlers if isinstance(each, TwistedHandler)]
        handler = handlers[0] if handlers else TwistedHandler()
        handler.setLevel(level)
        logger.addHandler(handler)
        if logger.level == logging.NOTSET:
            logger.setLevel(level)
