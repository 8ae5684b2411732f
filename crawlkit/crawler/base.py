"""Build one crawl from a spider class and settings."""

from __future__ import annotations

import asyncio
import logging
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from twisted.internet.defer import CancelledError, Deferred, succeed
from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.addons import AddonManager
from crawlkit.basespider import Spider
from crawlkit.core.engine import ExecutionEngine
from crawlkit.core.outcomes import INCOMPLETE, Loss, Outcomes
from crawlkit.exceptions import SetupError
from crawlkit.extension import ExtensionManager
from crawlkit.http.reach import Reach
from crawlkit.logformatter import LogFormatter
from crawlkit.middleware.hooks import warn_of_near_misses
from crawlkit.settings import BaseSettings, Settings, nearest_setting
from crawlkit.signalmanager import SignalManager
from crawlkit.statscollectors import StatsCollector
from crawlkit.utils.defer import Event, maybe_deferred_to_future, running_loop
from crawlkit.utils.log import (
    failure_to_exc_info,
    get_scrapy_root_handler,
    install_scrapy_root_handler,
    log_level,
)
from crawlkit.utils.misc import build_from_crawler, load_setting
from crawlkit.utils.overrides import warn_of_dead_overrides
from crawlkit.utils.reactor import (
    ASYNCIO_REACTOR,
    choose_reactor,
    installed_reactor,
    verify_requested_reactor,
)

logger = logging.getLogger("crawlkit.crawler")

T = TypeVar("T")

MAX_FAILURES_KEPT = 100
SPIDER_MEMBERS = ("start_requests", "allowed_domains", "custom_settings")
_COMPONENTS = ("DOWNLOADER_MIDDLEWARES", "SPIDER_MIDDLEWARES", "ITEM_PIPELINES", "EXTENSIONS")


def as_settings(settings: Any) -> Settings:
    """Settings as they are, or made from a dict or None."""
    return settings if isinstance(settings, Settings) else Settings(settings)


