"""The scheduler: filters duplicates, and decides which request leaves next."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred

from crawlkit import signals
from crawlkit.frontier.base import Frontier, Lease, OneSlot, Order, Slots
from crawlkit.frontier.memory import CustomQueueFrontier, MemoryFrontier
from crawlkit.settings import Settings
from crawlkit.utils.defer import as_deferred
from crawlkit.utils.eras import takes_keyword
from crawlkit.utils.job import job_dir
from crawlkit.utils.misc import build_from_crawler, load_setting

if TYPE_CHECKING:
    from crawlkit.basespider import Spider
    from crawlkit.crawler import Crawler
    from crawlkit.frontier.job.dedupe import SeenSet
    from crawlkit.frontier.job.frontier import JobFrontier
    from crawlkit.frontier.stores import ItemLog
    from crawlkit.http import Request

logger = logging.getLogger(__name__)

_NO_STATS: Any = SimpleNamespace(inc_value=lambda key: None)


class BaseScheduler(ABC):  # noqa: B024 - it may be instantiated
    """What `SCHEDULER` must offer. Any class with the last three methods counts as one."""

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        if cls is not BaseScheduler:
            return NotImplemented
        names = ("enqueue_request", "next_request", "has_pending_requests")
        return all(callable(getattr(other, name, None)) for name in names)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Any:
        return cls()

    def open(self, spider: Spider) -> Deferred[None] | None:
        """Called before the first request."""
        return None

    def close(self, reason: str) -> Deferred[None] | None:
        """Called once the crawl is over."""
        return None

    def enqueue_request(self, request: Request) -> bool:
        """Queue a request; return False if it is dropped."""
        raise NotImplementedError

    def next_request(self) -> Request | None:
        """The request to download next, or None if none is ready."""
        raise NotImplementedError

    def has_pending_requests(self) -> bool:
        """Whether requests remain, ready or not."""
        raise NotImplementedError


class LeasingScheduler(ABC):
    """A scheduler that knows about download slots and may keep its requests in a store.

    `next_request` gives only a request whose slot has room, by
    `engine.downloader.has_room(engine.downloader.queue_key(request))`. When it has
    requests again for any other reason than a call from the engine, it calls `engine.wake()`.
    While `has_pending_requests` is true the crawl stays open.
    """

    @abstractmethod
    def slot_freed(self, key: str) -> None:
        """A request has left the slot, or stopped waiting in it, so it may have room."""

    @abstractmethod
    def lease(self, request: Request) -> Lease | None:
        """The lease on what `next_request` has just returned; None if nothing is stored."""

    @abstractmethod
    def start_lease(self) -> Lease | None:
        """The lease under which start requests and start items are recorded."""

    @abstractmethod
    def settled(self) -> Deferred[None] | None:
        """The last `open` or `close`, whose Deferred a subclass may have dropped."""

    @abstractmethod
    def needs_backout(self) -> bool:
        """Whether writes are backed up, so that the engine should take no more start requests."""


class Scheduler(BaseScheduler, LeasingScheduler):
    """A duplicate filter before a frontier: memory, `JOBDIR` (SQLite) or `FRONTIER_URL` (Redis)."""

    #: The job's committed items; None if the crawl keeps no job.
    item_log: ItemLog | None = None
    job_frontier: JobFrontier | None = None
    _never_called = (
        *("_dq", "_dqdir", "_dqpop", "_dqpush", "_get_start_queue_cls", "_mq", "_mqpush"),
        *("_read_dqs_state", "_write_dqs_state"),
    )
    _seen: SeenSet | None = None
    _settling: Deferred[None] | None = None
    dqs = None  # Scrapy's second queue. Here one frontier, also named `mqs`, holds everything.

    def __init__(
        self,
        dupefilter: Any,
        jobdir: str | None = None,
        dqclass: Any = None,
        mqclass: Any = None,
        logunser: bool = False,
        stats: Any = None,
        pqclass: Any = None,
        crawler: Any = None,
    ) -> None:
        self.df = dupefilter
        self.dqdir = jobdir
        self.dqclass = dqclass
        self.mqclass = mqclass
        self.pqclass = pqclass
        self.logunser = logunser
        self.stats = stats
        self.crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Any:
        settings = crawler.settings
        return cls(
            dupefilter=build_from_crawler(_named_class(settings, "DUPEFILTER_CLASS"), crawler),
            jobdir=job_dir(settings),
            dqclass=_named_class(settings, "SCHEDULER_DISK_QUEUE"),
            mqclass=_named_class(settings, "SCHEDULER_MEMORY_QUEUE"),
            logunser=settings.getbool("SCHEDULER_DEBUG"),
            stats=crawler.stats,
            pqclass=_named_class(settings, "SCHEDULER_PRIORITY_QUEUE"),
            crawler=crawler,
        )

    def open(self, spider: Spider) -> Deferred[None] | None:
        self.spider = spider
        self.crawler = self.crawler or getattr(spider, "crawler", None)
        if self.stats is None:
            self.stats = self.crawler.stats if self.crawler else _NO_STATS
        if self.crawler and (self.dqdir or self.crawler.settings["FRONTIER_URL"]):
            self._settling = Deferred.fromCoroutine(self._open_job())
            return self._settling
        self._frontier = self._memory_frontier()
        return self.df.open()  # type: ignore[no-any-return]

    async def _open_job(self) -> None:
        from crawlkit.frontier.job.frontier import open_job_frontier

        if not all(map(_is_builtin, (self.pqclass, self.dqclass))):
            logger.warning(
                "A job's store orders requests itself, so the classes in SCHEDULER_PRIORITY_QUEUE "
                "and SCHEDULER_DISK_QUEUE are not used"
            )
        # Breadth-first order is often asked for with the memory queue alone.
        is_breadth_first = getattr(self.mqclass, "step", -1) > 0
        queue_class = self.mqclass if is_breadth_first else self.dqclass
        order = Order.from_queues(
            self.pqclass, queue_class, self._start_class("SCHEDULER_START_DISK_QUEUE")
        )
        self._frontier = job = await open_job_frontier(
            self.crawler,
            self.spider,
            self._slots(),
            order,
            self.enqueue_request,
            self._drop_duplicate,
        )
        try:
            if type(getattr(self.df, "fingerprints", None)) is set:
                job.seen.update(self.df.fingerprints)
                self.df.fingerprints, self.df.file = job.seen, None
            if isinstance(opening := as_deferred(self.df.open(), self.crawler.reactor), Deferred):
                await opening
        except BaseException:
            await job.leave()
            raise
        self._seen, self.item_log, self.job_frontier = job.seen, job.item_log, job

    def _drop_duplicate(self, request: Request) -> None:
        self.df.log(request, self.spider)
        self.crawler.signals.send_catch_log(
            signals.request_dropped, request=request, spider=self.spider
        )

    def close(self, reason: str) -> Deferred[None] | None:
        closing = self._frontier.close(reason)
        if closing is None:
            return self.df.close(reason)  # type: ignore[no-any-return]
        self._settling = closing.addCallback(lambda _: self.df.close(reason))
        return self._settling

    def enqueue_request(self, request: Request) -> bool:
        if self._seen is not None:
            self._seen.start_request()
        if request.dont_filter or not self.df.request_seen(request):
            self._frontier.push(request)
            self.stats.inc_value("scheduler/enqueued")
            return True
        self.df.log(request, self.spider)
        return False

    def next_request(self) -> Request | None:
        request = self._frontier.pop()
        if request is not None:
            self.stats.inc_value("scheduler/dequeued")
        return request

    def has_pending_requests(self) -> bool:
        return self._frontier.has_pending()

    def __len__(self) -> int:
        return len(self._frontier)

    # Subclasses that write their own `enqueue_request` or `next_request` use these.

    @cached_property
    def mqs(self) -> Frontier:
        return self._frontier

    def _mqpush(self, request: Request) -> None:
        self._frontier.push(request)

    def _dqpush(self, request: Request) -> bool:
        return False

    def _dqpop(self) -> None:
        return None

    # Leasing

    def settled(self) -> Deferred[None] | None:
        return self._settling

    def slot_freed(self, key: str) -> None:
        self._frontier.slot_freed(key)

    def lease(self, request: Request) -> Lease | None:
        return self._frontier.lease(request)

    def start_lease(self) -> Lease | None:
        return self._frontier.start_lease()

    def needs_backout(self) -> bool:
        return self._frontier.needs_backout()

    @cached_property
    def _frontier(self) -> Frontier:
        """`open` sets this. A subclass with queues of its own may never call that."""
        return MemoryFrontier(OneSlot(), Order(), _NO_STATS)

    def _slots(self) -> Slots:
        downloader = getattr(getattr(self.crawler, "engine", None), "downloader", None)
        return downloader if hasattr(downloader, "has_room") else OneSlot()  # type: ignore[return-value]

    def _start_class(self, name: str) -> Any:
        return _named_class(self.crawler.settings if self.crawler else Settings(), name)

    def _memory_frontier(self) -> Frontier:
        start_class = self._start_class("SCHEDULER_START_MEMORY_QUEUE")
        if all(map(_is_builtin, (self.pqclass, self.mqclass, start_class))):
            order = Order.from_queues(self.pqclass, self.mqclass, start_class)
            return MemoryFrontier(self._slots(), order, self.stats)
        options = {"downstream_queue_cls": self.mqclass, "key": ""}
        builders = self.pqclass, getattr(self.pqclass, "from_crawler", self.pqclass)
        if all(takes_keyword(each, "start_queue_cls") for each in builders):  # Older ones do not.
            options["start_queue_cls"] = start_class
        queue = build_from_crawler(self.pqclass, self.crawler, **options)
        return CustomQueueFrontier(queue, self.stats)


def _named_class(settings: Any, name: str) -> Any:
    return load_setting(settings[name], name) if settings[name] else None


def _is_builtin(queue_class: Any) -> bool:
    """Whether a class only names an order. A subclass may do more, so it does not count."""
    return queue_class is None or not vars(queue_class).keys().isdisjoint(("step", "by_load"))
