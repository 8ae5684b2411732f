import sys
from hashlib import md5
from io import BytesIO
from unittest import mock

from crawlkit.exceptions import NotConfigured
from crawlkit.pipelines.images import ImagesPipeline
from tests.pipelines.support import SITE, MediaCase
from tests.support import require_module


class ImagesPipelineTests(MediaCase):
    pipeline = ImagesPipeline

    def setUp(self):
        super().setUp()
        require_module("PIL")
        self.Image = require_module("PIL.Image")

    def picture(self, kind="PNG", mode="RGB", colour=0, **options):
        encoded = BytesIO()
        self.Image.new(mode, (40, 20), colour).save(encoded, kind, **options)
        return encoded.getvalue()

    def results(self, body, **options):
        options.setdefault("IMAGES_EXPIRES", -1)
        crawl = self.crawl({"/a": body}, {"image_urls": [f"{SITE}/a"]}, **options)
        return crawl.items[0]["images"]

    def read(self, path):
        return self.Image.open(BytesIO((self.store / path).read_bytes()))

    def test_an_image_becomes_a_jpeg_with_thumbnails(self):
        [result] = self.results(
            self.picture(), IMAGES_THUMBS='{"small": [10, 10], "big": [99, 99]}'
        )
        sizes = {path.rpartition("/")[0]: self.read(path).size for path in self.stored()}
        self.assertEqual(sizes, {"full": (40, 20), "thumbs/small": (10, 5), "thumbs/big": (40, 20)})
        self.assertEqual(self.read(result["path"]).format, "JPEG")
        stored = (self.store / result["path"]).read_bytes()
        self.assertEqual(result["checksum"], md5(stored).hexdigest())

    def test_transparency_becomes_white(self):
        for body in (
            self.picture(mode="RGBA"),
            self.picture(mode="LA"),
            self.picture("GIF", "P", transparency=0),
            self.picture(transparency=(0, 0, 0)),
        ):
            [result] = self.results(body)
            self.assertEqual(self.read(result["path"]).getpixel((0, 0)), (255, 255, 255))

    def test_a_jpeg_keeps_its_bytes_unless_it_must_be_turned(self):
        upright = self.picture("JPEG", quality=99)
        [result] = self.results(upright, IMAGES_THUMBS={"small": (10, 10)})
        self.assertEqual((self.store / result["path"]).read_bytes(), upright)
        exif = self.Image.Exif()
        exif[0x0112] = 6
        [result] = self.results(self.picture("JPEG", exif=exif))
        self.assertEqual(self.read(result["path"]).size, (20, 40))

    def assert_refused(self, body, reason, **settings):
        with self.assertLogs("crawlkit.pipelines", "WARNING") as logs:
            self.assertEqual((self.results(body, **settings), self.stored()), ([], []))
        [line] = logs.output
        self.assertIn(reason, line)

    def test_what_is_refused_says_why(self):
        self.assert_refused(self.picture(), "IMAGES_MIN_HEIGHT", IMAGES_MIN_HEIGHT=21)
        self.assert_refused(b"<html>Not found</html>", "not an image")
        self.assert_refused(self.picture("EPS"), "PostScript")
        with mock.patch.object(self.Image, "MAX_IMAGE_PIXELS", 100):
            self.assert_refused(self.picture(), "exceeds limit")

    def test_older_overrides_are_called_with_what_they_take(self):
        class Older(ImagesPipeline):
            def thumb_path(self, request, thumb_id, response=None, info=None):
                return f"{thumb_id}.jpg"

            def convert_image(self, image, size=None):
                return super().convert_image(image if size else image.rotate(90, expand=True), size)

            def image_downloaded(self, response, request, info):
                return super().image_downloaded(response, request, info)[:4]

        [result] = self.results(self.picture(), pipeline=Older, IMAGES_THUMBS={"small": (10, 10)})
        self.assertEqual((len(result["checksum"]), self.read("small.jpg").size), (4, (5, 10)))

    def test_a_missing_pillow_says_what_to_install(self):
        with mock.patch.dict(sys.modules, PIL=None):
            error = self.assertRaises(NotConfigured, ImagesPipeline, self.store)
        self.assertIn("pip install pillow", str(error))
