"""Build a crawl's resolver from its settings, and the classes that DNS_RESOLVER names or extends.

A crawl resolves for itself: nothing here is installed on the reactor unless a program does so.
"""

from __future__ import annotations

from typing import Any

from twisted.internet.address import IPv4Address, IPv6Address
from twisted.internet.defer import Deferred, maybeDeferred
from twisted.internet.interfaces import (
    IHostnameResolver,
    IHostResolution,
    IResolutionReceiver,
    IResolverSimple,
)
from zope.interface import implementer

from crawlkit.net.resolver import Lookup, Resolver
from crawlkit.utils.misc import build_from_crawler, load_setting
from crawlkit.utils.overrides import warn_of_dead_overrides

#: Host names that the program has pinned, each to an address. No crawl adds to it.
dnscache: dict[str, str] = {}


def _cache_size(settings: Any) -> int:
    return int(settings.getint("DNSCACHE_SIZE")) if settings.getbool("DNSCACHE_ENABLED") else 0


@implementer(IResolverSimple)
class CachingThreadedResolver:
    """The system's resolver as an `IResolverSimple`: one address for a name."""

    _never_called = ("_cache_result",)

    def __init__(self, reactor: Any, cache_size: int, timeout: float) -> None:
        self.reactor = reactor
        self.timeout = timeout
        self._system = Resolver(reactor, cache_size, timeout)

    @classmethod
    def from_crawler(cls, crawler: Any, reactor: Any) -> Any:
        return cls(reactor, _cache_size(crawler.settings), crawler.settings.getfloat("DNS_TIMEOUT"))

    def install_on_reactor(self) -> None:
        self.reactor.installResolver(self)

    def getHostByName(self, name: str, timeout: Any = ()) -> Deferred[str]:
        return self._system.resolve_later(name).addCallback(lambda found: found[0])


@implementer(IHostResolution)
class HostResolution:
    """A lookup under way."""

    def __init__(self, name: str) -> None:
        self.name = name

    def cancel(self) -> None:
        raise NotImplementedError("Twisted's host resolutions cannot be cancelled")


@implementer(IHostnameResolver)
class CachingHostnameResolver:
    """The system's resolver as an `IHostnameResolver`: every address, IPv6 included."""

    def __init__(self, reactor: Any, cache_size: int) -> None:
        self.reactor = reactor
        self._system = Resolver(reactor, cache_size, timeout=0)

    @classmethod
    def from_crawler(cls, crawler: Any, reactor: Any) -> Any:
        return cls(reactor, _cache_size(crawler.settings))

    def install_on_reactor(self) -> None:
        self.reactor.installNameResolver(self)

    def resolveHostName(
        self,
        resolutionReceiver: Any,
        hostName: str,
        portNumber: int = 0,
        addressTypes: Any = None,
        transportSemantics: str = "TCP",
    ) -> Any:
        def deliver(found: list[str]) -> None:
            for address in found:
                kind: Any = IPv6Address if ":" in address else IPv4Address
                if addressTypes is None or kind in addressTypes:
                    resolutionReceiver.addressResolved(
                        kind(transportSemantics, address, portNumber)
                    )
            resolutionReceiver.resolutionComplete()

        resolution = HostResolution(hostName)
        resolutionReceiver.resolutionBegan(resolution)
        self._system.resolve_later(hostName).addCallbacks(deliver, lambda _: deliver([]))
        return resolution


@implementer(IResolutionReceiver)
class _Collector:
    """Gather an `IHostnameResolver`'s answers into `found`."""

    def __init__(self) -> None:
        self._addresses: list[str] = []
        self.found: Deferred[list[str]] = Deferred()

    def resolutionBegan(self, resolutionInProgress: Any) -> None:
        pass

    def addressResolved(self, address: Any) -> None:
        self._addresses.append(address.host)

    def resolutionComplete(self) -> None:
        self.found.callback(self._addresses)


def _lookup_through(resolver: Any) -> Lookup:
    def lookup(host: str) -> Deferred[list[str]]:
        if not hasattr(resolver, "resolveHostName"):
            return maybeDeferred(resolver.getHostByName, host).addCallback(lambda found: [found])
        collector = _Collector()
        resolver.resolveHostName(collector, host)
        return collector.found

    return lookup


def build_resolver(crawler: Any) -> Resolver:
    """The resolver for one crawl, which asks the project's own resolver class if it has one."""
    settings = crawler.settings
    lookup = None
    for name in ("DNS_RESOLVER", "TWISTED_DNS_RESOLVER"):
        cls = load_setting(settings.get(name) or CachingThreadedResolver, name)
        if cls not in (CachingThreadedResolver, CachingHostnameResolver):
            own = build_from_crawler(cls, crawler, reactor=crawler.reactor)
            warn_of_dead_overrides(own)
            lookup = _lookup_through(own)
    timeout = settings.getfloat("DNS_TIMEOUT")
    return Resolver(crawler.reactor, _cache_size(settings), timeout, lookup, pinned=dnscache)
