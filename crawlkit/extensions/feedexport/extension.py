"""The extension that builds a crawl's feeds and gives them its items."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from itertools import count
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred, DeferredList
from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.core.outcomes import ITEM, Loss
from crawlkit.exceptions import NotConfigured, RequestLost, SetupError
from crawlkit.extensions.feedexport import previous
from crawlkit.extensions.feedexport.feed import Feed, describe
from crawlkit.extensions.feedexport.files import beside
from crawlkit.extensions.feedexport.options import (
    ItemFilter,
    apply_uri_params,
    parameters_in,
    read_feeds,
    scheme_of,
)
from crawlkit.extensions.feedexport.slot import FeedSlot
from crawlkit.extensions.feedexport.storages import FsspecFeedStorage, local_path
from crawlkit.http.urls import mask_url
from crawlkit.utils.defer import gather
from crawlkit.utils.eras import takes_keyword
from crawlkit.utils.job import is_temporary, writes_feeds
from crawlkit.utils.misc import build_from_crawler, load_setting
from crawlkit.utils.overrides import is_overridden

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.extensions.feedexport.held import HeldItems
    from crawlkit.extensions.feedexport.job import JobWriter
    from crawlkit.frontier.stores import ItemLog

logger = logging.getLogger(__name__)

_FLUSH_SECONDS = 1.0
_BATCHES_IN_STORAGE = 8


class LiveWriter:
    """Takes one feed through its batches."""

    def __init__(self, feed: Feed, new_slot: Callable[[Feed], FeedSlot]) -> None:
        self.feed = feed
        self.slot: FeedSlot | None = None
        self._new_slot = new_slot
        self._timer: Any = None
        self._storing: list[Deferred[Any]] = []

    async def open(self) -> None:
        slot = self._new_slot(self.feed)
        await slot.open_patiently(0 if slot.overwrites else None)
        await slot.keep_previous_patiently()
        self.slot = slot

    def write(self, item: Any) -> Deferred[Any] | Exception | None:
        """Why the item is left out, or a Deferred to wait for when storing falls behind."""
        slot = self.slot or self._next_batch()
        if slot is None:
            wanted = self.feed.filter.accepts(item)
            return RequestLost(self.feed.name, reason="the feed had failed") if wanted else None
        try:
            if left_out := slot.write(item):
                return left_out
        except OSError as error:
            self._retire(slot.fail(error))
            return error
        if slot.is_full():
            self._retire(slot.store())
            if len(self._storing) > _BATCHES_IN_STORAGE:
                return DeferredList(self._storing[:1])
        elif self._timer is None and slot.itemcount:
            self._timer = self.feed.crawler.reactor.callLater(_FLUSH_SECONDS, self._flush)
        return None

    def _next_batch(self) -> FeedSlot | None:
        if self.feed.broken:
            return None
        try:
            slot = self._new_slot(self.feed)
            slot.open(0 if slot.overwrites else None)
            slot.keep_previous()
        except Exception as error:
            self.feed.give_up(self.feed.template, error)
            return None
        self.slot = slot
        return slot

    def _flush(self) -> None:
        self._timer = None
        assert self.slot
        try:
            self.slot.output.flush()
        except OSError as error:
            self._retire(self.slot.fail(error))

    def _retire(self, ending: Coroutine[Any, Any, Any]) -> None:
        self.slot = None
        if self._timer:
            self._timer.cancel()
            self._timer = None
        storing = Deferred.fromCoroutine(ending)
        self._storing.append(storing)
        storing.addCallback(lambda _: self._storing.remove(storing))

    async def close(self) -> None:
        if self.slot and self.slot.is_worth_storing():
            self._retire(self.slot.store())
        self.discard()
        await DeferredList(list(self._storing))

    def discard(self) -> None:
        if self.slot:
            self.slot.output.discard()
            self.slot = None


class FeedExporter:
    """Writes the feeds that FEEDS, FEED_URI, -o and -O name."""

    _never_called = (
        "_close_slot",
        "_exporter_supported",
        "_get_file",
        "_handle_store_error",
        "_handle_store_success",
        "_load_components",
        "_schedule_slot_close",
        "_settings_are_valid",
        "_start_new_batch",
        "_storage_supported",
    )

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        self.settings = crawler.settings
        self.exporters = self._enabled("FEED_EXPORTERS")
        self.storages = self._enabled("FEED_STORAGES")
        self.feeds = read_feeds(self.settings, self.exporters)
        if not self.feeds:
            raise NotConfigured
        self.filters = {uri: self._load_filter(options) for uri, options in self.feeds.items()}
        if not writes_feeds(self.settings):  # Another worker does, and must be able to.
            crawler.signals.connect(self._check_for_other_worker, signals.spider_opened)
            raise NotConfigured
        #: The positions in the job's log of the items that this run has counted as lost.
        self._lost: set[int] = set()
        self._writers: list[LiveWriter | JobWriter] = []
        self._live: list[LiveWriter | HeldItems] = []
        #: The feeds that are not opened until the checks on the result have had their say.
        self._held: list[Feed] = []
        self._held_items: HeldItems | None = None
        self._log: ItemLog | None = None

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> FeedExporter:
        extension = cls(crawler)
        crawler.signals.connect(extension.open_spider, signals.spider_opened)
        crawler.signals.connect(extension.item_scraped, signals.item_scraped)
        crawler.signals.connect(extension._note_reason, signals.spider_closed)
        crawler.signals.connect(extension.close_spider, signals.spider_closed)
        return extension

    @property
    def slots(self) -> list[FeedSlot]:
        """The files now being written."""
        return [writer.slot for writer in self._writers if writer.slot]

    def open_spider(self, spider: Any) -> Deferred[None]:
        return Deferred.fromCoroutine(self._open(spider))

    async def _open(self, spider: Any) -> None:
        self._spider = spider
        scheduler = getattr(self.crawler.engine, "scheduler", None)
        self._log = getattr(scheduler, "item_log", None)
        try:
            for template in self.feeds:
                with _as_setup_error(template):
                    feed = self._feed(template)
                    feed.check_options()
                    if self.crawler.outcomes.checks_pending and await self._can_hold(template):
                        self._held.append(feed)
                    else:
                        await self._open_writer(feed, self._log)
            if self._held and self._log is None:
                from crawlkit.extensions.feedexport.held import HeldItems

                with _as_setup_error(self._held[0].template):
                    self._held_items = HeldItems(self._held)
        except BaseException:
            while self._writers:
                self._writers.pop().discard()
            raise
        self._note_files_for_parent()
        if self.settings["FRONTIER_WORKER"] is None:  # Or else the parent has the last word.
            self.crawler.finished.wait().addCallback(self._settle_copies)
        if self._log is None:
            self._live = [each for each in self._writers if isinstance(each, LiveWriter)]
            self._live += [self._held_items] if self._held_items else []
            return
        self._log.checks += [feed.check_item for feed in self._all_feeds()]
        if is_overridden(self, "item_scraped"):
            logger.warning(
                "Feeds are written from the job's committed items, so %s.item_scraped has no say "
                "in them. Use a pipeline, or the feed's item_filter.",
                type(self).__name__,
            )

    def _check_for_other_worker(self) -> None:
        log = self.crawler.engine.scheduler.item_log
        log.checks += [self._feed(template).check_item for template in self.feeds]

    def _feed(self, template: str) -> Feed:
        options = self.feeds[template]
        exporter = self.exporters[options["format"]]
        return Feed(self.crawler, template, options, exporter, self.filters[template])

    async def _open_writer(self, feed: Feed, log: ItemLog | None) -> LiveWriter | JobWriter:
        writer: LiveWriter | JobWriter
        if log is None:
            writer = LiveWriter(feed, self._new_slot)
        else:
            from crawlkit.extensions.feedexport.job import JobWriter

            writer = JobWriter(feed, self._new_slot, log, self._lost)
        await writer.open()
        self._writers.append(writer)
        return writer

    async def _can_hold(self, template: str) -> bool:
        """Whether the feed is a file. That is tried out now, so that a fault stops the start."""
        slot = self._new_slot(self._feed(template))
        slot.feed.in_job = self._log is not None
        if not (slot.path or slot.is_collected_first):
            return False
        if not (self._log and self._log.is_resumed):  # A kill may have left work in its part file.
            try:
                await slot.open_patiently(0 if slot.overwrites else None)
                slot.output.discard()
            except OSError as error:
                if not self._is_in_other_hands(error):
                    raise
        return True

    def item_scraped(self, item: Any, spider: Any) -> Deferred[Any] | Failure | None:
        """An item that a feed leaves out fails here, and so the scraper records its loss."""
        backlog = error = None
        for writer in self._live:
            if (result := writer.write(item)) is None:
                continue
            if isinstance(result, Deferred):
                backlog = result
            else:
                error = result
        if error is None:
            return backlog
        if is_overridden(self, "item_scraped"):
            raise error  # What is returned might not be passed on.
        return Failure(error)

    def _note_reason(self, reason: str) -> None:
        for feed in self._all_feeds():
            feed.finish_reason = reason

    def _all_feeds(self) -> list[Feed]:
        return [writer.feed for writer in self._writers] + self._held

    def close_spider(self, spider: Any) -> Deferred[None]:
        return Deferred.fromCoroutine(self._close())

    async def _close(self) -> None:
        self._live = []
        await gather(Deferred.fromCoroutine(writer.close()) for writer in self._writers)
        for feed in self._held:
            await self._release(feed)
        if self._held_items:
            self._held_items.close()
        self._note_files_for_parent()
        await self.crawler.signals.send_catch_log_deferred(signals.feed_exporter_closed)

    async def _release(self, feed: Feed) -> None:
        """Write a held feed, or else its rows to NAME.rejected.EXT."""
        outcomes, lasts = self.crawler.outcomes, self._log and not is_temporary(self.settings)
        if feed.finish_reason == "start_failed" or (outcomes.checks_pending and lasts):
            return
        if outcomes.checks_pending:
            self.crawler.report_failure(f"The checks on {feed.name} were never made.")
        is_good = not (outcomes.checks_pending or outcomes.failed_checks or feed.broken)
        if is_good and (writer := await self._open_late(feed, self._log)):
            await (self._replay(writer) if isinstance(writer, LiveWriter) else writer.close())
            return
        options = {**feed.options, "overwrite": True, "store_empty": True}
        options["replace_with_empty"] = True
        name, exporter = beside(feed.template, "rejected"), self.exporters[options["format"]]
        rejected = Feed(self.crawler, name, options, exporter, feed.filter)
        rejected.is_rejected = True
        message = "%s is left as it was, and the rows go to %s."
        logger.warning(message, feed.name, rejected.name, extra={"spider": self._spider})
        if isinstance(writer := await self._open_late(rejected, None), LiveWriter):
            await self._replay(writer)

    async def _open_late(self, feed: Feed, log: ItemLog | None) -> LiveWriter | JobWriter | None:
        try:
            with _as_setup_error(feed.template):
                return await self._open_writer(feed, log)
        except SetupError as error:
            if not (feed.is_rejected and self._is_in_other_hands(error.__cause__)):
                self.crawler.report_failure(str(error))
            return None

    def _is_in_other_hands(self, error: BaseException | None) -> bool:
        """Whether a file is locked, as it is while another of the job's crawls writes it."""
        return self._log is not None and isinstance(error, BlockingIOError)

    async def _replay(self, writer: LiveWriter) -> None:
        from crawlkit.extensions.feedexport.job import records_of
        from crawlkit.frontier.items import unpack_item

        log = self._held_items or self._log
        assert log
        try:
            async for position, record in records_of(log, self.crawler.reactor):
                try:
                    result = writer.write(unpack_item(record, log.trusted))
                except Exception as error:
                    writer.feed.log_left_out("one that cannot be read back", result := error)
                if isinstance(result, Deferred):
                    await result
                elif result is not None and position not in self._lost:
                    self._lost.add(position)
                    self.crawler.outcomes.lose(Loss.of(ITEM, "", result), was_done=True)
        except Exception as error:
            writer.feed.give_up(writer.feed.template, error)
        await writer.close()

    def _note_files_for_parent(self) -> None:
        if self.settings["FRONTIER_WORKER"] is not None:
            previous.leave_to_parent(self._overwritten(), self.crawler.stats)

    def _settle_copies(self, _: object) -> None:
        previous.settle(self._overwritten(), self.crawler.exit_status)

    def _overwritten(self) -> list[str]:
        feeds = [writer.feed for writer in self._writers if not writer.feed.is_rejected]
        paths = [path for feed in feeds for path in (*feed.overwritten, *self._earlier_files(feed))]
        return list(dict.fromkeys(paths))

    def _earlier_files(self, feed: Feed) -> Iterator[str]:
        """What other runs may have overwritten: more batches, or all of a job that is finished."""
        template, names = feed.template, parameters_in(feed.template)
        if not feed.options.get("overwrite") or scheme_of(template) not in ("", "file"):
            return
        if not names:
            yield local_path(template)
            return
        params = feed.uri_params or self._get_uri_params(self._spider, feed.options["uri_params"])
        seen = None
        for batch_id in count(1):
            path = local_path(apply_uri_params(template, {**params, "batch_id": batch_id}))
            if path == seen or (batch_id > feed.batch_id and not os.path.exists(path)):
                return
            yield (seen := path)

    def _enabled(self, setting: str) -> dict[str, Any]:
        listed = self.settings.getwithbase(setting)
        return {name: path for name, path in listed.items() if path is not None}

    def _load_filter(self, feed_options: dict[str, Any]) -> Any:
        chosen = feed_options.get("item_filter") or ItemFilter
        return load_setting(chosen, "FEEDS item_filter")(feed_options)

    def _new_slot(self, feed: Feed, uri: str | None = None) -> FeedSlot:
        """The slot for the feed's next batch, under a new name unless `uri` is given."""
        if uri is None:
            uri = feed.template
            if parameters_in(uri):
                params = self._get_uri_params(self._spider, feed.options["uri_params"], feed)
                uri, feed.uri_params = apply_uri_params(uri, params), params
        feed.batch_id += 1
        return FeedSlot(feed, self._get_storage(uri, feed.options), uri, self._spider)

    def _get_uri_params(
        self, spider: Any, uri_params_function: Any, slot: Any = None
    ) -> dict[str, Any]:
        """The values for a URI template. `slot.batch_id` is that of the batch before."""
        now = datetime.now(timezone.utc)
        params = {
            **{name: getattr(spider, name, None) for name in dir(spider)},
            "time": now.isoformat(timespec="seconds").replace(":", "-"),
            "batch_time": now.isoformat(timespec="microseconds").replace(":", "-"),
            "batch_id": slot.batch_id + 1 if slot else 1,
        }
        if not uri_params_function:
            return params
        # Older functions change the dict and return nothing.
        changed = load_setting(uri_params_function, "FEED_URI_PARAMS")(params, spider)
        return params if changed is None else dict(changed)

    def _get_storage(self, uri: str, feed_options: dict[str, Any]) -> Any:
        scheme = scheme_of(uri)
        storage = load_setting(
            self.storages.get(scheme) or self._other_storage(uri), "FEED_STORAGES"
        )
        extras = {"feed_options": feed_options} if _takes_feed_options(storage) else {}
        return build_from_crawler(storage, self.crawler, uri, **extras)

    def _other_storage(self, uri: str) -> type:
        """For a scheme that FEED_STORAGES neither lists nor turns off."""
        from crawlkit.utils.filesystems import has_file_system

        scheme = scheme_of(uri)
        is_off = scheme in self.settings.getdict("FEED_STORAGES")
        if is_off or "://" not in uri or not has_file_system(scheme):
            raise SetupError(
                f"The feed {mask_url(uri)} needs a storage for {scheme}:, and FEED_STORAGES has "
                f"only local paths and {', '.join(f'{each}:' for each in self.storages if each)}"
            )
        return FsspecFeedStorage


@contextmanager
def _as_setup_error(template: str) -> Iterator[None]:
    try:
        yield
    except SetupError:
        raise
    except Exception as error:
        message = f"Cannot write the feed {mask_url(template)}: {describe(error)}."
        raise SetupError(message) from error


def _takes_feed_options(storage: Any) -> bool:
    factory = getattr(storage, "from_crawler", None) or getattr(storage, "from_settings", storage)
    return takes_keyword(factory, "feed_options")
