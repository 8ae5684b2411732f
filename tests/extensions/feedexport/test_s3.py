import gzip
import json
import logging
from contextlib import closing

from crawlkit.exceptions import SetupError
from crawlkit.extensions.feedexport import S3FeedStorage
from crawlkit.settings import Settings
from crawlkit.utils.boto import s3_client
from tests.extensions.feedexport.support import GZIP, FeedCase, Run
from tests.support import require_module


class S3Tests(FeedCase):
    def setUp(self):
        super().setUp()
        require_module("moto")
        server = require_module("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        self.patch(logging.getLogger("werkzeug"), "disabled", True)
        server.start()
        self.addCleanup(server.stop)
        self.settings = {
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
            "AWS_REGION_NAME": "us-east-1",
            "FEED_TEMPDIR": str(self.folder),
        }

    def test_batches_are_uploaded_with_their_acl(self):
        uri = "s3://feeds-test/%(name)s/%(batch_id)d.json.gz"
        feeds = {uri: {"format": "json", "batch_item_count": 2, **GZIP}}
        with closing(s3_client(Settings(self.settings))) as client:
            client.create_bucket(Bucket="feeds-test")
            run = Run({**self.settings, "FEEDS": feeds, "FEED_STORAGE_S3_ACL": "public-read"})
            run.open().scrape({"n": 1}, {"n": 2}, {"n": 3}).close()
            for key, items in ("1", [{"n": 1}, {"n": 2}]), ("2", [{"n": 3}]):
                where = {"Bucket": "feeds-test", "Key": f"teas/{key}.json.gz"}
                body = client.get_object(**where)["Body"].read()
                self.assertEqual(json.loads(gzip.decompress(body)), items)
                self.assertIn("AllUsers", str(client.get_object_acl(**where)["Grants"]))
        self.assertEqual(self.names(), [])

    def test_a_missing_bucket_stops_the_start(self):
        run = Run({**self.settings, "FEEDS": {"s3://id:hush@no-such-bucket/x.csv": {}}})
        error = self.assertRaises(SetupError, run.open)
        self.assertIn("no bucket named no-such-bucket", str(error))
        self.assertNotIn("hush", str(error))

    def test_a_failed_upload_is_kept(self):
        with closing(s3_client(Settings(self.settings))) as client:
            client.create_bucket(Bucket="short-lived")
            run = Run({**self.settings, "FEED_URI": "s3://short-lived/x"}).open().scrape({"n": 1})
            client.delete_bucket(Bucket="short-lived")
        self.assertIn("NoSuchBucket", run.close().failures[0])
        self.assertEqual([self.read(name) for name in self.names()], [b'{"n": 1}\n'])

    def test_credentials_in_the_uri_win(self):
        storage = S3FeedStorage("s3://id:a%2Fb@bucket/a/b.csv", "other", "other")
        self.assertEqual(
            (storage.access_key, storage.secret_key, storage.bucketname, storage.keyname),
            ("id", "a/b", "bucket", "a/b.csv"),
        )
