"""`scrapy.utils.signal`: send a signal in a sender's name, without its manager at hand."""

from __future__ import annotations

import typing

from pydispatch import dispatcher
from pydispatch.dispatcher import Anonymous, Any
from twisted.internet.defer import Deferred

from crawlkit.signalmanager import Results, SignalManager


def _own_manager(sender: typing.Any) -> SignalManager | None:
    manager = getattr(sender, "signals", None)
    return manager if isinstance(manager, SignalManager) else None


def _manager(signal: object, sender: typing.Any) -> SignalManager:
    """A manager with the sender's own receivers of `signal`, and PyDispatcher's."""
    manager = SignalManager(sender)
    if own := _own_manager(sender):
        manager.on_error = own.on_error
        manager.channel(signal).receivers = own.channel(signal).receivers
    for receiver in dispatcher.liveReceivers(dispatcher.getAllReceivers(sender, signal)):
        manager.connect(receiver, signal)
    return manager


def send_catch_log(
    signal: object = Any, sender: typing.Any = Anonymous, **named: typing.Any
) -> Results:
    return _manager(signal, sender).send_catch_log(signal, **named)


def send_catch_log_deferred(
    signal: object = Any, sender: typing.Any = Anonymous, **named: typing.Any
) -> Deferred[Results]:
    return _manager(signal, sender).send_catch_log_deferred(signal, **named)


async def send_catch_log_async(
    signal: object = Any, sender: typing.Any = Anonymous, **named: typing.Any
) -> Results:
    return await _manager(signal, sender).send_catch_log_async(signal, **named)


def disconnect_all(signal: object = Any, sender: typing.Any = Any) -> None:
    if own := _own_manager(sender):
        own.disconnect_all(signal)
    for receiver in list(dispatcher.liveReceivers(dispatcher.getReceivers(sender, signal))):
        dispatcher.disconnect(receiver, signal, sender)
