"""Crawl a site behind nginx's `limit_req`. `docs/performance.md` has the method."""

from __future__ import annotations

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crawlkit.bench import Site, measure, pages
from crawlkit.bench.nginx import run_nginx

RATES, BURSTS, STATUSES = (10, 50), (0, 5), (429, 503)
#: The targets: the share of requests that are refused, and the time over the shortest possible.
MOST_REFUSED, MOST_TIME = 0.15, 1.5

_HTTP = """
    log_format visits '$msec $status';
    access_log visits visits;
    limit_req_zone $binary_remote_addr zone=site:1m rate={rate}r/s;
"""


@dataclass
class LimitedRun:
    pages: int
    items: int
    refused: float
    #: From the first request to the last, by nginx's log, and the least that the limit allows.
    seconds: float
    shortest: float

    @property
    def meets_targets(self) -> bool:
        is_quick = self.seconds <= MOST_TIME * self.shortest
        return self.items == self.pages and self.refused <= MOST_REFUSED and is_quick


def crawl_limited(
    count: int, rate: int, burst: int, status: int, settings: dict[str, Any]
) -> LimitedRun:
    with tempfile.TemporaryDirectory(prefix="crawlkit-bench-") as name:
        folder = Path(name)
        pages.write_files(folder / "site", count)
        allowance = f"burst={burst}" if burst else ""
        limit = f"limit_req zone=site {allowance} nodelay; limit_req_status {status};"
        with run_nginx(folder, limit, _HTTP.format(rate=rate)) as port:
            run = measure(Site("limits", count, port, folder), "crawlkit", sys.executable, settings)
        visits = [line.split() for line in (folder / "visits").read_text().splitlines()]
    refused = sum(int(answer) == status for _, answer in visits) / len(visits)
    seconds = float(visits[-1][0]) - float(visits[0][0])
    return LimitedRun(count, run.items, refused, seconds, max(count - 1 - burst, 1) / rate)
