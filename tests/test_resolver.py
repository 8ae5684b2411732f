import socket
from types import SimpleNamespace
from unittest import mock

from twisted.internet.defer import maybeDeferred, succeed
from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from crawlkit.exceptions import CannotResolveHostError
from crawlkit.resolver import (
    CachingHostnameResolver,
    CachingThreadedResolver,
    build_resolver,
    dnscache,
)
from crawlkit.settings import Settings


class BuildResolverTests(SynchronousTestCase):
    def setUp(self):
        self.asked = []
        self.patch(socket, "getaddrinfo", self.ask)

    def ask(self, host, *_, **__):
        self.asked.append(host)
        if host == b"gone":
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return [(0, 0, 0, "", (address, 0)) for address in ("192.0.2.1", "2001:db8::1")]

    def build(self, **settings):
        resolver = build_resolver(SimpleNamespace(settings=Settings(settings), reactor=Clock()))
        return lambda host: maybeDeferred(resolver.resolve, host)

    def test_each_crawl_has_its_own_cache_unless_that_is_off(self):
        for settings, lookups in [({}, 1), ({}, 2), ({"DNSCACHE_ENABLED": False}, 4)]:
            resolve = self.build(**settings)
            resolve("a"), resolve("a")
            self.assertEqual(len(self.asked), lookups)
        self.assertEqual(dnscache, {})

    def test_a_pinned_name(self):
        with mock.patch.dict(dnscache, a="192.0.2.9"):
            self.assertEqual(self.successResultOf(self.build()("a")), ["192.0.2.9"])

    def test_a_project_s_simple_resolver(self):
        class Own(CachingThreadedResolver):
            def getHostByName(self, name, timeout=None):
                return succeed("192.0.2.9") if name == "own" else super().getHostByName(name)

        resolve = self.build(DNS_RESOLVER=Own)
        self.assertEqual(self.successResultOf(resolve("own")), ["192.0.2.9"])
        self.assertEqual(self.successResultOf(resolve("a")), ["192.0.2.1"])

    def test_a_project_s_hostname_resolver(self):
        class Own(CachingHostnameResolver):
            def resolveHostName(self, receiver, name, *args):
                return super().resolveHostName(receiver, name.removeprefix("www."), *args)

        resolve = self.build(TWISTED_DNS_RESOLVER=Own)
        self.assertEqual(self.successResultOf(resolve("www.a")), ["192.0.2.1", "2001:db8::1"])
        self.failureResultOf(resolve("www.gone"), CannotResolveHostError)
        self.assertEqual(self.asked, [b"a", b"gone"])
