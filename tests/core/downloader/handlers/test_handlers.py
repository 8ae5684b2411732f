"""Choosing, building and calling handlers, and the handlers that need no socket."""

import tempfile
from pathlib import Path

from twisted.internet.defer import inlineCallbacks

from crawlkit import exceptions
from crawlkit.core.downloader.handlers.base import BaseDownloadHandler
from crawlkit.core.downloader.handlers.http11 import HTTP11DownloadHandler
from crawlkit.http import HtmlResponse, Request, Response, TextResponse
from tests.core.downloader.handlers.case import HandlerTestCase
from tests.net.memory import Network
from tests.support import run_python
from tests.support.servers import reply, serve_raw


class OlderSubclass(HTTP11DownloadHandler):
    def __init__(self, crawler):
        super().__init__(settings=crawler.settings, crawler=crawler)

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    def download_request(self, request, spider):
        return (
            super().download_request(request, spider).addCallback(lambda r: r.replace(status=201))
        )

    @inlineCallbacks
    def close(self):
        yield super().close()


class NewerSubclass(HTTP11DownloadHandler):
    def __init__(self, crawler):
        super().__init__(crawler)

    async def download_request(self, request):
        return (await super().download_request(request)).replace(status=201)

    async def close(self):
        await super().close()


class OldestWrapper:
    def __init__(self, settings):
        self.inner = HTTP11DownloadHandler(settings)
        self.close = self.inner.close

    def download_request(self, request, spider):
        return self.inner.download_request(request, spider).addCallback(
            lambda r: r.replace(status=201)
        )


class DispatchTests(HandlerTestCase):
    async def test_handlers_of_every_age(self):
        url = serve_raw(self, reply()).url()
        for handler in (OlderSubclass, NewerSubclass, OldestWrapper):
            handlers = self.handlers({"DOWNLOAD_HANDLERS": {"http": handler}})
            self.crawler.spider.crawler = self.crawler
            response = await handlers.download_request_async(Request(url))
            self.assertEqual((response.status, response.body), (201, b"ok"))

    def test_a_newer_subclass_on_the_asyncio_reactor(self):
        script = """
            import asyncio, sys
            from crawlkit import Spider
            from crawlkit.core.downloader.handlers.http11 import HTTP11DownloadHandler
            from crawlkit.crawler import CrawlerProcess

            class Newer(HTTP11DownloadHandler):
                async def download_request(self, request):
                    await asyncio.sleep(0)
                    return (await super().download_request(request)).replace(status=201)

            class One(Spider):
                name, start_urls = "one", sys.argv[1:]

                def parse(self, response):
                    print(response.status)

            process = CrawlerProcess({"DOWNLOAD_HANDLERS": {"http": Newer}})
            process.crawl(One)
            process.start()
        """
        self.assertEqual(run_python(script, serve_raw(self, reply()).url()).stdout, "201\n")

    def test_only_eager_handlers_are_built_at_the_start(self):
        built = []

        class Lazy:
            def __init__(self):
                built.append(type(self))

            def download_request(self, request):
                return Response(request.url)

        class Eager(Lazy, BaseDownloadHandler):
            pass

        handlers = self.handlers({"DOWNLOAD_HANDLERS": {"lazy": Lazy, "eager": Eager}})
        self.assertEqual(built, [Eager])
        for _ in range(2):
            self.assertIsInstance(handlers.download_request(Request("lazy://a")), Response)
        self.assertEqual(built, [Eager, Lazy])

    def test_a_scheme_with_no_handler_says_why(self):
        class Off:
            def __init__(self):
                raise exceptions.NotConfigured("it needs a key")

        handlers = self.handlers({"DOWNLOAD_HANDLERS": {"off": Off, "data": None}})
        for url, why in [
            ("off://a", "needs a key"),
            ("data:,a", "no handler"),
            ("x://a", "no handler"),
        ]:
            problem = self.assertRaises(
                exceptions.NotSupported, handlers.download_request, Request(url)
            )
            self.assertIn(why, str(problem))

    def test_a_path_that_does_not_import_stops_the_start(self):
        settings = {"DOWNLOAD_HANDLERS": {"x": "nowhere.Handler"}}
        problem = self.assertRaises(exceptions.SetupError, self.handlers, settings)
        self.assertIn("DOWNLOAD_HANDLERS", str(problem))

    def test_http_and_https_share_their_sockets(self):
        handlers = self.handlers()._handlers
        self.assertIs(handlers["http"], handlers["https"])


class DataTests(HandlerTestCase):
    async def test_data_urls(self):
        for url, cls, body in [
            ("data:,A%20b", TextResponse, b"A b"),
            ("data:text/html,<p>", HtmlResponse, b"<p>"),
            ("data:image/gif;base64,AAE=", Response, b"\0\1"),
        ]:
            response = await self.fetch(url)
            self.assertEqual((type(response), response.body), (cls, body))

    async def test_the_charset(self):
        self.assertEqual((await self.fetch("data:text/plain;charset=koi8-r,%C4%C1")).text, "да")
        self.assertEqual((await self.fetch("data:text/plain;charset=nonsense,ok")).text, "ok")


class FileTests(HandlerTestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        path = Path(folder.name, "a page.html")
        path.write_bytes(b"<p>mine")
        self.url = path.as_uri()

    async def test_a_file(self):
        response = await self.fetch(self.url)
        self.assertEqual((type(response), response.body), (HtmlResponse, b"<p>mine"))
        await self.failure(FileNotFoundError, self.url + ".gone")

    async def test_the_size_limit_holds(self):
        await self.failure(exceptions.DownloadCancelledError, self.url, {"DOWNLOAD_MAXSIZE": 6})

    async def test_no_remote_page_leads_to_a_file(self):
        for led_from in ("public", "private"):
            problem = await self.failure(exceptions.UnsafeRequestError, self.url, led_from=led_from)
            self.assertIn("DOWNLOAD_ALLOW_REMOTE_TO_FILE", str(problem))
        response = await self.fetch(self.url, {"DOWNLOAD_ALLOW_REMOTE_TO_FILE": True}, "public")
        self.assertEqual(response.body, b"<p>mine")


class PrivateAddressTests(HandlerTestCase):
    """On a reactor that has no sockets."""

    def dialled(self, url, settings=None, led_from="public", named=(), **meta):
        self.reactor = Network()
        handlers = self.handlers(settings)
        self.crawler.reach.named_hosts = set(named)
        request = Request(url, meta=meta)
        request.led_from = led_from
        result = handlers.download_request(request)
        self.reactor.advance(0)
        result.cancel()
        expected = (
            exceptions.DownloadCancelledError
            if self.reactor.peers
            else exceptions.UnsafeRequestError
        )
        self.failureResultOf(result, expected)
        return [peer.address for peer in self.reactor.peers]

    def test_a_public_page_leads_to_no_private_address(self):
        self.assertEqual(self.dialled("http://10.0.0.1/"), [])
        self.assertEqual(self.dialled("http://10.0.0.1/", proxy="http://10.0.0.2:1"), [])

    def test_the_exceptions(self):
        for options in [
            {"led_from": None},
            {"led_from": "private"},
            {"named": {"10.0.0.1"}},
            {"settings": {"DOWNLOAD_ALLOW_PRIVATE_ADDRESSES": True}},
        ]:
            self.assertEqual(self.dialled("http://10.0.0.1/", **options), ["10.0.0.1"])

    def test_a_proxy_may_be_private(self):
        self.assertEqual(self.dialled("http://a.invalid/", proxy="10.0.0.2:1"), ["10.0.0.2"])
