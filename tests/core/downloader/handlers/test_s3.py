import logging
import sys
from contextlib import closing
from types import SimpleNamespace
from unittest import mock

from crawlkit.crawler import CrawlerRunner
from crawlkit.exceptions import UnsafeRequestError
from crawlkit.http import Request, Response
from crawlkit.net.errors import InvalidRequestError, ResponseTooLargeError
from crawlkit.settings import Settings
from crawlkit.utils.boto import s3_client
from tests.core.downloader.handlers.case import HandlerTestCase
from tests.pipelines.support import temporary_folder
from tests.support import require_module
from tests.support.crawls import spider_with

KEYS = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}


class MotoTests(HandlerTestCase):
    async def test_a_private_object(self):
        require_module("moto")
        server = require_module("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        self.patch(logging.getLogger("werkzeug"), "disabled", True)
        server.start()
        self.addCleanup(server.stop)
        endpoint = {"AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port())}
        settings = {**KEYS, **endpoint, "AWS_REGION_NAME": "us-east-1"}
        with closing(s3_client(Settings(settings))) as client:
            client.create_bucket(Bucket="teas")
            client.put_object(Bucket="teas", Key="thé (1)+.txt", Body=b"Sencha")
        url = "s3://teas/thé (1)+.txt"
        self.assertEqual((await self.fetch(url, settings)).body, b"Sencha")
        self.assertEqual((await self.fetch(url, endpoint)).status, 403)
        self.assertEqual((await self.fetch("s3://teas/none", settings)).status, 404)
        await self.failure(ResponseTooLargeError, url, {**settings, "DOWNLOAD_MAXSIZE": 2})

        target = temporary_folder(self) / "tea"
        request = Request(url, lambda _: None, meta={"download_to": target})
        await CrawlerRunner(settings).crawl(spider_with(start_requests=lambda _: [request]))
        self.assertEqual(list(target.parent.iterdir()), [target])
        self.assertEqual(target.read_bytes(), b"Sencha")


class SigningTests(HandlerTestCase):
    """A stand-in takes the place of HTTP, so that nothing is sent."""

    def handlers(self, settings=None):
        require_module("botocore")
        self.sent = sent = []

        class Recorder:
            def download_request(self, request):
                sent.append(request)
                if request.url.startswith("https://moved.s3.amazonaws.com"):
                    headers = {"x-amz-bucket-region": "eu-west-3"}
                    return Response(request.url, status=400, headers=headers)
                return Response(request.url)

        web = dict.fromkeys(("http", "https"), Recorder)
        return super().handlers({"DOWNLOAD_HANDLERS": web, **(settings or {})})

    async def test_where_a_request_goes(self):
        for url, settings, meta, expected in (
            ("s3://b/a b?acl", {}, {}, "https://b.s3.amazonaws.com/a%20b?acl"),
            ("s3://b/a", {}, {"is_secure": False}, "http://b.s3.amazonaws.com/a"),
            ("s3://b.c/a:", {}, {}, "https://s3.amazonaws.com/b.c/a%3A"),
            ("s3://b/?p=a/", {"AWS_REGION_NAME": "r"}, {}, "https://b.s3.r.amazonaws.com/?p=a%2F"),
        ):
            self.assertEqual((await self.fetch(url, settings, meta=meta)).url, expected)
            self.assertNotIn("Authorization", self.sent[0].headers)

    async def test_only_the_copy_is_signed_and_for_the_buckets_region(self):
        handlers = self.handlers({**KEYS, "AWS_SESSION_TOKEN": "token"})
        request = Request("s3://moved/a")
        for _ in range(2):
            self.assertEqual((await handlers.download_request(request)).status, 200)
        regions = [each.headers["Authorization"].split(b"/")[2] for each in self.sent]
        self.assertEqual(regions, [b"us-east-1", b"eu-west-3", b"eu-west-3"])
        self.assertEqual(self.sent[0].headers["X-Amz-Security-Token"], b"token")
        self.assertEqual(dict(request.headers), {})

    async def test_a_remote_page_cannot_use_the_keys(self):
        for kind in "public", "private":
            await self.failure(UnsafeRequestError, "s3://b/a", KEYS, led_from=kind)
            self.assertEqual(self.sent, [])
        await self.fetch("s3://b/a", {}, "private")
        await self.fetch("s3://b/a", {**KEYS, "DOWNLOAD_ALLOW_REMOTE_TO_FILE": True}, "private")
        handlers, request = self.handlers(KEYS), Request("s3://b/a")
        request.led_from = "private"
        self.crawler.reach.named_hosts.add("b")
        await handlers.download_request(request)
        self.assertIn("Authorization", self.sent[0].headers)

    async def test_a_url_cannot_leave_its_bucket(self):
        for url in "s3://b.c/%2E%2E%2Fother/a", "s3://b:80/a":
            await self.failure(InvalidRequestError, url, KEYS)

    async def test_keys_need_the_extra(self):
        handlers = self.handlers(KEYS)
        with mock.patch.dict(sys.modules, {"botocore.auth": None}):
            failing = handlers.download_request(Request("s3://b/a"))
        error = await self.assertFailure(failing, ImportError)
        self.assertIn("pip install boto3", str(error))

    async def test_the_signature_is_the_one_that_boto3_makes(self):
        settings = {**KEYS, "AWS_ENDPOINT_URL": "http://127.0.0.1:9", "AWS_REGION_NAME": "r"}
        await self.fetch("s3://teas/thé (1)+~.txt?versionId=a/b", settings)
        [ours] = self.sent
        theirs = []

        def intercept(request, **_):
            theirs.append(request)
            raise ZeroDivisionError

        from botocore.auth import S3SigV4Auth

        with closing(s3_client(Settings(settings))) as client:
            client.meta.events.register("before-sign", intercept)
            where = {"Bucket": "teas", "Key": "thé (1)+~.txt", "VersionId": "a/b"}
            self.assertRaises(ZeroDivisionError, client.get_object, **where)
        [expected] = theirs
        self.assertEqual(ours.url, expected.url)
        names = "X-Amz-Content-SHA256", "X-Amz-Date"
        expected.headers = {name: ours.headers[name].decode() for name in names}
        expected.context["timestamp"] = ours.headers["X-Amz-Date"].decode()
        signer = S3SigV4Auth(SimpleNamespace(secret_key="dummy"), "s3", "r")
        text = signer.string_to_sign(expected, signer.canonical_request(expected))
        self.assertIn(signer.signature(text, expected), ours.headers["Authorization"].decode())
