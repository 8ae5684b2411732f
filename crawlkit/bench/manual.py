"""Turn a real manual into Markdown with `crawlkit site`. Run as a module, this serves it."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from crawlkit.exceptions import SetupError

#: Where Debian's python3.11-doc puts its pages.
PYTHON_MANUAL = "/usr/share/doc/python3.11/html"

_FENCED = re.compile(r"^(.*?)(```+)[\w+#]*\n((?s:.*?))\n[ >]*\2$", re.MULTILINE)


class Conversion(NamedTuple):
    cpu: float
    pages: int
    pages_given: int
    blocks: int
    blocks_kept: int

    @property
    def meets_targets(self) -> bool:
        is_whole = self.pages_given == self.pages and self.blocks_kept >= 0.99 * self.blocks
        return is_whole and self.pages / self.cpu >= 100


def convert_manual(manual: Path, settings: dict[str, str]) -> Conversion:
    if not (manual / "index.html").is_file():
        raise SetupError(f"{manual} has no index.html. Install python3.11-doc, or give --manual.")
    serve = [sys.executable, "-m", __name__, str(manual)]
    with (
        tempfile.TemporaryDirectory(prefix="crawlkit-bench-") as folder,
        subprocess.Popen(serve, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server,
    ):
        assert server.stdout is not None
        url, feed = (
            f"http://127.0.0.1:{int(server.stdout.readline())}/",
            Path(folder, "pages.jsonl"),
        )
        command = [sys.executable, "-m", "crawlkit", "site", url, "-O", str(feed)]
        for name, value in {"HTTPPROXY_ENABLED": "False", **settings}.items():
            command += ["-s", f"{name}={value}"]
        child = subprocess.Popen(command, cwd=folder)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            raise SetupError(f"crawlkit site exited with {child.returncode}")
        with feed.open("rb") as lines:
            return Conversion(
                usage.ru_utime + usage.ru_stime, *_tally(manual, map(json.loads, lines))
            )


def _tally(manual: Path, items: Any) -> tuple[int, int, int, int]:
    """A code block is kept if a fenced block has the same lines, indented the same."""
    from lxml import html

    fenced = {}
    for item in items:
        name = re.sub(r"/$", "/index.html", unquote(urlsplit(item["url"]).path))
        fenced[manual / name[1:]] = Counter(
            _lines(code, len(margin)) for margin, _, code in _FENCED.findall(item["markdown"])
        )
    files, blocks, kept = list(manual.rglob("*.html")), 0, 0
    for file in files:
        page: Any = html.fromstring(file.read_bytes(), parser=html.HTMLParser(encoding="utf-8"))
        wanted = Counter(filter(None, (_lines(each.text_content()) for each in page.iter("pre"))))
        blocks += wanted.total()
        kept += (wanted & fenced.get(file, Counter())).total()
    return len(files), len(fenced.keys() & files), blocks, kept


def _lines(code: str, margin: int = 0) -> str:
    return "\n".join(line[margin:].rstrip() for line in code.split("\n")).strip("\n")


class _Handler(SimpleHTTPRequestHandler):
    """Adds a sitemap, since no link leads to a few of the pages."""

    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        if self.path != "/sitemap.xml":
            super().do_GET()
            return
        names = (file.relative_to(self.directory) for file in Path(self.directory).rglob("*.html"))
        base = f"http://{self.headers['Host']}"
        entries = "".join(f"<url><loc>{base}/{quote(str(name))}</loc></url>" for name in names)
        body = f"<urlset>{entries}</urlset>".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


if __name__ == "__main__":
    site = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=sys.argv[1]))
    threading.Thread(target=site.serve_forever, daemon=True).start()
    print(site.server_port, flush=True)
    sys.stdin.read()
