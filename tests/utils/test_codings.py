import gzip
import io
import random
import sys
import tracemalloc
import zlib

import brotli
from twisted.trial.unittest import SynchronousTestCase

from crawlkit.utils._codings import Damaged, TooLarge, unpack

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

TEXT = b"".join(b"<p>%d</p>" % number for number in range(5000))
PACKERS = [
    (b"gzip", lambda data: gzip.compress(data, 1)),
    (b"deflate", zlib.compress),
    (b"deflate", lambda data: zlib.compress(data)[2:-4]),
    (b"br", lambda data: brotli.compress(data, quality=1)),
    (b"zstd", zstd.compress),
]


class UnpackTests(SynchronousTestCase):
    def test_whatever_the_libraries_pack_comes_back(self):
        chance = random.Random(5)
        for size in (0, 1, 100, 16 * 1024, 70_000, 1024 * 1024, 2_500_000):
            for data in (bytes(size), chance.randbytes(size)):
                for coding, pack in PACKERS:
                    self.assertTrue(unpack(pack(data), coding, size) == data, (coding, size))

    def test_a_cut_anywhere_before_the_checksum_is_noticed(self):
        chance = random.Random(6)
        for coding, pack in PACKERS:
            packed = pack(TEXT)
            for cut in (*range(12), *chance.sample(range(len(packed) - 8), 30)):
                error = self.assertRaises(Damaged, unpack, packed[:cut], coding)
                self.assertTrue(TEXT.startswith(error.partial))

    def test_arbitrary_changes_give_bytes_or_a_named_error(self):
        chance = random.Random(7)
        for coding, pack in PACKERS:
            packed, noticed = pack(TEXT[:300]), 0
            for _ in range(300):
                changed = bytearray(packed)
                changed[chance.randrange(len(changed))] ^= chance.randint(1, 255)
                try:
                    data = unpack(bytes(changed), coding, 10_000)
                except (Damaged, TooLarge):
                    noticed += 1
                else:
                    self.assertTrue(coding != b"gzip" or data == TEXT[:300])
            self.assertGreater(noticed, 0)

    def test_members_frames_and_padding(self):
        for coding, pack in ((b"gzip", gzip.compress), (b"zstd", zstd.compress)):
            self.assertEqual(
                unpack(pack(b"a") + pack(b"") + pack(TEXT) + b"\n", coding), b"a" + TEXT
            )
        for coding, pack in PACKERS:
            self.assertEqual(unpack(pack(TEXT) + b"<!-- 0.02 s -->", coding), TEXT)

    def test_a_missing_checksum_loses_nothing(self):
        self.assertEqual(unpack(gzip.compress(TEXT)[:-8], b"gzip"), TEXT)
        self.assertEqual(unpack(zlib.compress(TEXT)[:-4], b"deflate"), TEXT)

    def test_optional_gzip_header_fields(self):
        file = io.BytesIO()
        with gzip.GzipFile("name.xml", "w", fileobj=file) as named:
            named.write(TEXT)
        self.assertEqual(unpack(file.getvalue(), b"gzip"), TEXT)
        plain = gzip.compress(TEXT)
        every = plain[:3] + b"\x1e" + plain[4:10] + b"\2\0x\0name\0note\0cc" + plain[10:]
        self.assertEqual(unpack(every, b"gzip"), TEXT)

    def test_the_limit_holds_while_unpacking(self):
        zeros = bytes(40_000_000)
        for coding, pack in PACKERS:
            bomb = pack(zeros)
            tracemalloc.start()
            try:
                self.assertRaises(TooLarge, unpack, bomb, coding, 1000)
                peak = tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()
            self.assertLess(peak, 8_000_000, coding)
