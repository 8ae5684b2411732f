"""Deliver a crawl's signals to their receivers."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable
from importlib import import_module
from operator import itemgetter
from typing import Any

from twisted.internet.defer import Deferred, gatherResults, succeed
from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.exceptions import StopDownload
from crawlkit.utils.defer import as_deferred, maybe_deferred_to_future
from crawlkit.utils.eras import parameters
from crawlkit.utils.log import failure_to_exc_info
from crawlkit.utils.reactor import installed_reactor

logger = logging.getLogger(__name__)

Receiver = Callable[..., Any]
Caller = Callable[[dict[str, Any]], Any]
Results = list[tuple[Receiver, Any]]


def _caller(receiver: Receiver) -> Caller:
    """A function that calls `receiver` with those of a signal's arguments that it takes."""
    declared = parameters(receiver).values()
    names = [parameter.name for parameter in declared]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared):
        return lambda given: receiver(**given)

    def by_keyword(given: dict[str, Any]) -> Any:
        return receiver(**{name: given[name] for name in names if name in given})

    required = (p.kind is p.POSITIONAL_OR_KEYWORD and p.default is p.empty for p in declared)
    if not (names and all(required)) or hasattr(receiver, "__wrapped__"):
        return by_keyword
    pick = itemgetter(*names)

    def by_position(given: dict[str, Any]) -> Any:
        try:
            values = pick(given)
        except KeyError:
            return by_keyword(given)
        return receiver(*values)

    if len(names) == 1:
        return lambda given: receiver(pick(given)) if names[0] in given else by_keyword(given)
    return by_position


class Channel:
    """One signal's receivers. Hot code checks `receivers` before it builds any argument."""

    def __init__(self, signal: object, sender: Any, on_error: Callable[[Failure], None]) -> None:
        self.receivers: tuple[tuple[Receiver, Caller], ...] = ()
        self._signal = signal
        self._sender = sender
        #: Each is called with an exception of a receiver that is logged.
        self.on_error = [on_error]

    def connect(self, receiver: Receiver) -> None:
        if all(known != receiver for known, _ in self.receivers):
            self.receivers += ((receiver, _caller(receiver)),)

    def disconnect(self, receiver: Receiver) -> None:
        self.receivers = tuple(entry for entry in self.receivers if entry[0] != receiver)

    def send(self, dont_log: Any = (), **arguments: Any) -> Results:
        """Call each receiver. Its result is what it returned, or a Failure, or a Deferred.

        Exceptions are logged, except those of the types in `dont_log`.
        """
        return self._deliver(arguments, dont_log)[0]

    def send_and_wait(self, dont_log: Any = (), **arguments: Any) -> Results | Deferred[Results]:
        """`send`, giving a Deferred of the final results if a receiver is still at work."""
        results, waiting = self._deliver(arguments, dont_log)
        if not waiting:
            return results
        return gatherResults(
            [r if isinstance(r, Deferred) else succeed((to, r)) for to, r in results]
        )

    def _deliver(self, arguments: dict[str, Any], dont_log: Any) -> tuple[Results, bool]:
        arguments["signal"] = self._signal
        if "sender" not in arguments:
            arguments["sender"] = self._sender
        results, waiting = [], False
        for receiver, call in self.receivers:
            try:
                result = call(arguments)
            except BaseException:
                result = self._report(Failure(), receiver, dont_log, arguments)
            if result is not None and hasattr(type(result), "__await__"):
                result, waiting = self._follow(result, receiver, dont_log, arguments), True
            results.append((receiver, result))
        return results, waiting

    def _follow(self, result: Any, receiver: Receiver, *context: Any) -> Any:
        """A Deferred of the receiver's entry in the results."""
        reactor = getattr(self._sender, "reactor", None) or installed_reactor()
        return as_deferred(result, reactor).addCallbacks(
            lambda value: (receiver, value),
            lambda failure: (receiver, self._report(failure, receiver, *context)),
        )

    def _report(
        self, failure: Failure, receiver: Receiver, dont_log: Any, arguments: dict[str, Any]
    ) -> Failure:
        if not isinstance(failure.value, (StopDownload, dont_log or ())):
            logger.error(
                "Error caught on signal handler: %(receiver)s",
                {"receiver": receiver},
                exc_info=failure_to_exc_info(failure),
                extra={"spider": arguments.get("spider")},
            )
            for listener in self.on_error:
                listener(failure)
        return failure


class SignalManager:
    """The signals of one crawl. A receiver gets only the arguments that it names."""

    def __init__(self, sender: Any = None) -> None:
        self.sender = sender
        #: Called with each exception of a receiver that is logged.
        self.on_error: Callable[[Failure], None] = lambda failure: None
        self._channels: dict[object, Channel] = {}

    def channel(self, signal: object) -> Channel:
        """The receivers of `signal`, for code that sends it often."""
        if signal not in self._channels:
            self._channels[signal] = Channel(signal, self.sender, lambda f: self.on_error(f))
        return self._channels[signal]

    def connect(self, receiver: Receiver, signal: object, **kwargs: Any) -> None:
        """Have `signal` call `receiver`, with those of its arguments that it names."""
        self.channel(signal).connect(receiver)

    def disconnect(self, receiver: Receiver, signal: object, **kwargs: Any) -> None:
        """Undo `connect`."""
        self.channel(signal).disconnect(receiver)

    def disconnect_all(self, signal: object, **kwargs: Any) -> None:
        """Remove every receiver of `signal`."""
        self.channel(signal).receivers = ()

    def send_catch_log(self, signal: object, **kwargs: Any) -> Results:
        """Call each receiver, and log any exception. Return (receiver, result) pairs."""
        return self.channel(signal).send(**kwargs)

    def send_catch_log_deferred(self, signal: object, **kwargs: Any) -> Deferred[Results]:
        """As `send_catch_log`, but a Deferred that waits for the receivers."""
        results = self.channel(signal).send_and_wait(**kwargs)
        return results if isinstance(results, Deferred) else succeed(results)

    async def send_catch_log_async(self, signal: object, **kwargs: Any) -> Results:
        """Send and wait. A receiver that raised has the exception as its result."""
        results = await maybe_deferred_to_future(self.send_catch_log_deferred(signal, **kwargs))
        return [(to, r.value if isinstance(r, Failure) else r) for to, r in results]

    async def wait_for(self, signal: object) -> None:
        """Wait until `signal` is next sent."""
        sent: Deferred[None] = Deferred()

        def receive() -> None:
            self.disconnect(receive, signal)
            sent.callback(None)

        self.connect(receive, signal)
        await maybe_deferred_to_future(sent)

    def adopt_dispatcher_receivers(self) -> None:
        """Connect what older code registered with PyDispatcher's process-wide `connect`."""
        dispatcher = sys.modules.get("pydispatch.dispatcher")
        if dispatcher is None:
            return
        for signal in vars(signals).values():
            if isinstance(signal, signals.Signal):
                registered = dispatcher.getAllReceivers(self.sender, signal)
                for receiver in dispatcher.liveReceivers(registered):
                    self.connect(receiver, signal)


def __getattr__(name: str) -> Any:
    if name == "dispatcher":
        return import_module("pydispatch.dispatcher")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
