"""Deliver a crawl's signals to their receivers."""

from __future__ import annotations

import inspect
import logging
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from twisted.internet.defer import Deferred, gatherResults, succeed
from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.exceptions import StopDownload
from crawlkit.utils.defer import as_deferred, maybe_deferred_to_future
from crawlkit.utils.log import failure_to_exc_info
from crawlkit.utils.reactor import installed_reactor

logger = logging.getLogger(__name__)

Receiver = Callable[..., Any]
Results = list[tuple[Receiver, Any]]


def _wanted_names(receiver: Receiver) -> tuple[str, ...] | None:
    """The arguments that `receiver` takes, or None if it takes them all."""
    parameters = inspect.signature(receiver).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return tuple(parameter.name for parameter in parameters)


class Channel:
    """One signal's receivers. Hot code checks `receivers` before it builds any argument."""

    def __init__(self, signal: object, sender: Any) -> None:
        self.receivers: tuple[tuple[Receiver, tuple[str, ...] | None], ...] = ()
        self._signal = signal
        self._sender = sender

    def connect(self, receiver: Receiver) -> None:
        if all(known != receiver for known, _ in self.receivers):
            self.receivers += ((receiver, _wanted_names(receiver)),)

    def disconnect(self, receiver: Receiver) -> None:
        self.receivers = tuple(entry for entry in self.receivers if entry[0] != receiver)

    def send(self, dont_log: Any = (), **arguments: Any) -> Results:
        """Call each receiver. Its result is what it returned, or a Failure, or a Deferred.

        Exceptions are logged, except those of the types in `dont_log`.
        """
        arguments["signal"] = self._signal
        arguments.setdefault("sender", self._sender)
        results = []
        for receiver, names in self.receivers:
            try:
                if names is None:
                    result = receiver(**arguments)
                else:
                    result = receiver(**{n: arguments[n] for n in names if n in arguments})
            except Exception:
                result = self._report(Failure(), receiver, dont_log, arguments)
            else:
                if result is not None:
                    result = self._follow(result, receiver, dont_log, arguments)
            results.append((receiver, result))
        return results

    def send_and_wait(self, dont_log: Any = (), **arguments: Any) -> Results | Deferred[Results]:
        """`send`, giving a Deferred of the final results if a receiver is still at work."""
        results = self.send(dont_log, **arguments)
        for _, result in results:
            if result is not None and isinstance(result, Deferred):
                return gatherResults(
                    [
                        pair[1] if isinstance(pair[1], Deferred) else succeed(pair)
                        for pair in results
                    ]
                )
        return results

    def _follow(self, result: Any, receiver: Receiver, *context: Any) -> Any:
        """For an awaitable, a Deferred of the receiver's entry in the results."""
        if not hasattr(type(result), "__await__"):
            return result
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
        return failure


class SignalManager:
    """The signals of one crawl. A receiver gets only the arguments that it names."""

    def __init__(self, sender: Any = None) -> None:
        self.sender = sender
        self._channels: dict[object, Channel] = {}

    def channel(self, signal: object) -> Channel:
        if signal not in self._channels:
            self._channels[signal] = Channel(signal, self.sender)
        return self._channels[signal]

    def connect(self, receiver: Receiver, signal: object, **kwargs: Any) -> None:
        self.channel(signal).connect(receiver)

    def disconnect(self, receiver: Receiver, signal: object, **kwargs: Any) -> None:
        self.channel(signal).disconnect(receiver)

    def disconnect_all(self, signal: object, **kwargs: Any) -> None:
        self.channel(signal).receivers = ()

    def send_catch_log(self, signal: object, **kwargs: Any) -> Results:
        return self.channel(signal).send(**kwargs)

    def send_catch_log_deferred(self, signal: object, **kwargs: Any) -> Deferred[Results]:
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
