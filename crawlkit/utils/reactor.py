"""Find, install and check the reactor. Importing this module installs none."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from crawlkit.exceptions import SetupError
from crawlkit.settings import BaseSettings
from crawlkit.utils.misc import class_path, load_object, load_setting

ASYNCIO_REACTOR = "twisted.internet.asyncioreactor.AsyncioSelectorReactor"


def installed_reactor() -> Any:
    """The global reactor, or None if there is none yet."""
    return sys.modules.get("twisted.internet.reactor")


def global_reactor() -> Any:
    """The global reactor. Twisted installs its default if there is none yet."""
    return import_module("twisted.internet.reactor")


def event_loop_of(reactor: Any) -> asyncio.AbstractEventLoop | None:
    """The asyncio loop that `reactor` runs on, if any. Twisted has no public name for it."""
    return getattr(reactor, "_asyncioEventloop", None)


def is_reactor_installed() -> bool:
    return installed_reactor() is not None


def is_asyncio_reactor_installed() -> bool:
    return event_loop_of(installed_reactor()) is not None


def set_asyncio_event_loop(event_loop_path: str | None) -> asyncio.AbstractEventLoop:
    """Give this thread a loop of the named class, keeping its own if that will do."""
    wanted = load_object(event_loop_path) if event_loop_path else None
    try:
        loop = asyncio.get_event_loop()
    except RuntimeError:
        loop = None
    if loop is None or loop.is_closed() or (wanted and not isinstance(loop, wanted)):
        loop = (wanted or asyncio.SelectorEventLoop)()
        asyncio.set_event_loop(loop)
    return loop


def install_reactor(reactor_path: str, event_loop_path: str | None = None) -> None:
    """Install the named reactor, unless one is installed already."""
    if is_reactor_installed():
        return
    home = import_module(load_object(reactor_path).__module__)
    if reactor_path == ASYNCIO_REACTOR:
        home.install(set_asyncio_event_loop(event_loop_path))
    else:
        home.install()


def choose_reactor(settings: BaseSettings, install_default: bool) -> Any:
    """The installed reactor. With none, TWISTED_REACTOR's, whose default only a process gets."""
    path = settings["TWISTED_REACTOR"]
    if path and (install_default or _is_explicit(settings, "TWISTED_REACTOR")):
        load_setting(path, "TWISTED_REACTOR")
        install_reactor(path, settings["ASYNCIO_EVENT_LOOP"])
    return global_reactor()


def verify_requested_reactor(settings: BaseSettings) -> None:
    """Refuse an installed reactor that the user's own settings rule out."""
    if not is_reactor_installed():
        return
    if settings["TWISTED_REACTOR"] and _is_explicit(settings, "TWISTED_REACTOR"):
        verify_installed_reactor(settings["TWISTED_REACTOR"])
    if settings["ASYNCIO_EVENT_LOOP"] and is_asyncio_reactor_installed():
        verify_installed_asyncio_event_loop(settings["ASYNCIO_EVENT_LOOP"])


def _is_explicit(settings: BaseSettings, name: str) -> bool:
    return bool(settings.getpriority(name))


def verify_installed_reactor(reactor_path: str) -> None:
    reactor = global_reactor()
    if not isinstance(reactor, load_object(reactor_path)):
        raise SetupError(
            f"The installed reactor ({class_path(type(reactor))}) does not match the requested "
            f"one ({reactor_path}). Remove TWISTED_REACTOR, or install that reactor before "
            "anything imports twisted.internet.reactor."
        )


def verify_installed_asyncio_event_loop(loop_path: str) -> None:
    loop = event_loop_of(global_reactor())
    if not isinstance(loop, load_object(loop_path)):
        raise SetupError(
            f"The reactor's event loop ({class_path(type(loop))}) does not match "
            f"ASYNCIO_EVENT_LOOP ({loop_path})."
        )


class CallLaterOnce:
    """A call on the global reactor that is pending at most once."""

    def __init__(self, func: Callable[..., Any], *a: Any, **kw: Any) -> None:
        self._function = partial(func, *a, **kw)
        self._pending: Any = None

    def schedule(self, delay: float = 0) -> None:
        if not (self._pending and self._pending.active()):
            self._pending = global_reactor().callLater(delay, self._function)

    def cancel(self) -> None:
        if self._pending and self._pending.active():
            self._pending.cancel()


def listen_tcp(portrange: list[int], host: str, factory: Any) -> Any:
    """Listen on the first free port from `[low, high]`, on `[port]`, or with `[]` on any."""
    from twisted.internet.error import CannotListenError

    low, high = (portrange[0], portrange[-1]) if portrange else (0, 0)
    for port in range(low, high):
        try:
            return global_reactor().listenTCP(port, factory, interface=host)
        except CannotListenError:
            continue
    return global_reactor().listenTCP(high, factory, interface=host)
