"""Set up Python's logging for a crawl, and helpers for writing to it."""

from __future__ import annotations

import logging
import select
import sys
from collections.abc import Iterable, Mapping, MutableMapping
from pathlib import Path
from typing import Any

from twisted.logger import STDLibLogObserver, globalLogPublisher
from twisted.python.failure import Failure

from crawlkit.exceptions import SetupError
from crawlkit.http import Request, Response
from crawlkit.settings import BaseSettings, Settings
from crawlkit.version import __version__

logger = logging.getLogger(__name__)

#: Levels that `configure_logging` gives to loggers that have none of their own.
DEFAULT_LOGGING: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "loggers": {
        "scrapy": {"level": "DEBUG"},
        "twisted": {"level": "ERROR"},
        # At lower levels these write out credentials and whole pages.
        "botocore": {"level": "WARNING"},
        "selenium": {"level": "WARNING"},
        "parso": {"level": "ERROR"},
    },
}

_twisted_observer = STDLibLogObserver("twisted")
_root_handler: logging.Handler | None = None


def failure_to_exc_info(failure: Any) -> Any:
    """A Failure in the form that logging's `exc_info` takes; None for anything else."""
    if not isinstance(failure, Failure):
        return None
    return failure.type, failure.value, failure.getTracebackObject()


def is_heard(source: logging.Logger, level: int) -> bool:
    """Whether a record at `level` would reach any handler. Far cheaper than making one."""
    current = source if source.isEnabledFor(level) else None
    while current is not None:
        for handler in current.handlers:
            if level >= handler.level:
                return True
        current = current.parent if current.propagate else None
    return False


def logformatter_adapter(logkws: Mapping[str, Any]) -> tuple[Any, ...]:
    """The arguments of `Logger.log` for what a log formatter's method returned."""
    arguments = logkws.get("args") or logkws
    return (
        logkws.get("level", logging.INFO),
        logkws.get("msg") or logkws.get("format"),
        *(arguments if isinstance(arguments, tuple) else (arguments,)),
    )


def log_event(
    source: logging.Logger,
    crawler: Any,
    event: str,
    arguments: tuple[Any, ...],
    failure: Failure | None = None,
    **extra: Any,
) -> None:
    """Log what the log formatter's method `event` gives. A faulty formatter loses nothing."""
    extra["spider"] = crawler.spider
    extra["url"] = next((x.url for x in arguments if isinstance(x, Request | Response)), None)
    try:
        entry = getattr(crawler.logformatter, event)(*arguments)
        if entry is not None:
            exc_info = failure_to_exc_info(failure)
            source.log(*logformatter_adapter(entry), exc_info=exc_info, extra=extra)
    except Exception:
        source.exception("LOG_FORMATTER failed in %s(%r)", event, arguments[0], extra=extra)


class Pretty:
    """Pretty-prints a value if and when a log line needs it."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __str__(self) -> str:
        from pprint import pformat

        return pformat(self._value)


class TopLevelFormatter(logging.Filter):
    """Shortens the names of records from below `loggers` to their first part."""

    def __init__(self, loggers: Iterable[str] | None = None) -> None:
        super().__init__()
        self.loggers = list(loggers or ())

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.startswith(tuple(f"{name}." for name in self.loggers)):
            record.name = record.name.partition(".")[0]
        return True


class StreamLogger:
    """A text stream whose lines go to a logger."""

    def __init__(self, logger: logging.Logger, log_level: int = logging.INFO) -> None:
        self.logger = logger
        self.log_level = log_level

    def write(self, buf: str) -> int:
        for line in buf.rstrip().splitlines():
            self.logger.log(self.log_level, "%s", line.rstrip())
        return len(buf)

    def flush(self) -> None:
        """Nothing is held back."""

    def isatty(self) -> bool:
        return False


class SpiderLoggerAdapter(logging.LoggerAdapter):  # type: ignore[type-arg]
    """Adds the spider to each record, beside the caller's own `extra`."""

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> Any:
        kwargs["extra"] = {**(kwargs.get("extra") or {}), **(self.extra or {})}
        return msg, kwargs


