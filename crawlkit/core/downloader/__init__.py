"""Take requests through the downloader chain and their slot to a download handler."""

from __future__ import annotations

import logging
import random
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol

from twisted.internet.defer import Deferred, fail, succeed
from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.core.downloader.handlers import DownloadHandlers
from crawlkit.core.downloader.middleware import Download, DownloaderMiddlewareManager
from crawlkit.core.downloader.slots import MOST_PARKED, Fetch, Pacer, Slot
from crawlkit.exceptions import SetupError
from crawlkit.http import Request, Response
from crawlkit.http.hosts import fixed_addresses
from crawlkit.middleware.hooks import Hook, HookWrapper
from crawlkit.net.errors import CannotResolveHostError
from crawlkit.net.pool import concurrency_allowance
from crawlkit.net.resolver import Resolver
from crawlkit.resolver import build_resolver

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

__all__ = ["Downloader", "Lane", "Slot"]

#: Seconds for which an idle slot keeps its state, such as a delay that AutoThrottle found.
SLOT_MEMORY = 60

logger = logging.getLogger(__name__)


def _within_file_limit(wanted: int) -> int:
    """0 asks for as many requests at once as there can be."""
    allowed = concurrency_allowance()
    if wanted > allowed:
        logger.warning(
            "CONCURRENT_REQUESTS is %d, and the limit on open files (ulimit -n) allows only %d",
            wanted,
            allowed,
        )
    return min(wanted or allowed, allowed)


def _goes_by_address(request: Request, key: Any) -> bool:
    """Whether `key` is no choice of the user's. An address may be left over from another host."""
    host = request.url_parts.host
    automatic = key == host or (isinstance(key, str) and fixed_addresses(key))
    return bool(host and automatic and not request.meta.get("proxy"))


class Lane(Protocol):
    """Limits requests that a middleware works on after `through_slot`, so that others pass them.

    The middleware names a `meta` key in its attribute `lane`. Requests with a true value there are
    queued apart, and the first has its `open_lane(downloader, wake)` called to make the lane.
    """

    def has_room(self, slot_key: str) -> bool:
        """Whether to send one more for this slot. After a no, call `wake(slot_key)` in time."""

    def enter(self) -> bool:
        """One is downloaded. True frees its room in its slot and in CONCURRENT_REQUESTS."""

    def leave(self) -> None:
        """One that entered has left the downloader."""

    def slot_freed(self, slot_key: str) -> None:
        """This slot may have gained room."""


