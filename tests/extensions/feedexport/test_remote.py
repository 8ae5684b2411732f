import sys
from unittest import mock

from twisted.trial.unittest import TestCase

from crawlkit import Request, Spider
from crawlkit.crawler import CrawlerRunner
from crawlkit.exceptions import SetupError
from crawlkit.extensions.feedexport import FsspecFeedStorage
from tests.extensions.feedexport.support import FeedCase, Run
from tests.pipelines.support import temporary_folder
from tests.support import require_module
from tests.support.buckets import fake_gcs
from tests.support.certificates import certificates, trust_authority
from tests.support.ftp import PASSWORD, FTPSite

ONE, TWO = b'{"n": 1}\n', b'{"n": 2}\n'


class RemoteCase(FeedCase):
    settings = {}

    def feed(self, uri, settings=None, log=None, **options):
        feeds = {"FEEDS": {uri: options}, "FEED_TEMPDIR": str(self.folder)}
        return Run({**feeds, **self.settings, **(settings or {})}, log)

    def send(self, uri, n=1, settings=None, **options):
        run = self.feed(uri, settings, **options).open().scrape({"n": n}).close()
        self.assertEqual(run.failures, [])

    def refusal(self, uri, settings=None):
        message = str(self.assertRaises(SetupError, self.feed(uri, settings).open))
        self.assertNotIn("hush", message)
        return message


class OverFTP:
    """What holds for crawlkit's FTP storage and for fsspec's alike."""

    def test_a_feed_makes_its_folders_and_replaces_or_appends(self):
        site = FTPSite(self)
        uri = site.url("a/b c/%(name)s.jsonl")
        self.send(uri, 2)
        self.send(uri, 1)
        self.assertEqual(site.files(), {"a/b c/teas.jsonl": ONE})
        self.send(uri, 2, overwrite=False)
        self.assertEqual(site.files(), {"a/b c/teas.jsonl": ONE + TWO})
        self.assertEqual(self.names(), [])

    def test_an_empty_feed(self):
        site = FTPSite(self)
        self.feed(site.url("a.jsonl")).open().close()
        self.assertEqual(site.files(), {"a.jsonl": b""})

    def test_a_wrong_password_stops_the_start(self):
        self.assertIn("530", self.refusal(FTPSite(self).url("a.csv", login="me:hush")))

    def test_a_slash_in_the_password_is_explained(self):
        self.assertIn("%2F", self.refusal(FTPSite(self).url("a.csv", login="me:hush/hush")))

    def test_a_server_that_has_gone_leaves_the_feed_here(self):
        site = FTPSite(self)
        run = self.feed(site.url("a.jsonl")).open().scrape({"n": 1})
        site.stop()
        self.assertNotIn("hush", run.close().failures[0])
        self.assertEqual([self.read(name) for name in self.names()], [ONE])

    def test_an_upload_that_is_cut_leaves_the_old_feed(self):
        site = FTPSite(self)
        self.send(site.url("a.jsonl"), 1)

        class FullDisk(site.handler.dtp_handler):
            def handle_read(self):
                self.file_obj.write(self.recv(3))
                self._resp = ("552 Quota exceeded.", lambda _: None)
                self.close()

            handle_read_event = handle_read

        site.handler.dtp_handler = FullDisk
        run = self.feed(site.url("a.jsonl")).open().scrape({"n": 2}).close()
        self.assertIn("552", run.failures[0])
        self.assertEqual(site.files(), {"a.jsonl": ONE})
        self.assertEqual([self.read(name) for name in self.names()], [TWO])


