"""Many items into a Parquet or SQLite feed. The last brings a column and changes a type."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from typing import Any

from twisted.internet.task import LoopingCall

from crawlkit import Spider
from crawlkit.bench import Run
from crawlkit.exceptions import SetupError

FORMATS = "jsonl", "parquet", "sqlite"


def write_table(format: str, items: int, settings: dict[str, Any]) -> Run:
    """Crawl in a new process."""
    with tempfile.TemporaryDirectory(prefix="crawlkit-bench-") as folder:
        settings = {"LOG_LEVEL": "ERROR", **settings, "FEEDS": {f"{folder}/items.{format}": {}}}
        words = [sys.executable, "-m", __name__, str(items), json.dumps(settings)]
        began = time.monotonic()
        with subprocess.Popen(words, stdout=subprocess.PIPE) as child:
            _, status, usage = os.wait4(child.pid, 0)
            if status or not child.stdout:
                raise SetupError(f"The crawl with a {format} feed failed.")
            count, pause = json.load(child.stdout)
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    cpu, wall = usage.ru_utime + usage.ru_stime, time.monotonic() - began
    return Run(cpu, wall, megabytes, count, 0, f"the reactor's longest pause: {pause * 1e3:.0f} ms")


class _Rows(Spider):
    name = "rows"
    count: int
    longest_pause = 0.0

    async def start(self) -> AsyncIterator[dict[str, Any]]:
        self._ticked = time.monotonic()
        ticks = LoopingCall(self._tick)
        ticks.clock = self.crawler.reactor
        ticks.start(0.005)
        for n in range(self.count - 1):
            yield {
                "url": f"https://shop.example/tea/{n}",
                "price": n % 90,
                "tags": ["green", f"lot {n % 1000}"],
                "stock": {"left": n % 7, "weight": n / 8},
            }
        yield {"price": "sold out", "late": True}

    def _tick(self) -> None:
        before, self._ticked = self._ticked, time.monotonic()
        self.longest_pause = max(self.longest_pause, self._ticked - before)


if __name__ == "__main__":
    from crawlkit.crawler import CrawlerProcess

    process = CrawlerProcess(json.loads(sys.argv[2]))
    crawler = process.create_crawler(_Rows)
    process.crawl(crawler, count=int(sys.argv[1]))
    process.start()
    assert isinstance(crawler.spider, _Rows)
    print(json.dumps([crawler.outcomes.total("done", "item"), crawler.spider.longest_pause]))
