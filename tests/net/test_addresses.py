from twisted.trial.unittest import SynchronousTestCase

from crawlkit.net.addresses import fixed_addresses, is_public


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

    def test_private_addresses_in_any_dress(self):
        private = (
            "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 "
            "255.255.255.255 :: ::1 fe80::1 fc00::1 fec0::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 "
            "64:ff9b::10.0.0.1 2002:7f00:1::"
        )
        self.assertEqual([address for address in private.split() if is_public(address)], [])

    def test_public_addresses(self):
        for address in ("93.184.216.34", "2606:2800::1", "::ffff:1.2.3.4", "64:ff9b::1.2.3.4"):
            self.assertTrue(is_public(address), address)
