"""Watch the calls made for one request, and write each down as a step."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from crawlkit.core.output import is_async, is_stream
from crawlkit.extensions.masking import Secrets
from crawlkit.extensions.trace.records import MAX_LISTED, Change, Flow, Leg, Step, Value
from crawlkit.extensions.trace.values import State, changes, describe, kind_of, state_of
from crawlkit.http import Request, Response
from crawlkit.utils.defer import as_deferred

OUTPUT_HOOKS = ("process_spider_output", "process_spider_output_async")
DOWNLOADER_HOOKS = ("process_request", "download", "process_response", "process_exception")
_PRODUCERS = ("callback", "errback", "process_spider_exception", *OUTPUT_HOOKS)


class Listener(NamedTuple):
    #: The next value is wanted.
    asked: Callable[[], None]
    gave: Callable[[Any], None]
    #: There are no more values, because of an exception or not.
    ended: Callable[[Exception | None], None]


def tap(stream: Any, listener: Listener) -> Any:
    """Listen to a stream without changing it: it stays lazy, and plain or asynchronous."""
    return _tap_async(stream, listener) if is_async(stream) else _tap(stream, listener)


def _tap(stream: Iterable[Any], listener: Listener) -> Iterator[Any]:
    listener.asked()
    try:
        for value in stream:
            listener.gave(value)
            yield value
            listener.asked()
    except Exception as error:
        listener.ended(error)
        raise
    listener.ended(None)


async def _tap_async(stream: AsyncIterable[Any], listener: Listener) -> AsyncIterator[Any]:
    listener.asked()
    try:
        async for value in stream:
            listener.gave(value)
            yield value
            listener.asked()
    except Exception as error:
        listener.ended(error)
        raise
    listener.ended(None)


class Watch:
    """A leg that is still being written. `adopt` is told of each object that belongs to it."""

    def __init__(
        self, request: Request, reactor: Any, secrets: Secrets, adopt: Callable[[Any, Watch], None]
    ) -> None:
        self.request = request
        self.reactor = reactor
        self.secrets = secrets
        self.leg = Leg(self.describe(request))
        self.began: float = reactor.seconds()
        self.successor: Request | None = None
        #: The number of each item that has entered the pipelines, by its id.
        self.item_numbers: dict[int, int] = {}
        self._adopt = adopt
        self._state = state_of(request)

    def describe(self, value: Any) -> Value:
        return describe(value, self.secrets)

    def adopt(self, subject: Any) -> None:
        self._adopt(subject, self)

    def request_changes(self) -> Iterable[Change]:
        """How the request has changed since this was last asked."""
        old, self._state = self._state, state_of(self.request)
        return changes(old, self._state, self.secrets)


class Call:
    """One call. Its time leaves out the tracing, and the hooks that feed it."""

    def __init__(self, watch: Watch, step: Step) -> None:
        self._watch = watch
        self._step = step
        self._now = watch.reactor.seconds
        self._since = 0.0
        self._flow = Flow()
        #: The response or item that the hook was given, and how it stood.
        self._given: Any = None
        self._given_state: State = {}
        #: What the hook has taken from its input and not yet passed on, by id.
        self._held: dict[int, tuple[Any, State]] = {}

    def run(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        hook = self._step.hook
        if hook in OUTPUT_HOOKS:
            response, result, spider = arguments
            listener = Listener(self._pause, self._took, lambda error: self._resume())
            arguments = (response, tap(result, listener), spider)
        elif hook in ("process_response", "process_item"):
            self._given = arguments[-2]
            self._given_state = state_of(self._given)
        self._resume()
        try:
            result = as_deferred(function(*arguments), self._watch.reactor)
        except Exception as error:
            self._ended(error)
            raise
        if isinstance(result, Deferred):
            return result.addCallbacks(self._returned, self._failed)
        return self._returned(result)

    def _resume(self) -> None:
        self._since = self._now()

    def _pause(self) -> None:
        self._step.seconds += self._now() - self._since
        if _total(self._flow.received) <= MAX_LISTED and _total(self._flow.yielded) <= MAX_LISTED:
            self._note(self._watch.request_changes())

    def _note(self, found: Iterable[Change], outputs: int = 0) -> None:
        known = self._step.changes
        for change in found:
            change.outputs = outputs
            if twin := next((other for other in known if _alike(change, other)), None):
                twin.outputs += outputs
            elif len(known) < MAX_LISTED:
                known.append(change)

    def _failed(self, failure: Failure) -> Failure:
        self._ended(failure.value)
        return failure

    def _ended(self, error: BaseException | None) -> None:
        self._pause()
        self._step.finished = True
        if error is not None:
            self._step.raised = self._watch.describe(error)
        self._flow.dropped += [self._watch.describe(value) for value, _ in self._held.values()]
        self._held.clear()

    def _returned(self, result: Any) -> Any:
        step, watch = self._step, self._watch
        if step.hook in _PRODUCERS and not isinstance(result, Failure) and is_stream(result):
            self._pause()
            step.flow = self._flow
            return tap(result, Listener(self._resume, self._yielded, self._ended))
        self._ended(None)
        step.returned = watch.describe(result)
        kind = step.returned.kind
        if self._given is not None and kind == kind_of(self._given):
            self._note(changes(self._given_state, state_of(result), watch.secrets))
        if isinstance(result, Request) and step.hook in DOWNLOADER_HOOKS:
            self._note(changes(state_of(watch.request), state_of(result), watch.secrets))
            result.meta["trace"] = True  # It may have been built without the old meta.
            watch.successor, watch.leg.successor = result, step.returned
        elif isinstance(result, Response) or kind == "item":
            watch.adopt(result)
            if step.item is not None:
                watch.item_numbers[id(result)] = step.item
        return result

    def _took(self, value: Any) -> None:
        if _count(self._flow.received, value) <= MAX_LISTED and value is not None:
            self._held[id(value)] = (value, state_of(value))
        self._resume()

    def _yielded(self, value: Any) -> None:
        self._pause()
        flow, watch = self._flow, self._watch
        _count(flow.yielded, value)
        is_new = id(value) not in self._held
        if not is_new:
            self._note(changes(self._held.pop(id(value))[1], state_of(value), watch.secrets), 1)
        elif value is not None and max(_total(flow.received), len(flow.added) + 1) <= MAX_LISTED:
            flow.added.append(watch.describe(value))
        if is_new and kind_of(value) == "item" and flow.yielded["item"] <= MAX_LISTED:
            watch.adopt(value)


def _alike(one: Change, other: Change) -> bool:
    return replace(one, outputs=bool(one.outputs)) == replace(other, outputs=bool(other.outputs))


def _count(counts: dict[str, int], value: Any) -> int:
    """Count `value` under its kind, and return the total."""
    kind = kind_of(value)
    counts[kind] = counts.get(kind, 0) + 1
    return _total(counts)


def _total(counts: dict[str, int]) -> int:
    return sum(counts.values())
