from io import BytesIO
from random import Random

from jh2.hpack import Decoder

from crawlkit import exceptions
from crawlkit.http.reach import public_addresses
from crawlkit.net import client, http2
from crawlkit.net.route import Route, Server
from crawlkit.net.versions import Version
from crawlkit.net.writer import write_request
from tests.net.test_client import PRIVATE, Body, ClientTestCase
from tests.support import http2 as h2
from tests.support.http2 import body, frame, go_away, head, page, reset, settings
from tests.support.servers import reply

ROUTE = Route(Server("a", 80, False))


class SessionTestCase(ClientTestCase):
    def setUp(self):
        super().setUp()
        self.client.versions[ROUTE] = Version.HTTP2

    def get(self, method="GET", data=b"", fields=(), receiver=None, address_filter=None):
        message = write_request(method, "/", b"a", fields, data)
        result = self.client.send(ROUTE, method, message, receiver or Body(), address_filter)
        self.network.advance(0)
        return result

    def tell(self, data, peer=-1):
        self.peers[peer].send(data)
        self.network.advance(0)

    def greet(self, values=None):
        self.peers[-1].accept()
        self.network.advance(0)
        self.tell(settings(values))

    def begin(self, count, method="GET", values=None):
        results = [self.get(method) for _ in range(count)]
        self.greet(values)
        return results

    def sent(self, kind, peer=-1):
        """The stream and payload of each frame of a kind that the peer has had."""
        frames = h2.read_frames(BytesIO(self.peers[peer].value().removeprefix(h2.PREFACE)))
        return [(stream, payload) for found, _, stream, payload in frames if found == kind]

    def streams(self, peer=-1):
        return [stream for stream, _ in self.sent(h2.HEADERS, peer)]

    def bodies(self, results):
        return [self.successResultOf(result) for result in results]

    def assertFails(self, result, kind, words):
        self.assertIn(words, str(self.failureResultOf(result, kind).value))


class SharingTests(SessionTestCase):
    def test_requests_share_one_connection_and_may_end_in_any_order(self):
        results = self.begin(3)
        self.tell(head(1) + page(5, b"c") + page(3, b"b") + body(1, b"a"))
        results.append(self.get())
        self.tell(page(7, b"d"))
        self.assertEqual(self.bodies(results), [b"a", b"b", b"c", b"d"])
        self.assertEqual(len(self.peers), 1)

    def test_the_servers_stream_limit_is_kept_even_before_it_is_known(self):
        results = [self.get() for _ in range(4)]
        self.peers[0].accept()
        self.network.advance(0)
        self.assertEqual(self.streams(), [1])
        self.tell(settings({h2.MAX_STREAMS: 2}))
        self.assertEqual(self.streams(), [1, 3])
        self.tell(page(3))
        self.assertEqual(self.streams(), [1, 3, 5])
        self.tell(page(1) + page(5))
        self.tell(page(7))
        self.assertEqual(self.bodies(results), [b"ok"] * 4)

    def test_those_who_wait_for_a_connection_outlive_the_one_who_opens_it(self):
        first, second = self.get(), self.get()
        first.cancel()
        self.failureResultOf(first, exceptions.DownloadCancelledError)
        self.network.advance(0)
        self.greet()
        self.tell(page(1))
        self.assertEqual(self.successResultOf(second), b"ok")

    def test_a_connection_to_a_private_address_is_not_shared_with_a_public_page(self):
        self.names["a"] = [PRIVATE]
        (own,) = self.begin(1)
        led = self.get(address_filter=public_addresses)
        self.failureResultOf(led, exceptions.UnsafeRequestError)
        self.tell(page(1))
        self.assertEqual((self.successResultOf(own), self.streams()), (b"ok", [1]))

    def test_an_idle_connection_answers_pings_and_ends_at_goaway(self):
        self.begin(1)
        self.tell(page(1) + frame(h2.PING, 0, b"12345678"))
        self.assertEqual(self.sent(h2.PING), [(0, b"12345678")])
        self.tell(go_away(1))
        self.assertEqual(self.network.open_sockets(), [])

    def test_a_timeout_spares_other_streams_and_its_retry_gets_a_new_connection(self):
        (late,) = self.begin(1)
        self.network.advance(60)
        other = self.get()
        self.network.advance(40)
        self.failureResultOf(late, exceptions.DownloadTimeoutError)
        self.assertEqual([stream for stream, _ in self.sent(h2.RESET)], [1])
        again = self.get()
        self.tell(page(1, b"too late") + page(3), peer=0)
        self.greet()
        self.tell(page(1))
        self.assertEqual(self.bodies([other, again]), [b"ok", b"ok"])
        self.assertEqual([peer.gone for peer in self.peers], [True, False])

    def test_closing_cancels_streams_that_are_open_or_queued(self):
        results = self.begin(3, values={h2.MAX_STREAMS: 2})
        self.client.close()
        for result in results:
            self.failureResultOf(result, exceptions.DownloadCancelledError)

    def test_fields_that_http2_forbids_are_left_out(self):
        fields = [(b"Connection", [b"close"]), (b"TE", [b"gzip"]), (b"X-A", [b" 1\r\n2", b"3"])]
        self.get("POST", b"data", fields).addErrback(lambda _: None)
        self.greet()
        self.assertEqual(
            Decoder().decode(self.sent(h2.HEADERS)[0][1]),
            [
                *[(":method", "POST"), (":authority", "a"), (":scheme", "http"), (":path", "/")],
                *[("x-a", "1  2"), ("x-a", "3"), ("content-length", "4")],
            ],
        )


