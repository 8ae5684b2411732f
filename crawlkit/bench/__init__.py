"""Measure whole crawls of a generated site on loopback. `docs/performance.md` has the method."""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crawlkit.exceptions import SetupError

#: Each workload's default number of pages, or for `file` of megabytes and `tables` of items.
WORKLOADS = {
    "fetch": 10_000,
    "quotes": 4_000,
    "shop": 1_500,
    "broad": 20_000,
    "flood": 100_000,
    "http2": 10_000,
    "file": 2_000,
    "limits": 183,
    "tables": 1_000_000,
}


@dataclass
class Run:
    cpu: float
    wall: float
    megabytes: float
    items: int
    #: Equal for runs that wrote the same items, in any order.
    digest: int
    #: What the spider itself measured, if anything.
    notes: str


@dataclass
class Site:
    workload: str
    pages: int
    port: int
    folder: Path


@contextmanager
def serving(workload: str, pages: int) -> Iterator[Site]:
    """Serve the workload's pages from another process, whose time is not counted."""
    with tempfile.TemporaryDirectory(prefix="crawlkit-bench-") as folder:
        command = [sys.executable, "-m", "crawlkit.bench.server", workload, str(pages), folder]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            assert server.stdout is not None
            port = server.stdout.readline()
            if not port:
                raise SetupError(f"The site for {workload} did not start")
            yield Site(workload, pages, int(port), Path(folder))


def measure(site: Site, package: str, python: str, settings: dict[str, Any]) -> Run:
    """Crawl `site` in a new process, with the same spider whether by crawlkit or by Scrapy."""
    script, feed, log, notes = (site.folder / name for name in ("run.py", "feed", "log", "notes"))
    source = Path(__file__).with_name("spiders.py").read_text(encoding="utf-8")
    script.write_text(source.replace("from crawlkit", f"from {package}"), encoding="utf-8")
    settings = {**settings, "FEEDS": {str(feed): {"format": "jsonlines", "overwrite": True}}}
    plan = [site.workload, str(site.port), str(site.pages), json.dumps(settings)]
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment["SSL_CERT_FILE"] = str(site.folder / "authority.pem")

    began = time.monotonic()
    with log.open("wb") as errors, notes.open("wb") as output:
        child = subprocess.Popen(
            [python, script, *plan], stdout=output, stderr=errors, env=environment, cwd=site.folder
        )
        _, status, usage = os.wait4(child.pid, 0)
    wall = time.monotonic() - began
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode or not feed.exists():
        raise SetupError(f"{package} failed:\n{log.read_text(errors='replace')[-2000:]}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    cpu = usage.ru_utime + usage.ru_stime
    return Run(cpu, wall, megabytes, *_tally(feed), notes.read_text().strip())


def _tally(feed: Path) -> tuple[int, int]:
    """The items are not kept, since a child's peak memory starts from its parent's."""
    count = digest = 0
    with feed.open("rb") as lines:
        for line in lines:
            item = json.dumps(json.loads(line), sort_keys=True).encode()
            count, digest = count + 1, digest + int(hashlib.sha256(item).hexdigest(), 16)
    feed.unlink()
    return count, digest
