"""Crawl a site behind nginx's `limit_req`. `docs/performance.md` has the method."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crawlkit.bench import Site, measure, pages
from crawlkit.exceptions import SetupError

RATES, BURSTS, STATUSES = (10, 50), (0, 5), (429, 503)
#: The targets: the share of requests that are refused, and the time over the shortest possible.
MOST_REFUSED, MOST_TIME = 0.15, 1.5

_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {{}}
http {{
    {temporary}
    log_format visits '$msec $status';
    access_log visits visits;
    limit_req_zone $binary_remote_addr zone=site:1m rate={rate}r/s;
    server {{
        listen 127.0.0.1:{port};
        root site;
        default_type text/html;
        limit_req zone=site {burst} nodelay;
        limit_req_status {status};
    }}
}}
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
        (folder / "site").mkdir()
        for number in range(count):
            (folder / "site" / str(number)).write_text(pages.fetch(number, count), encoding="utf-8")
        with _nginx(folder, rate, burst, status) as port:
            run = measure(Site("limits", count, port, folder), "crawlkit", sys.executable, settings)
        visits = [line.split() for line in (folder / "visits").read_text().splitlines()]
    refused = sum(int(answer) == status for _, answer in visits) / len(visits)
    seconds = float(visits[-1][0]) - float(visits[0][0])
    return LimitedRun(count, run.items, refused, seconds, max(count - 1 - burst, 1) / rate)


@contextmanager
def _nginx(folder: Path, rate: int, burst: int, status: int) -> Iterator[int]:
    program = shutil.which("nginx", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if program is None:
        raise SetupError("The workload `limits` needs nginx, which is not installed.")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port: int = spare.getsockname()[1]
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    config = _CONFIG.format(
        temporary=" ".join(f"{kind}_temp_path temp;" for kind in kinds),
        burst=f"burst={burst}" if burst else "",
        rate=rate,
        status=status,
        port=port,
    )
    (folder / "nginx.conf").write_text(config, encoding="utf-8")
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf"]) as server:
        try:
            while not (folder / "nginx.pid").exists():  # It is written once the port is open.
                if server.poll() is not None:
                    raise SetupError("nginx did not start")
                time.sleep(0.02)
            yield port
        finally:
            server.terminate()
