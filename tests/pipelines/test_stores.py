import logging
from contextlib import closing
from hashlib import md5
from io import BytesIO
from uuid import uuid4

from twisted.internet.defer import inlineCallbacks
from twisted.trial.unittest import TestCase

from crawlkit.crawler import CrawlerRunner
from crawlkit.exceptions import SetupError
from crawlkit.pipelines.files import FileException, FilesPipeline, S3FilesStore
from crawlkit.settings import Settings
from crawlkit.utils.boto import s3_client
from tests.pipelines.support import Lister
from tests.support import require_module


class S3Tests(TestCase):
    def setUp(self):
        require_module("moto")
        server = require_module("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        self.patch(logging.getLogger("werkzeug"), "disabled", True)
        server.start()
        self.addCleanup(server.stop)
        self.bucket = uuid4().hex
        self.settings = {
            "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_REGION_NAME": "us-east-1",
            "FILES_STORE": f"s3://{self.bucket}/teas",
        }
        self.client = s3_client(Settings(self.settings))
        self.addCleanup(self.client.close)
        self.client.create_bucket(Bucket=self.bucket)

    @inlineCallbacks
    def crawl(self, pipeline=FilesPipeline, **settings):
        runner = CrawlerRunner({**self.settings, "ITEM_PIPELINES": {pipeline: 1}, **settings})
        crawler, item = runner.create_crawler(Lister), {"file_urls": ["data:,tea"]}
        yield runner.crawl(crawler, start_urls=["data:,"], items=[item])
        return item["files"], [str(loss) for loss in crawler.outcomes.examples.values()]

    def download(self, path):
        found = self.client.get_object(Bucket=self.bucket, Key=f"teas/{path}")
        with closing(found["Body"]) as body:
            return found | {"Body": body.read()}

    @inlineCallbacks
    def test_a_file_is_uploaded_once_with_its_acl(self):
        [first], _ = yield self.crawl(FILES_STORE_S3_ACL="public-read")
        self.assertEqual(self.download(first["path"])["Body"], b"tea")
        acl = self.client.get_object_acl(Bucket=self.bucket, Key=f"teas/{first['path']}")
        self.assertIn("READ", [grant["Permission"] for grant in acl["Grants"]])
        [second], _ = yield self.crawl()
        self.assertEqual(
            (second["status"], second["checksum"]), ("uptodate", md5(b"tea").hexdigest())
        )
        self.assertIsNone(S3FilesStore.AWS_SECRET_ACCESS_KEY)

    @inlineCallbacks
    def test_a_missing_bucket_is_a_loss(self):
        files, [failure] = yield self.crawl(FILES_STORE="s3://no-such-bucket/")
        self.assertEqual(files, [])
        self.assertIn("NoSuchBucket", failure)

    @inlineCallbacks
    def test_the_crawl_waits_for_uploads_that_a_subclass_started(self):
        class Older(FilesPipeline):
            def file_downloaded(self, response, request, info):
                details = {"meta": {"cups": 2}, "headers": {"content-type": "text/tea"}}
                self.store.persist_file("/mine", BytesIO(response.body), info, **details)

        yield self.crawl(Older)
        found = self.download("mine")
        self.assertEqual((found["ContentType"], found["Metadata"]), ("text/tea", {"cups": "2"}))

    def test_bad_names_headers_and_uris_are_refused(self):
        store = FilesPipeline.from_settings(Settings(self.settings)).store
        self.assertRaises(FileException, store.persist_file, "../other", BytesIO(), None)
        self.assertRaises(TypeError, store.persist_file, "a", BytesIO(), None, headers={"Tea": "1"})
        error = self.assertRaises(SetupError, type(store), "s3://key:secret@bucket/")
        self.assertNotIn("secret", str(error))
