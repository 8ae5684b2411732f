"""The live line: a crawl's figures under its log, while it runs on a terminal."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from crawlkit import signals
from crawlkit.core.scheduler import Scheduler
from crawlkit.exceptions import NotConfigured
from crawlkit.extensions.footer import can_show, footer
from crawlkit.extensions.summary import are_at_hand, totals
from crawlkit.extensions.timers import Repeater
from crawlkit.extensions.wording import counted
from crawlkit.utils.log import logs_json_to_stderr

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler

INTERVAL = 0.2
#: The rate is that of the last so many seconds.
RATE_WINDOW = 10
#: A download to a file shows once it has taken so many seconds.
LONG_DOWNLOAD = 1


class Progress:
    """Shows pages, rate, queue, items and errors, in a crawl that has the process to itself."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        crawler.signals.connect(self._started, signals.engine_started)
        crawler.signals.connect(self._stopped, signals.engine_stopped)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        settings = crawler.settings
        wanted = settings.getbool("PROGRESS_ENABLED") and settings.getbool("LOG_ENABLED")
        wanted &= not logs_json_to_stderr(settings)
        # Workers share a terminal, and none of them knows what the others write.
        alone = crawler.owns_process and settings["FRONTIER_WORKER"] is None
        if not (wanted and alone and can_show() and are_at_hand(crawler.stats)):
            raise NotConfigured
        return cls(crawler)

    def _started(self) -> None:
        _live_line.add(self._crawler)

    def _stopped(self) -> None:
        _live_line.remove(self._crawler)


class LiveLine:
    """Keeps the sum of some crawls' figures in the footer."""

    def __init__(self) -> None:
        self._crawlers: list[Crawler] = []
        self._samples: deque[tuple[float, int]] = deque(maxlen=int(RATE_WINDOW / INTERVAL))
        self._repeater: Repeater | None = None

    def add(self, crawler: Crawler) -> None:
        self._crawlers.append(crawler)
        self._samples.clear()
        if self._repeater is None:
            self._repeater = Repeater(crawler.reactor, INTERVAL, self._update)

    def remove(self, crawler: Crawler) -> None:
        if crawler in self._crawlers:
            self._crawlers.remove(crawler)
            self._samples.clear()
        if self._repeater is not None and not self._crawlers:
            self._repeater.stop()
            self._repeater = None
            footer.hide()

    def _update(self) -> None:
        figures = [totals(each.stats.get_stats(), each.outcomes) for each in self._crawlers]
        pages, items, errors = map(sum, zip(*figures, strict=True))
        now = self._crawlers[0].reactor.seconds()
        self._samples.append((now, pages))
        then, pages_then = self._samples[0]
        rate = (pages - pages_then) / (now - then) if now > then else 0.0
        parts = [
            counted(pages, "page"),
            f"{rate:.1f}/s" if rate < 100 else f"{rate:,.0f}/s",
            f"{sum(map(queued, self._crawlers)):,} queued",
            counted(items, "item"),
            counted(errors, "error"),
        ]
        parts += _downloads(self._crawlers, now)
        if all(crawler.engine.closing for crawler in self._crawlers):
            parts.append("closing")
        footer.show(" | ".join(parts))


_live_line = LiveLine()


def _downloads(crawlers: list[Crawler], now: float) -> list[str]:
    """How far the long downloads have come, if there are any."""
    sizes = []
    for crawler in crawlers:
        disk = getattr(getattr(crawler.engine.downloader, "handlers", None), "disk", None)
        for each in disk.transfers if disk else ():
            if each.version and now - each.started >= LONG_DOWNLOAD:
                sizes.append((each.size, each.version.size))
    if not sizes:
        return []
    received, announced = zip(*sizes, strict=True)
    total = "" if None in announced else f" of {_in_units(sum(announced))}"
    return [f"{counted(len(sizes), 'file')} {_in_units(sum(received))}{total}"]


def _in_units(size: int) -> str:
    units = ((10**9, "{:,.2f} GB"), (10**6, "{:.1f} MB"), (10**3, "{:.0f} kB"))
    return next((text.format(size / unit) for unit, text in units if size >= unit), f"{size} B")


def queued(crawler: Crawler) -> int:
    if isinstance(crawler.engine.scheduler, Scheduler):
        return len(crawler.engine.scheduler)
    # Another scheduler's length may cost a trip to a server.
    count = crawler.stats.get_value
    return max(0, int(count("scheduler/enqueued", 0) - count("scheduler/dequeued", 0)))
