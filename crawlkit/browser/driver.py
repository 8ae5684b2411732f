"""One driver and its browser, from their start to their end."""

from __future__ import annotations

import contextlib
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from twisted.internet.defer import Deferred

from crawlkit.browser import BrowserError
from crawlkit.browser.programs import Programs
from crawlkit.utils.defer import Event, in_thread

if TYPE_CHECKING:
    from crawlkit.browser.devtools import DevTools, Message
    from crawlkit.browser.session import Session

T = TypeVar("T")

_WATCHDOG = str(Path(__file__).with_name("watchdog.py"))
_LISTENING = re.compile(rb"started successfully on port (\d+)")


class Driver:
    """Renders one page at a time. Until `listen` is given that page, its requests are refused."""

    session: Session
    devtools: DevTools

    def __init__(self, reactor: Any, programs: Programs) -> None:
        self._reactor = reactor
        self._programs = programs
        #: False while a page is open, and for good if it could not be closed.
        self.clean = True
        self._on_request: Callable[[Message], None] | None = None
        self._calls: set[Event] = set()
        self._connections: list[Session | DevTools] = []
        owner = ":".join(map(str, programs.owner or ()))
        # In a session of its own, Ctrl-C does not reach it, so that pages in hand can finish.
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", _WATCHDOG, owner, programs.driver, "--port=0"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    @property
    def alive(self) -> bool:
        return self.devtools.connected and self._watchdog.poll() is None

    async def start(self) -> None:
        await self.run(self._connect)
        # Enabled for the whole browser, this takes in frames, workers and pop-ups as well.
        await self.devtools.call("Fetch.enable")

    def _connect(self) -> None:
        from crawlkit.browser.devtools import DevTools
        from crawlkit.browser.session import Session

        self.session = Session(self._await_port(), self._programs)
        self._connections.append(self.session)
        self.devtools = DevTools(self._reactor, self.session.debugger, self._on_event)
        self._connections.append(self.devtools)

    def _await_port(self) -> int:
        said = b"it said nothing"
        for said in self._watchdog.stdout or ():
            if listening := _LISTENING.search(said):
                return int(listening[1])
        last_words = said.decode(errors="replace").strip()
        raise BrowserError(f"{self._programs.driver} stopped at once: {last_words}")

    def run(self, function: Callable[..., T], *arguments: Any) -> Deferred[T]:
        """Call `function` in a thread, which `stop` waits for even if this is cancelled."""
        ended = Event()
        self._calls.add(ended)
        result: Deferred[T] = Deferred()

        def deliver(outcome: Any) -> None:
            self._calls.remove(ended)
            result.callback(outcome)
            ended.fire()

        in_thread(self._reactor, function, *arguments).addBoth(deliver)
        return result

    def listen(self, on_request: Callable[[Message], None] | None) -> None:
        self._on_request = on_request

    def answer(self, method: str, paused: Message, **parameters: Any) -> Deferred[Any]:
        """Let a paused request go on. The page may have lost interest in it, which is no error."""
        sent = self.devtools.call(f"Fetch.{method}", requestId=paused["requestId"], **parameters)
        return sent.addErrback(lambda failure: None)

    def refuse(self, paused: Message) -> None:
        # Any other reason would put the browser's error page in place of a frame's document.
        self.answer("failRequest", paused, errorReason="Aborted")

    def _on_event(self, event: str, parameters: Message) -> None:
        if event == "Fetch.requestPaused":
            (self._on_request or self.refuse)(parameters)

    async def stop(self) -> None:
        """Kill both programs, and wait until no process, thread or socket of theirs is left."""
        assert self._watchdog.stdin
        with contextlib.suppress(BrokenPipeError):
            self._watchdog.stdin.write(b"\n")
        for call in list(self._calls):
            await call.wait()
        await in_thread(self._reactor, self._disconnect)

    def _disconnect(self) -> None:
        self._watchdog.communicate()
        for connection in self._connections:
            connection.close()