class FlowControlTests(SessionTestCase):
    def test_a_paused_stream_gets_no_more_window_and_holds_up_no_other(self):
        slow = Body()
        slow.attach = lambda producer: setattr(slow, "producer", producer)
        results = [self.get(receiver=slow), *self.begin(1)]
        slow.producer.pauseProducing()
        for stream in (1, 3):
            self.tell(head(stream) + body(stream, bytes(2**20), end=False) * 4)
        self.assertEqual({stream for stream, _ in self.sent(h2.WINDOW_UPDATE)}, {0, 3})
        slow.producer.resumeProducing()
        self.network.advance(0)
        self.assertEqual(self.sent(h2.WINDOW_UPDATE)[-1], (1, h2.number(http2.STREAM_WINDOW)))
        self.tell(body(1, b"") + body(3, b""))
        self.assertEqual(list(map(len, self.bodies(results))), [2**22] * 2)

    def test_an_upload_keeps_to_the_servers_window(self):
        data = Random(1).randbytes(100_000)
        result = self.get("POST", data)
        self.greet()
        self.assertEqual(b"".join(piece for _, piece in self.sent(h2.DATA)), data[:65_535])
        self.patch(http2, "MAX_IDLE_FRAMES", 50)
        self.tell(b"".join(frame(h2.WINDOW_UPDATE, n, h2.number(800)) for n in (0, 1)) * 50)
        self.assertEqual(b"".join(piece for _, piece in self.sent(h2.DATA)), data)
        self.tell(page(1))
        self.assertEqual(self.successResultOf(result), b"ok")

    def test_a_reply_may_come_before_the_upload_ends(self):
        result = self.get("POST", bytes(100_000))
        self.greet()
        self.tell(page(1, b"too large", status=413) + reset(1, 0))
        self.assertEqual(self.successResultOf(result), b"too large")
        self.assertFalse(self.peers[0].gone)


class RefusalTests(SessionTestCase):
    def test_goaway_lets_earlier_streams_end_and_moves_the_rest(self):
        results = self.begin(3, "POST", {h2.MAX_STREAMS: 2})
        self.tell(head(1) + go_away(2**31 - 1) + go_away(1))
        self.tell(body(1, b"old"), peer=0)
        self.greet()
        self.tell(page(1) + page(3))
        self.assertEqual(self.bodies(results), [b"old", b"ok", b"ok"])
        self.assertEqual([peer.gone for peer in self.peers], [True, False])

    def test_a_server_that_takes_one_request_a_connection_loses_none(self):
        results = [self.get("POST") for _ in range(20)]
        for _ in results:
            self.greet()
            self.tell(go_away(1) + page(1))
        self.assertEqual(self.bodies(results), [b"ok"] * 20)

    def test_a_refused_stream_waits_for_room(self):
        results = self.begin(2, "POST")
        self.tell(reset(3, h2.REFUSED_STREAM))
        self.assertEqual(self.streams(), [1, 3])
        self.tell(page(1))
        self.tell(page(5))
        self.assertEqual(self.bodies(results), [b"ok", b"ok"])

    def test_endless_refusals_end_in_an_error(self):
        (result,) = self.begin(1)
        for _ in range(client.MAX_RESENDS + 1):
            self.tell(reset(self.streams()[-1], h2.REFUSED_STREAM))
        self.assertFails(result, exceptions.DownloadFailedError, "REFUSED_STREAM")
        result = self.get()
        self.peers[-1].hang_up()
        self.failureResultOf(result)
        result = self.get()
        for _ in range(client.MAX_RESENDS + 1):
            self.greet()
            self.tell(go_away(0, 11))
        self.assertFails(result, exceptions.DownloadFailedError, "ENHANCE_YOUR_CALM")

    def test_a_server_may_require_http11(self):
        (result,) = self.begin(1)
        self.tell(reset(1, h2.HTTP_1_1_REQUIRED))
        self.peers[1].accept().send(reply())
        self.assertEqual(self.successResultOf(result), b"ok")

    def test_after_a_hang_up_only_what_is_safe_to_repeat_is_sent_again(self):
        self.begin(1)
        self.tell(page(1))
        get, post, half = self.get(), self.get("POST"), self.get()
        self.tell(head(7) + body(7, b"ha", end=False))
        self.peers[0].hang_up()
        self.assertFails(post, exceptions.DownloadFailedError, "before any reply")
        self.assertFails(half, exceptions.ResponseDataLossError, "before the end of the body")
        self.network.advance(0)
        self.greet()
        self.tell(page(1))
        self.assertEqual(self.successResultOf(get), b"ok")


