"""Pretty-print values, in colour on a terminal."""

from __future__ import annotations

import pprint as plain
import sys
from typing import Any


def pformat(obj: Any, *args: Any, colorize: bool = True, **kwargs: Any) -> str:
    text = plain.pformat(obj, *args, **kwargs)
    if not (colorize and sys.stdout.isatty()):
        return text
    from rich.console import Console

    console = Console()
    with console.capture() as capture:
        console.out(text, end="")
    return capture.get()


def pprint(obj: Any, *args: Any, **kwargs: Any) -> None:
    print(pformat(obj, *args, **kwargs))
