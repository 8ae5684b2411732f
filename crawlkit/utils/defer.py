"""Move between plain values, Deferreds, coroutines and asyncio futures."""

from __future__ import annotations

import asyncio
import threading
import types
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator
from functools import wraps
from typing import Any, TypeVar

from twisted.internet.defer import (
    Deferred,
    DeferredList,
    execute,
    fail,
    maybeDeferred,
    succeed,
)
from twisted.python.failure import Failure

from crawlkit.utils.reactor import event_loop_of, global_reactor, installed_reactor

T = TypeVar("T")


def as_deferred(value: Any, reactor: Any) -> Any:
    """Turn anything awaitable into a Deferred; return any other value as it is."""
    if isinstance(value, Deferred) or not hasattr(type(value), "__await__"):
        return value
    if asyncio.isfuture(value):
        return Deferred.fromFuture(value)
    loop = event_loop_of(reactor)
    if loop is None:
        return Deferred.fromCoroutine(_awaiting(value))
    task = loop.create_task(_without_exit(_translating(value, loop)))
    return Deferred.fromFuture(task).addErrback(_discard, value)


async def _awaiting(awaitable: Awaitable[T]) -> T:
    return await awaitable


async def _without_exit(awaitable: Awaitable[T]) -> T | Failure:
    """A Task would let `sys.exit()` end the loop, with no feed closed."""
    try:
        return await awaitable
    except SystemExit:
        return Failure()


def _discard(failure: Failure, awaitable: Any) -> Failure:
    """A task that is cancelled before its first step leaves its coroutine never awaited."""
    if asyncio.iscoroutine(awaitable):
        awaitable.close()
    return failure


@types.coroutine
def _translating(
    awaitable: Awaitable[T], loop: asyncio.AbstractEventLoop
) -> Generator[Any, Any, T]:
    """Drive `awaitable` inside a Task, which on its own would refuse an awaited Deferred."""
    steps = awaitable.__await__()
    error: BaseException | None = None
    while True:
        try:
            awaited = steps.send(None) if error is None else steps.throw(error)
        except StopIteration as stop:
            result: T = stop.value
            return result
        error = None
        try:
            if isinstance(awaited, Deferred):
                yield from _until_fired(awaited, loop)
            else:
                yield awaited
        except BaseException as thrown:
            error = thrown


def _until_fired(deferred: Deferred[Any], loop: asyncio.AbstractEventLoop) -> Iterator[Any]:
    """Wait for `deferred`, leaving its result in place for the code that awaits it."""
    fired = loop.create_future()

    def wake(result: Any) -> Any:
        if fired.cancelled():
            return None
        fired.set_result(None)
        return result

    deferred.addBoth(wake)
    try:
        yield from fired
    except asyncio.CancelledError:
        deferred.cancel()
        raise


def in_thread(reactor: Any, function: Callable[..., T], *args: Any) -> Deferred[T]:
    """Run `function` in a thread of its own, which is gone when the Deferred fires.

    The host's pool is left alone: its idle threads would outlive the crawl, and a stalled one
    would hold up the exit. A reactor with no threads, as in tests, gets the call at once.
    """
    if not hasattr(reactor, "callFromThread"):
        return execute(function, *args)
    done: Deferred[T] = Deferred()

    def work() -> None:
        result: Any
        try:
            result = function(*args)
        except BaseException:
            result = Failure()
        reactor.callFromThread(deliver, result)

    def deliver(result: Any) -> None:
        thread.join()
        done.callback(result)

    thread = threading.Thread(target=work, name="crawlkit", daemon=True)
    thread.start()
    return done


def deferred_from_coro(o: Any) -> Any:
    """`as_deferred` on the global reactor."""
    return as_deferred(o, installed_reactor())


def deferred_f_from_coro_f(coro_f: Callable[..., Awaitable[T]]) -> Callable[..., Deferred[T]]:
    """Make a coroutine function return Deferreds."""

    @wraps(coro_f)
    def deferring(*args: Any, **kwargs: Any) -> Any:
        return deferred_from_coro(coro_f(*args, **kwargs))

    return deferring


