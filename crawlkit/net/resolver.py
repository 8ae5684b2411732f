"""Host names to addresses, cached for one crawl. The reactor's own resolver is left alone."""

from __future__ import annotations

import socket
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any

from twisted.internet.defer import Deferred, DeferredSemaphore, TimeoutError, maybeDeferred, succeed
from twisted.python.failure import Failure

from crawlkit.http.hosts import fixed_addresses
from crawlkit.net.errors import CannotResolveHostError
from crawlkit.utils.defer import in_thread

#: Seconds for which an answer is kept. The system's resolver does not reveal a record's own TTL.
CACHE_SECONDS = 300
MAX_THREADS = 64

Lookup = Callable[[str], "list[str] | Deferred[list[str]]"]


class Resolver:
    """Resolve names with `lookup`, which by default asks the system, in threads.

    A name that is in `pinned` has the address given there.
    """

    def __init__(
        self,
        reactor: Any,
        cache_size: int,
        timeout: float,
        lookup: Lookup | None = None,
        pinned: Mapping[str, str] = MappingProxyType({}),
    ) -> None:
        self._pinned = pinned
        self._reactor = reactor
        self._cache_size = cache_size
        self._timeout = timeout
        self._lookup = lookup or partial(
            DeferredSemaphore(MAX_THREADS).run, in_thread, reactor, _ask_system
        )
        self._cache: OrderedDict[str, tuple[float, list[str]]] = OrderedDict()
        self._lookups: dict[str, Deferred[Any]] = {}
        self._waiters: dict[str, list[Deferred[list[str]]]] = {}

    def resolve(self, host: str) -> list[str] | Deferred[list[str]]:
        """The addresses of `host`, or a Deferred of them that may fail or be cancelled."""
        if host in self._pinned:
            return [self._pinned[host]]
        if fixed := fixed_addresses(host):
            return list(fixed)
        expiry, addresses = self._cache.get(host, (0, []))
        if addresses and self._reactor.seconds() < expiry:
            return addresses
        waiter: Deferred[list[str]] = Deferred(partial(self._stop_waiting, host))
        self._waiters.setdefault(host, []).append(waiter)
        if host not in self._lookups:
            lookup = self._lookups[host] = maybeDeferred(self._lookup, host)
            if self._timeout and self._timeout > 0:
                lookup.addTimeout(self._timeout, self._reactor)
            lookup.addBoth(self._answer, host)
        return waiter

    def resolve_later(self, host: str) -> Deferred[list[str]]:
        """`resolve`, always as a Deferred."""
        found = self.resolve(host)
        return found if isinstance(found, Deferred) else succeed(found)

    def forget(self, host: str) -> None:
        """Look `host` up afresh next time."""
        self._cache.pop(host, None)

    def _stop_waiting(self, host: str, waiter: Deferred[list[str]]) -> None:
        waiters = self._waiters.get(host, [])
        if waiter in waiters:
            waiters.remove(waiter)
            if not waiters:
                self._lookups[host].cancel()

    def _answer(self, answer: list[str] | Failure, host: str) -> None:
        del self._lookups[host]
        if isinstance(answer, Failure):
            late = isinstance(answer.value, TimeoutError)
            why = f"no answer within DNS_TIMEOUT ({self._timeout:g} s)" if late else answer.value
        elif answer:
            why = None
            self._cache[host] = (self._reactor.seconds() + CACHE_SECONDS, answer)
            self._cache.move_to_end(host)
            if len(self._cache) > self._cache_size:
                self._cache.popitem(last=False)
        else:
            why = "it has no address"
        for waiter in self._waiters.pop(host):
            if waiter.called:  # Cancelled by an earlier waiter's callback.
                continue
            if why is None:
                waiter.callback(answer)
            else:
                waiter.errback(CannotResolveHostError(f"DNS lookup failed for {host!r}: {why}"))


def _ask_system(host: str) -> list[str]:
    """IPv4 comes first, since many networks offer IPv6 routes that lead nowhere."""
    # Given text, Python would apply IDNA rules that refuse names which DNS serves.
    records = socket.getaddrinfo(host.encode("ascii"), None, type=socket.SOCK_STREAM)
    addresses = dict.fromkeys(str(record[4][0]) for record in records)
    return sorted(addresses, key=lambda address: ":" in address)
