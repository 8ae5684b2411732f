"""`crawlkit export`: write the items that a job has committed."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

from crawlkit.basespider import Spider
from crawlkit.commands import BaseRunSpiderCommand, only_argument
from crawlkit.core.outcomes import INCOMPLETE
from crawlkit.exceptions import SetupError, UsageError
from crawlkit.settings import SETTINGS_PRIORITIES, Settings
from crawlkit.utils.conf import feed_process_params_from_cli
from crawlkit.utils.defer import maybe_deferred_to_future

if TYPE_CHECKING:
    from crawlkit.frontier.stores.base import Store

_RECORDS_READ = 500
# The items have been through the project's components once already.
_ONLY_FEEDS = {
    "ADDONS": {},
    "DOWNLOADER_MIDDLEWARES": {},
    "DOWNLOADER_MIDDLEWARES_BASE": {},
    "EXTENSIONS": {},
    "EXTENSIONS_BASE": {
        "crawlkit.extensions.checks.ResultChecks": 0,
        "crawlkit.extensions.feedexport.FeedExporter": 0,
    },
    "FRONTIER_URL": None,
    "ITEM_PIPELINES": {},
    "JOBDIR": None,
    "SCHEDULER": "crawlkit.core.scheduler.Scheduler",
    "DUPEFILTER_CLASS": "crawlkit.dupefilters.BaseDupeFilter",
    "SPIDER_MIDDLEWARES": {},
    "SPIDER_MIDDLEWARES_BASE": {},
    "STATS_CLASS": "crawlkit.statscollectors.MemoryStatsCollector",
    "STATS_DUMP": False,
}


class Command(BaseRunSpiderCommand):
    reports_losses = False
    default_settings = {"LOG_LEVEL": "INFO"}

    def syntax(self) -> str:
        return "SPIDER_NAME -s JOBDIR=FOLDER|FRONTIER_URL=URL -O FILE"

    def short_desc(self) -> str:
        return "Write the items of a job to a feed"

    def long_desc(self) -> str:
        return (
            "Write each item that a job has committed, once, in any feed format. "
            "The job may still be running. No project is needed."
        )

    def process_options(self, args: list[str], opts: Namespace) -> None:
        super().process_options(args, opts)
        if not (opts.output or opts.overwrite_output):
            raise UsageError("Name the file to write with -O FILE, or with -o FILE to add to it.")
        # The project's other feeds are the crawl's own, and already hold these items.
        named = feed_process_params_from_cli(
            Settings({"FEED_EXPORTERS": self.settings.getdict("FEED_EXPORTERS")}),
            opts.output,
            opts.output_format,
            opts.overwrite_output,
        )
        feeds = self.settings.getdict("FEEDS")
        self._job_settings = self.settings.copy()
        chosen = {"FEEDS": {uri: feeds[uri] for uri in named}, "FEED_URI": None}
        # A project's checks are the crawl's too, and would keep the items from being looked at.
        chosen |= {
            name: None
            for name in ("EXPECT_FIELDS", "EXPECT_ITEMS")
            if self.settings.getpriority(name) != SETTINGS_PRIORITIES["cmdline"]
        }
        self.settings.setdict({**_ONLY_FEEDS, **chosen}, "cmdline")

    def run(self, args: list[str], opts: Namespace) -> None:
        from crawlkit.frontier.stores import open_store

        name = only_argument(args, "spider name")
        with closing(open_store(self._job_settings, name)) as store:
            spider = type("Export", (_Replay,), {"name": name, "job_store": store})
            crawler = self.crawler_process.create_crawler(spider)
            self.crawler_process.crawl(crawler, **opts.spargs)
            self.crawler_process.start()
        if crawler.outcomes.failed_checks and not crawler.failures:
            self.exitcode = INCOMPLETE


class _Replay(Spider):
    """Yields the items that the job had when the export began."""

    job_store: Store
    _complete = False

    async def start(self) -> AsyncIterator[Any]:
        try:
            async for item in self._items():
                yield item
            self._complete = True
        except SetupError as error:
            self.crawler.report_failure(f"Cannot export the job: {error}")

    async def _items(self) -> AsyncIterator[Any]:
        from crawlkit.frontier.items import unpack_item
        from crawlkit.frontier.stores import ItemLog

        wait = maybe_deferred_to_future
        log = ItemLog(self.job_store, self.crawler.reactor)
        position, end = 0, await wait(log.end())
        while records := await wait(log.read(position, _RECORDS_READ)):
            for position, record in records:
                if position > end:
                    return
                try:
                    item = unpack_item(record, log.trusted)
                except Exception as error:
                    self.crawler.report_failure(f"Cannot read item {position}: {error!r}")
                else:
                    yield item

    def closed(self, reason: str) -> None:
        if not self._complete and not self.crawler.failures:
            self.crawler.report_failure("The export was stopped before its last item.")
