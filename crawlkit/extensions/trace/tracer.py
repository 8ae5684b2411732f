"""Observe a crawl's hooks, and sort their calls by the traced request that they are for."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.basespider import Spider
from crawlkit.extensions.masking import Secrets
from crawlkit.extensions.trace.calls import Call, Watch
from crawlkit.extensions.trace.records import MAX_LISTED, Leg, Step, scrubbed
from crawlkit.extensions.trace.values import describe
from crawlkit.http import Request, Response
from crawlkit.middleware.hooks import Hook

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

#: Seconds between looks for traced requests that the engine is done with.
SWEEP_INTERVAL = 0.1

_OF_THE_WHOLE_CRAWL = ("open_spider", "close_spider", "process_start", "process_start_requests")


class Tracer:
    """Gives each leg to `report`, masked, once the engine is done with its request."""

    def __init__(self, crawler: Crawler, report: Callable[[Leg], None]) -> None:
        self.secrets = Secrets(crawler.settings, vars(crawler.spider))
        self._crawler = crawler
        self._report = report
        #: Each open watch with the objects that belong to it, kept so that their ids stay theirs.
        self._open: dict[Watch, list[Any]] = {}
        self._watch_of: dict[int, Watch] = {}
        self._timer: Any = None
        engine = crawler.engine
        managers = (engine.downloader.middleware, engine.scraper.spidermw, engine.scraper.itemproc)
        self._orders = {
            id(entry.component): entry.order
            for manager in managers
            for entry in getattr(manager, "entries", ())
        }
        engine.wrap_hooks(self._observe)
        for receiver, signal in (
            (self.begin, signals.trace_requested),
            (self._refused, signals.request_dropped),
            (self._failed, signals.download_error),
            (self._failed, signals.spider_error),
            (partial(self._count_item, "scraped"), signals.item_scraped),
            (partial(self._count_item, "dropped"), signals.item_dropped),
            (partial(self._count_item, "failed"), signals.item_error),
            (self.close, signals.engine_stopped),
        ):
            crawler.signals.connect(receiver, signal)

    def begin(self, request: Request) -> None:
        self._adopt(request, self._watch(request))

    def is_successor(self, request: Request) -> bool:
        """Whether a downloader middleware has just put `request` in a traced one's place."""
        for watch in self._open:
            if watch.successor is request:
                watch.successor = None
                return True
        return False

    def close(self) -> None:
        """Report what is left, finished or not."""
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        for watch in list(self._open):
            self._finish(watch)

    def _watch(self, request: Request) -> Watch:
        watch = Watch(request, self._crawler.reactor, self.secrets, self._adopt)
        self._open[watch] = []
        if self._timer is None:
            self._timer = self._crawler.reactor.callLater(SWEEP_INTERVAL, self._sweep)
        return watch

    def _adopt(self, subject: Any, watch: Watch) -> None:
        if watch in self._open:
            self._open[watch].append(subject)
            self._watch_of[id(subject)] = watch

    def _sweep(self) -> None:
        # A request can leave the engine in many ways, and no signal tells of them all.
        engine = self._crawler.engine
        busy = engine.inprogress | engine.downloader.active
        for watch in list(self._open):
            handed_over = watch.leg.successor is not None and watch.successor is None
            if watch.request not in busy or handed_over:
                self._finish(watch)
        later = self._crawler.reactor.callLater
        self._timer = later(SWEEP_INTERVAL, self._sweep) if self._open else None

    def _finish(self, watch: Watch) -> None:
        for subject in self._open.pop(watch):
            if self._watch_of.get(id(subject)) is watch:
                del self._watch_of[id(subject)]
        self._report(scrubbed(watch.leg, self.secrets))

    def _observe(self, hook: Hook) -> Callable[..., Any]:
        call, watch_of = hook.call, self._watch_of
        if hook.name in _OF_THE_WHOLE_CRAWL:
            return call

        def observed(*arguments: Any) -> Any:
            # A callback's request may be one that a middleware made up for its own response.
            watch = watch_of.get(id(arguments[0])) or (
                watch_of.get(id(arguments[1])) if hook.name == "callback" else None
            )
            step = self._add_step(watch, hook, arguments[0]) if watch else None
            if watch is None or step is None:
                return call(*arguments)
            return Call(watch, step).run(call, arguments)

        return observed

    def _add_step(self, watch: Watch, hook: Hook, subject: Any) -> Step | None:
        started = self._crawler.reactor.seconds() - watch.began
        order = self._orders.get(id(hook.owner))
        step = Step(hook.name, self._name(hook, subject), order, started)
        if hook.name == "process_item":
            step.item = self._item_number(watch, hook, subject)
            if step.item > MAX_LISTED:
                return None
        watch.leg.steps.append(step)
        return step

    def _item_number(self, watch: Watch, hook: Hook, item: Any) -> int:
        # Not by identity alone: callbacks often fill and yield one item again and again.
        first = self._crawler.engine.scraper.itemproc.hooks["process_item"][0]
        if hook is first or id(item) not in watch.item_numbers:
            watch.item_numbers[id(item)] = max(watch.item_numbers.values(), default=0) + 1
        return watch.item_numbers[id(item)]

    def _name(self, hook: Hook, request: Any) -> str:
        if hook.name == "download":
            return f"{request.url_parts.scheme} handler"
        if hook.name not in ("callback", "errback"):
            return type(hook.owner).__name__
        spider = self._crawler.spider
        function = getattr(request, hook.name)
        if function is None:
            function = spider.parse if type(spider)._parse is Spider._parse else spider._parse
        owner = getattr(function, "__self__", None)
        name = getattr(function, "__name__", type(function).__name__)
        return name if owner is None else f"{type(owner).__name__}.{name}"

    def _refused(self, request: Request) -> None:
        if request.meta.get("trace"):
            self._watch(request).leg.refused = True

    def _watch_for(self, source: Request | Response | Failure | None) -> Watch | None:
        subject = getattr(source, "request", None) if isinstance(source, Failure) else source
        return self._watch_of.get(id(subject))

    def _failed(self, failure: Failure, request: Any = None, response: Any = None) -> None:
        if watch := self._watch_for(request or response):
            watch.leg.errors.append(describe(failure, self.secrets))

    def _count_item(self, fate: str, response: Any) -> None:
        if watch := self._watch_for(response):
            watch.leg.items[fate] = watch.leg.items.get(fate, 0) + 1
