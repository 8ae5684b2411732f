"""An entry that is the cause of a loss is not served again."""

from io import BytesIO

import pytest

from crawlkit import Spider
from crawlkit.exceptions import RequestLost
from crawlkit.testing import Page, run_crawl
from tests.support import require_module

URL = "http://a.test/"


def cached(tmp_path, **more):
    return {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path / "cache"), **more}


def moved(body):
    return {URL: Page(status=302, headers={"Location": "/to"}), URL + "to": body}


@pytest.mark.parametrize("site", [lambda body: {URL: body}, moved])
def test_a_damaged_image_is_downloaded_again(tmp_path, site):
    class Pictures(Spider):
        name = "pictures"

        def start_requests(self):
            yield {"image_urls": [URL]}

    require_module("PIL.Image").new("RGB", (40, 40)).save(image := BytesIO(), "PNG")
    pipelines = {"crawlkit.pipelines.images.ImagesPipeline": 1}
    settings = cached(tmp_path, ITEM_PIPELINES=pipelines, IMAGES_STORE=str(tmp_path / "store"))
    first = run_crawl(Pictures, site(image.getvalue()[:50]), settings, allow_errors=True)
    assert [loss.cause for loss in first.losses] == ["damaged image"]
    second = run_crawl(Pictures, site(image.getvalue()), settings)
    assert second.items[0]["images"][0]["status"] == "downloaded"


@pytest.mark.parametrize("site", [lambda body: {URL: body}, moved])
@pytest.mark.parametrize(("error", "text"), [(RequestLost, "new"), (KeyError, "old")])
def test_a_page_is_asked_for_again_only_if_it_was_at_fault(tmp_path, site, error, text):
    class Picky(Spider):
        name, start_urls = "picky", [URL]

        def parse(self, response):
            if self.error:
                raise self.error
            yield {"text": response.text}

    run_crawl(Picky, site("old"), cached(tmp_path), allow_errors=True, error=error)
    assert run_crawl(Picky, site("new"), cached(tmp_path), error=None).items == [{"text": text}]
