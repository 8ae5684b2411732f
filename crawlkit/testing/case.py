"""A base class for tests of spiders, for trial and pytest alike."""

from __future__ import annotations

from functools import cached_property
from inspect import iscoroutinefunction
from typing import Any

from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from crawlkit.testing.crawl import CrawlUnderTest, start_crawl


class CrawlTestCase(SynchronousTestCase):
    """Each test has its own `clock`. `settings` hold for all the crawls of the class."""

    settings: dict[str, Any] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, method in vars(cls).items():
            if name.startswith("test") and iscoroutinefunction(method):
                raise TypeError(f"{cls.__name__}.{name} is async, and would pass without running")

    @cached_property
    def clock(self) -> Clock:
        """This test's clock, which its crawls share."""
        return Clock()

    def start_crawl(
        self, spidercls: Any, site: Any = None, settings: Any = None, **options: Any
    ) -> CrawlUnderTest:
        """Start a crawl on `clock`, with `settings` over those of the class."""
        settings = {**self.settings, **(settings or {})}
        return start_crawl(spidercls, site, settings, clock=self.clock, **options)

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
