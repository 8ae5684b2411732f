"""Import Twisted's reactors without OpenSSL, which is a fifth of a short crawl's start-up."""

from __future__ import annotations

import sys
import threading
from importlib import import_module
from types import ModuleType
from typing import Any

_TLS_MODULES = ("twisted.protocols.tls", "twisted.internet.ssl")
#: Twisted's TCP transport imports these by name, and only ever calls them.
_ONLY_CALLED = ("TLSMemoryBIOFactory", "TLSMemoryBIOProtocol")


class _StandIn(ModuleType):
    """Imports the module of its name when that is first used."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name in _ONLY_CALLED:
            return lambda *args, **kwargs: self._real(name)(*args, **kwargs)
        return self._real(name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]

    def _real(self, name: str) -> Any:
        self.withdraw()
        return getattr(import_module(self.__name__), name)


def import_reactor_base() -> None:
    """Import what all reactors share. Their TLS methods will import OpenSSL when called.

    Only Twisted's own modules get the stand-ins, so nothing is done if another thread could too.
    """
    if threading.active_count() > 1:
        return
    stand_ins = [_StandIn(name) for name in _TLS_MODULES if name not in sys.modules]
    sys.modules.update({each.__name__: each for each in stand_ins})
    try:
        import_module("twisted.internet.posixbase")
    finally:
        for each in stand_ins:
            each.withdraw()
