import gzip

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.http import Response
from crawlkit.utils.gz import TooLarge, gunzip, gzip_magic_number

TEXT = b"".join(b"<loc>%d</loc>" % number for number in range(5000))
PACKED = gzip.compress(TEXT)


class GunzipTests(SynchronousTestCase):
    def test_the_limit(self):
        self.assertEqual(gunzip(PACKED, max_size=len(TEXT)), TEXT)
        self.assertRaises(TooLarge, gunzip, PACKED, max_size=len(TEXT) - 1)

    def test_a_damaged_file_gives_what_is_readable(self):
        self.assertEqual(gunzip(PACKED[:-8] + b"12345678"), TEXT)
        self.assertEqual(gunzip(PACKED[:3000])[:1000], TEXT[:1000])

    def test_what_is_not_gzip(self):
        self.assertRaises(gzip.BadGzipFile, gunzip, TEXT)
        self.assertFalse(gzip_magic_number(Response("http://a.test/", body=TEXT)))
        self.assertTrue(gzip_magic_number(Response("http://a.test/", body=PACKED)))
