"""Find a reactor for a crawl in a program that runs none: on its asyncio loop, or in a thread.

Twisted's global reactor is only ever borrowed. Until the exit it is crashed and not stopped, so
it keeps its timers and sockets, and the program can still run it.
"""

from __future__ import annotations

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, cast

from twisted.internet.asyncioreactor import AsyncioSelectorReactor, install
from twisted.internet.defer import Deferred
from twisted.internet.task import LoopingCall
from twisted.python.threadable import isInIOThread

from crawlkit.crawler.base import Crawler, needs_asyncio, suits_django_better
from crawlkit.exceptions import SetupError
from crawlkit.utils.defer import running_loop
from crawlkit.utils.misc import load_setting
from crawlkit.utils.reactor import (
    ASYNCIO_REACTOR,
    can_watch_sockets,
    choose_reactor,
    event_loop_of,
    has_stopped,
    has_work,
    installed_reactor,
    renew_reactor,
    run_reactor,
)
from crawlkit.utils.selectloop import SelectLoop

#: Seconds between the turns that a crawl on an asyncio loop gives to an idle global reactor.
TURN_INTERVAL = 0.01
#: The most seconds for which the exit waits for crawls to close.
EXIT_TIMEOUT = 60
#: Seconds past SHUTDOWN_TIMEOUT for which an interrupted caller waits for its crawl to close.
CLOSING_TIME = 10
_THREAD_NAME = "crawlkit-reactor"

Begin = Callable[[], Deferred[None]]


# On the caller's asyncio loop


def use_running_loop(crawler: Crawler) -> None:
    """If this thread runs a loop that is not the reactor's, give the crawl a reactor on it."""
    loop, reactor = running_loop(), installed_reactor()
    if (
        loop is None
        or crawler.given_reactor is not None
        or crawler.owns_process
        or crawler.crawling
    ):
        return
    if loop is not event_loop_of(reactor):
        renew_reactor(borrowing=True)
        crawler.reactor = _GuestReactor(crawler, loop)


class _GuestReactor(AsyncioSelectorReactor):
    """One crawl's reactor. It is never installed, so that loops may come and go."""

    def __init__(self, crawler: Crawler, loop: asyncio.AbstractEventLoop) -> None:
        self._carrier = loop if can_watch_sockets(loop) else SelectLoop(loop)
        super().__init__(cast(asyncio.AbstractEventLoop, self._carrier))
        self.running = True
        # Not a LoopingCall, since making one installs the global reactor.
        self._next_turn = loop.call_later(TURN_INTERVAL, self._give_a_turn, loop)
        crawler.finished.wait().addCallback(self._dispose)
        self._guard = _Guard(crawler, loop)

    def _give_a_turn(self, loop: asyncio.AbstractEventLoop) -> None:
        self._next_turn = loop.call_later(TURN_INTERVAL, self._give_a_turn, loop)
        _background.give_a_turn()

    def crash(self) -> None:
        """The loop is the host's, and goes on."""
        self.running = False

    def _dispose(self, _: None) -> None:
        self._next_turn.cancel()
        self.fireSystemEvent("shutdown")
        waker: Any = self.waker
        self.removeReader(waker)  # type: ignore[no-untyped-call]
        waker.connectionLost(None)
        if isinstance(self._carrier, SelectLoop):
            self._carrier.stop_watching()


class _Guard(asyncio.Future[None]):
    """Closes a crawl when `asyncio.run` ends, which cancels every task and waits for them."""

    def __init__(self, crawler: Crawler, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop=loop)
        self._crawler = crawler
        self._task = loop.create_task(self._wait())
        crawler.finished.wait().addCallback(self.set_result)

    async def _wait(self) -> None:
        await self

    def cancel(self, msg: Any = None) -> bool:
        # Before the crawl's own tasks can fail, which a job would take for failed requests.
        if self._crawler.engine is not None:
            self._crawler.engine.stop_at_once()
        self._crawler.shut_down()
        return True


# In another thread


def run_in_background(crawler: Crawler, begin: Begin, stop: Callable[[], None]) -> None:
    """Call `begin`, which starts the crawl, in a reactor's thread, and wait for its Deferred.

    By then that thread has ended, unless it has other work. An exception in this one calls `stop`.
    """
    renew_reactor(borrowing=True)
    reactor = installed_reactor()
    loop = event_loop_of(reactor)
    if (reactor and reactor.running and isInIOThread()) or (loop and loop is running_loop()):
        raise SetupError("crawl_blocking would block the reactor here. Use crawlkit.crawl.")
    _background.run(crawler, begin, stop)