class Crawler:
    """One run of one spider. `reactor` defaults to the global one."""

    #: Whether the crawl's log settings may change the handler that `configure_logging` set up.
    follows_log_settings = True

    def __init__(
        self,
        spidercls: type[Spider],
        settings: Any = None,
        init_reactor: bool = False,
        *,
        reactor: Any = None,
    ) -> None:
        if not isinstance(spidercls, type):
            raise ValueError(f"The spidercls argument must be a class, not {spidercls!r}")
        self.spidercls = spidercls
        self.settings: BaseSettings = as_settings(settings).copy()
        self.settings.frozen = False
        spidercls.update_settings(self.settings)
        self.signals = SignalManager(self)
        self.addons = AddonManager(self)
        self.reach = Reach()
        #: How each request, item and file has ended.
        self.outcomes = Outcomes(self._announce_loss)
        # None until the crawl has got that far.
        self.spider: Spider = None  # type: ignore[assignment]
        self.engine: ExecutionEngine = None  # type: ignore[assignment]
        self.extensions: ExtensionManager = None  # type: ignore[assignment]
        self.crawling = False
        #: What went so wrong that the process should exit with an error.
        self.failures: list[str] = []
        # Their receivers queue requests and store results, so one that raises has left work undone.
        for signal in (signals.spider_opened, signals.spider_idle, signals.spider_closed):
            self.signals.channel(signal).on_error.append(partial(self._receiver_failed, signal))
        self.finished = Event()
        #: The program is ending, so the crawl must wait for nothing of the program's.
        self.shutting_down = Event()
        #: The number of the signal that stopped the process, if one has.
        self.stop_signal = 0
        self._until_finished = ExitStack()
        self._started = False
        #: Whether the crawl is the whole program, and so may write to its terminal.
        self.owns_process = init_reactor
        #: The `reactor` argument.
        self.given_reactor = reactor
        self._follow_log_settings()

    @cached_property
    def reactor(self) -> Any:
        """The reactor that this crawl runs on. Components take their time from it."""
        if self.given_reactor is not None:
            return self.given_reactor
        wants_default = self.owns_process and not (running_loop() or suits_django_better(self))
        return choose_reactor(self.settings, install_default=wants_default)

    # Built on first use, since older spiders reach for them before the settings are final.

    @cached_property
    def stats(self) -> StatsCollector:
        """The crawl's stats, kept by a `STATS_CLASS`."""
        stats: StatsCollector = load_setting(self.settings["STATS_CLASS"], "STATS_CLASS")(self)
        return stats

    @cached_property
    def logformatter(self) -> LogFormatter:
        """The `LOG_FORMATTER`, which words the lines about pages and items."""
        formatter: LogFormatter = self._build("LOG_FORMATTER")
        return formatter

    @cached_property
    def request_fingerprinter(self) -> Any:
        """The `REQUEST_FINGERPRINTER_CLASS`, which says when two requests are the same."""
        return self._build("REQUEST_FINGERPRINTER_CLASS")

    def _build(self, setting: str) -> Any:
        return build_from_crawler(load_setting(self.settings[setting], setting), self)

    def has_own_logformatter(self) -> bool:
        """A user's formatter may raise a line's level, so it is asked even when DEBUG is off."""
        return type(self.logformatter) is not LogFormatter

    def _follow_log_settings(self) -> None:
        """A spider may have log settings of its own, but only our own handlers follow them."""
        if not self.follows_log_settings or self.given_reactor is not None:
            return
        if get_scrapy_root_handler() is not None and (self.owns_process or self._sets_up_log()):
            install_scrapy_root_handler(self.settings)

    def _sets_up_log(self) -> bool:
        settings = self.settings
        return any(settings.getpriority(name) for name in settings if str(name).startswith("LOG_"))

    def _log_to_twisted(self) -> None:
        from crawlkit.utils.twistedlog import logging_to_twisted

        for name in {"crawlkit", getattr(self.spider, "name", None) or "crawlkit"}:
            self._until_finished.enter_context(logging_to_twisted(name, log_level(self.settings)))

    def _apply_settings(self) -> None:
        """Let add-ons have their say, build the extensions, and freeze the settings."""
        if self.extensions is not None:
            return
        self.addons.load_settings(self.settings)
        self._follow_log_settings()
        if self.settings.getbool("LOG_TO_TWISTED"):
            self._log_to_twisted()
        if self.given_reactor is None and vars(self).get("reactor") in (None, installed_reactor()):
            verify_requested_reactor(self.settings)
        if not 0 <= (share := self.settings.getfloat("LOSS_TOLERANCE")) <= 1:
            raise SetupError(f"LOSS_TOLERANCE is {share:g}. Give a share from 0 to 1, such as 0.05")
        self.extensions = self._create_extensions()
        self._freeze_settings()

    def _create_extensions(self) -> ExtensionManager:
        return ExtensionManager.from_crawler(self)

    def _freeze_settings(self) -> None:
        self.settings.freeze()

    def _create_spider(self, *args: Any, **kwargs: Any) -> Spider:
        spider = self.spidercls.from_crawler(self, *args, **kwargs)
        if spider is None:
            raise SetupError(f"{self.spidercls.__name__}.from_crawler must return the spider")
        for name, value in (("crawler", self), ("settings", self.settings)):
            if not hasattr(spider, name):  # Its from_crawler did not call super().
                setattr(spider, name, value)
        return spider

    def _create_engine(self) -> ExecutionEngine:
        return ExecutionEngine(self)

    def crawl(self, /, *args: Any, **kwargs: Any) -> Deferred[None]:
        """Run a spider made with these arguments. Fails only if the crawl cannot start."""
        if self._started:
            raise RuntimeError("A Crawler runs once; make a new one for each crawl")
        self._started = self.crawling = True
        outcome: Deferred[None] = Deferred(self._cancelled)
        running = Deferred.fromCoroutine(self._crawl(args, kwargs))
        running.addBoth(lambda result: None if outcome.called else outcome.callback(result))
        return outcome

    def _cancelled(self, _: Deferred[None]) -> None:
        self.stop()

    async def _crawl(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        try:
            self._assemble(args, kwargs)
            with self._stopping_with_the_reactor():
                await self.engine.open_spider(self.spider)
                self._warn_of_misspelt_settings()
                await self.engine.start()
        finally:
            self.crawling = False
            self._until_finished.close()
            self.finished.fire()

    def _warn_of_misspelt_settings(self) -> None:
        """Once every component is built, so that one of the user's own is not taken for a slip."""
        for name, attribute in self.settings.attributes.items():
            if not attribute.was_read and (meant := nearest_setting(name)):
                logger.warning("There is no setting %s. Did you mean %s?", name, meant)

    @contextmanager
    def _stopping_with_the_reactor(self) -> Iterator[None]:
        """If the program shuts down meanwhile, have it wait for feeds and jobs to close."""
        if self.reactor is not installed_reactor():
            yield
            return

        def stop() -> Deferred[None]:
            triggers.clear()
            return self.shut_down()

        triggers = [self.reactor.addSystemEventTrigger("before", "shutdown", stop)]
        try:
            yield
        finally:
            for trigger in triggers:
                self.reactor.removeSystemEventTrigger(trigger)

    def _assemble(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        try:
            self.reactor  # noqa: B018 - chosen before the spider can import another
            self.spider = self._create_spider(*args, **kwargs)
            warn_of_dead_overrides(self.spider)
            warn_of_near_misses(self.spider, SPIDER_MEMBERS)
            self._apply_settings()
            self.engine = self._create_engine()
        except BaseException:
            self.report_failure("The crawl could not start", Failure())
            raise

    def stop(self) -> Deferred[None]:
        """Finish the work in hand and close. The Deferred fires when the crawl is over."""
        if not self.crawling or self.engine is None:
            return succeed(None)
        self.engine.stop()
        return succeed(None) if self.engine.in_step else self.finished.wait()

    def shut_down(self) -> Deferred[None]:
        """`stop`, because the reactor or the event loop is about to."""
        stopped = self.stop()
        self.shutting_down.fire()
        return stopped

    async def crawl_async(self, /, *args: Any, **kwargs: Any) -> None:
        """`crawl`, as a coroutine."""
        await maybe_deferred_to_future(self.crawl(*args, **kwargs))

    async def stop_async(self) -> None:
        """`stop`, as a coroutine."""
        await maybe_deferred_to_future(self.stop())

    @property
    def exit_status(self) -> int:
        """0 if the crawl came to its end and lost nothing, 1 after a failure, and otherwise 3."""
        if self.failures:
            return 1
        reason = self.engine.finish_reason if self.engine else None
        tolerance = self.settings.getfloat("LOSS_TOLERANCE")
        return 0 if self.outcomes.is_complete(reason, tolerance) else INCOMPLETE

    def _announce_loss(self, loss: Loss) -> None:
        self.signals.send_catch_log(signals.loss_recorded, loss=loss, spider=self.spider)

    def _receiver_failed(self, signal: object, failure: Failure) -> None:
        is_cut_short = failure.check(CancelledError, asyncio.CancelledError)
        if not is_cut_short and len(self.failures) < MAX_FAILURES_KEPT:
            self.failures.append(f"A receiver of {signal} raised {failure.value!r}")

    def report_failure(self, message: str, failure: Failure | None = None) -> None:
        """Log an error that makes the process exit with an error when it ends."""
        if failure is not None:
            message = f"{message}: {failure.getErrorMessage() or type(failure.value).__name__}"
            if isinstance(failure.value, SetupError):
                failure = None  # Its message says it all.
        if len(self.failures) < MAX_FAILURES_KEPT:
            self.failures.append(message)
        exc_info = failure_to_exc_info(failure)
        logger.error("%s", message, exc_info=exc_info, extra={"spider": self.spider})

    def abort(self, reason: str, message: str, failure: Failure | None = None) -> None:
        """`report_failure`, and stop the crawl with `reason` as its finish reason."""
        self.report_failure(message, failure)
        if self.engine is not None and self.engine.spider is not None:
            self.engine.stop(reason)

    def get_addon(self, cls: type[T]) -> T | None:
        """The crawl's add-on of class `cls`, or None."""
        return _first(self.addons.addons, cls)

    def get_extension(self, cls: type[T]) -> T | None:
        """The crawl's extension of class `cls`, or None."""
        return _first(self._built("extensions").middlewares, cls)

    def get_downloader_middleware(self, cls: type[T]) -> T | None:
        """The crawl's downloader middleware of class `cls`, or None."""
        return _first(self._built("engine").downloader.middleware.middlewares, cls)

    def get_spider_middleware(self, cls: type[T]) -> T | None:
        """The crawl's spider middleware of class `cls`, or None."""
        return _first(self._built("engine").scraper.spidermw.middlewares, cls)

    def get_item_pipeline(self, cls: type[T]) -> T | None:
        """The crawl's item pipeline of class `cls`, or None."""
        return _first(self._built("engine").scraper.itemproc.middlewares, cls)

    def _built(self, part: str) -> Any:
        if getattr(self, part) is None:
            raise RuntimeError(f"There is no crawler.{part} yet; ask from spider_opened on")
        return getattr(self, part)


def _first(components: Iterable[Any], cls: type[T]) -> T | None:
    return next((component for component in components if isinstance(component, cls)), None)


def suits_django_better(crawler: Crawler) -> bool:
    """Whether to do without asyncio: Django's ORM refuses to run in a loop, and none is needed."""
    return "django.db" in sys.modules and not any(
        re.search(rb"async def |asyncio", source) for source in _users_sources(crawler)
    )


def needs_asyncio(crawler: Crawler) -> bool:
    """Whether the settings ask for asyncio, or the user's coroutines seem to be written for it."""
    if crawler.settings.getpriority("TWISTED_REACTOR"):
        return bool(crawler.settings["TWISTED_REACTOR"] == ASYNCIO_REACTOR)
    return any(
        b"asyncio" in source or (b"await " in source and b"twisted" not in source)
        for source in _users_sources(crawler)
    )


def _users_sources(crawler: Crawler) -> Iterator[bytes]:
    return map(_source, _users_modules(crawler.spidercls, crawler.settings))


def _users_modules(spidercls: type, settings: BaseSettings) -> Iterator[str]:
    keys = [*spidercls.__mro__, *settings.getdict("DOWNLOAD_HANDLERS").values()]
    keys += [key for name in _COMPONENTS for key in settings[name] or ()]
    for key in filter(None, keys):
        module = key.rpartition(".")[0] if isinstance(key, str) else key.__module__
        if module.partition(".")[0] not in ("crawlkit", "scrapy"):
            yield module


def _source(module: str) -> bytes:
    """Read from the file, since importing a component may install a reactor."""
    with suppress(ImportError, OSError, TypeError, ValueError, AttributeError):
        loaded = sys.modules.get(module)
        path = loaded.__file__ if loaded else getattr(find_spec(module), "origin", None)
        return Path(path or "").read_bytes()
    return b""
