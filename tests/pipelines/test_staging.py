"""Media on its way from the downloader to the store, and whose it is."""

import hashlib
from io import BytesIO
from pathlib import Path

from PIL import Image
from twisted.internet.task import deferLater

from crawlkit import Request
from crawlkit.http.response.stored import StoredBody
from crawlkit.pipelines.files import FilesPipeline
from crawlkit.pipelines.images import ImagesPipeline
from crawlkit.pipelines.media import MediaPipeline
from crawlkit.pipelines.staging import Staging
from crawlkit.pipelines.stores import FSFilesStore
from crawlkit.settings import Settings
from crawlkit.testing import Page, Reset
from tests.pipelines.support import SITE, MediaCase

BIG = bytes(range(256)) * 8000
URL = f"{SITE}/a.bin"


def first_part(request):
    if request.headers.get("Range"):
        return Reset
    return Page(BIG[:1000], 206, {"ETag": '"1"', "Content-Range": f"bytes 0-999/{len(BIG)}"})


class Remote:
    """A project's own store, which takes a second over each file."""

    files = {}

    def __init__(self, uri):
        pass

    def stat_file(self, path, info):
        return {}

    def persist_file(self, path, buf, info, meta=None, headers=None):
        def store():
            self.files[path] = buf.getvalue()

        return deferLater(info.spider.crawler.reactor, 1, store)


class StagingTests(MediaCase):
    pipeline = FilesPipeline

    def setUp(self):
        super().setUp()
        self.patch(Remote, "files", {})
        self.patch(FilesPipeline, "STORE_SCHEMES", {**FilesPipeline.STORE_SCHEMES, "far": Remote})

    def test_a_large_file_is_stored_without_being_read_into_memory(self):
        self.patch(StoredBody, "read", None)
        crawl = self.crawl({"/a.bin": BIG}, {"file_urls": [URL]}, DOWNLOAD_MAXSIZE=10)
        (result,) = crawl.items[0]["files"]
        self.assertEqual(result["checksum"], hashlib.md5(BIG).hexdigest())
        self.assertTrue((self.store / result["path"]).read_bytes() == BIG)
        self.assertEqual([each.name for each in self.store.iterdir()], ["full"])

    def test_a_subclass_has_the_body_in_its_hooks_and_after_them(self):
        seen = []

        class Keeper(FilesPipeline):
            def file_downloaded(self, response, request, info, *, item=None):
                seen.append(Path(response.path).read_bytes())
                self.response = response
                return super().file_downloaded(response, request, info, item=item)

            def item_completed(self, results, item, info):
                seen.append(self.response.body)
                return item

        for store in (self.store, "far://store"):
            self.crawl({"/a.bin": BIG}, {"file_urls": [URL]}, pipeline=Keeper, FILES_STORE=store)
        self.assertTrue(seen == [BIG] * 4)
        self.assertTrue(list(Remote.files.values()) == [BIG])

    def test_a_broken_download_is_kept_only_by_a_job_which_continues_it(self):
        def rest(request):
            first = int(request.headers["Range"][6:-1])
            span = f"bytes {first}-{len(BIG) - 1}/{len(BIG)}"
            return Page(BIG[first:], 206, {"Content-Range": span})

        item, job = {"file_urls": [URL]}, {"JOBDIR": str(self.folder / "job")}
        self.crawl({"/a.bin": first_part}, item, allow_errors=True)
        self.assertEqual(self.stored(), [])
        self.crawl({"/a.bin": first_part}, item, allow_errors=True, **job)
        (result,) = self.crawl({"/a.bin": rest}, item).items[0]["files"]
        self.assertTrue((self.store / result["path"]).read_bytes() == BIG)

    def test_the_last_crawl_to_leave_clears_up_after_killed_ones(self):
        first, second = (Staging(FSFilesStore(self.store), Settings()) for _ in range(2))
        waiting = second.new_path()
        for path in (waiting, waiting.with_name(".a.part"), waiting.with_name(".a.resume")):
            path.touch()
        first.close()
        self.assertTrue(waiting.exists())
        second.close()
        self.assertEqual(self.stored(), [".partial/.a.part", ".partial/.a.resume"])

    def test_images_wait_on_disk_for_a_slow_store(self):
        opened_by_then = []

        class Counting(ImagesPipeline):
            def convert_image(self, image, size=None, response_body=None):
                opened_by_then.append(len(Remote.files))
                return super().convert_image(image, size, response_body)

        Image.new("RGB", (9, 9)).save(jpeg := BytesIO(), "JPEG")
        site = {f"/{number}.jpg": jpeg.getvalue() for number in range(25)}
        item = {"image_urls": [SITE + path for path in site]}
        self.crawl(site, item, pipeline=Counting, IMAGES_STORE="far://store")
        self.assertEqual((opened_by_then.count(0), len(Remote.files)), (10, 25))

    def test_an_image_keeps_to_the_limit_for_memory(self):
        options = {"pipeline": ImagesPipeline, "allow_errors": True, "DOWNLOAD_MAXSIZE": 10}
        crawl = self.crawl({"/a.bin": BIG}, {"image_urls": [URL]}, **options)
        (loss,) = crawl.crawler.outcomes.examples.values()
        self.assertIn("DOWNLOAD_MAXSIZE", loss.message)