class _Background:
    """Runs the global reactor for as long as crawls need it, unless the host does."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._crawls = 0
        self._has_borrowed = False
        #: The loop of the global reactor, if that was installed here.
        self._loop: asyncio.AbstractEventLoop | None = None

    def run(self, crawler: Crawler, begin: Begin, stop: Callable[[], None]) -> None:
        over = threading.Event()
        own: threading.Thread | None = None
        new: threading.Thread | None = None
        is_submitted = False

        def crawl(ended: Callable[[], None] = lambda: None) -> Deferred[None]:
            return begin().addBoth(lambda _: ended()).addBoth(lambda _: over.set())

        def wait(seconds: float) -> bool:
            if not over.wait(seconds):
                return False
            if own is not None:
                own.join()
            with self._lock:
                self._join_if_ending()
            return True

        try:
            with self._lock:
                self._join_if_ending()
                reactor = installed_reactor()
                if reactor and reactor.running and self._thread is None:
                    reactor.callFromThread(crawl)
                elif reactor and not event_loop_of(reactor) and needs_asyncio(crawler):
                    own = new = _new_thread(partial(self._run_own_loop, crawl))
                else:
                    if reactor is None:
                        reactor = _install_reactor(crawler)
                        self._loop = event_loop_of(reactor)
                    reactor.callFromThread(crawl, partial(self._crawl_ended, reactor))
                    self._crawls += 1
                    self._has_borrowed = True
                    if self._thread is None:
                        self._thread = new = _new_thread(partial(self._run, reactor))
                is_submitted = True
                if new is not None:
                    new.start()  # The crawl may be well under way before this returns.
            while not wait(0.1):  # Some time limits can only be raised between two waits.
                pass
        except BaseException:
            stop()
            if is_submitted:
                wait(crawler.settings.getfloat("SHUTDOWN_TIMEOUT") + CLOSING_TIME)
            raise

    def _run(self, reactor: Any) -> None:
        reaper = LoopingCall(_reap_children)
        reaper.start(0.1, now=False)
        with _allowing_django(event_loop_of(reactor)):
            run_reactor(reactor, install_signal_handlers=False)
        reaper.stop()
        _start_only_daemons(reactor)

    def _run_own_loop(self, begin: Begin) -> None:
        async def crawl() -> None:
            await begin().asFuture(loop)

        loop = asyncio.SelectorEventLoop()
        with _allowing_django(loop):
            loop.run_until_complete(crawl())
            loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()

    def _crawl_ended(self, reactor: Any) -> None:
        with self._lock:
            self._crawls -= 1
            if not self._crawls:
                reactor.crash()

    def _join_if_ending(self) -> None:
        if self._thread is not None and not self._crawls:
            self._thread.join()
            self._thread = None

    def give_a_turn(self) -> None:
        """Run an idle global reactor briefly in this thread, for `deferToThread` and the like."""
        reactor = installed_reactor()
        if reactor is None or not self._lock.acquire(blocking=False):
            return
        try:
            if not (self._is_idle(reactor) and has_work(reactor)):
                return
            self._has_borrowed = True
            _start_only_daemons(reactor)
            if event_loop_of(reactor) is not None:
                reactor.callLater(0, reactor.crash)
                run_reactor(reactor, install_signal_handlers=False)
            else:  # `run` would log a line each time.
                reactor.startRunning(installSignalHandlers=False)
                reactor.iterate(0)
                reactor.crash()
            _reap_children()
        finally:
            self._lock.release()

    def _is_idle(self, reactor: Any) -> bool:
        self._join_if_ending()
        loop = event_loop_of(reactor)
        is_taken = loop is not None and (loop.is_running() or loop.is_closed())
        return not (self._thread or reactor.running or has_stopped(reactor) or is_taken)

    def shut_down_if_idle(self) -> None:
        """End what waits for the reactor's shutdown, such as the threads of an `adbapi` pool."""
        with self._lock:
            if self._has_borrowed and self._is_idle(reactor := installed_reactor()):
                reactor.callWhenRunning(reactor.stop)
                run_reactor(reactor, install_signal_handlers=False)

    def close_crawls(self) -> None:
        """Those that daemon threads still wait for, so that their feeds and jobs are whole."""
        if (thread := self._thread) is not None and self._crawls:
            installed_reactor().callFromThread(installed_reactor().stop)
            thread.join(EXIT_TIMEOUT)
        if self._loop is not None and not self._loop.is_running():
            self._loop.close()


@contextmanager
def _allowing_django(loop: object) -> Iterator[None]:
    """Django's ORM refuses to block an event loop, but this thread's is the crawl's alone.

    DJANGO_ALLOW_ASYNC_UNSAFE would lift that guard for the host's loops and children too.
    """
    if loop and find_spec("django"):
        vars(import_module("django.utils.asyncio"))["get_running_loop"] = _loop_of_the_host
    try:
        yield
    finally:
        if "django.db" in sys.modules and sys.modules["django.conf"].settings.configured:
            sys.modules["django.db"].connections.close_all()  # Those of this thread.


def _loop_of_the_host() -> asyncio.AbstractEventLoop:
    if threading.current_thread().name == _THREAD_NAME:
        raise RuntimeError("The running loop is a crawl's own")
    return asyncio.get_running_loop()


def _new_thread(work: Callable[[], None]) -> threading.Thread:
    # A daemon, as are then the threads that it starts, so none of them holds up the exit.
    return threading.Thread(target=work, name=_THREAD_NAME, daemon=True)


def _install_reactor(crawler: Crawler) -> Any:
    settings = crawler.settings
    wants_default = not suits_django_better(crawler)
    is_asyncio = settings["TWISTED_REACTOR"] == ASYNCIO_REACTOR and (
        wants_default or settings.getpriority("TWISTED_REACTOR")
    )
    if is_asyncio:
        # A loop of its own, as this thread's may be a notebook's.
        named = settings["ASYNCIO_EVENT_LOOP"] or asyncio.SelectorEventLoop
        install(load_setting(named, "ASYNCIO_EVENT_LOOP")())
        return installed_reactor()
    return choose_reactor(settings, install_default=wants_default)


def _start_only_daemons(reactor: Any) -> None:
    """A crawl may outlive the main thread, and then nothing stops the pool that it used."""
    if reactor.threadpool is not None:
        reactor.threadpool.threadFactory = partial(threading.Thread, daemon=True)


def _reap_children() -> None:
    """A reactor without signal handlers does not hear that a process has ended."""
    if processes := sys.modules.get("twisted.internet.process"):
        processes.reapAllProcesses()


_background = _Background()
atexit.register(_background.close_crawls)
with suppress(RuntimeError):  # The main thread has ended already.
    # `atexit` is too late, as it first waits for every thread that is no daemon.
    threading._register_atexit(_background.shut_down_if_idle)  # type: ignore[attr-defined]
if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=partial(_Background.__init__, _background))
