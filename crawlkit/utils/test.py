"""Scrapy's helpers for testing one component. `crawlkit.testing` runs whole crawls."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable
from pathlib import Path
from typing import Any, TypeVar

from crawlkit.utils.misc import load_object

T = TypeVar("T")


def get_crawler(
    spidercls: Any = None,
    settings_dict: Any = None,
    prevent_warnings: bool = True,
    *,
    reactor: Any = None,
) -> Any:
    """A Crawler that is ready to build components, and has not started."""
    # Loaded by name, as they stand above this layer.
    runner = load_object("crawlkit.crawler.CrawlerRunner")(settings_dict, reactor=reactor)
    crawler = runner.create_crawler(spidercls or load_object("crawlkit.utils.spider.DefaultSpider"))
    crawler._apply_settings()
    return crawler


def get_reactor_settings() -> dict[str, Any]:
    """The settings that a crawl needs to suit the installed reactor: none, as it uses any."""
    return {}


def get_pythonpath() -> str:
    """A PYTHONPATH on which a child process finds this crawlkit."""
    return os.pathsep.join([str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")])


def get_testenv() -> dict[str, str]:
    """This process's environment, with `get_pythonpath`."""
    return {**os.environ, "PYTHONPATH": get_pythonpath()}


def get_from_asyncio_queue(value: T) -> Awaitable[T]:
    """`value`, by way of asyncio."""
    queue: asyncio.Queue[T] = asyncio.Queue()
    queue.put_nowait(value)
    return queue.get()