def maybeDeferred_coro(f: Callable[..., Any], *args: Any, **kw: Any) -> Deferred[Any]:
    """Call `f` and give its outcome as a Deferred, however `f` is written."""
    return maybeDeferred(lambda: deferred_from_coro(f(*args, **kw)))


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def deferred_to_future(d: Deferred[T]) -> asyncio.Future[T]:
    loop = running_loop() or event_loop_of(installed_reactor())
    if loop is None:
        raise RuntimeError("deferred_to_future() needs the asyncio reactor or a running event loop")
    return d.asFuture(loop)


def maybe_deferred_to_future(d: Deferred[T]) -> Awaitable[T]:
    """`d` in the form that the calling coroutine can await."""
    loop = running_loop()
    return _PortableFuture(d, loop) if loop and asyncio.current_task(loop) else d


class _PortableFuture(asyncio.Future[T]):
    """A Deferred's outcome, which a coroutine that Twisted drives can await too.

    Being inside a task proves nothing: the task may have fired the Deferred that woke the caller.
    """

    def __init__(self, deferred: Deferred[T], loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop=loop)
        deferred.addBoth(self._settle)
        self.add_done_callback(lambda _: deferred.cancel() if self.cancelled() else None)

    def _settle(self, result: Any) -> None:
        if self.done():
            return
        if isinstance(result, Failure) and result.value is not None:
            self.set_exception(result.value)
        else:
            self.set_result(result)

    def __await__(self) -> Generator[Any, None, T]:
        if not self.done():
            yield next(super().__await__())
        if not self.done():  # Twisted sends back at once whatever is not a Deferred.
            yield from Deferred.fromFuture(self)
        return self.result()


def ensure_awaitable(o: Any) -> Awaitable[Any]:
    if isinstance(o, Deferred):
        return maybe_deferred_to_future(o)
    return o if isinstance(o, Awaitable) else maybe_deferred_to_future(succeed(o))


def defer_result(result: Any) -> Deferred[Any]:
    """A Deferred that fires with `result` on a later turn of the global reactor."""
    if isinstance(result, Deferred):
        return result
    later: Deferred[Any] = Deferred()
    global_reactor().callLater(0, later.callback, result)
    return later


defer_succeed = defer_fail = defer_result


def mustbe_deferred(f: Callable[..., Any], *args: Any, **kw: Any) -> Deferred[Any]:
    """Call `f` now, and give its outcome on a later turn of the global reactor."""
    return maybeDeferred(f, *args, **kw).addBoth(defer_result)


def parallel(
    iterable: Iterable[Any], count: int, callable: Callable[..., Any], *args: Any, **named: Any
) -> Deferred[Any]:
    """Call `callable` on every element, with at most `count` calls waiting at a time."""
    elements = iter(iterable)

    async def work() -> None:
        for element in elements:
            await maybeDeferred_coro(callable, element, *args, **named)

    return DeferredList([Deferred.fromCoroutine(work()) for _ in range(count)])


def gather(deferreds: Iterable[Deferred[T]]) -> Deferred[list[T]]:
    """Wait for all of `deferreds`; then give their results, or the first failure."""

    def unpack(outcomes: list[tuple[bool, Any]]) -> Any:
        failures = [result for succeeded, result in outcomes if not succeeded]
        return fail(failures[0]) if failures else [result for _, result in outcomes]

    return DeferredList(list(deferreds), consumeErrors=True).addCallback(unpack)


def iter_errback(
    iterable: Iterable[T], errback: Callable[..., Any], *a: Any, **kw: Any
) -> Iterator[T]:
    """Iterate, passing an exception to `errback` as a Failure instead of raising it."""
    try:
        yield from iterable
    except Exception:
        errback(Failure(), *a, **kw)


class Event:
    """Something that happens once, for any number of waiters."""

    def __init__(self) -> None:
        self.happened = False
        self._waiters: list[Deferred[None]] = []

    def wait(self) -> Deferred[None]:
        if self.happened:
            return succeed(None)
        self._waiters.append(Deferred())
        return self._waiters[-1]

    def fire(self) -> None:
        self.happened = True
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            waiter.callback(None)
