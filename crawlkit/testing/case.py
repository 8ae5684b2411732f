"""A test case, for trial and pytest, whose crawls and Deferreds run on a clock of its own."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, wraps
from inspect import isasyncgen, iscoroutine, isgenerator
from typing import Any

from twisted.internet.defer import Deferred, ensureDeferred
from twisted.internet.task import Clock
from twisted.python.failure import Failure
from twisted.trial.unittest import SynchronousTestCase

from crawlkit.testing.crawl import PATIENCE, CrawlStuck, CrawlUnderTest, run_next_call, start_crawl

#: Calls of the clock after which a test's Deferred counts as never firing.
MAX_STEPS = 200_000


class CrawlTestCase(SynchronousTestCase):
    """Each test has its own `clock`. `settings` hold for all the crawls of the class.

    A test, `setUp`, `tearDown` or cleanup may return a Deferred or be a coroutine function.
    The clock is then moved on until that is over.
    """

    settings: dict[str, Any] = {}

    @cached_property
    def clock(self) -> Clock:
        """This test's clock, which its crawls share."""
        return Clock()

    @cached_property
    def _crawls(self) -> list[CrawlUnderTest]:
        return []

    def start_crawl(
        self, spidercls: Any, site: Any = None, settings: Any = None, **options: Any
    ) -> CrawlUnderTest:
        """Start a crawl on `clock`, with `settings` over those of the class."""
        settings = {**self.settings, **(settings or {})}
        self._crawls.append(start_crawl(spidercls, site, settings, clock=self.clock, **options))
        return self._crawls[-1]

    def crawl(
        self,
        spidercls: Any,
        site: Any = None,
        settings: Any = None,
        *,
        allow_errors: bool = False,
        **options: Any,
    ) -> CrawlUnderTest:
        """Run such a crawl to its end."""
        return self.start_crawl(spidercls, site, settings, **options).finish(allow_errors)

    def run(self, result: Any = None) -> Any:
        for name in ("setUp", self._testMethodName, "tearDown"):
            setattr(self, name, self._to_its_end(getattr(self, name)))
        return super().run(result)  # type: ignore[no-untyped-call]

    def addCleanup(self, f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:  # type: ignore[override]
        super().addCleanup(self._to_its_end(f), *args, **kwargs)

    def _to_its_end(self, function: Callable[..., Any]) -> Callable[..., None]:
        @wraps(function)
        def complete(*arguments: Any, **options: Any) -> None:
            outcome = function(*arguments, **options)
            if isgenerator(outcome) or isasyncgen(outcome):
                raise TypeError(f"{outcome.__qualname__} yields, and needs @inlineCallbacks to run")
            if isinstance(outcome, Deferred) or iscoroutine(outcome):
                self._wait_for(ensureDeferred(outcome))

        return complete

    def _wait_for(self, deferred: Deferred[Any]) -> None:
        outcomes: list[Any] = []
        deferred.addBoth(outcomes.append)
        for _ in range(MAX_STEPS):
            for crawl in self._crawls:
                crawl.flush()
            if outcomes or not run_next_call(self.clock, self.clock.seconds() + PATIENCE):
                break
        if not outcomes:
            raise CrawlStuck(
                "The test waits for something that self.clock never brings. For the real "
                "reactor, use twisted.trial.unittest.TestCase."
            )
        if isinstance(outcomes[0], Failure):
            outcomes[0].raiseException()
        for crawl in self._crawls:  # The clock has run them too.
            if not (crawl.was_checked or crawl.crawler.crawling):
                crawl.check()
