"""Run nginx on loopback, with all its files in one folder."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from crawlkit.exceptions import SetupError

_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {{}}
http {{
    {temporary}
    {http}
    server {{
        listen 127.0.0.1:{port} {listen};
        root site;
        default_type text/html;
        {server}
    }}
}}
"""


def reserve_port() -> socket.socket:
    """While this socket is open, only a server that asks for its port by number can have that.

    The server must set `SO_REUSEADDR`. BSD then shares a port only with a wildcard address.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("", 0))  # It never listens.
    return holder


@contextmanager
def run_nginx(
    folder: Path, server: str, http: str = "access_log off;", listen: str = ""
) -> Iterator[int]:
    """Serve `folder / "site"` with these directives in those blocks, and give the port."""
    program = shutil.which("nginx", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if program is None:
        raise SetupError("This workload needs nginx, which is not installed.")
    holder = reserve_port()
    port: int = holder.getsockname()[1]
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = " ".join(f"{kind}_temp_path temp;" for kind in kinds)
    config = _CONFIG.format(temporary=temporary, http=http, port=port, listen=listen, server=server)
    (folder / "nginx.conf").write_text(config, encoding="utf-8")
    with holder, subprocess.Popen([program, "-p", folder, "-c", "nginx.conf"]) as process:
        try:
            while not (folder / "nginx.pid").exists():  # It is written once the port is open.
                if process.poll() is not None:
                    raise SetupError("nginx did not start")
                time.sleep(0.02)
            yield port
        finally:
            process.terminate()
