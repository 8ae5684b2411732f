import errno
import os
import time
from dataclasses import dataclass
from hashlib import md5, sha1
from pathlib import Path
from unittest import mock

from twisted.internet.defer import inlineCallbacks
from twisted.internet.task import deferLater
from twisted.trial.unittest import TestCase

from crawlkit import Request
from crawlkit.crawler import CrawlerRunner
from crawlkit.exceptions import IgnoreRequest, NotConfigured, SetupError
from crawlkit.pipelines.files import FilesPipeline
from crawlkit.settings import Settings
from crawlkit.testing import Page, Refused
from tests.pipelines.support import SITE, Lister, MediaCase, temporary_folder
from tests.support.servers import reply, serve_raw

URL = f"{SITE}/a.pdf"
PAGES = {"/a.pdf": b"tea"}
RESULT = {
    "url": URL,
    "path": f"full/{sha1(URL.encode()).hexdigest()}.pdf",
    "checksum": md5(b"tea").hexdigest(),
    "status": "downloaded",
}


class NamedByItem(FilesPipeline):
    def file_path(self, request, response=None, info=None, *, item=None):
        return item["name"]


class FilesCase(MediaCase):
    pipeline = FilesPipeline

    def files(self, site=PAGES, urls=(URL,), **options):
        [item] = self.crawl(site, {"file_urls": urls}, **options).items
        return item["files"]


class FilesPipelineTests(FilesCase):
    def test_a_file_is_stored_and_then_up_to_date_until_it_expires(self):
        self.assertEqual(self.files(), [RESULT])
        path = self.store / RESULT["path"]
        self.assertEqual((self.stored(), path.read_bytes()), ([RESULT["path"]], b"tea"))
        os.utime(path, (time.time() - 2 * 24 * 3600,) * 2)
        self.assertEqual(self.files({}), [{**RESULT, "status": "uptodate"}])
        self.assertEqual(self.files(FILES_EXPIRES=1), [RESULT])

    def test_each_failure_is_logged_and_counted_and_the_item_goes_on(self):
        moved = Page("", 302, {"Location": URL})
        site = {**PAGES, "/empty": b"", "/moved": moved, "/down": Refused}
        urls = [URL, "/relative", None, *(SITE + p for p in ("/404", "/empty", "/moved", "/down"))]
        with self.assertLogs("crawlkit.pipelines", "WARNING") as logs:
            crawl = self.crawl(site, {"file_urls": urls}, MEDIA_ALLOW_REDIRECTS=False)
        self.assertEqual(crawl.items[0]["files"], [RESULT])
        self.assertEqual((crawl.stats["file_count"], crawl.stats["file_failed_count"]), (1, 6))
        self.assertEqual(len(logs.output), 6)
        self.assertIn("MEDIA_ALLOW_REDIRECTS", "".join(logs.output))

    def test_the_first_filtered_file_is_explained(self):
        class Refuser:
            def process_request(self, request, spider):
                if request.url.endswith(".pdf"):
                    raise IgnoreRequest("not wanted")

        with self.assertLogs("crawlkit.pipelines", "INFO") as logs:
            files = self.files(urls=[URL, f"{SITE}/b.pdf"], DOWNLOADER_MIDDLEWARES={Refuser: 1})
        [line] = logs.output
        self.assertEqual(files, [])
        self.assertRegex(line, "not wanted.*allow_offsite")

    def test_a_redirect_is_followed_unless_it_ends_at_a_page(self):
        def stored(name, body, **settings):
            moved = Page("", 302, {"Location": "/b"})
            site = {name: moved, "/b": Page(body, 200, {"Content-Type": "text/html"})}
            return len(self.files(site, [SITE + name], FILES_EXPIRES=-1, **settings))

        self.assertEqual(stored("/a.pdf", b"<form>Log in</form>"), 0)
        self.assertEqual(stored("/a.pdf", b"<form>Log in</form>", MEDIA_ALLOW_REDIRECTS=True), 1)
        self.assertEqual(stored("/a.html", b"<p>Terms"), 1)
        self.assertEqual(stored("/a.pdf", b"%PDF-1.7"), 1)
        self.assertEqual(stored("/a.zip", b"PK\3\4"), 1)
        self.assertEqual(stored("/a.zip", b"PK\3\4", MEDIA_ALLOW_REDIRECTS=False), 0)

    def test_one_url_in_place_of_a_list_is_an_error(self):
        crawl = self.crawl(PAGES, {"file_urls": URL}, allow_errors=True)
        self.assertIn("file_urls must be a list", str(crawl.errors[0].value))

    def test_items_do_not_share_a_result(self):
        first, second = self.crawl(PAGES, {"file_urls": [URL]}, {"file_urls": [URL]}).items
        first["files"][0].clear()
        self.assertEqual(second["files"], [RESULT])

    def test_an_item_need_not_have_the_result_field(self):
        @dataclass
        class Bare:
            file_urls: list

        self.assertEqual(self.crawl(PAGES, Bare([URL])).items, [Bare([URL])])
        self.assertEqual(self.stored(), [RESULT["path"]])

    def test_only_known_extensions_are_used(self):
        pipeline = FilesPipeline(self.store)
        for name, extension in {
            "a.PDF": ".pdf",
            "a.pdf?page=1#top": ".pdf",
            "get?name=a.zip": ".zip",
            "a.html?name=a.zip": ".html",
            "a.made-up": "",
            "a.pdf/b": "",
        }.items():
            self.assertEqual(pipeline.file_path(Request(f"{SITE}/{name}"))[45:], extension, name)

    def test_a_name_from_a_page_cannot_leave_the_store(self):
        names = "../out", "a/../../out", "..\\out", "/../out", "", ".", "a\0b", "x" * 999
        for name in names:
            crawl = self.crawl(PAGES, {"file_urls": [URL], "name": name}, pipeline=NamedByItem)
            self.assertEqual((crawl.items[0]["files"], self.stored()), ([], []), name)
        outside = self.folder / "absolute"
        self.crawl(PAGES, {"file_urls": [URL], "name": str(outside)}, pipeline=NamedByItem)
        self.assertEqual(self.stored(), [str(outside).lstrip("/")])

    def test_a_full_disk_is_a_loss_and_leaves_no_part_of_a_file(self):
        def write_some(path, data):
            path.write_text("t")
            raise OSError(errno.ENOSPC, "No space left on device")

        with mock.patch.object(Path, "write_bytes", write_some):
            crawl = self.crawl(PAGES, {"file_urls": [URL]}, allow_errors=True)
        self.assertIn("No space", crawl.crawler.outcomes.examples["file", "OSError"].message)
        self.assertEqual((crawl.items[0]["files"], self.stored()), ([], []))

    def test_a_bug_in_a_hook_is_logged(self):
        with self.assertLogs("crawlkit.pipelines", "ERROR") as logs:
            self.assertEqual(self.files(pipeline=NamedByItem, allow_errors=True), [])
        self.assertIn("KeyError", logs.output[0])

    def test_an_unusable_store_names_the_setting(self):
        for error, uri in (
            (NotConfigured, None),
            (SetupError, "https://me:secret@a.test/"),
            (SetupError, f"{__file__}/store"),
        ):
            message = str(self.assertRaises(error, FilesPipeline, uri))
            self.assertIn("FILES_STORE", message)
            self.assertNotIn("secret", message)


