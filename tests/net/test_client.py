import errno

from twisted.internet import error
from twisted.internet.defer import CancelledError, Deferred
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import exceptions
from crawlkit.http.reach import public_addresses
from crawlkit.net import client, pool
from crawlkit.net.client import Client
from crawlkit.net.connector import ATTEMPT_DELAY
from crawlkit.net.errors import TunnelError
from crawlkit.net.resolver import Resolver
from crawlkit.net.route import Route, Server
from tests.net.memory import Network
from tests.support.servers import reply

PUBLIC, OTHER_PUBLIC, PRIVATE = "93.184.216.34", "93.184.216.35", "10.0.0.1"
PROXY = Server("proxy", 3128, False)


class Body:
    timeout = 100
    data = b""

    def head_received(self, head):
        pass

    def body_received(self, data):
        self.data += data

    def attach(self, producer):
        self.producer = producer

    def timed_out(self):
        return exceptions.DownloadTimeoutError()

    def finish(self, error, ip_address, certificate):
        if error:
            raise error
        return self.data


class ClientTestCase(SynchronousTestCase):
    max_sockets = 10_000

    def setUp(self):
        self.network = Network()
        self.peers = self.network.peers
        self.names = {"two": [PUBLIC, OTHER_PUBLIC], "slow": Deferred()}
        resolver = Resolver(self.network, 10, 0, lambda host: self.names.get(host, [PUBLIC]))
        self.client = Client(self.network, resolver, None, 1000, self.max_sockets)

    def tearDown(self):
        closed = self.client.close()
        self.assertEqual(self.network.open_sockets(), [])
        self.successResultOf(closed)
        self.assertEqual(self.network.getDelayedCalls(), [])

    def send(self, host="a", method="GET", address_filter=None, **route):
        route = Route(Server(host, 80, False), **route)
        result = self.client.send(route, method, b"request;", Body(), address_filter)
        self.network.advance(0)
        return result

    def warm_up(self, host="a"):
        result = self.send(host)
        self.peers[-1].accept().send(reply())
        self.assertEqual(self.successResultOf(result), b"ok")
        return self.peers[-1]


class DepartureTests(ClientTestCase):
    def test_many_new_connections_are_spread_over_turns(self):
        connect, opened = self.network.connectTCP, []

        def slowly(*arguments):
            self.network.rightNow += 0.001
            return connect(*arguments)

        self.network.connectTCP = slowly
        route = Route(Server("a", 80, False))
        for _ in range(20):
            self.client.send(route, "GET", b"request;", Body()).addErrback(lambda _: None)
        self.network.callLater(0, lambda: opened.append(len(self.peers)))
        self.network.advance(0)
        self.assertLess(opened[0], 5)
        self.assertEqual(len(self.peers), 20)

    def test_in_a_crowd_replies_wait_their_turn_and_none_is_lost(self):
        self.patch(client, "BUSY_EXCHANGES", 0)
        results = [self.send(host) for host in "abc"]
        whole, in_two, last_words = (peer.accept() for peer in self.peers)
        whole.send(reply())
        self.assertNoResult(results[0])
        in_two.send(reply()[:9])
        in_two.send(reply()[9:])
        last_words.send(reply())
        last_words.hang_up()
        self.network.advance(0)
        self.assertEqual([self.successResultOf(result) for result in results], [b"ok"] * 3)

    def test_whatever_comes_between_reading_a_reply_and_handing_it_on(self):
        self.patch(client, "FEW_EXCHANGES", 0)
        *results, cancelled = [self.send(host) for host in "abcd"]
        _, talkative, leaving, _ = peers = [peer.accept() for peer in self.peers]
        for peer in peers:
            peer.send(reply())
        self.assertNoResult(results[0])
        talkative.send(b"more")
        leaving.hang_up()
        cancelled.cancel()
        self.network.advance(0)
        self.assertEqual([self.successResultOf(result) for result in results], [b"ok"] * 3)
        self.failureResultOf(cancelled, exceptions.DownloadCancelledError)
        self.assertEqual([peer.gone for peer in peers], [False, True, True, True])

    def test_idle_connections_are_closed_over_several_turns(self):
        self.patch(pool, "CLOSED_AT_ONCE", 2)
        open_after_a_turn = []
        for host in "abcde":
            self.warm_up(host)
        self.client.close()
        self.network.callLater(0, lambda: open_after_a_turn.extend(not p.gone for p in self.peers))
        self.network.advance(0)
        self.assertEqual(sum(open_after_a_turn), 3)


