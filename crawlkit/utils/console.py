"""Open the best interactive Python console that is installed."""

from __future__ import annotations

import code
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

Namespace = dict[str, Any]


def _ptpython(namespace: Namespace, banner: str) -> None:
    print(banner)
    import_module("ptpython.repl").embed(namespace, in_thread=True)


def _ipython(namespace: Namespace, banner: str) -> None:
    print(banner)
    import_module("IPython").start_ipython(["--no-banner"], user_ns=namespace)


def _bpython(namespace: Namespace, banner: str) -> None:
    import_module("bpython").embed(locals_=namespace, banner=banner)


def _python(namespace: Namespace, banner: str) -> None:
    with suppress(ImportError):
        import readline
        import rlcompleter

        readline.set_completer(rlcompleter.Completer(namespace).complete)
        readline.parse_and_bind("tab: complete")
    code.interact(banner, local=namespace, exitmsg="")


# Each console's name, the module it needs and how to open it, the most wanted first.
_CONSOLES: dict[str, tuple[str, Callable[[Namespace, str], None]]] = {
    "ptpython": ("ptpython", _ptpython),
    "ipython": ("IPython", _ipython),
    "bpython": ("bpython", _bpython),
    "python": ("code", _python),
}


def start_python_console(
    namespace: Namespace | None = None, banner: str = "", shells: Iterable[str] | None = None
) -> None:
    """Open the first of `shells` that is installed, or else the best other console."""
    candidates = (_CONSOLES[name] for name in (*(shells or ()), *_CONSOLES) if name in _CONSOLES)
    open_console = next(opener for module, opener in candidates if find_spec(module))
    with suppress(SystemExit):
        open_console({} if namespace is None else namespace, banner)
