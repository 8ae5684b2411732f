"""The operating system's signals that ask a process to end."""

from __future__ import annotations

import signal
from collections.abc import Callable
from typing import Any

signal_names = {number.value: number.name for number in signal.Signals}


def install_shutdown_handlers(
    function: Callable[[int, Any], Any], override_sigint: bool = True
) -> None:
    """Call `function` on SIGTERM and Ctrl-C. `override_sigint=False` spares a debugger's."""
    names = ["SIGTERM", "SIGBREAK"]
    if override_sigint or signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        names.append("SIGINT")
    for name in names:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), function)
