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

    def account(self, body, **settings):
        crawl = self.crawl({"/a": body}, {"image_urls": [f"{SITE}/a"]}, **settings)
        return [name[14:] for name in crawl.stats if name.startswith("outcomes/file/")]

    def test_a_damaged_image_is_lost_and_an_unwanted_one_is_filtered(self):
        for kind in "JPEG", "PNG", "GIF", "BMP", "TIFF":
            encoded = BytesIO()
            self.Image.radial_gradient("L").convert("RGB").save(encoded, kind)
            for end in 12, encoded.tell() // 2:
                self.assertEqual(
                    self.account(encoded.getvalue()[:end]), ["lost/damaged image"], kind
                )
        self.assertEqual(self.account(b"<svg/>"), ["filtered/not an image"])
        self.assertEqual(self.account(self.picture(), IMAGES_MIN_WIDTH=41), ["filtered/too small"])
        self.assertEqual(self.stored(), [])

    def test_deep_greys_keep_their_brightness(self):
        for body, level in [
            (self.picture("PNG", "I;16", 0x8000), 128),
            (self.picture("PNG", "I;16", 0x00FF), 1),
            (self.picture("PNG", "I;16", 0x8000, transparency=0x8000), 255),
            (self.picture("TIFF", "I;16B", 0x4040), 64),
            (self.picture("TIFF", "F", 0.5), 128),
        ]:
            [result] = self.results(body)
            self.assertLessEqual(abs(self.read(result["path"]).getpixel((5, 5))[0] - level), 1)

    def test_bad_exif_does_not_cost_the_image(self):
        turned = b"II*\0\x08\0\0\0\x02\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0"
        text_for_a_number = b"\x1a\x01\x02\0\x02\0\0\0a\0\0\0\0\0\0\0"
        for kind in "PNG", "JPEG", "WEBP":
            for exif, size in (b"not a table", (40, 20)), (turned + text_for_a_number, (20, 40)):
                [result] = self.results(self.picture(kind, exif=b"Exif\0\0" + exif))
                self.assertEqual(self.read(result["path"]).size, size, kind)

    def test_an_image_whose_thumbnail_was_lost_is_not_up_to_date(self):
        self.store.mkdir()
        (self.store / "thumbs").touch()
        settings = {"IMAGES_THUMBS": {"small": (10, 10)}, "IMAGES_EXPIRES": 1}
        self.assertEqual(self.results(self.picture(), **settings), [])
        (self.store / "thumbs").unlink()
        self.assertEqual(self.results(self.picture(), **settings)[0]["status"], "downloaded")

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