def configure_logging(settings: Any = None, install_root_handler: bool | None = None) -> None:
    """Send warnings and Twisted's log to Python's logging, and that to stderr or LOG_FILE."""
    if not isinstance(settings, BaseSettings):
        settings = Settings(settings)
    if not sys.warnoptions:
        logging.captureWarnings(True)
    globalLogPublisher.addObserver(_twisted_observer)
    for name, options in DEFAULT_LOGGING["loggers"].items():
        if logging.getLogger(name).level == logging.NOTSET:
            logging.getLogger(name).setLevel(options.get("level", logging.NOTSET))
    if settings.getbool("LOG_STDOUT"):
        sys.stdout = StreamLogger(logging.getLogger("stdout"))
    if install_root_handler is None:
        install_root_handler = settings.getbool("LOG_INSTALL_ROOT_HANDLER")
    if install_root_handler:
        install_scrapy_root_handler(settings)


def log_level(settings: BaseSettings, name: str = "LOG_LEVEL") -> int:
    """The number of the level that a setting names."""
    given = str(settings[name]).upper()
    level = int(given) if given.isdigit() else logging.getLevelName(given)
    if not isinstance(level, int):
        raise SetupError(f"{name} is {given!r}; use DEBUG, INFO, WARNING, ERROR or CRITICAL")
    return level


def install_scrapy_root_handler(settings: BaseSettings) -> None:
    """Give the root logger a handler that follows `settings`, in place of our last one."""
    global _root_handler
    level = log_level(settings)
    handler = _open_handler(settings)
    handler.setLevel(level)
    handler.setFormatter(_formatter(settings))
    handler.addFilter(_shorten_closed_output)
    if settings.getbool("LOG_SHORT_NAMES"):
        handler.addFilter(TopLevelFormatter(["crawlkit", "scrapy"]))
    if _root_handler is not None:
        logging.root.removeHandler(_root_handler)
        _root_handler.close()
    _root_handler = handler
    logging.root.setLevel(logging.NOTSET)
    logging.root.addHandler(handler)


def _formatter(settings: BaseSettings) -> logging.Formatter:
    if not settings.getbool("LOG_JSON"):
        return logging.Formatter(settings["LOG_FORMAT"], settings["LOG_DATEFORMAT"])
    from crawlkit.utils import jsonlog

    if logs_json_to_stderr(settings):
        jsonlog.log_what_python_prints()
    worker = settings["FRONTIER_WORKER"]
    return jsonlog.JsonFormatter(int(worker.partition(",")[0]) if worker else None)


def logs_json_to_stderr(settings: BaseSettings) -> bool:
    """If so, nothing else may be written there."""
    to_stderr = settings.getbool("LOG_ENABLED") and not settings["LOG_FILE"]
    return to_stderr and settings.getbool("LOG_JSON")


def _shorten_closed_output(record: logging.LogRecord) -> bool:
    """A `print` that fails under `| head` is no bug, so its record needs no traceback."""
    if record.exc_info and record.exc_info[0] is BrokenPipeError and reader_has_gone(1):
        record.msg = f"{record.msg}: the reader of standard output has gone"
        record.exc_info = record.exc_text = None
    return True


def reader_has_gone(descriptor: int) -> bool:
    """Whether `descriptor` is a pipe whose other end is closed. Windows cannot tell."""
    if not hasattr(select, "poll"):
        return False
    poll = select.poll()
    poll.register(descriptor, select.POLLERR | select.POLLHUP)
    return bool(poll.poll(0))


def get_scrapy_root_handler() -> logging.Handler | None:
    return _root_handler


def _open_handler(settings: BaseSettings) -> logging.Handler:
    if settings["FRONTIER_WORKER"] and logs_json_to_stderr(settings):
        from crawlkit.utils.jsonlog import SharedStreamHandler

        return SharedStreamHandler()
    if not settings["LOG_FILE"]:
        return logging.StreamHandler() if settings.getbool("LOG_ENABLED") else logging.NullHandler()
    path = Path(settings["LOG_FILE"]).absolute()
    reopened = getattr(_root_handler, "baseFilename", None) == str(path)
    mode = "a" if reopened or settings.getbool("LOG_FILE_APPEND") else "w"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch(0o600)  # URLs, items and cookies may be secrets.
        return logging.FileHandler(path, mode, settings["LOG_ENCODING"], errors="backslashreplace")
    except OSError as error:
        raise SetupError(f"LOG_FILE: cannot write to {path}: {error.strerror}") from error


def log_scrapy_info(settings: BaseSettings) -> None:
    logger.info("crawlkit %s started (bot: %s)", __version__, settings["BOT_NAME"])