class FTPTests(OverFTP, RemoteCase):
    def test_active_mode_and_the_login_of_the_settings(self):
        site = FTPSite(self)
        settings = {"FTP_USER": "me", "FTP_PASSWORD": PASSWORD, "FEED_STORAGE_FTP_ACTIVE": True}
        self.send(site.url("a.jsonl", login=""), 1, settings)
        self.assertEqual(site.files(), {"a.jsonl": ONE})
        self.assertIn("PORT", [line[:4] for line in site.commands])

    def test_a_server_that_allows_no_renaming(self):
        site = FTPSite(self, rights="elwd")
        self.send(site.url("a.jsonl"))
        self.assertEqual(site.files(), {"a.jsonl": ONE})

    def test_a_greeting_in_latin_1_and_a_name_in_utf_8(self):
        site = FTPSite(self, handle=lambda server: server.socket.send(b"220 Caf\xe9\r\n"))
        self.send(site.url("thé/茶.jsonl"))
        self.assertEqual(site.files(), {"thé/茶.jsonl": ONE})

    def test_ftps(self):
        site = FTPSite(self, certificate=trust_authority(self).good)
        self.send(site.url("a.jsonl", scheme="ftps"))
        self.assertEqual(site.files(), {"a.jsonl": ONE})

    def test_ftps_gives_no_password_to_an_unproven_server(self):
        site = FTPSite(self, certificate=certificates().self_signed)
        self.assertIn("certificate", self.refusal(site.url("a.jsonl", scheme="ftps")))
        self.assertEqual(site.commands, ["AUTH TLS"])


class FsspecFTPTests(OverFTP, RemoteCase):
    settings = {"FEED_STORAGES": {"ftp": FsspecFeedStorage}}

    def setUp(self):
        super().setUp()
        require_module("fsspec")


class FsspecTests(RemoteCase):
    def test_gcs_gets_the_project_and_the_acl(self):
        settings = {
            "GCS_PROJECT_ID": "shop",
            "FEED_STORAGE_GCS_ACL": "publicRead",
            "FSSPEC_OPTIONS": {"gs": {"token": "anon"}, "az": {"other": 1}},
        }
        for object_store in False, True:
            bucket = fake_gcs(self, object_store)
            self.send("gs://teas/a/b.jsonl", 1, settings)
            self.assertEqual(bucket.files(), {"teas/a/b.jsonl": ONE})
            self.assertEqual(bucket.arguments, {"project": "shop", "token": "anon"})
            self.assertEqual(bucket.writes[0], {"acl": "publicRead"})

    def test_any_scheme_of_fsspec_unless_it_is_turned_off(self):
        memory = require_module("fsspec").filesystem("memory")
        self.send("memory://feeds-test/a.jsonl")
        self.addCleanup(memory.rm, "feeds-test", recursive=True)
        self.assertEqual(memory.cat_file("feeds-test/a.jsonl"), ONE)
        off = {"FEED_STORAGES": {"memory": None}}
        self.assertIn("needs a storage", self.refusal("memory://a.csv", off))
        self.assertIn("needs a storage", self.refusal("tea://a.csv"))

    def test_a_missing_package_is_named(self):
        with mock.patch.dict(sys.modules, fsspec=None):
            self.assertIn("pip install fsspec gcsfs", self.refusal("gs://teas/a.csv"))
            self.assertIn("pip install fsspec adlfs", self.refusal("az://teas/a.csv"))
            self.assertIn("pip install fsspec", self.refusal("smb://me:hush@teas/a.csv"))


class JobTests(TestCase):
    async def run_job(self, uri, *items, **options):
        class Once(Spider):
            name = "once"

            def start_requests(self):
                return (Request(f"data:,{n}") for n in items)

            def parse(self, response):
                yield {"n": int(response.text)}

        runner = CrawlerRunner({"JOBDIR": str(self.job), "FEEDS": {uri: options}})
        await runner.crawl(Once)

    def setUp(self):
        self.site, self.job = FTPSite(self), temporary_folder(self)

    async def test_a_second_run_uploads_each_item_once_and_the_job_keeps_no_password(self):
        uri = self.site.url("%(name)s.jsonl")
        await self.run_job(uri, 1)
        await self.run_job(uri, 1, 2)
        self.assertEqual(self.site.files(), {"once.jsonl": ONE + TWO})
        kept = [path for path in self.job.rglob("*") if path.is_file()]
        self.assertEqual([path for path in kept if b"hush" in path.read_bytes()], [])

    async def test_appending_is_refused(self):
        with self.assertRaisesRegex(SetupError, "appending would double"):
            await self.run_job(self.site.url("a.jsonl"), 1, overwrite=False)