class KeepAliveTests(ClientTestCase):
    def test_a_connection_is_used_again_only_on_its_own_route(self):
        peer = self.warm_up()
        again = self.send()
        peer.send(reply(b"again"))
        self.assertEqual(self.successResultOf(again), b"again")
        others = [self.send("b"), self.send(verify=False), self.send(bind=(PRIVATE, 0))]
        self.assertEqual((peer.value(), len(self.peers)), (b"request;" * 2, 4))
        for result in others:
            result.cancel()
            self.failureResultOf(result, CancelledError)

    def test_a_stale_connection_is_replaced(self):
        for spoil in (lambda peer: peer.hang_up(), lambda peer: peer.send(b"<!-- late -->")):
            stale = self.warm_up()
            result = self.send()
            spoil(stale)
            self.peers[-1].accept().send(reply(b"fresh", b"Connection: close"))
            self.assertEqual(self.successResultOf(result), b"fresh")

    def test_a_request_is_resent_only_once(self):
        stale = self.warm_up()
        result = self.send()
        stale.hang_up()
        self.peers[-1].accept().hang_up()
        self.failureResultOf(result, exceptions.DownloadFailedError)

    def test_a_post_is_never_resent(self):
        stale = self.warm_up()
        result = self.send(method="POST")
        stale.hang_up()
        self.failureResultOf(result, exceptions.DownloadFailedError)

    def test_nothing_is_resent_once_its_reply_has_begun(self):
        peer = self.warm_up()
        result = self.send()
        peer.send(b"HTTP/1.1 2")
        peer.hang_up()
        self.failureResultOf(result, exceptions.DownloadFailedError)

    def test_an_idle_connection_that_speaks_closes_or_ages_is_dropped(self):
        self.warm_up().send(reply(b"unasked"))
        self.warm_up().hang_up()
        self.warm_up()
        self.network.advance(pool.MAX_IDLE_SECONDS + 1)
        self.warm_up()
        self.assertEqual((len(self.peers), len(self.network.open_sockets())), (4, 1))

    def test_idle_connections_are_capped_over_all_hosts(self):
        self.patch(pool, "MAX_IDLE", 2)
        for host in "abc":
            self.warm_up(host)
        self.network.advance(0)
        self.assertEqual([peer.gone for peer in self.peers], [True, False, False])


class FileLimitTests(ClientTestCase):
    max_sockets = 2

    def test_requests_take_turns_at_the_sockets(self):
        self.warm_up("idle")
        results = [self.send(host) for host in "abcde"]
        for number in range(1, 6):
            self.assertLessEqual(len(self.network.open_sockets()), 2)
            self.peers[number].accept().send(reply())
        self.assertEqual([self.successResultOf(result) for result in results], [b"ok"] * 5)

    def run_out_of_files(self):
        self.peers[-1].refuse(error.ConnectBindError(errno.EMFILE, "Too many open files"))

    def test_a_request_makes_room_and_waits_when_the_process_runs_out(self):
        self.warm_up("idle")
        result = self.send()
        self.run_out_of_files()
        self.assertEqual(self.network.open_sockets(), [])
        self.network.advance(0.5)
        self.peers[-1].accept().send(reply())
        self.assertEqual(self.successResultOf(result), b"ok")

    def test_it_does_not_wait_for_ever(self):
        result = self.send()
        for _ in range(21):
            self.run_out_of_files()
            self.network.advance(0.5)
        self.assertIn("Too many open files", self.failureResultOf(result).getErrorMessage())

    def test_two_crawls_share_the_allowance(self):
        self.patch(pool, "socket_allowance", lambda: 1)
        resolver = Resolver(self.network, 10, 0, lambda host: [PUBLIC])
        first, second = (Client(self.network, resolver, None, 1000) for _ in range(2))
        self.client = first
        self.warm_up("idle")
        self.client = second
        result = self.send()
        self.assertEqual(len(self.network.open_sockets()), 1)
        self.successResultOf(first.close())
        self.peers[-1].accept().send(reply())
        self.assertEqual(self.successResultOf(result), b"ok")

    def test_closing_cancels_those_that_wait(self):
        results = [self.send(host) for host in "abcde"]
        self.client.close()
        for result in results:
            self.failureResultOf(result, exceptions.DownloadCancelledError)
        self.assertEqual(len(self.peers), 2)
        self.assertRaises(exceptions.DownloadCancelledError, self.send)


