"""Send a crawl's log to `twisted.logger`, and to the host's handlers no more than before."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from twisted.logger import Logger, LogLevel
from twisted.python.failure import Failure

_LEVELS = (
    (logging.CRITICAL, LogLevel.critical),
    (logging.ERROR, LogLevel.error),
    (logging.WARNING, LogLevel.warn),
    (logging.INFO, LogLevel.info),
    (logging.NOTSET, LogLevel.debug),
)

_taps: dict[logging.Logger, _Tap] = {}
_changing = threading.Lock()


@contextmanager
def logging_to_twisted(name: str, level: int) -> Iterator[None]:
    """Meanwhile, the named logger's records are also events, with its name as their namespace."""
    logger = logging.getLogger(name)
    with _changing:
        tap = _taps[logger] = _taps.get(logger) or _Tap(logger)
        tap.want([*tap.wanted, level])
    try:
        yield
    finally:
        with _changing:
            tap.wanted.remove(level)
            tap.want(tap.wanted)
            if not tap.wanted:
                _taps.pop(logger).detach()


class _Tap(logging.Handler):
    """Lowers a logger's level, and keeps the records that this adds from the host's handlers."""

    def __init__(self, logger: logging.Logger) -> None:
        super().__init__()
        #: The level of each crawl that uses it.
        self.wanted: list[int] = []
        self._logger = logger
        self._threshold = logging.NOTSET
        self._level, self._propagates = logger.level, logger.propagate
        self._hosts_handlers = list(logger.handlers)
        for handler in self._hosts_handlers:
            handler.addFilter(self._is_for_host)
        logger.propagate = False
        logger.addHandler(self)

    def want(self, levels: list[int]) -> None:
        self.wanted = levels
        if levels:
            self._threshold = min(levels)
            if not self._level:  # A level that the host gave this very logger stands.
                self._logger.setLevel(min(self._threshold, self._inherited_level()) or 1)

    def detach(self) -> None:
        self._logger.setLevel(self._level)
        self._logger.propagate = self._propagates
        self._logger.removeHandler(self)
        for handler in self._hosts_handlers:
            handler.removeFilter(self._is_for_host)

    def _inherited_level(self) -> int:
        return (self._logger.parent or self._logger).getEffectiveLevel()

    def _is_for_host(self, record: logging.LogRecord) -> bool:
        """Whether the record would have been made at the levels that the host set."""
        source = logging.getLogger(record.name)
        while source is not self._logger and not source.level and source.parent:
            source = source.parent
        was_lowered = source is self._logger and not self._level
        return not was_lowered or record.levelno >= self._inherited_level()

    def emit(self, record: logging.LogRecord) -> None:
        parent = self._logger.parent
        if self._propagates and parent and parent.hasHandlers() and self._is_for_host(record):
            parent.callHandlers(record)
        if record.levelno < self._threshold:
            return
        level = next(theirs for ours, theirs in _LEVELS if record.levelno >= ours)
        try:
            fields: dict[str, object] = {"message_text": record.getMessage()}
            if record.exc_info and record.exc_info[1] is not None:
                kind, error, traceback = record.exc_info
                fields["log_failure"] = Failure(error, kind, traceback)
            Logger(record.name).emit(level, "{message_text}", **fields)
        except Exception:
            self.handleError(record)