class SubclassTests(FilesCase):
    def test_settings_by_class_name_then_in_general_then_class_attributes(self):
        class Mine(FilesPipeline):
            EXPIRES = 1
            DEFAULT_FILES_URLS_FIELD = FILES_RESULT_FIELD = "by class"

        settings = {"FILES_STORE": self.store, "FILES_EXPIRES": 2, "MINE_FILES_EXPIRES": 0}
        mine = Mine.from_settings(Settings({**settings, "FILES_URLS_FIELD": "links"}))
        self.assertEqual(
            (mine.expires, mine.files_urls_field, mine.files_result_field), (0, "links", "by class")
        )

    def test_the_older_style_gets_plain_values(self):
        class Older(FilesPipeline):
            def __init__(self, store_uri, download_func=None, settings=None):
                super().__init__(store_uri, download_func, settings)

            @classmethod
            def from_settings(cls, settings):
                return cls(settings["FILES_STORE"], settings=settings)

            def process_item(self, item, spider):
                return super().process_item(item, spider).addCallback(dict)

            def file_path(self, request, response=None, info=None):
                return "a.pdf"

            def media_downloaded(self, response, request, info):
                return {**super().media_downloaded(response, request, info), "size": 3}

            def file_downloaded(self, response, request, info):
                return super().file_downloaded(response, request, info).upper()

            def inc_stats(self, spider, status):
                super().inc_stats(spider, f"{spider.name} {status}")

        crawl = self.crawl(PAGES, {"file_urls": [URL]}, pipeline=Older)
        changes = {"path": "a.pdf", "size": 3, "checksum": RESULT["checksum"].upper()}
        self.assertEqual(crawl.items[0]["files"], [RESULT | changes])
        self.assertEqual(crawl.stats["file_status_count/lister downloaded"], 1)

    def test_the_newer_style_awaits_even_above_the_older(self):
        class Older(FilesPipeline):
            def file_downloaded(self, response, request, info, *, item=None):
                return super().file_downloaded(response, request, info, item=item).lower()

        for base in FilesPipeline, Older:

            class Newer(base):
                def __init__(self, store_uri, download_func=None, *, crawler):
                    super().__init__(store_uri, crawler=crawler)

                async def process_item(self, item):
                    return await super().process_item(item)

                async def media_downloaded(self, response, request, info, *, item=None):
                    return await super().media_downloaded(response, request, info) | {"size": 3}

            self.assertEqual(self.files(pipeline=Newer, FILES_EXPIRES=-1), [RESULT | {"size": 3}])

    def test_an_item_waits_for_a_slow_store_in_either_style(self):
        class Failing:
            def __init__(self, uri):
                pass

            def stat_file(self, path, info):
                return {}

            def persist_file(self, path, buf, info, meta=None, headers=None):
                return deferLater(info.spider.crawler.reactor, 5, lambda: 1 / 0)

        class Plain(FilesPipeline):
            STORE_SCHEMES = {"": Failing}

        class Older(Plain):
            def file_downloaded(self, response, request, info):
                return super().file_downloaded(response, request, info).lower()

        for pipeline in Plain, Older:
            crawl = self.crawl(PAGES, {"file_urls": [URL]}, pipeline=pipeline, allow_errors=True)
            self.assertEqual((crawl.items[0]["files"], crawl.elapsed), ([], 5))
            self.assertEqual(crawl.stats["outcomes/file/lost/ZeroDivisionError"], 1)


class RealCrawlTests(TestCase):
    @inlineCallbacks
    def test_many_files_over_sockets_and_threads(self):
        server = serve_raw(self, lambda visit: reply(b"tea" * 50_000))
        store = temporary_folder(self)
        item = {"file_urls": [server.url(f"/{number}.pdf") for number in range(20)]}
        runner = CrawlerRunner({"ITEM_PIPELINES": {FilesPipeline: 1}, "FILES_STORE": store})
        yield runner.crawl(Lister, start_urls=[server.url()], items=[item])
        self.assertEqual([result["url"] for result in item["files"]], item["file_urls"])
        self.assertEqual([path.stat().st_size for path in store.glob("full/*")], [150_000] * 20)