class DialingTests(ClientTestCase):
    def test_a_refusal_falls_through_to_the_next_address(self):
        result = self.send("two")
        self.peers[0].refuse(error.ConnectionRefusedError())
        self.peers[1].accept().send(reply())
        self.assertEqual(self.successResultOf(result), b"ok")
        self.assertEqual(self.network.open_sockets(), [OTHER_PUBLIC])

    def test_a_silent_address_is_raced_by_the_next(self):
        for winner in (-1, -2):
            result = self.send("two")
            self.network.advance(ATTEMPT_DELAY)
            self.assertEqual(self.network.open_sockets(), [PUBLIC, OTHER_PUBLIC])
            self.peers[winner].accept().send(reply(b"ok", b"Connection: close"))
            self.assertEqual(self.successResultOf(result), b"ok")

    def test_errors_belong_to_both_eras(self):
        for theirs, ours in [
            (error.ConnectionRefusedError, exceptions.DownloadConnectionRefusedError),
            (error.TCPTimedOutError, exceptions.DownloadTimeoutError),
            (error.NoRouteError, exceptions.DownloadFailedError),
            (error.ConnectError, exceptions.DownloadFailedError),
        ]:
            result = self.send()
            self.peers[-1].refuse(theirs())
            failure = self.failureResultOf(result, ours)
            self.assertIsInstance(failure.value, theirs)
            self.assertIn("a:80", failure.getErrorMessage())

    def test_an_unreachable_host_is_looked_up_again(self):
        result = self.send()
        self.peers[0].refuse(error.NoRouteError())
        self.failureResultOf(result)
        self.names["a"] = [OTHER_PUBLIC]
        self.assertEqual(self.warm_up().address, OTHER_PUBLIC)


class StoppingTests(ClientTestCase):
    def stalled_at_every_stage(self):
        results = [self.send("slow"), self.send("two"), self.send(proxy=PROXY, tunnel=True)]
        self.peers[-1].accept()
        results.append(self.send())
        self.peers[-1].accept().send(reply()[:-1])
        return results

    def test_one_deadline_covers_every_stage(self):
        results = self.stalled_at_every_stage()
        self.network.advance(99)
        for result in results:
            self.assertNoResult(result)
        self.network.advance(1)
        for result in results:
            self.failureResultOf(result, exceptions.DownloadTimeoutError)
        self.assertEqual(self.network.open_sockets(), [])

    def test_a_request_that_is_stopped_at_once_never_leaves(self):
        for stop in (Deferred.cancel, lambda result: self.client.close()):
            result = self.client.send(Route(Server("a", 80, False)), "GET", b"", Body())
            stop(result)
            self.failureResultOf(result, CancelledError)
            self.assertEqual(self.network.open_sockets(), [])
        self.assertEqual(self.peers, [])

    def test_a_route_that_makes_no_sense_fails_its_request(self):
        self.failureResultOf(self.send(bind=([], 0)), TypeError)

    def test_any_stage_can_be_cancelled(self):
        for result in self.stalled_at_every_stage():
            result.cancel()
            self.failureResultOf(result, CancelledError)
        self.assertEqual(self.network.open_sockets(), [])


class TunnelTests(ClientTestCase):
    def tunnel(self, answer):
        result = self.send(proxy=PROXY, tunnel=True, proxy_authorization=b"Basic x")
        self.peers[-1].accept().send(answer)
        return result

    def test_the_request_follows_the_proxy_s_consent(self):
        result = self.tunnel(b"HTTP/1.0 200 Fine\nContent-Length: 9\n\n")
        self.assertEqual(
            self.peers[0].value(),
            b"CONNECT a:80 HTTP/1.1\r\nHost: a:80\r\nProxy-Authorization: Basic x\r\n\r\nrequest;",
        )
        self.peers[0].send(reply())
        self.assertEqual(self.successResultOf(result), b"ok")

    def test_a_refusal_never_passes_for_the_site_s_reply(self):
        for answer, why in [(reply(status=407), "407"), (b"\x05\xffgo away!", "not HTTP")]:
            self.assertIn(why, str(self.failureResultOf(self.tunnel(answer), TunnelError).value))
        result = self.tunnel(b"HTTP/1.1 2")
        self.peers[-1].hang_up()
        self.failureResultOf(result, TunnelError)


class PrivateAddressTests(ClientTestCase):
    def test_nothing_private_is_dialled(self):
        self.names["inside"] = [PRIVATE]
        for host in ("inside", PRIVATE, "localhost", "0x7f.1", "::ffff:10.0.0.1"):
            failure = self.failureResultOf(self.send(host, address_filter=public_addresses))
            self.assertIsInstance(failure.value, exceptions.UnsafeRequestError)
            self.assertIn("DOWNLOAD_ALLOW_PRIVATE_ADDRESSES", str(failure.value))
        self.assertEqual(self.peers, [])

    def test_a_mixed_answer_does_not_fall_through_to_its_private_part(self):
        self.names["mixed"] = [PUBLIC, PRIVATE]
        result = self.send("mixed", address_filter=public_addresses)
        self.peers[0].refuse(error.ConnectionRefusedError())
        self.failureResultOf(result, exceptions.DownloadConnectionRefusedError)

    def test_an_open_connection_is_no_way_round(self):
        peer = self.warm_up(PRIVATE)
        self.failureResultOf(
            self.send(PRIVATE, address_filter=public_addresses), exceptions.UnsafeRequestError
        )
        self.assertEqual(peer.value(), b"request;")
