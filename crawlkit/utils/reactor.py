"""Find, install and check the reactor. Importing this module installs none."""

from __future__ import annotations

import asyncio
import atexit
import os
import sys
import threading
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
    loop = getattr(reactor, "_asyncioEventloop", None)
    return getattr(loop, "wrapped", loop)  # See `SelectLoop`.


def skip_logging_context(transport: Any) -> None:
    """Have an asyncio reactor read a new connection without a logging context for each read.

    Setting that up takes a thirtieth of a small page's time, and only names the socket in logs.
    """
    loop, read = event_loop_of(transport.reactor), getattr(transport.reactor, "_readOrWrite", None)
    if loop and read and can_watch_sockets(loop):
        loop.add_reader(transport.fileno(), read, transport, True)


def call_soon(reactor: Any, function: Callable[[], object]) -> Any:
    """Call `function` in the reactor's next turn, unless what this returns is cancelled.

    On asyncio, `callLater(0)` sets two of the loop's timers, at several times the cost.
    """
    loop = event_loop_of(reactor)
    if loop is not None and loop.is_running():
        return loop.call_later(0, function)  # Unlike `call_soon`, after the sockets are read.
    return reactor.callLater(0, function)


def can_watch_sockets(loop: asyncio.AbstractEventLoop) -> bool:
    """A reactor needs that, and Windows' default loop cannot."""
    return type(loop).add_reader is not asyncio.AbstractEventLoop.add_reader


def is_reactor_installed() -> bool:
    return installed_reactor() is not None


def is_asyncio_reactor_installed() -> bool:
    return event_loop_of(installed_reactor()) is not None


def set_asyncio_event_loop(event_loop_path: str | None) -> asyncio.AbstractEventLoop:
    """Give this thread a loop of the named class, keeping its own if that will do."""
    wanted = load_object(event_loop_path) if event_loop_path else None
    loop = _loop_of_this_thread()
    will_do = loop is not None and (isinstance(loop, wanted) if wanted else can_watch_sockets(loop))
    if loop is None or loop.is_closed() or not will_do:
        loop = (wanted or _new_loop)()
        asyncio.set_event_loop(loop)
        atexit.register(_close_loop, loop, os.getpid())
    return loop


def _loop_of_this_thread() -> asyncio.AbstractEventLoop | None:
    if sys.version_info < (3, 14):  # Asking would make a loop, which nobody would then close.
        local = getattr(asyncio.get_event_loop_policy(), "_local", None)
        if local is not None:
            return asyncio._get_running_loop() or local._loop
    try:
        return asyncio.get_event_loop()
    except RuntimeError:
        return None


def _new_loop() -> asyncio.AbstractEventLoop:
    """Of the program's kind, such as uvloop's, if that can carry a reactor."""
    if can_watch_sockets(loop := asyncio.new_event_loop()):
        return loop
    loop.close()
    return asyncio.SelectorEventLoop()


def _close_loop(loop: asyncio.AbstractEventLoop, maker: int) -> None:
    """Python warns of a loop that is left open. A forked child shares its poller, so leaves it."""
    if os.getpid() == maker and not loop.is_running():
        loop.close()


def install_reactor(reactor_path: str, event_loop_path: str | None = None) -> None:
    """Install the named reactor, unless one is installed already."""
    if is_reactor_installed():
        renew_reactor()
        loop = event_loop_of(installed_reactor())
        if loop is not None and not loop.is_running() and asyncio._get_running_loop() is None:
            asyncio.set_event_loop(loop)  # It may have been installed for another thread.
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
    renew_reactor()
    return global_reactor()


def run_reactor(reactor: Any, install_signal_handlers: bool) -> None:
    """`reactor.run`, even in a thread whose own event loop is running, as a notebook's is."""
    _Fork.had_run = _Fork.had_run or _Fork.shared is None
    outer = asyncio._get_running_loop()
    if outer is not event_loop_of(reactor):
        asyncio._set_running_loop(None)
    try:
        reactor.run(installSignalHandlers=install_signal_handlers)
    finally:
        asyncio._set_running_loop(outer)


def has_work(reactor: Any) -> bool:
    """Whether a reactor has calls to make, threads, or sockets besides the one that wakes it."""
    sockets = {*reactor.getReaders(), *reactor.getWriters()} - {reactor.waker}
    # Twisted has no public list of what `callWhenRunning` was given.
    when_running = getattr(reactor._eventTriggers.get("startup"), "after", ())
    calls = reactor.getDelayedCalls() or reactor.threadCallQueue or when_running
    return bool(sockets or calls or reactor.threadpool)


class _Fork:
    """What this process knows of the global reactor that it was forked with."""

    #: The reactor, while it still shares its poller with the parent's.
    shared: Any = None
    #: Whether it had run, or was running, in the parent.
    had_run = False
    #: What it held is never closed, as that would take the parent's sockets off the poller.
    remains: list[dict[str, Any]] = []
    renewing = threading.Lock()

    @classmethod
    def happened(cls) -> None:
        cls.shared, cls.renewing = installed_reactor(), threading.Lock()
        cls.had_run = cls.had_run or getattr(cls.shared, "running", False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Fork.happened)


def renew_reactor(borrowing: bool = False) -> None:
    """Make the global reactor as new if it cannot run: it has stopped, or is a forked parent's.

    It stays the same object, since modules have imported it. One that has never run is left to
    the child, as `twistd` forks after it sets its reactor up, unless crawlkit is `borrowing` it.
    """
    with _Fork.renewing:
        reactor = installed_reactor()
        loop = event_loop_of(reactor)
        is_shared = reactor is not None and reactor is _Fork.shared
        is_spent = has_stopped(reactor) or (loop is not None and loop.is_closed())
        if is_shared and (is_spent or _Fork.had_run or (borrowing and not reactor.running)):
            _Fork.remains.append(dict(vars(reactor)))
        elif is_spent:
            _close_wakers(reactor)
        else:
            return
        _Fork.shared = None
        if loop is not None and (is_shared or loop.is_closed()):
            loop = type(loop)()
        vars(reactor).clear()
        reactor.__init__(*([loop] if loop else []))


def _close_wakers(reactor: Any) -> None:
    """Twisted never closes the pipes that threads and signals wake a reactor by."""
    for waker in {reactor.waker, *reactor._internalReaders}:
        reactor.removeReader(waker)
        waker.connectionLost(None)


def has_stopped(reactor: Any) -> bool:
    """Whether it has run and cannot run again. Twisted has no public way to ask."""
    return getattr(reactor, "_startedBefore", False) and not reactor.running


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