class Downloader:
    """A request takes up room in its slot for as long as it is in the downloader."""

    DOWNLOAD_SLOT = "download_slot"
    _never_called = ("_download", "_enqueue_request", "_process_queue", "_slot_gc")

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        self.signals = crawler.signals
        self.settings = settings = crawler.settings
        self.slots: dict[str, Slot] = {}
        #: Called with a slot's key whenever it may have gained room.
        self.on_room: Callable[[str], None] = lambda key: None

        self._clock = crawler.reactor
        total = _within_file_limit(settings.getint("CONCURRENT_REQUESTS"))
        self._pacer = Pacer(self._clock, total, self._slot_freed)
        self.ip_concurrency = settings.getint("CONCURRENT_REQUESTS_PER_IP")
        self.domain_concurrency = getattr(
            crawler.spider, "max_concurrent_requests", None
        ) or settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN")
        #: The delay that new slots start with.
        self.delay = float(
            getattr(crawler.spider, "download_delay", settings.getfloat("DOWNLOAD_DELAY")) or 0
        )
        self.randomize_delay = settings.getbool("RANDOMIZE_DOWNLOAD_DELAY")
        self.per_slot_settings = settings.getdict("DOWNLOAD_SLOTS")
        self._check_limits()
        self._jitter = settings.getfloat("DOWNLOAD_DELAY_JITTER")
        self._uniform = random.Random(settings["RANDOM_SEED"]).uniform
        self._min_delays: dict[str, dict[str, float]] = {}
        self._fetches: set[Fetch] = set()
        self._sweep_at = 0.0
        self._lanes: dict[str, Lane] = {}
        self._in_lanes: dict[Fetch, Lane] = {}
        self._reached = crawler.signals.channel(signals.request_reached_downloader)
        self._left = crawler.signals.channel(signals.request_left_downloader)
        self._downloaded = crawler.signals.channel(signals.response_downloaded)
        self._trace_requested = crawler.signals.channel(signals.trace_requested)

        self.handlers = DownloadHandlers(crawler)
        self._handle = Hook(self.handlers, "download", self.handlers.download_request)
        self.middleware = DownloaderMiddlewareManager.from_crawler(crawler)
        self._lane_owners = {
            each.lane: each for each in self.middleware.middlewares if hasattr(each, "open_lane")
        }

    def _check_limits(self) -> None:
        limits = {
            "CONCURRENT_REQUESTS": self.total_concurrency,
            "CONCURRENT_REQUESTS_PER_DOMAIN": self.ip_concurrency or self.domain_concurrency,
            **{
                f"The concurrency of {key!r} in DOWNLOAD_SLOTS": int(own.get("concurrency", 1))
                for key, own in self.per_slot_settings.items()
            },
        }
        for name, limit in limits.items():
            if limit < 1:
                raise SetupError(f"{name} is {limit}, so no request could ever be sent")

    @property
    def total_concurrency(self) -> int:
        """CONCURRENT_REQUESTS. It may be changed while the crawl runs."""
        return self._pacer.limit

    @total_concurrency.setter
    def total_concurrency(self, limit: int) -> None:
        self._pacer.limit = limit

    def limits_changed(self) -> None:
        """Have waiting requests go by the limits as they are now, the slots' too."""
        for slot in list(self.slots.values()):
            self._pacer.release(slot)
            self._slot_freed(slot)

    @cached_property
    def resolver(self) -> Resolver:
        return build_resolver(self.crawler)

    @property
    def active(self) -> set[Request]:
        return {fetch.request for fetch in self._fetches}

    def is_idle(self) -> bool:
        return not self._fetches

    def spare_capacity(self) -> int:
        aside = self._pacer.parked + len(self._in_lanes)
        return self._pacer.limit - len(self._fetches) + aside

    def needs_backout(self) -> bool:
        return self.spare_capacity() <= 0

    def wrap_hooks(self, wrap: HookWrapper) -> None:
        self.middleware.wrap_hooks(wrap)
        self._handle.call = wrap(self._handle)

    # A request's way: the chain, its slot, the handler

    def fetch(self, request: Request, spider: Any = None) -> Deferred[Any]:
        """A Deferred of the Response, or of a Request that a middleware wants made instead."""
        spider = spider or self.crawler.spider
        if request.meta.get("trace"):
            self._trace_requested.send(request=request, spider=spider)
        slot = self.slot_for(request)
        fetch = Fetch(request, slot)
        slot.admitted.add(fetch)
        self._fetches.add(fetch)
        download = partial(self._route, fetch, self._handle.call)
        fetch.outcome = self.middleware.run(download, request, spider)
        return fetch.outcome.addBoth(self._finish, fetch)

    def _route(
        self, fetch: Fetch, download: Download, request: Request, spider: Any
    ) -> Deferred[Any]:
        slot = self.slot_for(request)
        if slot is not fetch.admitted_by:  # A middleware chose another slot.
            self._give_back_room(fetch)
        if self.ip_concurrency and _goes_by_address(request, slot.key):
            return self._address_slot(request, slot).addCallback(
                self._transfer, fetch, download, spider
            )
        return self._transfer(slot, fetch, download, spider)

    def _address_slot(self, request: Request, slot: Slot) -> Deferred[Slot]:
        """The slot of the host's address, which takes on what the host itself has asked for."""
        host = request.url_parts.host

        def resolved(addresses: list[str]) -> Slot:
            shared = self.slots.get(addresses[0]) or self._open_slot(addresses[0])
            if slot.key == host:
                shared.min_delay = max(shared.min_delay, slot.min_delay)
                shared.held_until = max(shared.held_until, slot.held_until)
            return shared

        def unresolved(failure: Failure) -> Slot:
            failure.trap(CannotResolveHostError)  # The handler will meet it too, and report it.
            return slot

        found: Deferred[Any] = succeed(host).addCallback(self.resolver.resolve)
        return found.addCallbacks(resolved, unresolved)

    def _transfer(self, slot: Slot, fetch: Fetch, download: Download, spider: Any) -> Deferred[Any]:
        request = fetch.request
        request.meta[self.DOWNLOAD_SLOT] = slot.key
        if self._reached.receivers:
            self._reached.send(request=request, spider=spider)
        transfer: Any = self._pacer.enter(fetch, slot)
        if transfer is not None:
            transfer.addCallback(lambda _: download(request, spider))
        else:
            try:
                transfer = download(request, spider)
            except BaseException:
                transfer = fail()
        outcome = transfer if isinstance(transfer, Deferred) else succeed(transfer)
        return outcome.addBoth(self._transferred, fetch, slot, spider)

    def _transferred(self, result: Any, fetch: Fetch, slot: Slot, spider: Any) -> Any:
        request = fetch.request
        if isinstance(result, Response):
            slot.responses += 1
            slot.last_answered = request.url
            if self._downloaded.receivers:
                self._downloaded.send(response=result, request=request, spider=spider)
        elif not isinstance(result, Failure | Request):
            result = Failure(self._handle.invalid(result, "a Response"))
        if self._left.receivers:
            self._left.send(request=request, spider=spider)
        self._pacer.leave(fetch, slot)
        return result

    def _finish(self, result: Any, fetch: Fetch) -> Any:
        if "download_to" in fetch.request.meta:
            return self.handlers.deliver_file(result, fetch.request).addBoth(self._leave, fetch)
        return self._leave(result, fetch)

    def _leave(self, result: Any, fetch: Fetch) -> Any:
        self._fetches.remove(fetch)
        if fetch.parked:
            self._pacer.unpark(fetch)
        if fetch in self._in_lanes:
            self._in_lanes.pop(fetch).leave()
        self._give_back_room(fetch)
        return result

    # Slots

    def get_slot_key(self, request: Request) -> str:
        key: str | None = request.meta.get(self.DOWNLOAD_SLOT)
        return request.url_parts.host if key is None else key

    def queue_key(self, request: Request) -> str:
        """Under which key a scheduler queues `request` and asks `has_room`."""
        key = self.get_slot_key(request)
        for name in self._lane_owners:
            if request.meta.get(name) and isinstance(key, str):
                return f"{name} {key}"
        return key

    def _get_slot_key(self, request: Request, spider: Any = None) -> str:
        return self.get_slot_key(request)

    def slot_for(self, request: Request) -> Slot:
        key = self.get_slot_key(request)
        return self.slots.get(key) or self._open_slot(key)

    def _get_slot(self, request: Request, spider: Any = None) -> tuple[str, Slot]:
        slot = self.slot_for(request)
        return slot.key, slot

    def slot_limits(self, key: str) -> tuple[int, float]:
        """The concurrency and the delay that hold for a slot now."""
        slot = self.slots.get(key) or self._new_slot(key)
        return slot.concurrency, max(slot.delay, slot.min_delay)

    def has_room(self, key: str) -> bool:
        slot = self.slots.get(key)
        if slot is not None:
            return len(slot.admitted) < slot.concurrency and not slot.queue
        if isinstance(key, str) and " " in key:
            name, _, slot_key = key.partition(" ")
            return name not in self._lane_owners or self._lane(name).has_room(slot_key)
        return True

    def load(self, key: str) -> int:
        """How many requests take up room in a slot."""
        slot = self.slots.get(key)
        return len(slot.admitted) if slot else 0

    def hold(self, request: Request, seconds: float) -> None:
        """Let nothing leave the slot of `request` for so long."""
        slot = self.slot_for(request)
        slot.held_until = max(slot.held_until, self._clock.seconds() + seconds)

    def set_min_delay(self, request: Request, seconds: float) -> None:
        """Keep departures from the slot of `request` at least so far apart, from now on."""
        self.limit_slot(self.slot_for(request).key, seconds, "set_min_delay")

    def limit_slot(self, key: str, seconds: float, reason: str) -> None:
        """`set_min_delay` by a slot's key. The longest of all reasons' holds; 0 withdraws one."""
        delays = {**self._min_delays.pop(key, {}), reason: seconds}
        if longest := max(delays.values()):
            self._min_delays[key] = delays
        if (slot := self.slots.get(key)) is not None:
            is_sooner, slot.min_delay = longest < slot.min_delay, longest
            if is_sooner and slot.latercall is not None:
                slot.latercall.reset(0)

    def _new_slot(self, key: str) -> Slot:
        own = self.per_slot_settings.get(key, {})
        jitter = self._jitter if own.get("randomize_delay", self.randomize_delay) else 0
        slot = Slot(
            key,
            int(own.get("concurrency", self.ip_concurrency or self.domain_concurrency)),
            float(own.get("delay", self.delay)),
            float(own.get("jitter", jitter)),
            self._uniform,
        )
        slot.min_delay = max(self._min_delays[key].values()) if key in self._min_delays else 0.0
        return slot

    def _open_slot(self, key: str) -> Slot:
        now = self._clock.seconds()
        if now >= self._sweep_at:
            self._sweep_at = now + SLOT_MEMORY
            for old in list(self.slots.values()):
                if old.is_idle() and max(old.lastseen, old.next_departure()) < now - SLOT_MEMORY:
                    del self.slots[old.key]
        slot = self.slots[key] = self._new_slot(key)
        return slot

    def _give_back_room(self, fetch: Fetch) -> None:
        slot, fetch.admitted_by = fetch.admitted_by, None
        if slot is not None:
            slot.admitted.discard(fetch)
            self._slot_freed(slot)

    def _slot_freed(self, slot: Slot) -> None:
        self.on_room(slot.key)
        for lane in self._lanes.values():
            lane.slot_freed(slot.key)

    # Middlewares that make a request wait

    def wait_for(self, request: Request, event: Deferred[Any]) -> Callable[[], None]:
        """Count `request` as unsent until `event` fires, so that a closing crawl leaves it queued.

        Call what this returns if the wait turns out to be long: other requests then pass it.
        """
        slot = self.slot_for(request)
        fetch = next((each for each in slot.admitted if each.request is request), None)
        if fetch is None:
            return lambda: None
        is_aside = False

        def step_aside() -> None:
            nonlocal is_aside
            if fetch.turn is event and not fetch.parked:
                self._pacer.park(fetch)
                if fetch.parked and slot.aside < MOST_PARKED:
                    is_aside = True
                    slot.aside += 1
                    self._give_back_room(fetch)
                self._slot_freed(slot)

        def ended(result: Any) -> Any:
            fetch.turn = None
            slot.aside -= is_aside
            return result

        fetch.turn = event
        event.addBoth(ended)
        return step_aside

    # Middlewares that download by themselves

    def through_slot(self, request: Request, download: Download) -> Deferred[Any]:
        """Call `download` within the slot's limits, and then move `request` to its lane, if any."""
        fetch = next(fetch for fetch in self._fetches if fetch.request is request)
        downloaded = self._route(fetch, download, request, self.crawler.spider)
        return downloaded.addCallback(self._enter_lane, fetch)

    def _enter_lane(self, result: Any, fetch: Fetch) -> Any:
        name = next(filter(fetch.request.meta.get, self._lane_owners), None)
        if name and fetch not in self._in_lanes and self._lane(name).enter():
            self._in_lanes[fetch] = self._lanes[name]
            self._give_back_room(fetch)
        return result

    def _lane(self, name: str) -> Lane:
        if name not in self._lanes:
            self._lanes[name] = self._lane_owners[name].open_lane(
                self, lambda slot_key: self.on_room(f"{name} {slot_key}")
            )
        return self._lanes[name]

    # Stopping

    def waiting(self) -> set[Request]:
        """The requests that wait for their turn, and so have not been sent."""
        return {fetch.request for fetch in self._fetches if fetch.turn is not None}

    def cancel(self, requests: set[Request]) -> None:
        # The unsent go first, or they would leave as the others made room.
        for fetch in sorted(self._fetches, key=lambda fetch: fetch.turn is None):
            if fetch.request in requests:
                fetch.outcome.cancel()

    def close(self) -> Deferred[Any]:
        self.cancel(self.active)
        return self.handlers.close()
