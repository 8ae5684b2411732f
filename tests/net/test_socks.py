from base64 import b64encode

from crawlkit import exceptions
from crawlkit.http.reach import public_addresses
from crawlkit.net.errors import InvalidRequestError, TunnelError
from tests.net.test_client import PRIVATE, PROXY, ClientTestCase
from tests.support.servers import reply

LOGIN = b"Basic " + b64encode(b"me:p:w")
GRANTED = b"\5\0\0\1" + bytes(6)


class SocksTests(ClientTestCase):
    def through(self, socks="socks5h", host="a", **options):
        return self.send(host, proxy=PROXY._replace(socks=socks), tunnel=True, **options)

    def test_a_reply_may_be_split_anywhere_and_name_any_kind_of_address(self):
        for bound in (b"\1" + bytes(4), b"\4" + bytes(16), b"\3\5proxy", b"\3\0"):
            result = self.through(proxy_authorization=LOGIN)
            peer = self.peers[-1].accept()
            for byte in b"\5\2" + b"\1\0" + b"\5\0\0" + bound + b"\0\0":
                peer.send(bytes([byte]))
            self.assertEqual(peer.value(), b"\5\2\0\2" + b"\1\2me\3p:w" + b"\5\1\0\3\1a\0Prequest;")
            peer.send(reply(b"ok", b"Connection: close"))
            self.assertEqual(self.successResultOf(result), b"ok")

    def test_each_refusal_is_named(self):
        for answer, login, words in [
            (b"\5\xff", None, "wants credentials"),
            (b"\5\2", None, "wants credentials"),
            (b"\5\2\1\1", LOGIN, "user name or password"),
            (b"\5\0\5\2", None, "rules do not allow"),
            (b"\5\0\5\x63", None, "code 99"),
            (b"\5\0\5\0\0\x09", None, "kind of address"),
            (b"HTTP/1.1 400 Bad Request", None, "does not speak SOCKS5"),
            (b"\5\0\5\0\0\1", None, "hung up"),
        ]:
            result = self.through(proxy_authorization=login)
            self.peers[-1].accept().send(answer)
            self.peers[-1].hang_up()
            message = str(self.failureResultOf(result, TunnelError).value)
            self.assertIn("SOCKS5 tunnel with proxy proxy:3128 to a:80", message)
            self.assertIn(words, message)

    def test_credentials_that_socks_cannot_carry(self):
        for login in (b"Bearer token", b"Basic " + b64encode(b"me:" + b"p" * 256)):
            result = self.through(proxy_authorization=login)
            self.peers[-1].accept()
            self.failureResultOf(result, InvalidRequestError)

    def test_socks5_asks_for_each_address_in_turn(self):
        result = self.through("socks5", "two")
        self.peers[0].accept().send(b"\5\0")
        self.peers[0].send(b"\5\4")
        self.peers[1].accept().send(b"\5\0" + GRANTED + reply())
        self.assertEqual(self.successResultOf(result), b"ok")
        asked = [peer.value()[6:11] for peer in self.peers]
        self.assertEqual(asked, [bytes([1, 93, 184, 216, last]) for last in (34, 35)])

    def test_socks5_judges_the_sites_address_and_not_the_proxys(self):
        self.names.update(proxy=[PRIVATE], inside=[PRIVATE])
        for host, address_filter in (("a", public_addresses), ("inside", None)):
            result = self.through("socks5", host, address_filter=address_filter)
            self.peers[-1].accept().send(b"\5\0" + GRANTED + reply())
            self.assertEqual(self.successResultOf(result), b"ok")
        refused = self.through("socks5", "inside", address_filter=public_addresses)
        self.failureResultOf(refused, exceptions.UnsafeRequestError)
        reused = self.through("socks5", address_filter=public_addresses)
        self.peers[0].send(reply())
        self.assertEqual((self.successResultOf(reused), len(self.peers)), (b"ok", 2))

    def test_a_silent_proxy_times_out(self):
        result = self.through()
        self.peers[0].accept()
        self.network.advance(100)
        self.failureResultOf(result, exceptions.DownloadTimeoutError)
