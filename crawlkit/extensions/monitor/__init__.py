"""`REPORT_FILE`, `METRICS_FILE` and `METRICS_PORT`: show a crawl to people and to Prometheus."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from crawlkit import signals
from crawlkit.core.outcomes import INCOMPLETE
from crawlkit.extensions.monitor.figures import NO_ANSWER, Figures, Snapshot
from crawlkit.extensions.monitor.outputs import INTERVAL, Outputs
from crawlkit.extensions.progress import queued
from crawlkit.extensions.summary import are_at_hand
from crawlkit.extensions.timers import Repeater
from crawlkit.frontier.stores import off_reactor

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.http import Request, Response


class Monitor:
    """Gathers the figures that the account and the stats lack, and keeps the outputs current."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._figures = Figures()
        self._status = NO_ANSWER
        self._repeater: Repeater | None = None
        settings, connect = crawler.settings, crawler.signals.connect
        connect(self._downloaded, signals.response_downloaded)
        if settings["REPORT_FILE"]:
            connect(self._left_downloader, signals.request_left_downloader)
            connect(self._scraped, signals.item_scraped)
        if settings["FRONTIER_WORKER"] is not None:
            connect(self._figures_for_parent, signals.worker_reporting)
        elif spider := crawler.spider:
            now = crawler.reactor.seconds()
            self._outputs = Outputs(
                settings, str(spider.name), {**vars(type(spider)), **vars(spider)}, now
            )
            connect(self._open, signals.spider_opened)
            crawler.finished.wait().addCallback(self._close)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def _downloaded(self, response: Response, request: Request) -> None:
        self._status = response.status
        if (latency := request.meta.get("download_latency")) is not None:
            self._figures.count_latency(latency)

    def _left_downloader(self, request: Request) -> None:
        """This follows `_downloaded` at once, if there was a response."""
        status, self._status = self._status, NO_ANSWER
        if status != NO_ANSWER or not self._crawler.engine.closing:
            url = request.url_parts
            self._figures.hosts.row(url.host[:255] or f"{url.scheme}:")[status] += 1

    def _scraped(self, item: Any) -> None:
        with suppress(Exception):  # An error here would make the item a loss.
            self._figures.count_fields(item)

    def _figures_for_parent(self) -> Figures:
        return self._figures

    def _open(self) -> Any:
        opened = off_reactor(self._crawler.reactor, self._outputs.open, self._snapshot())
        return opened.addCallback(self._start)

    def _start(self, _: None) -> None:
        self._repeater = Repeater(
            self._crawler.reactor, INTERVAL, lambda: self._outputs.update(self._snapshot())
        )

    def _close(self, _: Any) -> None:
        if self._repeater is not None:
            self._repeater.stop()
        crawler, snapshot = self._crawler, self._snapshot()
        snapshot.exit_status = crawler.exit_status
        if snapshot.exit_status == INCOMPLETE and crawler.stop_signal:
            snapshot.exit_status = 128 + crawler.stop_signal
        snapshot.finish_reason = crawler.engine.finish_reason if crawler.engine else "start_failed"
        self._outputs.close(snapshot, crawler.report_failure)

    def _snapshot(self) -> Snapshot:
        crawler = self._crawler
        stats = crawler.stats.get_stats() if are_at_hand(crawler.stats) else {}
        is_open = self._repeater is not None and self._repeater.running
        waiting = queued(crawler) if is_open else stats.get("scheduler/left_queued", 0)
        now, failures = crawler.reactor.seconds(), crawler.failures
        return Snapshot(now, stats, crawler.outcomes, self._figures, waiting, failures=failures)
