"""One file of a feed: the whole of it, or one batch."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from typing import Any

from twisted.internet.defer import execute, succeed

from crawlkit import signals
from crawlkit.core.outcomes import FILTERED, REQUEST
from crawlkit.exceptions import SetupError
from crawlkit.extensions.feedexport import previous
from crawlkit.extensions.feedexport.feed import Feed, describe, require_item
from crawlkit.extensions.feedexport.outputs import InPlaceOutput, Output, PipedOutput
from crawlkit.extensions.feedexport.storages import (
    BlockingFeedStorage,
    FileFeedStorage,
    FsspecFeedStorage,
    FTPFeedStorage,
    S3FeedStorage,
)
from crawlkit.http.urls import mask_url
from crawlkit.utils.defer import as_deferred, in_thread
from crawlkit.utils.overrides import is_overridden

logger = logging.getLogger(__name__)


class FeedSlot:
    """A file being written. Receivers of `feed_slot_closed` get it once it is stored."""

    output: Output

    def __init__(self, feed: Feed, storage: Any, uri: str, spider: Any) -> None:
        self.feed = feed
        self.storage = storage
        self.uri = uri
        self.spider = spider
        self.crawler = feed.crawler
        self.settings = feed.crawler.settings
        self.uri_template = feed.template
        self.feed_options = feed.options
        self.format: str = feed.options["format"]
        self.store_empty = bool(feed.options["store_empty"])
        self.filter = feed.filter
        self.batch_id = feed.batch_id
        self.itemcount = 0
        self.build_exporter = feed.build_exporter
        self.path = _regular_file(storage)
        self.overwrites = self.path is not None and storage.write_mode.startswith("w")
        self.is_collected_first = isinstance(storage, BlockingFeedStorage)
        if self.is_collected_first:
            storage.reactor = self.crawler.reactor

    @property
    def file(self) -> Any:
        return self.output.file

    @property
    def exporter(self) -> Any:
        return self.output.exporter

    def open(self, keep: int | None, state: Any = None) -> None:
        """Take hold of the destination. Of a local file, `keep` bytes stay; None, all items."""
        if self.path and self.feed.can_continue and self.feed.is_table:
            from crawlkit.extensions.feedexport.tables import TableOutput

            self.output = TableOutput(self, self.path, append=keep is None)
        elif self.path and self.feed.can_continue and not self.feed.plugins:
            self.output = InPlaceOutput(self, self.path, keep, state)
        else:
            self.output = PipedOutput(self, self.path, keep)

    async def open_patiently(self, keep: int | None, state: Any = None) -> None:
        """`open`, off the reactor where it may take long, and with a check of the service."""
        reactor, storage = self.crawler.reactor, self.storage
        if self.feed.in_job and self.is_collected_first and storage.appends:
            raise SetupError(
                f"A job uploads {mask_url(self.uri)} whole in each run, so appending would double "
                "its items. Remove the feed's overwrite option, and put %(time)s in its name."
            )
        if self.feed.is_table and self.is_collected_first and storage.appends:
            raise ValueError("only a local table can be added to. Remove the overwrite option")
        is_remote = isinstance(storage, S3FeedStorage | FTPFeedStorage | FsspecFeedStorage)
        if is_remote and self.batch_id == 1 and not is_overridden(storage, "_store_in_thread"):
            await in_thread(reactor, storage.check)
        reads_old = self.feed.is_table or (self.feed.plugins and keep != 0)
        if self.path and reads_old and os.path.exists(self.path):
            await in_thread(reactor, self.open, keep, state)
        else:
            self.open(keep, state)

    def keep_previous(self) -> None:
        """Copy the opened file, if this slot is to replace it. This blocks."""
        if self.path and self.overwrites and not self.feed.is_rejected:
            self.feed.overwritten.append(self.path)
            try:
                previous.keep_copy(self.path)
            except OSError:
                self.output.discard()
                raise

    async def keep_previous_patiently(self) -> None:
        if self.overwrites and self.output.local and self.output.local.old_size:
            await in_thread(self.crawler.reactor, self.keep_previous)
        else:
            self.keep_previous()

    def write(self, item: Any) -> Exception | None:
        """Export `item` if the filter takes it, and return the error if it is left out.

        An error that leaves the feed itself broken is raised.
        """
        try:
            if self.filter.accepts(item):
                require_item(item)
                self.output.write(item)
                self.itemcount += 1
        except Exception as error:
            if isinstance(error, OSError) and self.output.is_broken_by(error):
                raise
            self.feed.log_left_out(item, error)
            return error
        return None

    def is_full(self) -> bool:
        return 0 < self.feed.batch_size <= self.itemcount

    def is_worth_storing(self) -> bool:
        """An empty feed is stored only as the first batch, and over an old file only if true."""
        if self.itemcount:
            return True
        if self.batch_id > 1 or self.crawler.failures:
            return False
        local = self.output.local
        if not (self.overwrites and local and local.old_size):
            return self.store_empty
        stale = f"There were no items, so {self.uri} keeps what it held before this crawl"
        if not self.store_empty or (self.feed.in_job and self.feed.finish_reason != "finished"):
            logger.warning("%s.", stale, extra={"spider": self.spider})
            return False
        if self.feed_options.get("replace_with_empty"):
            return True
        if self.crawler.exit_status:
            logger.warning("%s.", stale, extra={"spider": self.spider})
            return False
        # A site that turns the crawl away loses nothing, but that is no proof that it has no items.
        filtered = self.crawler.outcomes.by_reason(FILTERED)
        doubts = [why for kind, why in filtered if kind == REQUEST and why.startswith("HTTP ")]
        doubts += {self.feed.finish_reason} - {"finished"}
        if doubts:
            self.crawler.report_failure(
                f"{stale}, which did not go well ({doubts[0]}). "
                "To have it emptied even so, set FEED_STORE_EMPTY = True."
            )
        return not doubts

    async def store(self, before_replacing: Callable[[], None] | None = None) -> bool:
        """Finish the file and hand it to its storage. A failure is reported, and gives False.

        `before_replacing` runs off the reactor, once a local file or its part is complete.
        """
        output, reactor = self.output, self.crawler.reactor

        def complete() -> None:
            output.complete()
            if output.local and before_replacing:
                before_replacing()
            if output.local and output.has_part:
                output.local.replace_with_part()

        try:
            output.end_items()
            slow = output.is_slow() or before_replacing
            await (in_thread(reactor, complete) if slow else execute(complete))
        except Exception as error:
            await self.fail(error)
            return False
        try:
            if output.local:
                output.local.close()
                output.file = open(self.storage.path, "ab")  # noqa: SIM115
            await (
                succeed(output.file)
                .addCallback(self.storage.store)
                .addCallback(as_deferred, reactor)
            )
        except Exception as error:
            message = f"Cannot store the feed {mask_url(self.uri)}: {describe(error)}."
            self.crawler.report_failure(message)
            await self._announce("failed_count")
            return False
        logger.info(
            "Stored %s feed (%d items) in: %s",
            self.format,
            self.itemcount,
            mask_url(self.uri),
            extra={"spider": self.spider},
        )
        await self._announce("success_count")
        return True

    async def fail(self, error: Exception) -> None:
        """Give up on the file, and so on the crawl."""
        self.output.discard()
        self.feed.give_up(self.uri, error)
        await self._announce("failed_count")

    async def _announce(self, outcome: str) -> None:
        self.crawler.stats.inc_value(f"feedexport/{outcome}/{type(self.storage).__name__}")
        await self.crawler.signals.send_catch_log_deferred(signals.feed_slot_closed, slot=self)


def _regular_file(storage: Any) -> str | None:
    """The storage's path, if that is a file that crawlkit may open for itself."""
    if not isinstance(storage, FileFeedStorage) or is_overridden(storage, "open"):
        return None
    path = os.fspath(storage.path)
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    # These names of open descriptors may lead to a regular file, which a shell has opened.
    return None if is_special or path.startswith(("/dev/std", "/dev/fd/", "/proc/")) else path
