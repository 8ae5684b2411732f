import unittest
from hashlib import md5
from io import BytesIO

from twisted.trial.unittest import TestCase

from crawlkit.crawler import CrawlerRunner
from crawlkit.exceptions import SetupError
from crawlkit.pipelines.files import (
    FileException,
    FilesPipeline,
    FsspecFilesStore,
    FTPFilesStore,
    GCSFilesStore,
)
from tests.pipelines.support import Lister
from tests.support import require_module
from tests.support.buckets import fake_gcs
from tests.support.ftp import PASSWORD, FTPSite


class ThroughFsspec(FilesPipeline):
    STORE_SCHEMES = {"ftp": FsspecFilesStore}


class RemoteStoreTests(TestCase):
    assertLogs = unittest.TestCase.assertLogs

    async def crawl(self, store, pipeline=FilesPipeline, urls=("data:,tea",), **settings):
        runner = CrawlerRunner({"FILES_STORE": store, "ITEM_PIPELINES": {pipeline: 1}, **settings})
        self.crawler, item = runner.create_crawler(Lister), {"file_urls": list(urls)}
        await runner.crawl(self.crawler, start_urls=["data:,"], items=[item])
        return item["files"]

    async def check_stored_once(self, files, *arguments, **settings):
        urls = [f"data:,tea{n}" for n in range(6)]
        first = await self.crawl(*arguments, urls=urls, **settings)
        expected = {f"teas/{each['path']}": each["url"][6:].encode() for each in first}
        self.assertEqual((len(first), files()), (6, expected))
        [again] = await self.crawl(*arguments, urls=urls[:1], **settings)
        self.assertEqual(
            (again["status"], again["checksum"]), ("uptodate", md5(b"tea0").hexdigest())
        )

    async def test_ftp(self):
        site = FTPSite(self)
        login = {"FTP_USER": "me", "FTP_PASSWORD": PASSWORD}
        await self.check_stored_once(site.files, site.url("teas/", login=""), **login)
        self.assertIsNone(FTPFilesStore.FTP_PASSWORD)

    async def test_ftp_through_fsspec(self):
        require_module("fsspec")
        site = FTPSite(self)
        await self.check_stored_once(site.files, site.url("teas"), ThroughFsspec)

    async def test_a_large_file_from_one_server_to_another(self):
        source, site, body = FTPSite(self), FTPSite(self), bytes(range(256)) * 10_000
        (source.folder / "big.bin").write_bytes(body)
        [file] = await self.crawl(site.url(""), urls=[source.url("big.bin")])
        self.assertTrue(site.files() == {file["path"]: body})
        self.assertEqual(file["checksum"], md5(body).hexdigest())

    async def test_gcs(self):
        bucket = fake_gcs(self, object_store=True)
        settings = {"GCS_PROJECT_ID": "shop", "FILES_STORE_GCS_ACL": "publicRead"}
        await self.check_stored_once(bucket.files, "gs://teas/", **settings)
        self.assertEqual(bucket.arguments, {"project": "shop"})
        self.assertEqual(bucket.writes[0]["acl"], "publicRead")
        self.assertIsNone(GCSFilesStore.POLICY)

    async def check_wrong_password(self, pipeline):
        with self.assertRaises(SetupError) as caught:
            await self.crawl(FTPSite(self).url("", login="me:hush"), pipeline)
        self.assertRegex(str(caught.exception), "FILES_STORE.*530")
        self.assertNotIn("hush", str(caught.exception))
        self.assertIsNone(self.crawler.stats.get_value("downloader/request_count"))

    async def test_a_wrong_password_fails_the_start(self):
        await self.check_wrong_password(FilesPipeline)

    async def test_it_does_so_through_fsspec_too(self):
        require_module("fsspec")
        await self.check_wrong_password(ThroughFsspec)

    def test_a_name_stays_inside_the_store_and_the_command(self):
        store = FTPFilesStore(FTPSite(self).url("teas"))
        for name in "../a", "a\r\nDELE b":
            self.assertRaises(FileException, store.persist_file, name, BytesIO(), None)
