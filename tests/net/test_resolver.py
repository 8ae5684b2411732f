import socket
from unittest import mock

from twisted.internet import error
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from crawlkit.exceptions import CannotResolveHostError
from crawlkit.net.resolver import CACHE_SECONDS, Resolver


class ResolverTests(SynchronousTestCase):
    def setUp(self):
        self.clock = Clock()
        self.lookups = []
        self.resolver = Resolver(self.clock, 2, 60, self.lookup)

    def lookup(self, host):
        self.lookups.append(Deferred())
        return self.lookups[-1]

    def learn(self, host):
        self.resolver.resolve(host)
        self.lookups[-1].callback(["192.0.2.1"])

    def test_one_lookup_serves_those_who_wait_and_those_who_follow(self):
        first, second = self.resolver.resolve("a"), self.resolver.resolve("a")
        self.lookups[0].callback(["192.0.2.1"])
        answers = [*map(self.successResultOf, (first, second)), self.resolver.resolve("a")]
        self.assertEqual(answers, [["192.0.2.1"]] * 3)
        self.assertEqual((len(self.lookups), self.clock.getDelayedCalls()), (1, []))

    def test_the_cache_is_bounded_in_size_and_time(self):
        for host in "abc":
            self.learn(host)
        self.assertIsInstance(self.resolver.resolve("a"), Deferred)
        self.assertIsInstance(self.resolver.resolve("b"), list)
        self.lookups[-1].callback(["192.0.2.1"])
        self.clock.advance(CACHE_SECONDS)
        self.assertIsInstance(self.resolver.resolve("c"), Deferred)

    def test_a_failure_is_named_and_not_kept(self):
        waiting = self.resolver.resolve("a")
        self.lookups[0].errback(OSError("no such name"))
        failure = self.failureResultOf(waiting, CannotResolveHostError)
        self.assertTrue(failure.check(error.DNSLookupError))
        self.assertEqual(str(failure.value), "DNS lookup failed for 'a': no such name")
        self.assertNoResult(self.resolver.resolve("a"))

    def test_the_timeout_names_its_setting(self):
        waiting = self.resolver.resolve("a")
        self.clock.advance(60)
        self.assertIn("DNS_TIMEOUT", str(self.failureResultOf(waiting).value))

    def test_the_lookup_stops_with_its_last_waiter(self):
        first, second = self.resolver.resolve("a"), self.resolver.resolve("a")
        first.cancel()
        self.assertNoResult(second)
        second.cancel()
        for waiting in (first, second):
            self.failureResultOf(waiting, CancelledError)
        self.assertEqual(self.clock.getDelayedCalls(), [])

    def test_the_system_gets_the_name_as_it_is_and_ipv4_comes_first(self):
        records = [(0, 0, 0, "", (address, 0)) for address in ("::2", "192.0.2.1", "192.0.2.1")]
        with mock.patch.object(socket, "getaddrinfo", return_value=records) as system:
            found = Resolver(self.clock, 2, 60).resolve("a_b.xn--e28h.example")
        self.assertEqual(self.successResultOf(found), ["192.0.2.1", "::2"])
        self.assertEqual(system.call_args.args[0], b"a_b.xn--e28h.example")
