"""A script that runs a driver, and ends it and its browser when the crawler is done or dead.

A killed crawler can clean nothing up, so a process of its own does. It stops when its standard
input has anything to read, the end included, and imports nothing from crawlkit.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import tempfile

PR_SET_CHILD_SUBREAPER = 36
#: Seconds to wait for the killed to be gone.
EXIT_TIMEOUT = 5
#: How the names begin of the variables that another user gets. The rest may be secrets.
SHARED_VARIABLES = ("PATH", "LANG", "LC_", "TZ", "LD_", "FONTCONFIG_", "CHROM", "DISPLAY")


def watch(owner: str, command: list[str]) -> None:
    """Run `command` as `owner`, which is "UID:GID", or empty for this process's user."""
    crawler = os.getppid()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGALRM):
        signal.signal(number, lambda *_: sys.exit(1))
    if sys.platform == "linux":  # Orphans become our children, so that they can be waited for.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory(prefix="crawlkit-", ignore_cleanup_errors=True) as folder:
        environment = dict(os.environ)
        if owner:
            user, group = map(int, owner.split(":"))
            os.chown(folder, user, group)
            shared = [name for name in environment if name.startswith(SHARED_VARIABLES)]
            environment = {name: environment[name] for name in shared} | {"HOME": folder}
        driver = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            env={**environment, "TMPDIR": folder, "BREAKPAD_DUMP_LOCATION": folder},
            start_new_session=True,
            user=user if owner else None,
            group=group if owner else None,
            extra_groups=[] if owner else None,
        )
        try:
            # A fork of the crawler may hold the pipe open after the crawler has died.
            while driver.poll() is None and os.getppid() == crawler:
                if select.select([sys.stdin], [], [], 0.2)[0]:
                    break
        finally:
            _end_group(driver.pid)


def _end_group(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
    signal.alarm(EXIT_TIMEOUT)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    signal.alarm(0)


if __name__ == "__main__":
    watch(sys.argv[1], sys.argv[2:])
