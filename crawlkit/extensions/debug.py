"""Look inside a running crawl by sending its process a signal. Both are off unless listed."""

from __future__ import annotations

import logging
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from pdb import Pdb
from types import FrameType
from typing import TYPE_CHECKING

from crawlkit.exceptions import NotConfigured
from crawlkit.utils.engine import format_engine_status
from crawlkit.utils.trackref import format_live_refs

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler

logger = logging.getLogger(__name__)


def _listen(handler: Callable[[int, FrameType | None], None], *names: str) -> None:
    try:
        for name in names:
            signal.signal(getattr(signal, name), handler)
    except (AttributeError, ValueError) as error:
        raise NotConfigured(f"{name} needs POSIX and the main thread") from error


class StackTraceDump:
    """On SIGUSR2 or SIGQUIT, log the engine's state, live objects and every thread's stack."""

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        _listen(self.dump_stacktrace, "SIGUSR2", "SIGQUIT")

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def dump_stacktrace(self, signum: int, frame: FrameType | None) -> None:
        sections = format_engine_status(self.crawler.engine), format_live_refs()
        logger.info(
            "The crawl at this moment:\n%s",
            "\n".join((*sections, self._thread_stacks())),
            extra={"crawler": self.crawler},
        )

    def _thread_stacks(self) -> str:
        names = {thread.ident: thread.name for thread in threading.enumerate()}
        return "\n".join(
            f"Thread {names.get(ident, ident)}:\n{''.join(traceback.format_stack(frame))}"
            for ident, frame in sys._current_frames().items()
        )


class Debugger:
    """On SIGUSR2, stop in the Python debugger."""

    def __init__(self) -> None:
        _listen(self._enter_debugger, "SIGUSR2")

    def _enter_debugger(self, signum: int, frame: FrameType | None) -> None:
        Pdb().set_trace(frame)