def as_user(base):
    class ForUser(base):
        def get_media_requests(self, item, info):
            yield Request(URL, **item["how"])

    return ForUser


def statement(request):
    headers = request.headers
    return repr([request.meta.get("cookiejar"), headers.get("Cookie"), headers.get("X-Api-Key")])


JARS = [{"meta": {"cookiejar": name}} for name in ("ann", "bob")]


class AccountTests(MediaCase):
    def files_of(self, *ways, base=FilesPipeline, **settings):
        items = [{"how": how} for how in ways]
        crawl = self.crawl({"/a.bin": statement}, *items, pipeline=as_user(base), **settings)
        by_way = {repr(item["how"]): item["files"][0] for item in crawl.items}
        return [(self.store / by_way[repr(how)]["path"]).read_text() for how in ways]

    def test_each_jar_gets_its_own_file_in_this_crawl_and_the_next(self):
        ann, bob, nobody = self.files_of(*JARS, {})
        self.assertEqual(["ann" in ann, "bob" in bob, nobody], [True, True, repr([None] * 3)])
        self.assertEqual(self.files_of({}, *JARS[::-1]), [nobody, bob, ann])
        self.assertIn(f"full/{hashlib.sha1(URL.encode()).hexdigest()}.bin", self.stored())

    def test_credentials_keep_files_apart_too(self):
        ways = [{"cookies": {"id": "ann"}}, {"cookies": {"id": "bob"}}]
        ways += [{"headers": {"X-Api-Key": name}} for name in ("cat", "dan")]
        for name, text in zip(["ann", "bob", "cat", "dan"], self.files_of(*ways), strict=True):
            self.assertIn(name, text)

    def test_one_name_for_two_jars_becomes_two(self):
        class Named(FilesPipeline):
            def file_path(self, request, response=None, info=None, *, item=None):
                return "statement.txt"

        ann, bob = self.files_of(*JARS, base=Named)
        self.assertEqual(["ann" in ann, "bob" in bob], [True, True])

    def test_jars_that_are_no_accounts_may_share(self):
        self.files_of(*JARS, DUPEFILTER_SEPARATE_JARS=False)
        self.assertEqual(len(self.stored()), 1)

    def test_any_media_pipeline_keeps_jars_apart(self):
        class Reader(MediaPipeline):
            def item_completed(self, results, item, info):
                return {**item, "text": results[0][1].text}

        items = [{"how": how} for how in JARS]
        crawl = self.crawl({"/a.bin": statement}, *items, pipeline=as_user(Reader))
        for item in crawl.items:
            self.assertIn(item["how"]["meta"]["cookiejar"], item["text"])
