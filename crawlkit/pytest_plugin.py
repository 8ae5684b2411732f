"""Fixtures over `crawlkit.testing`. pytest loads this in every project, so it imports little."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import pytest

# pytest has put its own finder first, which would load crawlkit's modules without their old names.
if (_compat := sys.modules.get("crawlkit.compat")) and _compat.installed():
    _compat.alias.install()


@pytest.fixture
def crawl_clock() -> Any:
    """The `task.Clock` that this test's crawls run on."""
    from twisted.internet.task import Clock

    return Clock()


@pytest.fixture
def crawl_settings() -> dict[str, Any]:
    """Settings for every crawl. Override this fixture to give your project's."""
    return {}


@pytest.fixture
def run_crawl(crawl_clock: Any, crawl_settings: dict[str, Any]) -> Callable[..., Any]:
    """`crawlkit.testing.run_crawl`, with `crawl_clock` and `crawl_settings`."""
    from crawlkit import testing

    def run(spidercls: Any, site: Any = None, settings: Any = None, **options: Any) -> Any:
        merged = {**crawl_settings, **(settings or {})}
        return testing.run_crawl(spidercls, site, merged, clock=crawl_clock, **options)

    return run


@pytest.fixture
def run_middleware(crawl_clock: Any, crawl_settings: dict[str, Any]) -> Callable[..., Any]:
    """`crawlkit.testing.run_middleware`, with `crawl_clock` and `crawl_settings`."""
    from crawlkit import testing

    def run(*arguments: Any, settings: Any = None, **options: Any) -> Any:
        merged = {**crawl_settings, **(settings or {})}
        return testing.run_middleware(*arguments, settings=merged, clock=crawl_clock, **options)

    return run


@pytest.fixture
def run_callback() -> Callable[..., Any]:
    """`crawlkit.testing.run_callback`."""
    from crawlkit import testing

    return testing.run_callback
