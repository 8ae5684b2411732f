"""A snapshot of what an engine is doing, for debugging a crawl that seems stuck."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any


def get_engine_status(engine: Any) -> list[tuple[str, Any]]:
    """Pairs of an expression and its value now."""
    scraper, scheduler = engine.scraper, engine.scheduler
    return [
        ("time()-engine.start_time", engine.crawler.reactor.seconds() - (engine.start_time or 0)),
        ("engine.spider.name", engine.spider.name),
        ("engine.state", engine.state.name),
        ("engine.spider_is_idle()", engine.spider_is_idle()),
        ("len(engine.scheduler)", len(scheduler) if isinstance(scheduler, Sized) else None),
        ("len(engine.downloader.active)", len(engine.downloader.active)),
        ("engine.scraper.is_idle()", scraper.is_idle()),
        ("len(engine.scraper.slot.queue)", len(scraper.queue)),
        ("len(engine.scraper.slot.active)", len(scraper.active)),
        ("engine.scraper.slot.active_size", scraper.active_size),
        ("engine.scraper.slot.itemproc_size", scraper.itemproc_size),
        ("engine.scraper.slot.needs_backout()", scraper.needs_backout()),
    ]


def format_engine_status(engine: Any) -> str:
    rows = "".join(f"{name:<47} : {value}\n" for name, value in get_engine_status(engine))
    return f"Execution engine status\n\n{rows}\n"


def print_engine_status(engine: Any) -> None:
    print(format_engine_status(engine))