class FaultTests(SessionTestCase):
    def test_a_bad_reply_spoils_only_its_own_stream(self):
        failed, lost = exceptions.DownloadFailedError, exceptions.ResponseDataLossError
        faults = [
            (lambda n: reset(n, h2.INTERNAL_ERROR), failed, "INTERNAL_ERROR"),
            (lambda n: head(n) + reset(n, 99), lost, "code 99"),
            (lambda n: page(n, b"ok", b"content-length: 5"), lost, "3 bytes before the end"),
            (lambda n: page(n, b"ok", b"content-length: 1"), lost, "longer than its stated"),
            (lambda n: page(n, b"ok", b"content-length: 0"), lost, "longer than its stated"),
            (lambda n: page(n, b"ok", b"a: b", status=None), failed, "no valid status"),
        ]
        good, *results = self.begin(len(faults) + 1)
        for stream, result, (fault, kind, words) in zip(
            self.streams()[1:], results, faults, strict=True
        ):
            self.tell(fault(stream))
            self.assertFails(result, kind, words)
        self.tell(page(1))
        self.assertEqual(self.successResultOf(good), b"ok")

    def test_a_protocol_error_fails_its_stream_and_the_others_go_on(self):
        whole, bad, other = self.begin(3)
        self.tell(page(1) + frame(h2.HEADERS, 3, b"\0", h2.END_HEADERS))  # jh2 panics.
        self.assertFails(bad, exceptions.DownloadFailedError, "rules of HTTP/2")
        self.greet()
        self.tell(page(1))
        self.assertEqual(self.bodies([whole, other]), [b"ok", b"ok"])

    def test_floods_are_cut_short(self):
        self.patch(http2, "MAX_IDLE_FRAMES", 50)
        for flood in (frame(h2.PING, 0, bytes(8)), head(1, status=103), b"\xff" * 9):
            (result,) = self.begin(1)
            self.tell(flood * 60)
            self.assertFails(result, exceptions.DownloadFailedError, "HTTP/2")

    def test_a_site_that_has_stopped_speaking_http2_gets_http11_next(self):
        result = self.get()
        self.peers[0].accept()
        self.network.advance(0)
        self.tell(reply(status=400))
        self.assertFails(result, exceptions.DownloadFailedError, "in place of HTTP/2")
        self.warm_up()

    def test_damaged_bytes_however_split_end_every_request_with_a_named_result(self):
        sound = settings() + page(1, b"one", b"content-length: 3") + page(3, b"two", b"x-a: b")
        for seed in range(300):
            dice, data = Random(seed), bytearray(sound)
            for _ in range(seed % 3):
                data[dice.randrange(len(data))] = dice.choice([0, 1, 3, dice.randrange(256)])
            self.client.versions[ROUTE] = Version.HTTP2
            results = self.begin(2)
            peer = self.peers[-1]
            while data and not peer.gone:
                size = dice.randint(1, 30)
                peer.send(bytes(data[:size]))
                del data[:size]
                self.network.advance(0)
            peer.hang_up()
            self.network.advance(100)
            if seed % 3 == 0:
                self.assertEqual(self.bodies(results), [b"one", b"two"])
            for result in results:
                result.addErrback(
                    lambda failure: failure.trap(
                        exceptions.DownloadFailedError,
                        exceptions.ResponseDataLossError,
                        exceptions.DownloadTimeoutError,
                    )
                )
                self.successResultOf(result)
