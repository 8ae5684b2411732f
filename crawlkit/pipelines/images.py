"""Download the images that items list, as JPEG files with thumbnails."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BytesIO
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred, execute, succeed

from crawlkit.core.downloader.handlers.download import max_size
from crawlkit.exceptions import NotConfigured
from crawlkit.http.response.stored import START_SIZE
from crawlkit.pipelines.files import FilesPipeline
from crawlkit.pipelines.media import FileException
from crawlkit.pipelines.stores import overrides
from crawlkit.utils.defer import gather
from crawlkit.utils.eras import call_offering
from crawlkit.utils.misc import md5sum

if TYPE_CHECKING:
    from PIL.Image import Image

    from crawlkit.crawler import Crawler
    from crawlkit.http import Request, Response
    from crawlkit.pipelines.stores import StorePath

_EXIF_ORIENTATION = 0x0112
#: What sets an image of each orientation upright. Pillow's `exif_transpose` also rewrites the
#: other tags, and fails if one is broken.
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


class ImageException(FileException):
    """An image is unreadable or too small."""


def _damaged(message: str) -> ImageException:
    return ImageException(message, reason="damaged image", lost=True)


class ImagesPipeline(FilesPipeline):
    """Store each URL in an item's `image_urls`, and list the results in its `images`."""

    MEDIA_NAME = "image"
    MIN_WIDTH = 0
    MIN_HEIGHT = 0
    #: The box that each thumbnail must fit, by its name.
    THUMBS: dict[str, tuple[int, int]] = {}
    DEFAULT_IMAGES_URLS_FIELD = "image_urls"
    DEFAULT_IMAGES_RESULT_FIELD = "images"

    _PREFIX = "IMAGES"
    _AT_ONCE = 10
    _LARGEST_WAITING = START_SIZE  # So much of a file stays in memory anyway.

    def __init__(
        self,
        store_uri: StorePath | None,
        download_func: Callable[..., Any] | None = None,
        settings: Any = None,
        *,
        crawler: Crawler | None = None,
    ) -> None:
        try:
            from PIL import Image, ImageOps
        except ImportError as error:
            message = "ImagesPipeline requires installing Pillow: pip install pillow"
            raise NotConfigured(message) from error
        self._Image, self._ImageOps = Image, ImageOps
        super().__init__(store_uri, download_func, settings, crawler=crawler)
        settings, key = self._settings, self._key_for_pipe
        self.images_urls_field = self._field("IMAGES_URLS_FIELD")
        self.images_result_field = self._field("IMAGES_RESULT_FIELD")
        self.min_width = settings.getint(key("IMAGES_MIN_WIDTH"), self.MIN_WIDTH)
        self.min_height = settings.getint(key("IMAGES_MIN_HEIGHT"), self.MIN_HEIGHT)
        self.thumbs = settings.getdict(key("IMAGES_THUMBS"), self.THUMBS)

    def get_media_requests(self, item: Any, info: Any) -> Any:
        return self._requests_for(item, self.images_urls_field, info)

    def item_completed(self, results: list[Any], item: Any, info: Any) -> Any:
        return self._with_results(item, self.images_result_field, results)

    def file_path(
        self,
        request: Request,
        response: Response | None = None,
        info: Any = None,
        *,
        item: Any = None,
    ) -> str:
        return f"full/{self._url_digest(request)}.jpg"

    def thumb_path(
        self,
        request: Request,
        thumb_id: str,
        response: Response | None = None,
        info: Any = None,
        *,
        item: Any = None,
    ) -> str:
        """Where in the store the thumbnail named `thumb_id` goes."""
        return f"thumbs/{thumb_id}/{self._url_digest(request)}.jpg"

    def file_downloaded(
        self, response: Response, request: Request, info: Any, *, item: Any = None
    ) -> Any:
        stored = self._attempt(self.image_downloaded, response, request, info, item=item)
        return self._access.answer("file_downloaded", stored)

    def image_downloaded(
        self, response: Response, request: Request, info: Any, *, item: Any = None
    ) -> Any:
        """Write the image and its thumbnails to the store, and give the image's checksum."""

        def persist(path: str, box: tuple[int, int], buf: BytesIO) -> Deferred[Any]:
            size = {"width": box[0], "height": box[1]}
            headers = {"Content-Type": "image/jpeg"}
            return self._access.persist(path, buf, info, meta=size, headers=headers)

        def persist_all(
            versions: list[tuple[str, tuple[int, int], BytesIO]],
        ) -> Deferred[str | None]:
            if not versions:
                return succeed(None)
            checksum = md5sum(BytesIO(versions[0][2].getvalue()))
            # The full image goes last: a later crawl that finds it takes the rest to be there.
            thumbs = gather(persist(*version) for version in versions[1:])
            return thumbs.addCallback(lambda _: persist(*versions[0])).addCallback(
                lambda _: checksum
            )

        images = call_offering(self.get_images, response, request, info, item=item)
        # The pixels are not kept while the store is waited for.
        versions = ((path, image.size, buf) for path, image, buf in images)
        # A subclass's code may not be safe in a thread.
        theirs = overrides(self, "get_images") or overrides(self, "convert_image")
        made = execute(list, versions) if theirs else self._access.compute(list, versions)
        return self._access.answer("image_downloaded", made.addCallback(persist_all))

    def get_images(
        self, response: Response, request: Request, info: Any, *, item: Any = None
    ) -> Iterator[tuple[str, Image, BytesIO]]:
        """The path, image and JPEG bytes of the full image and then of each thumbnail."""
        sizes = [(self._path_of(response, request, info, item), None)]
        for name, size in self.thumbs.items():
            offered = {"response": response, "info": info, "item": item}
            path = call_offering(self.thumb_path, request, name, **offered)
            sizes.append((self._own_name(request, path), size))
        return self._render(response, sizes)

    def convert_image(
        self,
        image: Image,
        size: tuple[int, int] | None = None,
        response_body: BytesIO | None = None,
    ) -> tuple[Image, BytesIO]:
        """`image` as an RGB JPEG that fits `size`. One that already is keeps its own bytes."""
        if image.format == "JPEG" and image.mode == "RGB" and not size and response_body:
            return image, response_body
        image = _in_eight_bits(image)
        if image.mode == "RGB" and "transparency" not in image.info:
            flat = image.copy() if size else image
        else:
            translucent = image.convert("RGBA")
            flat = self._Image.new("RGB", image.size, "white")
            flat.paste(translucent, mask=translucent)
        if size:
            flat.thumbnail(size, self._Image.Resampling.LANCZOS)
        jpeg = BytesIO()
        flat.save(jpeg, "JPEG")
        return flat, jpeg

    def _modify_media_request(self, request: Request) -> None:
        """An image is decoded in memory, so the limit for memory holds."""
        super()._modify_media_request(request)
        default = self.crawler.settings.getint("DOWNLOAD_MAXSIZE")
        request.meta["download_maxsize"] = max_size(request, self.crawler.spider, default)

    def _render(self, response: Response, sizes: list[Any]) -> Iterator[tuple[str, Image, BytesIO]]:
        body = response.body
        image = self._open_upright(body)
        if image.width < self.min_width or image.height < self.min_height:
            raise ImageException(
                f"Image too small ({image.width}x{image.height} < "
                f"{self.min_width}x{self.min_height}); see IMAGES_MIN_WIDTH and IMAGES_MIN_HEIGHT",
                reason="too small",
            )
        buf = BytesIO(body)
        for path, size in sizes:
            arguments = (image, tuple(size)) if size else (image,)
            made, made_buf = call_offering(self.convert_image, *arguments, response_body=buf)
            yield path, made, made_buf
            if size is None:  # Thumbnails are made from the converted image.
                image, buf = made, made_buf

    def _open_upright(self, body: bytes) -> Image:
        from PIL import UnidentifiedImageError

        try:
            image: Image = self._Image.open(BytesIO(body))
            if image.format == "EPS":  # Pillow would have Ghostscript run it.
                message = "The body is a PostScript program, which is not run"
                raise ImageException(message, reason="not an image")
            image.load()  # Only decoding shows that it is whole.
        except self._Image.DecompressionBombError as error:
            raise ImageException(str(error), reason="image too large", lost=True) from None
        except UnidentifiedImageError:
            message = "The body is not an image that Pillow can read"
            if body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):  # A page, or SVG.
                raise ImageException(message, reason="not an image") from None
            raise _damaged(message) from None
        except (OSError, SyntaxError, ValueError, EOFError) as error:
            raise _damaged(f"The image is damaged: {error}") from None
        with suppress(Exception):  # Broken EXIF fails in many ways, and the pixels are sound.
            if turn := _TURNS.get(image.getexif().get(_EXIF_ORIENTATION, 1)):
                return image.transpose(self._Image.Transpose[turn])
        return image


def _in_eight_bits(image: Image) -> Image:
    """Scale a deep grey image down. Pillow's own conversion would clip it to white."""
    if image.mode == "F":
        is_fraction = image.getextrema()[1] <= 1  # type: ignore[operator]
        return image.point(lambda level: level * 255 + 0.5) if is_fraction else image
    if not image.mode.startswith("I"):
        return image
    deep = image.convert("I")
    grey = deep.point(lambda level: level / 257 + 0.5).convert("L")
    if (clear := grey.info.pop("transparency", None)) is not None:
        grey.putalpha(deep.point([255 * (level != clear) for level in range(65536)], "L"))
    return grey
