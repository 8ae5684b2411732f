"""Run a whole crawl, through the real engine and chains, on a clock that the test owns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from twisted.internet.task import Clock
from twisted.python.failure import Failure

from crawlkit.core.engine import ExecutionEngine
from crawlkit.crawler import Crawler
from crawlkit.extension import ExtensionManager
from crawlkit.settings import BaseSettings
from crawlkit.testing.isolation import keep_from_real_data
from crawlkit.testing.result import CrawlRecord
from crawlkit.testing.site import MemoryHandler, NoDNS, Replay, Script
from crawlkit.utils.engine import format_engine_status

#: Seconds of the test's clock in which nothing may happen before a crawl counts as stuck.
PATIENCE = 24 * 3600
#: Hook calls after which a crawl counts as endless. A page makes about 25.
MAX_CALLS = 2_000_000


class CrawlStuck(AssertionError):
    """The crawl under test will never finish."""


def run_next_call(clock: Clock, until: float) -> bool:
    """Move `clock` on to its next call, unless none is due by `until`."""
    due = min((call.getTime() for call in clock.getDelayedCalls()), default=None)
    if due is None or due > until:
        return False
    # Setting the time, as adding the difference to it can fall short by a rounding error.
    clock.rightNow = max(due, clock.seconds())
    clock.advance(0)
    return True


class CrawlUnderTest(CrawlRecord):
    """A crawl that moves only when the test calls `advance` or `finish`."""

    def __init__(self, crawler: Crawler, site: Any, faults: Mapping[str, Any]) -> None:
        super().__init__(crawler)
        self.clock: Clock = crawler.reactor
        self.started_at: float = self.clock.seconds()
        self._site = site
        self._faults = Script(faults, repeat_last=False)
        self.flush: Callable[[], None] = lambda: None
        self.was_checked = False
        self._start_failure: Failure | None = None

    @property
    def elapsed(self) -> float:
        """Seconds of the test's clock since the crawl began."""
        return self.clock.seconds() - self.started_at

    def begin(self, arguments: Mapping[str, Any]) -> None:
        self.crawler.crawl(**arguments).addErrback(lambda f: setattr(self, "_start_failure", f))
        self.advance(0)

    def use_memory_site(self) -> None:
        """Put the site behind http and https, whatever the project or an add-on put there."""
        settings = self.crawler.settings
        source = self._source(settings)
        handler = MemoryHandler(self.crawler, [self._faults, source])
        handlers = dict.fromkeys(("http", "https"), lambda: handler)
        settings.set("DOWNLOAD_HANDLERS", settings.getdict("DOWNLOAD_HANDLERS") | handlers, 100)
        settings.set("DNS_RESOLVER", NoDNS, "default")
        settings.set("JOB_POLL_INTERVAL", 60, "default")  # A day must pass in no time.

    def _source(self, settings: BaseSettings) -> Callable[[Any], Any]:
        if isinstance(self._site, Mapping):
            return Script(self._site, repeat_last=True)
        if not hasattr(self._site, "getChildWithDefault"):
            source: Callable[[Any], Any] = self._site
            return source
        from treq.testing import RequestTraversalAgent

        from crawlkit.core.downloader.handlers.agent import AgentDownloadHandler

        agent = RequestTraversalAgent(self._site)
        self.flush = agent.flush
        settings.set("DOWNLOAD_AGENT", agent, 100)
        return lambda request: AgentDownloadHandler(self.crawler).download_request(request)

    def advance(self, seconds: float) -> None:
        """Let `seconds` pass, with everything that falls due on the way happening on time."""
        until = self.clock.seconds() + seconds
        while self._step(until):
            self._check_length()
        self.clock.advance(max(0, until - self.clock.seconds()))

    def _step(self, until: float) -> bool:
        self.flush()
        return run_next_call(self.clock, until)

    def finish(self, allow_errors: bool = False) -> CrawlUnderTest:
        """Run to the end. Raise what went wrong in the code under test, unless that is allowed."""
        while self.crawler.crawling:
            calls, until = len(self.calls), self.clock.seconds() + PATIENCE
            while self.crawler.crawling and len(self.calls) == calls:
                if not self._step(until):
                    raise CrawlStuck(
                        "The crawl waits for something that never happens, such as a Deferred "
                        f"on another clock.\n{format_engine_status(self.crawler.engine)}"
                    )
            self._check_length()
        self.check(allow_errors)
        return self

    def check(self, allow_errors: bool = False) -> None:
        """Raise what has gone wrong so far."""
        self.was_checked = True
        if self._start_failure is not None:
            self._start_failure.raiseException()
        if isinstance(self._site, Replay):
            self._site.check()
        if self.bugs and not allow_errors:
            self.bugs[0].raiseException()
        if self.crawler.failures and not allow_errors:
            raise AssertionError("\n".join(self.crawler.failures))

    def _check_length(self) -> None:
        if len(self.calls) > MAX_CALLS:
            raise CrawlStuck(
                f"The crawl has not ended after {len(self.requests)} requests. "
                "Set CLOSESPIDER_PAGECOUNT if it is meant to be endless."
            )

    def observe(self, hook: Any) -> Callable[..., Any]:
        noting = super().observe(hook)

        def bounded(*arguments: Any) -> Any:
            # With no delays a whole crawl runs within one step, so it must be cut from inside.
            if len(self.calls) > MAX_CALLS:
                self.crawler.engine.pause()
            return noting(*arguments)

        return bounded if hook.name == "download" else noting


class _TestCrawler(Crawler):
    run: CrawlUnderTest
    #: The settings that the test passed.
    passed: Any

    def _create_extensions(self) -> ExtensionManager:
        keep_from_real_data(self, self.passed)
        return super()._create_extensions()

    def _freeze_settings(self) -> None:
        self.run.use_memory_site()
        super()._freeze_settings()

    def _create_engine(self) -> ExecutionEngine:
        engine = super()._create_engine()
        engine.wrap_hooks(self.run.observe)
        return engine


def start_crawl(
    spidercls: Any,
    site: Any = None,
    settings: Any = None,
    *,
    faults: Mapping[str, Any] | None = None,
    clock: Clock | None = None,
    **spider_arguments: Any,
) -> CrawlUnderTest:
    """Begin a crawl of `site`, and run it until it has to wait.

    `site` is a dict of replies by URL, a function from a request to a reply, a `twisted.web`
    resource or a `Replay`. `faults` gives, by URL, replies to serve once each before the site's.
    """
    crawler = _TestCrawler(spidercls, settings, reactor=clock or Clock())
    # Nothing that varies from one run or machine to the next, unless the test asks for it.
    crawler.settings.setdict({"RANDOM_SEED": 0, "MEMUSAGE_ENABLED": False}, priority="command")
    crawler.passed = settings
    crawler.run = CrawlUnderTest(crawler, {} if site is None else site, faults or {})
    crawler.run.begin(spider_arguments)
    return crawler.run


def run_crawl(
    spidercls: Any,
    site: Any = None,
    settings: Any = None,
    *,
    allow_errors: bool = False,
    **options: Any,
) -> CrawlUnderTest:
    """`start_crawl`, run to the end. An exception in a callback is raised unless allowed."""
    return start_crawl(spidercls, site, settings, **options).finish(allow_errors)
