from twisted.trial.unittest import SynchronousTestCase

from crawlkit.http.hosts import fixed_addresses


class AddressTests(SynchronousTestCase):
    def test_every_spelling_of_an_address(self):
        for host in ("127.0.0.1", "127.0.0.1.", "127.1", "0x7f.0.0.1", "0177.0.0.1", "2130706433"):
            self.assertEqual(fixed_addresses(host), ("127.0.0.1",), host)
        self.assertEqual(fixed_addresses("0:0::1"), ("::1",))

    def test_localhost_needs_no_lookup(self):
        for host in ("localhost", "localhost.", "app.localhost"):
            self.assertEqual(fixed_addresses(host), ("127.0.0.1", "::1"))

    def test_names_are_not_addresses(self):
        for host in ("example.com", "notlocalhost", "1.2.3.4.example", "1e100.net", "a:b", "\0"):
            self.assertEqual(fixed_addresses(host), (), host)
