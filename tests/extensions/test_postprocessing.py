import bz2
import gzip
import io
import lzma

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.extensions.postprocessing import (
    Bz2Plugin,
    GzipPlugin,
    LZMAPlugin,
    PostProcessingManager,
)

TEXT = b"tea " * 100


def through(plugins, **options):
    file = io.BytesIO()
    with PostProcessingManager(plugins, file, options) as manager:
        manager.write(TEXT)
    return file.getvalue()


class Upper:
    def __init__(self, file, feed_options):
        self.file = file

    def write(self, data):
        self.file.write(data.upper())

    def close(self):
        self.file.write(b"!")


class PluginTests(SynchronousTestCase):
    def test_plugins_run_in_order_and_all_are_closed(self):
        data = through([Upper, "scrapy.extensions.postprocessing.GzipPlugin", Bz2Plugin])
        self.assertEqual(gzip.decompress(bz2.decompress(data)), TEXT.upper() + b"!")

    def test_a_plugin_may_close_the_next(self):
        class Closing(Upper):
            def close(self):
                self.file.close()

        self.assertEqual(through([Closing, Upper]), TEXT.upper() + b"!")

    def test_gzip_options(self):
        data = through([GzipPlugin], gzip_compresslevel=0, gzip_mtime=7, gzip_filename="teas")
        self.assertEqual(data[4:8], (7).to_bytes(4, "little"))
        self.assertIn(b"teas\0", data)
        self.assertIn(TEXT, data)

    def test_bz2_level(self):
        self.assertEqual(through([Bz2Plugin], bz2_compresslevel=2), bz2.compress(TEXT, 2))

    def test_lzma_options_and_reading_back(self):
        raw = {"lzma_format": lzma.FORMAT_RAW, "lzma_filters": [{"id": lzma.FILTER_LZMA2}]}
        for options in {"lzma_preset": 1, "lzma_check": lzma.CHECK_CRC32}, raw:
            data = through([LZMAPlugin], **options)
            plain = {name.removeprefix("lzma_"): value for name, value in options.items()}
            self.assertEqual(data, lzma.compress(TEXT, **plain))
            self.assertEqual(LZMAPlugin.reader(io.BytesIO(data), options).read(), TEXT)
